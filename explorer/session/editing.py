"""Tags, new labels, exclusions and the user's own columns."""

from explorer.session.core import SessionCore


class Editing(SessionCore):
    pass
