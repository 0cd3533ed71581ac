"""Where a layer's tensor seems to keep its items, from two batches of the same items. `checking` tests it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from explorer.recording.survey.channels import Channel

_SAMPLED = 64

Fold = Literal["items first", "parts first"]


@dataclass(frozen=True, eq=False)
class ProbedTensor:
    """What one probe showed of one tensor. Layers that hand on the very same tensor share one."""

    shape: tuple[int, ...]
    channel: Channel
    floating: bool
    rounding: float
    """The relative spacing of its type's numbers, or 0 for integers."""
    sample_values: NDArray[np.float32]
    """A few values and their means: enough to notice that the tensor is no longer the same."""
    by_item: dict[Fold, NDArray[np.float32]]
    """A figure for each item, under each way in which the first axis could hold several parts of each."""

    @classmethod
    def of(cls, tensor: Tensor, channel: Channel, size: int, *, sampled: bool = True) -> "ProbedTensor":
        values = as_float(tensor)
        folded = len(values) > size and len(values) % size == 0
        by_item = {}
        for fold in get_args(Fold) if folded else ():
            weights = torch.arange(values.numel() // size, device=values.device).cos()
            by_item[fold] = (_unfold(values, fold, size).reshape(size, len(weights)) * weights).sum(1).cpu().numpy()
        floating = tensor.is_floating_point()
        rounding = torch.finfo(tensor.dtype).eps if floating else 0.0
        few = sample_values(values) if sampled else np.empty(0, np.float32)
        return cls(tuple(tensor.shape), channel, floating, rounding, few, by_item)


@dataclass(frozen=True)
class ItemAxes:
    batch_axis: int
    shape: tuple[int, ...]
    """One item's."""
    channel: int | None
    """The channel axis in `shape`, where it is known."""
    fold: Fold | None = None
    """How windows, frames or tokens share the batch axis with the items. They are the first axis of `shape`."""
    transposed: bool = False
    """See `Channel`."""

    @property
    def is_vector(self) -> bool:
        """Whether an item's output could be its scores for each class."""
        return all(size == 1 for size in self.shape[1:])

    @property
    def token_axis(self) -> int | None:
        """The axis of `shape` along which a token mask could run."""
        return 1 - self.channel if len(self.shape) == 2 and self.channel is not None else None

    @property
    def token_count(self) -> int | None:
        return None if self.token_axis is None else self.shape[self.token_axis]

    def by_token(self, tensor: Tensor, size: int) -> Tensor | None:
        """A view of the tensor as (items, tokens, channels), or None if it is not that for `size` items."""
        items, axis = self.items_first(tensor, size), self.token_axis
        return None if items is None or axis is None else items.movedim(axis + 1, 1)

    def items_first(self, tensor: Tensor, size: int) -> Tensor | None:
        """The tensor as (items, *shape), or None if it does not hold `size` items."""
        if self.fold is not None:
            fits = tensor.ndim == len(self.shape) and len(tensor) % size == 0 and tensor.numel() > 0
            return _unfold(tensor, self.fold, size) if fits else None
        if size == 1 and tensor.ndim <= len(self.shape) and tensor.numel() == np.prod(self.shape):
            return tensor.reshape(1, *self.shape)  # The model squeezed a batch of one.
        if tensor.ndim != len(self.shape) + 1 or tensor.shape[self.batch_axis] != size:
            return None
        return tensor.movedim(self.batch_axis, 0)


def find_item_axes(probed: Sequence[ProbedTensor], items: Sequence[list[int]]) -> ItemAxes | str:
    """The layout, or the end of a sentence on why the tensor has no row for each item."""
    first, last = probed[0], probed[-1]
    sizes = [len(probe) for probe in items]
    shape, channel = first.shape, first.channel.axis
    if 0 in shape:
        return "gives an empty tensor."
    if len(shape) != len(last.shape):
        return "changes its number of axes with the batch size."
    axes = [axis for axis in range(len(shape)) if (shape[axis], last.shape[axis]) == (sizes[0], sizes[-1])]
    if single := set(sizes) == {1}:  # Every value is the item's, so any axis of one will do but the channels'.
        axes = [axis for axis in axes if axis != channel or len(shape) == 1][:1] or [0] * (
            shape[0] == 1 == last.shape[0]
        )
    if len(axes) == 1:
        axis = axes[0]
        within = None if channel in (None, axis) else channel - (channel > axis)
        return ItemAxes(axis, shape[:axis] + shape[axis + 1 :], within, transposed=first.channel.transposed)
    if axes:
        return f"gives {list(shape)} for {sizes[0]} items, and more than one of those axes could be the items."
    if single and (shape != last.shape or not np.array_equal(first.sample_values, last.sample_values)):
        return ItemAxes(0, shape, channel or None, "items first")
    if not single and shape[0] * sizes[-1] == last.shape[0] * sizes[0] and "items first" in first.by_item:
        earlier = [items[0].index(item) for item in items[-1]]
        gaps = {fold: np.abs(first.by_item[fold][earlier] - last.by_item[fold]).sum() for fold in get_args(Fold)}
        if len(probed) > 1:
            return ItemAxes(0, (shape[0] // sizes[0], *shape[1:]), channel or None, min(gaps, key=gaps.__getitem__))
    return f"gives {list(shape)} for {sizes[0]} items, with no batch axis, so it has no row for each item."


def _unfold(tensor: Tensor, fold: Fold, size: int) -> Tensor:
    return tensor.unflatten(0, (size, -1)) if fold == "items first" else tensor.unflatten(0, (-1, size)).transpose(0, 1)


def sample_values(tensor: Tensor) -> NDArray[np.float32]:
    values = as_float(tensor).reshape(-1)
    few = values[:: max(1, len(values) // _SAMPLED) | 1][:_SAMPLED]
    return torch.cat([few, values.mean(0, keepdim=True), values.abs().mean(0, keepdim=True)]).cpu().numpy()


def alike(ours: NDArray[np.float32], theirs: NDArray[np.float32], tolerance: float) -> bool:
    """Whether they differ by no more than this share of the largest value."""
    slack = tolerance * np.abs(np.nan_to_num(ours, posinf=0, neginf=0)).max(initial=0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=slack, equal_nan=True)


def as_float(tensor: Tensor) -> Tensor:
    return (tensor.abs() if tensor.is_complex() else tensor).detach().float()
