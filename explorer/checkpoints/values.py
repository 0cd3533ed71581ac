"""What a state dict holds besides tensors on disk."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch

from explorer.base.errors import CheckpointError
from explorer.checkpoints.files import Reader
from explorer.checkpoints.tensors import LazyTensor, Piece


@dataclass(frozen=True)
class InMemory(LazyTensor):
    """A tensor that `torch.load` has made, under `allow_pickle=True`. `identity` is its `id`, for comparing."""

    identity: int
    tensor: torch.Tensor = field(compare=False, repr=False)

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        return cls(tuple(tensor.shape), tensor.dtype, id(tensor), tensor)

    def fill(self, out: torch.Tensor, reader: Reader) -> None:
        tensor = self.tensor.dequantize() if self.tensor.is_quantized else self.tensor
        out.copy_(tensor.to_dense())

    def read(self, reader: Reader) -> Any:
        return self.tensor


@dataclass(frozen=True)
class Computed(LazyTensor):
    """A function of saved tensors, such as a weight times its scale. It is worked out each time that it is read."""

    inputs: tuple[LazyTensor, ...]
    compute: Callable[..., torch.Tensor]

    def verify(self, reader: Reader) -> None:
        for tensor in self.inputs:
            tensor.verify(reader)

    def fill(self, out: torch.Tensor, reader: Reader) -> None:
        out.copy_(self.compute(*(tensor.read(reader) for tensor in self.inputs)))


@dataclass(frozen=True)
class Shapeless(LazyTensor):
    """An entry whose shape and dtype mean nothing."""

    shape: tuple[int, ...] = field(default=(0,), init=False)
    dtype: torch.dtype = field(default=torch.uint8, init=False)


@dataclass(frozen=True)
class ExtraState(Shapeless):
    """Whatever a module's `get_extra_state` returned."""

    make: Callable[[Reader], Any]

    def read(self, reader: Reader) -> Any:
        return self.make(reader)


@dataclass(frozen=True)
class Unreadable(Shapeless):
    """Something that cannot be rebuilt from its bytes alone. It is an error only to those who need it."""

    path: Path
    name: str
    what: str
    needs_pickle: bool = True

    def error(self) -> CheckpointError:
        where = f"{self.name} in {self.path}" if self.name else str(self.path)
        advice = (
            "Reading it would run the file's code: if you trust the file, pass allow_pickle=True (--allow-pickle)."
            if self.needs_pickle
            else "Save the model's full state dict instead."
        )
        return CheckpointError(f"{where} is {self.what}. {advice}")

    def verify(self, reader: Reader) -> None:
        raise self.error()


@dataclass(frozen=True)
class Sharded(LazyTensor):
    """One rank's part of a ShardedTensor or a DTensor. The shape is that of the whole."""

    kind: str
    pieces: tuple[Piece, ...]
    rank: int
    ranks: frozenset[int] | range
    replicated: bool

    @property
    def whole(self) -> bool:
        return sum(piece.numel for _, piece in self.pieces) == self.numel
