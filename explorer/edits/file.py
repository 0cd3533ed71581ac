"""The edits file on disk: one writer at a time, and whole or not at all."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from explorer.base.atomic import replacing
from explorer.base.errors import DataError, StoreError

_WAIT_SECONDS = 30


def checked_path(given: object) -> Path | None:
    """Absolute, so that it outlasts a change of directory, and behind links, so that all kernels take one lock."""
    if given is None:
        return None
    if not isinstance(given, str | os.PathLike) or not str(given).strip():
        raise DataError(f"edits= takes the path of a CSV file, such as 'edits.csv', not {given!r:.60}.")
    path = Path(given).expanduser().resolve()
    if path.is_dir() or path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl"):
        raise DataError(f"edits are kept in a CSV file, which {path} is not. Give a name such as 'edits.csv'.")
    return path


def read_file(path: Path) -> bytes:
    """Empty if there is no file yet."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise StoreError(
            f"cannot read the edits in {path}: {error.strerror or error}. Give edits= a CSV file."
        ) from None


def write_file(path: Path, content: bytes) -> None:
    """Replacing needs only a writable folder, so the file's own permissions are obeyed here, and kept."""
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    if mode is not None and not (mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError("it is read-only")
    with replacing(path) as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    if mode is not None:
        with contextlib.suppress(OSError):
            path.chmod(mode)


def free_path(folder: Path, stem: str = "edits") -> Path:
    paths = (folder / (f"{stem}-{number}.csv" if number > 1 else f"{stem}.csv") for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


@contextlib.contextmanager
def locked(path: Path | None) -> Iterator[Path]:
    """Hold the file for one change. Without a `path`, take a name that is free in the working directory."""
    target = path or Path("edits.csv")
    try:
        while True:
            target = path or free_path(Path.cwd())
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(target.with_name(f".{target.name[:100]}.lock"), _WAIT_SECONDS):
                if path or not os.path.lexists(target):  # Another kernel may have taken the name meanwhile.
                    yield target
                    return
    except Timeout:
        raise StoreError(f"nothing was changed: another kernel keeps {target} locked. Try again.") from None
    except (OSError, StoreError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(cause, OSError):
            raise
        raise StoreError(
            f"nothing was changed, since {target} cannot be written: {cause.strerror or cause}. Close it in any "
            "spreadsheet, check its permissions and the room on the disk, or give edits= another place."
        ) from None
