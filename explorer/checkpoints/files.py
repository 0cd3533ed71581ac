"""Bounded access to files that may be damaged, hostile or still being written."""

import json
import stat
import struct
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, BinaryIO, Self

import xxhash

from explorer.base.errors import CheckpointError

# What picking apart a structure of the wrong shape raises.
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    NotImplementedError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
_MAX_OPEN_FILES = 64
_BLOCK_BYTES = 2**18
_RECENT_SECONDS = 2  # The coarsest timestamps in use, FAT's.


def damaged(path: Path, cause: str) -> CheckpointError:
    return CheckpointError(f"{path} is damaged: {cause}. Copy it again, or use another checkpoint.")


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Blame `path` for whatever goes wrong while its contents are picked apart."""
    try:
        yield
    except OSError as error:
        raise CheckpointError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. Check the file and its permissions."
        ) from error
    except _MALFORMED as error:
        cause = str(error) if type(error) is ValueError else f"its structure is not as expected ({error!r})"
        raise damaged(path, cause[:300]) from error


def check_claim(path: Path, claimed: int, held: int) -> None:
    """Refuse to unpack much more than is stored. The slack is for expanded views and compressed archives."""
    if claimed > 8 * held + 2**27:
        raise damaged(path, f"it claims {claimed:,} bytes of data, but its files hold {held:,}")


def inside(listing: Path, name: object) -> Path:
    """The file that `listing` calls `name`. Links are followed, since Hugging Face's cache is made of them."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise damaged(listing, "it lists a file without a proper name")
    if any(path.anchor or ".." in path.parts for path in (PurePosixPath(name), PureWindowsPath(name))):
        raise CheckpointError(
            f"{listing} points outside its folder, to {name[:200]!r}, so it is not opened. "
            "Get the checkpoint again from a source that you trust."
        )
    return listing.parent / name


def read_json(path: Path) -> Any:
    """What a JSON file beside the weights holds, or None if there is no such file."""
    with parsing(path):
        return json.loads(path.read_bytes()) if path.is_file() else None


@dataclass(frozen=True)
class File:
    """A regular file as it was when first seen."""

    path: Path
    size: int
    modified: int
    status_changed: int
    """Unlike `modified`, a writer cannot set it back."""
    recent: bool = field(compare=False)
    """Whether it was written so lately that more could be written without its timestamps showing it."""

    @classmethod
    def at(cls, path: Path) -> Self:
        with parsing(path):
            status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would block for ever.
            raise CheckpointError(f"{path} is not a regular file. Give the path of a checkpoint's file or folder.")
        recent = time.time() - status.st_mtime < _RECENT_SECONDS
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, recent)

    def check_unchanged(self) -> None:
        if File.at(self.path) != self:
            raise self.changed()

    def changed(self) -> CheckpointError:
        return CheckpointError(f"{self.path} changed while it was being read. Try again once it has been written.")


class Reader:
    """Keeps a few files open for the length of one job, which fails at its end if one of them has changed.

    Nothing is mapped, since touching a mapped file that has been truncated kills the process with SIGBUS.
    Not for sharing between threads.
    """

    def __init__(self) -> None:
        self._streams: dict[File, BinaryIO] = {}
        self._opened: set[File] = set()
        self._recent_reads: list[tuple[File, int, int, int]] = []
        self.verified: set[object] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            if kind is None:
                self.check_unchanged()
        finally:
            self._close()

    def check_unchanged(self) -> None:
        """Raise unless all that was read since the last check is still what the files hold."""
        # A write sets the timestamps as it begins, so one that was already under way shows only in the data.
        while self._recent_reads:
            file, start, length, expected = self._recent_reads.pop()
            state = xxhash.xxh3_64()
            for block in self.blocks(file, start, length):
                state.update(block)
            if state.intdigest() != expected:
                raise file.changed()
        self._close()
        while self._opened:
            self._opened.pop().check_unchanged()

    def read_into(self, file: File, start: int, buffer: memoryview) -> None:
        self._fill(file, start, buffer)
        if file.recent:
            self._recent_reads.append((file, start, len(buffer), xxhash.xxh3_64_intdigest(buffer)))

    def blocks(self, file: File, start: int, length: int) -> Iterator[memoryview]:
        """A range in pieces, for a checksum. Each piece overwrites the one before."""
        buffer = memoryview(bytearray(min(length, _BLOCK_BYTES)))
        for offset in range(0, length, _BLOCK_BYTES):
            block = buffer[: length - offset]
            self._fill(file, start + offset, block)
            yield block

    def _fill(self, file: File, start: int, buffer: memoryview) -> None:
        stream: Any = self._stream(file)
        with parsing(file.path):
            stream.seek(start)
            while len(buffer):
                count = stream.readinto(buffer)
                if not count:
                    raise file.changed()
                buffer = buffer[count:]

    def _stream(self, file: File) -> BinaryIO:
        if file not in self._streams:
            if len(self._streams) == _MAX_OPEN_FILES:
                self._streams.popitem()[1].close()
            file.check_unchanged()
            with parsing(file.path):
                self._streams[file] = file.path.open("rb", buffering=0)
            self._opened.add(file)
        return self._streams[file]

    def _close(self) -> None:
        while self._streams:
            self._streams.popitem()[1].close()


class Window:
    """A range of a file, as a file. No read leaves the range or allocates more than is left of it."""

    def __init__(self, reader: Reader, file: File, start: int = 0, length: int | None = None) -> None:
        self.reader, self.file, self.start = reader, file, start
        self.length = file.size - start if length is None else length
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self.length)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self.length - self._position)
        buffer = bytearray(left if size is None or size < 0 else min(size, left))
        if buffer:
            self.reader.read_into(self.file, self.start + self._position, memoryview(buffer))
        self._position += len(buffer)
        return bytes(buffer)

    def peek_at(self, position: int, size: int) -> bytes:
        self.seek(position)
        return self.read(size)
