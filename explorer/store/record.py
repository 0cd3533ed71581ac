"""Reading a record: a folder of files named by their checksums, and a manifest that is written last."""

import contextlib
import hashlib
import io
import json
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from explorer.base.errors import StoreError
from explorer.base.hashing.file_stamps import stamp

FORMAT = "layer-explorer"
VERSION = 3
"""The newest that is read. A record is written with the oldest whose readers understand all of it."""
MANIFEST = "manifest.json"
HEADER_BYTES = 256
"""Every .npy header is padded to this length, so that it can be written after the rows."""
OWN_FILE = re.compile(r"[0-9a-f]{32}\.(npy|json|parquet)")
_BLOCK = 1 << 20
_Mapped = tuple[str, NDArray[Any]]


class Damaged(StoreError):
    """A stored file is missing or is not what was written."""


class Record:
    """A finished record. Each file is checked against its checksum when first read, and again if it changes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = _read_manifest(folder / MANIFEST)
        self.kind: str = manifest["kind"]
        self.facts: dict[str, Any] = manifest["facts"]
        self.files: dict[str, str] = manifest["files"]
        self._mapped: dict[str, _Mapped] = {}

    def digest(self, name: str) -> str:
        return self.files[name].partition(".")[0]

    def array(self, name: str) -> NDArray[Any]:
        """The array, mapped and read-only. A mapping outlives its file, so eviction takes nothing from a session."""
        path = self.folder / self.files[name]
        mapped = self._mapped.get(name)
        if mapped is None or stamp(path) not in ("", mapped[0]):
            # Windows could not replace a damaged file that is still mapped.
            self._mapped.pop(name, None)
            del mapped
            _check(path)
            mapped = self._map(name)
        return mapped[1]

    def read_array(self, name: str) -> NDArray[Any]:
        """The array in memory. Unlike a mapping, it holds no file open."""
        return np.load(io.BytesIO(self.read_bytes(name)), allow_pickle=False)

    def check_present(self) -> None:
        for file in self.files.values():
            if not (self.folder / file).is_file():
                raise _damaged(self.folder / file, "it is missing")

    def map_fresh(self) -> None:
        """Map every array without reading it through, for the process that has just hashed and written them."""
        for name, file in self.files.items():
            if file.endswith(".npy"):
                self._map(name)

    def read_bytes(self, name: str) -> bytes:
        path = self.folder / self.files[name]
        _check(path)
        try:
            return path.read_bytes()
        except OSError as error:  # Evicted just now.
            raise _damaged(path, str(error)) from error

    def _map(self, name: str) -> _Mapped:
        path = self.folder / self.files[name]
        try:
            self._mapped[name] = mapped = stamp(path), np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        except (OSError, ValueError) as error:
            raise _damaged(path, str(error)) from error
        return mapped


def is_intact(path: Path) -> bool:
    """Whether a file holds what its name says, which no other program's file does."""
    try:
        _check(path)
    except Damaged:
        return False
    return True


def manifest_text(kind: str, facts: dict[str, Any], files: dict[str, str], version: int = 1) -> str:
    body = {"kind": kind, "facts": facts, "files": files}
    return json.dumps({"format": FORMAT, "version": version, "checksum": _checksum(body), **body}, indent=1)


def is_record(folder: Path) -> bool:
    """Whether the folder has a manifest of ours, sound or not."""
    try:
        with (folder / MANIFEST).open("rb") as file:
            return f'"{FORMAT}"'.encode() in file.read(_BLOCK)
    except OSError:
        return False


def remove_record(folder: Path) -> None:
    """Delete a record's own files, manifest first, and the folder if nothing else is in it."""
    with contextlib.suppress(OSError):
        (folder / MANIFEST).unlink(missing_ok=True)
        remove_files(folder)
        folder.rmdir()


def remove_files(folder: Path, keep: Collection[str] = ()) -> None:
    """Windows cannot delete a mapped file. It stays, named by no manifest, until the folder is next cleaned."""
    for path in own_files(folder):
        if path.name not in keep:
            with contextlib.suppress(OSError):
                path.unlink()


def copy_record(folder: Path, target: Path) -> None:
    """Copy a record as it is, sound or not, manifest last."""
    target.mkdir()
    for path in (*own_files(folder), folder / MANIFEST):
        shutil.copyfile(path, target / path.name)


def own_files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if OWN_FILE.fullmatch(path.name)]


def _check(path: Path) -> None:
    try:
        with path.open("rb", buffering=0) as file:
            header = file.read(HEADER_BYTES) if path.suffix == ".npy" else b""
            state = hashlib.file_digest(file, xxhash.xxh3_128)
    except OSError as error:
        raise _damaged(path, error.strerror or str(error)) from error
    state.update(header)
    if state.hexdigest() != path.stem:
        raise _damaged(path, "its checksum is wrong")


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] != FORMAT:
            raise ValueError("another program wrote it")
        if manifest["version"] > VERSION:
            raise StoreError(
                f"{path.parent} has format version {manifest['version']}, and this explorer reads up to version "
                f"{VERSION}. Upgrade to a newer layer-explorer to open it."
            )
        if manifest["checksum"] != _checksum({key: manifest[key] for key in ("kind", "facts", "files")}):
            raise ValueError("its checksum is wrong")
        if not all(OWN_FILE.fullmatch(file) for file in manifest["files"].values()):
            raise ValueError("it names a file that is not part of a session")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _damaged(path, str(error)) from error
    return manifest


def _checksum(body: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(body, sort_keys=True).encode())


def _damaged(path: Path, why: str) -> Damaged:
    return Damaged(
        f"{path} is damaged ({why}). Copy or save the session again; if this is the cache, call session.refresh()."
    )
