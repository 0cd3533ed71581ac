"""Placing inputs that are not in the data."""

from explorer.session.core import SessionCore


class Locating(SessionCore):
    pass
