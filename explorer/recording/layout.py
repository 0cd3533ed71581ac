"""Where a layer's tensor keeps its items, found by comparing two batches of the same items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from explorer.recording.channels import Channel

_GLIMPSE = 64

Fold = Literal["items first", "parts first"]


@dataclass(frozen=True)
class Sighting:
    """What one probe showed of one tensor."""

    shape: tuple[int, ...]
    channel: Channel
    floating: bool
    precision: float
    """The share of its largest values by which rounding alone may move it."""
    glimpse: NDArray[np.float32]
    """A few values and their means: enough to notice that the tensor is no longer the same."""
    by_item: dict[int | Fold, NDArray[np.float32]]
    """A figure for each item, under each way in which the tensor could hold them: along an axis, or folded."""

    @classmethod
    def of(cls, tensor: Tensor, channel: Channel, size: int) -> "Sighting":
        values = as_float(tensor)
        ways: dict[int | Fold, Tensor] = {
            axis: values.movedim(axis, 0) for axis in range(values.ndim) if values.shape[axis] == size
        }
        if len(values) > size and len(values) % size == 0:
            ways |= {fold: _unfold(values, fold, size) for fold in get_args(Fold)}
        weights = torch.arange(values.numel() // size, device=values.device).cos()
        by_item = {way: (rows.reshape(size, len(weights)) * weights).sum(1).cpu().numpy() for way, rows in ways.items()}
        rough = tensor.element_size() < 4 or tensor.device.type != "cpu"
        return cls(
            tuple(tensor.shape), channel, tensor.is_floating_point(), 2e-2 if rough else 1e-4, glimpse(values), by_item
        )


@dataclass(frozen=True)
class Layout:
    batch_axis: int
    shape: tuple[int, ...]
    """One item's."""
    channel: int | None
    """The channel axis in `shape`, where it is known."""
    fold: Fold | None = None
    """How windows, frames or tokens share the batch axis with the items. They are the first axis of `shape`."""
    reordered: bool = False
    """Whether the model sorts the batch on the way here, so that row i is not item i."""

    def items_first(self, tensor: Tensor, size: int) -> Tensor | None:
        """The tensor as (items, *shape), or None if it does not hold `size` items."""
        if self.fold is not None:
            fits = tensor.ndim == len(self.shape) and len(tensor) % size == 0
            return _unfold(tensor, self.fold, size) if fits else None
        if size == 1 and tensor.ndim <= len(self.shape) and tensor.numel() == np.prod(self.shape):
            return tensor.reshape(1, *self.shape)  # The model squeezed a batch of one.
        if tensor.ndim != len(self.shape) + 1 or tensor.shape[self.batch_axis] != size:
            return None
        return tensor.movedim(self.batch_axis, 0)


def find_layout(sightings: Sequence[Sighting], items: Sequence[list[int]]) -> Layout | str:
    """The layout, or the end of a sentence on why the tensor has no row for each item."""
    first, last = sightings[0], sightings[-1]
    sizes = [len(probe) for probe in items]
    earlier = [items[0].index(item) for item in items[-1]]
    shape, channel = first.shape, first.channel.axis
    if 0 in shape:
        return "gives an empty tensor."
    if len(shape) != len(last.shape):
        return "changes its number of axes with the batch size."
    axes = [axis for axis in range(len(shape)) if (shape[axis], last.shape[axis]) == (sizes[0], sizes[-1])]
    if len(axes) == 1 or (axes and sizes == [1]):
        axis = axes[0]
        within = None if channel in (None, axis) else channel - (channel > axis)
        return Layout(
            axis,
            shape[:axis] + shape[axis + 1 :],
            within,
            None,
            _reordered(first.by_item[axis][earlier], last.by_item[axis]),
        )
    if axes:
        return f"gives {list(shape)} for {sizes[0]} items, and more than one of those axes could be the items."
    if len(sightings) > 1 and shape[0] * sizes[1] == last.shape[0] * sizes[0]:
        for fold in get_args(Fold):
            if fold in first.by_item and _alike(first.by_item[fold][earlier], last.by_item[fold], first.precision):
                return Layout(0, (shape[0] // sizes[0], *shape[1:]), channel or None, fold)
    return f"gives {list(shape)} for {sizes[0]} items, with no batch axis, so it has no row for each item."


def _unfold(tensor: Tensor, fold: Fold, size: int) -> Tensor:
    return tensor.unflatten(0, (size, -1)) if fold == "items first" else tensor.unflatten(0, (-1, size)).transpose(0, 1)


def _alike(expected: NDArray[np.float32], found: NDArray[np.float32], precision: float) -> bool:
    return bool(np.abs(expected - found).max() <= 10 * precision * np.abs(expected).max())


def _reordered(expected: NDArray[np.float32], found: NDArray[np.float32]) -> bool:
    """Whether the items are all there, in other places. A layer that samples has other values altogether."""
    with np.errstate(invalid="ignore"):
        astray = np.abs(expected - found).max()
        nearest = np.abs(expected[:, None] - found).min(0).max()
    return bool(astray > 1e-2 * np.abs(expected).max() and nearest < 1e-2 * astray)


def glimpse(tensor: Tensor) -> NDArray[np.float32]:
    values = as_float(tensor).reshape(-1)
    few = values[:: max(1, len(values) // _GLIMPSE) | 1][:_GLIMPSE]
    return torch.cat([few, values.mean()[None], values.abs().mean()[None]]).cpu().numpy()


def as_float(tensor: Tensor) -> Tensor:
    return (tensor.abs() if tensor.is_complex() else tensor).detach().float()
