"""Writing records. Files grow in a hidden folder, so an unfinished one never reads as complete."""

import contextlib
import shutil
import struct
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from explorer.base.errors import StoreError
from explorer.base.hashing.array_hashes import byte_slabs
from explorer.store.record import HEADER_BYTES, MANIFEST, Record, is_intact, manifest_text, remove_files

PARTIAL = ".explorer-partial-"


class Staging:
    """Files being written under `parent`. Whatever was not published is deleted when the `with` block ends.

    with Staging(folder) as staging:
        staging.append("rows", batch)
        record = staging.publish(folder, "session", facts, {"rows": "rows"})
    """

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._folder = parent / f"{PARTIAL}{uuid.uuid4().hex}"
        self._alive = FileLock(f"{self._folder}.lock", thread_local=False)
        self._growing: dict[str, _GrowingArray] = {}
        self._finished: dict[str, tuple[Path, str]] = {}
        self.size = 0

    def __enter__(self) -> Self:
        with self._writing():
            self._parent.mkdir(parents=True, exist_ok=True)
            remove_leftovers(self._parent)
            self._alive.acquire()
            self._folder.mkdir()
        return self

    def __exit__(self, *error: object) -> None:
        for array in self._growing.values():
            with contextlib.suppress(OSError):
                array.file.close()
        _discard(self._folder, self._alive)

    def __contains__(self, name: str) -> bool:
        return name in self._growing or name in self._finished

    def append(self, name: str, rows: NDArray[Any]) -> None:
        """Add rows to the array of this name."""
        with self._writing():
            if name not in self._growing:
                self._growing[name] = _GrowingArray(self._folder / uuid.uuid4().hex, rows)
            self._growing[name].append(rows)
        self.size += rows.nbytes

    def write_bytes(self, name: str, content: bytes, suffix: str) -> None:
        path = self._folder / uuid.uuid4().hex
        with self._writing():
            path.write_bytes(content)
        self._finished[name] = path, xxhash.xxh3_128_hexdigest(content) + suffix

    def array(self, name: str) -> NDArray[Any]:
        """End this array and map it. Windows cannot publish it while the mapping is in use."""
        return np.asarray(np.load(self._finish(name)[0], mmap_mode="r"))

    def shape(self, name: str) -> tuple[int, ...]:
        """Of the rows appended under this name so far."""
        return self._growing[name].shape

    def publish(
        self, folder: Path, kind: str, facts: dict[str, Any], names: Mapping[str, str], version: int = 1
    ) -> Record:
        """Move staged files into `folder` as a record, replacing the one there. `names` maps new names to staged."""
        staged = {name: self._finish(old) for name, old in names.items()}
        files = {name: file for name, (_, file) in staged.items()}
        with self._writing():
            manifest = self._folder / MANIFEST
            manifest.write_text(manifest_text(kind, facts, files, version))
            folder.mkdir(parents=True, exist_ok=True)
            for file, path in {file: path for path, file in staged.values()}.items():
                # A session may have the same content mapped, and Windows would refuse to replace it.
                if not is_intact(folder / file):
                    path.replace(folder / file)
            manifest.replace(folder / MANIFEST)
        remove_files(folder, keep=set(files.values()))
        return Record(folder)

    def _finish(self, name: str) -> tuple[Path, str]:
        if name not in self._finished:
            with self._writing():
                self._finished[name] = self._growing[name].finish()
        return self._finished[name]

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise cannot_write(self._parent, error) from error


class _GrowingArray:
    """An .npy file of unknown length. Plain writes, since a mapped file answers a full disk with SIGBUS."""

    def __init__(self, path: Path, like: NDArray[Any]) -> None:
        self.file = path.open("wb")
        self.file.write(bytes(HEADER_BYTES))
        self._path, self._dtype, self._row_shape = path, like.dtype, like.shape[1:]
        self._scalar = like.ndim == 0
        self._rows = 0
        self._state = xxhash.xxh3_128()

    def append(self, rows: NDArray[Any]) -> None:
        if rows.dtype != self._dtype or rows.shape[1:] != self._row_shape or rows.dtype.hasobject:
            raise ValueError(f"cannot append {rows.dtype}{rows.shape} to rows of {self._dtype}{self._row_shape}")
        rows = np.atleast_1d(rows)
        for slab in byte_slabs(rows):
            self._state.update(slab)
            self.file.write(slab)
        self._rows += len(rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self._scalar else (self._rows, *self._row_shape)

    def finish(self) -> tuple[Path, str]:
        fields = repr({"descr": self._dtype.str, "fortran_order": False, "shape": self.shape})
        start = np.lib.format.magic(1, 0) + struct.pack("<H", HEADER_BYTES - 10)
        header = (start + fields.encode()).ljust(HEADER_BYTES - 1) + b"\n"
        self.file.seek(0)
        self.file.write(header)
        self.file.close()
        self._state.update(header)
        return self._path, f"{self._state.hexdigest()}.npy"


def cannot_write(folder: Path, error: OSError) -> StoreError:
    advice = "Make room there"
    if isinstance(error, PermissionError):
        advice = "Check its permissions, close the sessions that use its files"
    return StoreError(f"cannot write in {folder}: {error.strerror or error}. {advice}, or choose another folder.")


def is_leftover(path: Path) -> bool:
    return path.name.startswith(PARTIAL)


def remove_leftovers(parent: Path) -> None:
    """Delete what killed writers left. A living writer holds its lock."""
    for folder in parent.glob(f"{PARTIAL}{'?' * 32}"):
        lock = FileLock(f"{folder}.lock")
        with contextlib.suppress(Timeout, PermissionError):
            lock.acquire(timeout=0)
            _discard(folder, lock)


def _discard(folder: Path, lock: Any) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with contextlib.suppress(OSError):
        Path(lock.lock_file).unlink()
