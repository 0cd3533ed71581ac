"""The folder that a session is saved in: whether it may be written, one writer at a time, and cleaning up.

A save takes effect when its manifest is moved into place. Whatever that manifest does not name is then deleted, be it
the save before or one that failed or was killed.
"""

import contextlib
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from explorer.base.errors import StoreError
from explorer.store.record import MANIFEST, OWN_FILE, Damaged, Record, is_intact, is_record, remove_files, remove_record
from explorer.store.staging import PARTIAL, cannot_write, is_leftover, remove_leftovers

_PART_NAME = re.compile(r"checkpoint-[0-9a-f]{32}")


def new_part(folder: Path) -> Path:
    """A path for one checkpoint of the series in `folder`."""
    return folder / f"checkpoint-{uuid.uuid4().hex}"


def is_part(path: Path) -> bool:
    """Whether this is a checkpoint's folder, finished or not, that only a series' manifest makes sense of."""
    if not _PART_NAME.fullmatch(path.name) or path.is_symlink() or not path.is_dir():
        return False
    return is_record(path) or all(is_leftover(file) or OWN_FILE.fullmatch(file.name) for file in path.glob("*"))


def series_parts(record: Record) -> dict[str, Path]:
    """The folder of each checkpoint that a record lists, in training order."""
    return {name: record.folder / Path(part).name for name, part in record.facts.get("checkpoints", ())}


def check_target(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that holds anything but a session to replace, or what an unfinished save left."""
    if folder.exists() and not folder.is_dir():
        raise StoreError(f"{folder} is a file. Give a new or empty folder.")
    others = [] if is_record(folder) or not folder.exists() else list(folder.iterdir())
    others = [path for path in others if not _is_unfinished(path)]
    if is_record(folder):
        if not overwrite:
            raise StoreError(f"{folder} already holds a saved session. Give another folder, or pass overwrite=True.")
        with contextlib.suppress(Damaged):
            Record(folder)  # Refuses a newer format.
    elif sessions := [path.name for path in others if is_record(path)]:
        raise StoreError(
            f"{folder} holds sessions in subfolders, such as {min(sessions)}, which a save there would hide. "
            "Give a new or empty folder."
        )
    elif others:
        raise StoreError(f"{folder} holds other files, and is not a saved session. Give a new or empty folder.")


@contextlib.contextmanager
def saving_in(folder: Path, *, overwrite: bool) -> Iterator[None]:
    """Hold the folder for one save. Another process's save there is waited for."""
    lock = FileLock(folder / f"{PARTIAL}save.lock", thread_local=False)
    try:
        check_target(folder, overwrite=overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        check_target(folder, overwrite=overwrite)
        before = set(folder.iterdir())
        try:
            yield
        except BaseException:
            _remove_unlisted(folder, keep=before)
            raise
        _remove_unlisted(folder, keep=set())
    finally:
        with contextlib.suppress(OSError):  # Windows deletes it on release.
            Path(lock.lock_file).unlink()
        lock.release()


def _is_unfinished(path: Path) -> bool:
    if is_leftover(path) or is_part(path):
        return True
    return bool(OWN_FILE.fullmatch(path.name)) and (is_intact(path) or not path.exists())


def _remove_unlisted(folder: Path, keep: set[Path]) -> None:
    """Behind a manifest that cannot be read, nothing is deleted."""
    with contextlib.suppress(Damaged, OSError):
        record = Record(folder) if (folder / MANIFEST).exists() else None
        if record is not None:
            keep = {*keep, *series_parts(record).values(), *(folder / file for file in record.files.values())}
        for part in [path for path in folder.iterdir() if path not in keep and is_part(path)]:
            _remove_staged(part)
            remove_record(part)
        remove_files(folder, keep={path.name for path in keep})
        _remove_staged(folder)


def _remove_staged(folder: Path) -> None:
    remove_leftovers(folder)
    # A writer that was killed before it made its folder, or after it deleted it, left just the lock.
    for lock in folder.glob(f"{PARTIAL}{'?' * 32}.lock"):
        if not lock.with_suffix("").exists():
            lock.unlink(missing_ok=True)
