"""The edits that a save writes, and rescuing those that it would write over."""

import contextlib
import time
from pathlib import Path

from explorer.base.atomic import replacing
from explorer.base.wording import counted
from explorer.edits import Edits
from explorer.edits.file import free_path
from explorer.sources.saved import saved_edits
from explorer.store import Damaged
from explorer.store.session_format import SavedEdits


def edits_to_save(edits: Edits | None, folder: Path, notes: list[str]) -> SavedEdits | None:
    """None if neither the session nor the folder has any. What the user should be told is added to `notes`."""
    earlier = None
    with contextlib.suppress(Damaged):
        earlier = saved_edits(folder)
    if edits is None:
        return None
    edits.reload()
    if earlier is not None and (missing := edits.count_missing(earlier.csv)):
        with replacing(aside := free_path(folder, "earlier-edits")) as stream:
            stream.write(earlier.csv)
        notes.append(f"{folder} held {counted(missing, 'edit')} that this session lacks. They are now in {aside}.")
    if earlier is None and not len(edits) and not edits.columns:
        return None
    # Later than the earlier ones, whatever the clocks of two machines say.
    return SavedEdits(edits.to_csv(), edits.columns, max(time.time_ns(), earlier.time + 1 if earlier else 0))
