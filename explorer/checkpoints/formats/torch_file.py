"""What `torch.save` writes: a zip archive or, before torch 1.6 and on request, a row of pickles and raw data."""

import io
import struct
import zipfile
from dataclasses import dataclass
from typing import Any

import torch

from explorer.base.errors import CheckpointError
from explorer.checkpoints.files import File, Reader, Window, check_claim, damaged, parsing
from explorer.checkpoints.formats import pickles
from explorer.checkpoints.formats.pickles import Global, InertObject
from explorer.checkpoints.tensors import Storage, natural

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ComplexDoubleStorage": torch.complex128,
    "ComplexFloatStorage": torch.complex64,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "QInt32Storage": torch.int32,
    "QInt8Storage": torch.int8,
    "QUInt8Storage": torch.uint8,
    "ShortStorage": torch.int16,
    "UntypedStorage": torch.uint8,
}


def is_torch_file(head: bytes) -> bool:
    """Judge by a file's first 32 bytes."""
    return head.startswith(_ZIP_MAGIC) or _LEGACY_MAGIC.to_bytes(10, "little") in head


class NotTorchArchive(CheckpointError):
    """A sound zip file that torch did not write."""


@dataclass(frozen=True, eq=False)
class TorchFile:
    """A file's pickle as inert data, and where its storages lie."""

    file: File
    reader: Reader
    root: Any
    pickle_length: int
    storages: "Archive | dict[str, Storage]"

    def storage(self, reference: InertObject) -> tuple[Storage, torch.dtype]:
        """Resolve a persistent id. The device that it names is ignored, so files from any device open."""
        if reference.maker != pickles.PERSISTENT:
            raise ValueError("a tensor has no storage")
        key, dtype, _ = _parse_reference(reference)
        return self.storages[key], dtype


def _parse_reference(reference: InertObject) -> tuple[str, torch.dtype, int]:
    _, kind, key, _, count = reference.args[:5]
    if not isinstance(key, str) or not isinstance(kind, Global) or any(reference.args[5:6]):
        raise ValueError("a storage is named improperly")
    return key, _STORAGE_DTYPES[kind.name], natural(count)


class Archive:
    """The members of a torch zip archive. A member's header is read only when it is asked for."""

    def __init__(self, window: Window) -> None:
        self._window = window
        try:
            with zipfile.ZipFile(window) as archive:
                members = archive.infolist()
        except zipfile.BadZipFile as error:
            raise damaged(window.file.path, "it is truncated, or its zip directory is garbled") from error
        pickled = [member.filename for member in members if member.filename.split("/")[1:] == ["data.pkl"]]
        if not pickled:
            raise NotTorchArchive(
                f"{window.file.path} is a zip archive, but not one from torch.save. If it holds a checkpoint, unzip it."
            )
        self._folder = pickled[0].removesuffix("data.pkl")
        self._members = {member.filename: member for member in members}
        check_claim(window.file.path, sum(member.file_size for member in members), window.length)

    def __getitem__(self, key: str) -> Storage:
        return self._locate(f"data/{key}")

    def _locate(self, name: str) -> Storage:
        window, member = self._window, self._members.get(self._folder + name)
        if member is None:
            raise ValueError(f"its record {name[:40]} is missing")
        magic, name_length, extra_length = struct.unpack("<4s22xHH", window.peek_at(member.header_offset, 30))
        start = member.header_offset + 30 + name_length + extra_length
        stored = member.compress_type == zipfile.ZIP_STORED
        length = member.file_size if stored else member.compress_size
        if magic != _ZIP_MAGIC or member.header_offset < 0 or start + length > window.length:
            raise ValueError(f"its record {name[:40]} is not where its directory says")
        # torch writes a checksum of zero when it is told not to compute them.
        crc = member.CRC or None
        return Storage(window.file, window.start + start, member.file_size, crc, None if stored else length)

    def read(self, name: str) -> bytes:
        if self._folder + name not in self._members:
            return b""
        storage, reader = self._locate(name), self._window.reader
        if storage.deflated is not None and storage.nbytes > 50 * storage.deflated + 2**16:
            raise ValueError(f"its record {name} claims {storage.nbytes:,} bytes, packed into {storage.deflated:,}")
        storage.verify(reader)
        data = bytearray(storage.nbytes)
        storage.read_into(reader, 0, memoryview(data))
        return bytes(data)


def read_torch_file(window: Window) -> TorchFile:
    """Parse the pickle. Looking up a storage later uses the window's reader again."""
    path = window.file.path
    with parsing(path):
        head = window.peek_at(0, 32)
        if not is_torch_file(head):
            raise damaged(path, f"the data at byte {window.start:,} is not what torch.save writes")
        if not head.startswith(_ZIP_MAGIC):
            return _read_legacy(window)
        archive = Archive(window)
        _require_little_endian(window, archive.read("byteorder") != b"big")
        data = archive.read("data.pkl")
        return TorchFile(window.file, window.reader, pickles.load(io.BytesIO(data)), len(data), archive)


def _require_little_endian(window: Window, little: object) -> None:
    if not little:
        raise CheckpointError(
            f"{window.file.path} was written on a big-endian machine. Load it with torch.load and save it again."
        )


class _Buffered:
    """A window for reading a few bytes at a time."""

    def __init__(self, window: Window) -> None:
        self._window, self._start, self._block = window, 0, io.BytesIO()

    def tell(self) -> int:
        return self._start + self._block.tell()

    def read(self, size: int) -> bytes:
        data = self._block.read(size)
        if len(data) < size:
            self._start = self.tell() - len(data)
            self._block = io.BytesIO(self._window.peek_at(self._start, max(size, 2**14)))
            data = self._block.read(size)
        return data

    def readline(self) -> bytes:
        line = bytearray()
        while not line.endswith(b"\n") and len(line) < 2**16 and (byte := self.read(1)):
            line += byte
        return bytes(line)


def _read_legacy(window: Window) -> TorchFile:
    stream = _Buffered(window)
    references: list[InertObject] = []
    _, _, system = (pickles.load(stream) for _ in range(3))
    _require_little_endian(window, system["little_endian"])
    root = pickles.load(stream, references)
    keys = pickles.load(stream)
    parsed = (_parse_reference(reference) for reference in references if reference.args[0] == "storage")
    sizes = {key: count * dtype.itemsize for key, dtype, count in parsed}
    storages, position = {}, stream.tell()
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("a storage is named improperly")
        # Each storage follows an eight-byte count of its elements.
        storages[key] = Storage(window.file, window.start + position + 8, sizes[key])
        position += 8 + sizes[key]
    return TorchFile(window.file, window.reader, root, stream.tell(), storages)
