"""The sizes and times of the files that a piece of text names."""

import os
import re
import stat
from collections.abc import Iterator

_QUOTED_FILE_NAME = re.compile(r'"([^"]+\.[A-Za-z]\w{0,7})"')
_LONGEST_PATH = 1024


def stamp(path: object) -> str:
    """A file's size and time. Empty for anything but the path of a file."""
    if not isinstance(path, str | os.PathLike):
        return ""
    try:
        status = os.stat(path)  # noqa: PTH116 - Making a Path takes longer than the call.
    except (ValueError, OSError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else ""


def files_listed_in(json_text: str) -> list[str]:
    """The strings of a JSON text that look like file names, if the first or the last of them is a file."""
    names = [name.replace("\\\\", "\\") for name in _QUOTED_FILE_NAME.findall(json_text)]
    return names if any(map(stamp, names[:1] + names[-1:])) else []


def files_under(text: str) -> Iterator[str]:
    """The files in the folder that `text` names, or that it starts with, as "data/img_{}.png" does."""
    if len(text) > _LONGEST_PATH or "\0" in text or not text.strip("/\\"):
        return
    folder = text if os.path.isdir(text) else os.path.dirname(text)  # noqa: PTH112, PTH120
    if folder.strip("/\\"):
        for parent, folders, names in os.walk(folder, followlinks=True):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield parent
            yield from (os.path.join(parent, name) for name in sorted(names))  # noqa: PTH118
