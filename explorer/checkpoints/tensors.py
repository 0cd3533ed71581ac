"""Tensors as references to bytes on disk. Building one checks its bounds; only `read` and `fill` fetch the data."""

import itertools
import math
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from explorer.base.errors import CheckpointError
from explorer.checkpoints.files import File, Reader, damaged, parsing

Shape = tuple[int, ...]

_MAX_SPLIT_DIMENSIONS = 6


def natural(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**62:
        raise ValueError("a size or an offset is not a whole number in range")
    return int(value)


def naturals(values: object) -> Shape:
    """A shape, strides or offsets, as a file states them."""
    if not isinstance(values, list | tuple) or len(values) > 64:
        raise ValueError("a shape is not a short list of numbers")
    return tuple(natural(value) for value in values)


def row_major(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    """The memory of a contiguous CPU tensor, whatever its dtype."""
    flat = tensor.as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8).numpy().data


@dataclass(frozen=True)
class Storage:
    """`nbytes` of data at `start` in a file, where they take `deflated` bytes if they are compressed."""

    file: File
    start: int
    nbytes: int
    crc: int | None = None
    deflated: int | None = None

    def __post_init__(self) -> None:
        end = self.start + (self.nbytes if self.deflated is None else self.deflated)
        if end > self.file.size:
            raise damaged(self.file.path, f"it is truncated, with {self.file.size:,} of at least {end:,} bytes")

    def read_into(self, reader: Reader, offset: int, buffer: memoryview) -> None:
        if self.deflated is None:
            reader.read_into(self.file, self.start + offset, buffer)
        else:
            buffer[:] = self._inflate(reader)[offset : offset + len(buffer)]

    def verify(self, reader: Reader) -> None:
        if self in reader.verified:
            return
        self.file.check_unchanged()
        if self.crc is not None and self._checksum(reader) != self.crc:
            self.file.check_unchanged()
            raise damaged(self.file.path, f"the data at byte {self.start:,} fails its checksum")
        reader.verified.add(self)

    def _inflate(self, reader: Reader) -> memoryview:
        packed = bytearray(self.deflated or 0)
        reader.read_into(self.file, self.start, memoryview(packed))
        with parsing(self.file.path):
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, self.nbytes + 1)
        if len(data) != self.nbytes:
            raise damaged(self.file.path, f"the compressed data at byte {self.start:,} has the wrong length")
        return memoryview(data)

    def _checksum(self, reader: Reader) -> int:
        if self.deflated is not None:
            return zlib.crc32(self._inflate(reader))
        crc = 0
        for block in reader.blocks(self.file, self.start, self.nbytes):
            crc = zlib.crc32(block, crc)
        return crc


@dataclass(frozen=True)
class LazyTensor:
    """A tensor that has not been read. Two that are equal refer to the same bytes."""

    shape: Shape
    dtype: torch.dtype

    def __post_init__(self) -> None:
        if math.prod(max(length, 1) for length in self.shape) >= 2**56:
            raise ValueError(f"it claims a tensor of shape {self.shape}, more data than any file holds")

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * self.dtype.itemsize

    def verify(self, reader: Reader) -> None:
        """Raise now whatever reading would raise."""

    def fill(self, out: torch.Tensor, reader: Reader) -> None:
        """Write the values into `out`, which has this shape and any dtype, device and strides."""
        raise NotImplementedError

    def read(self, reader: Reader) -> Any:
        self.verify(reader)
        out = torch.empty(self.shape, dtype=self.dtype, device="cpu")
        self.fill(out, reader)
        return out

    def run(self, start: int, count: int) -> "LazyTensor":
        """`count` consecutive elements, as a vector."""
        raise ValueError("a flat parameter is not stored as a vector")


@dataclass(frozen=True)
class Stored(LazyTensor):
    """A strided view of one storage."""

    storage: Storage
    offset: int
    strides: Shape

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.numel and (self.offset + self._span) * self.dtype.itemsize > self.storage.nbytes:
            raise ValueError(f"it claims a tensor of shape {self.shape} in {self.storage.nbytes:,} bytes of data")

    @property
    def _span(self) -> int:
        return 1 + sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))

    @property
    def contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return not self.numel or all(length == 1 or stride == dense for length, stride, dense in axes)

    def verify(self, reader: Reader) -> None:
        self.storage.verify(reader)

    def fill(self, out: torch.Tensor, reader: Reader) -> None:
        if not self.numel:
            return
        start = self.offset * self.dtype.itemsize
        if self.contiguous and out.is_cpu and out.dtype == self.dtype and out.is_contiguous():
            self.storage.read_into(reader, start, raw_bytes(out))
        else:
            span = torch.empty(self._span, dtype=self.dtype, device="cpu")
            self.storage.read_into(reader, start, raw_bytes(span))
            out.copy_(span.as_strided(self.shape, self.strides))

    def narrow(self, axis: int, start: int, length: int) -> "Stored":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])

    def run(self, start: int, count: int) -> LazyTensor:
        if not self.contiguous or not 0 <= start <= start + count <= self.numel:
            raise ValueError("a flat parameter is shorter than its description says")
        return replace(self, shape=(count,), offset=self.offset + start, strides=(1,))


Piece = tuple[Shape, LazyTensor]
"""A block of a larger tensor, after the position of its first element."""


@dataclass(frozen=True)
class Tiled(LazyTensor):
    """Blocks that cover a tensor exactly once. `tile` checks that they do."""

    pieces: tuple[Piece, ...]

    def verify(self, reader: Reader) -> None:
        for _, piece in self.pieces:
            piece.verify(reader)

    def fill(self, out: torch.Tensor, reader: Reader) -> None:
        for corner, piece in self.pieces:
            block = tuple(slice(start, start + length) for start, length in zip(corner, piece.shape, strict=True))
            piece.fill(out[block], reader)

    def run(self, start: int, count: int) -> LazyTensor:
        if len(self.shape) != 1 or start + count > self.numel:
            raise ValueError("a flat parameter is shorter than its description says")
        parts = []
        for (first,), piece in self.pieces:
            low, high = max(start, first), min(start + count, first + piece.numel)
            if low < high:
                parts.append(piece.run(low - first, high - low))
        return concatenate(parts, self.dtype)


@dataclass(frozen=True)
class Reshaped(LazyTensor):
    """A vector, seen in another shape."""

    vector: LazyTensor

    def verify(self, reader: Reader) -> None:
        self.vector.verify(reader)

    def fill(self, out: torch.Tensor, reader: Reader) -> None:
        if out.is_contiguous():
            self.vector.fill(out.view(-1), reader)
        else:
            out.copy_(self.vector.read(reader).view(self.shape))


def unflatten(vector: LazyTensor, start: int, shape: Shape) -> LazyTensor:
    """The tensor of `shape` whose elements begin at `start` in a vector."""
    return Reshaped(shape, vector.dtype, vector.run(start, math.prod(shape)))


def concatenate(vectors: Sequence[LazyTensor], dtype: torch.dtype) -> Tiled:
    starts = [0, *itertools.accumulate(vector.numel for vector in vectors)]
    pieces = tuple(((start,), vector) for start, vector in zip(starts, vectors, strict=False) if vector.numel)
    return Tiled((starts[-1],), dtype, pieces)


def tile(what: str, shape: Shape, dtype: torch.dtype, pieces: Sequence[Piece]) -> Tiled:
    """Join shards, refusing any that stick out, overlap or leave a gap. `what` names the tensor and its checkpoint."""
    whole = Tiled(shape, dtype, tuple(sorted((p for p in pieces if p[1].numel), key=lambda piece: piece[0])))
    covered = sum(piece.numel for _, piece in whole.pieces)
    if any(piece.dtype != dtype for _, piece in whole.pieces):
        fault = "differ in dtype"
    elif not all(_within(shape, corner, piece.shape) for corner, piece in whole.pieces):
        fault = f"do not fit its shape, {shape}"
    elif covered < whole.numel:
        fault = f"leave a gap: they hold {covered:,} of its {whole.numel:,} values"
    elif covered > whole.numel or (covered and not _cancels(shape, whole.pieces)):
        fault = "overlap"
    else:
        return whole
    raise CheckpointError(f"The shards of {what} {fault}. Check that all ranks' files are there, and from one save.")


def _within(shape: Shape, corner: Shape, block: Shape) -> bool:
    return len(shape) == len(corner) == len(block) and all(
        start + length <= limit for limit, start, length in zip(shape, corner, block, strict=True)
    )


def _cancels(shape: Shape, pieces: Sequence[Piece]) -> bool:
    """Boxes cover a box exactly once if and only if their signed corners add up to its own: no pairs to compare."""
    axes = [axis for axis in range(len(shape)) if any(piece.shape[axis] != shape[axis] for _, piece in pieces)]
    if len(axes) > _MAX_SPLIT_DIMENSIONS:
        raise ValueError(f"a tensor is sharded along {len(axes)} dimensions")

    def corners(first: Shape, block: Shape) -> Iterator[tuple[Shape, int]]:
        for far in itertools.product((0, 1), repeat=len(axes)):
            yield tuple(first[axis] + end * block[axis] for axis, end in zip(axes, far, strict=True)), (-1) ** sum(far)

    total = Counter({corner: -sign for corner, sign in corners((0,) * len(shape), shape)})
    for first, piece in pieces:
        for corner, sign in corners(first, piece.shape):
            total[corner] += sign
    return not any(total.values())
