"""The cache: records by key, under a size cap, shared safely between kernels."""

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from explorer.base.errors import StoreError
from explorer.base.wording import size as format_size
from explorer.store.record import MANIFEST, OWN_FILE, Damaged, Record, remove_record
from explorer.store.staging import Staging

_DEFAULT_CAP = "20GB"
_KIND = "cache"
_RECORD_NAME = re.compile(r"([0-9a-f]{32}-)?[0-9a-f]{32}")


class Cache:
    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        if folder is not None and not isinstance(folder, str | os.PathLike):
            raise StoreError(f"cache= takes a folder, not {folder!r}. Leave it out to use the default one.")
        chosen = folder or os.environ.get("EXPLORER_CACHE") or platformdirs.user_cache_dir("layer-explorer")
        self.folder = Path(chosen).expanduser().absolute()
        self._records = self.folder / "records-v2"  # Not the record format's version, which rises for saved sessions.
        self.cap = _parse_cap(os.environ.get("EXPLORER_CACHE_SIZE") or _DEFAULT_CAP)
        self._room = 0

    def get(self, key: str) -> Record | None:
        try:
            record = Record(self._records / key)
        except StoreError:
            return None
        self.touch(record)
        return record

    def with_rows(self, key: str, kept: Record | None) -> Record | None:
        """`kept` or else the cache's record, if its rows are whole. Another kernel may have rebuilt a damaged one."""
        with contextlib.suppress(Damaged):
            if (record := kept or self.get(key)) is not None:
                record.array("rows")
                return record
        return None if kept is None else self.with_rows(key, None)

    def touch(self, record: Record) -> None:
        """Mark a record as just used."""
        with contextlib.suppress(OSError):
            os.utime(record.folder / MANIFEST)

    def keys(self, prefix: str) -> list[str]:
        return [path.name for path in self._records.glob(f"{prefix}*")]

    def staging(self) -> Staging:
        return Staging(self._records)

    def publish(self, staging: Staging, key: str, facts: dict[str, Any], names: Mapping[str, str]) -> Record:
        with self._lock():
            record = staging.publish(self._records / key, _KIND, facts, names)
            # Mapped before another kernel can evict or replace them.
            record.map_fresh()
        return record

    def reserve(self, size: int, what: str, advice: str, *, written: int = 0) -> None:
        """Evict the least recently used records until `size` bytes fit, or refuse. `written` of them are on disk."""
        need = f"{what} needs {format_size(size)}"
        if size > self.cap:
            raise StoreError(
                f"{need}, and the cache may hold {format_size(self.cap)}. {advice}, or raise EXPLORER_CACHE_SIZE."
            )
        try:
            self._records.mkdir(parents=True, exist_ok=True)
            with self._lock():
                records = self._oldest_first()
                used = sum(taken for _, taken in records)
                free = shutil.disk_usage(self._records).free + written
                if size > free + used:
                    raise StoreError(
                        f"{need}, and the disk of {self.folder} has room for {format_size(free + used)}. "
                        f"{advice}, or pass cache= a folder on a larger disk."
                    )
                for folder, taken in records:
                    if used + size <= self.cap and size <= free:
                        break
                    if not _is_saved_session(folder):
                        remove_record(folder)
                        freed = taken - sum(status.st_size for status in _file_stats(folder))
                        used, free = used - freed, free + freed
        except OSError as error:
            raise StoreError(
                f"cannot use {self.folder} as the cache: {error.strerror or error}. "
                "Pass cache= another folder, or set EXPLORER_CACHE."
            ) from error
        self._room = min(self.cap - used - size, self.cap // 100)

    def reserve_small(self, size: int) -> None:
        """`reserve` for results, which come often: it looks at the disk once for each hundredth of the cap."""
        self._room -= size
        if self._room < 0:
            self.reserve(size, "a result", "Use fewer rows")

    def _lock(self) -> FileLock:
        return FileLock(self._records / "lock")

    def _oldest_first(self) -> list[tuple[Path, int]]:
        found = []
        for folder in self._records.iterdir():
            if _RECORD_NAME.fullmatch(folder.name) and not folder.is_symlink():
                stats = _file_stats(folder)
                found.append((max((s.st_mtime_ns for s in stats), default=0), folder, sum(s.st_size for s in stats)))
        return [(folder, size) for _, folder, size in sorted(found)]


def _parse_cap(setting: str) -> int:
    """The bytes in "500MB", "1.5 G" or "4GiB"."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?\s*", setting.lower())
    if match is None:
        raise StoreError(f"EXPLORER_CACHE_SIZE is {setting!r}, which is no size. Write it like 500MB or 20GB.")
    number, unit, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** ["", "k", "m", "g", "t"].index(unit))


def _file_stats(folder: Path) -> list[os.stat_result]:
    try:
        with os.scandir(folder) as files:  # Each capture lists every record, which takes pathlib twice as long.
            return [file.stat() for file in files if file.name == MANIFEST or OWN_FILE.fullmatch(file.name)]
    except OSError:
        return []


def _is_saved_session(folder: Path) -> bool:
    try:
        return Record(folder).kind != _KIND
    except StoreError:
        return False
