"""Where a layer's tensor keeps its items, found by comparing two batches of different sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from explorer.recording.channels import Channel

_GLIMPSE = 64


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
    folds: tuple[NDArray[np.float32], NDArray[np.float32]] | None
    """A figure for each item if the first axis is (items x parts), and if it is (parts x items)."""

    @classmethod
    def of(cls, tensor: Tensor, channel: Channel, size: int) -> "Sighting":
        values = as_float(tensor).reshape(-1)
        folds = None
        if values.numel() and tensor.shape[0] % size == 0 and tensor.shape[0] > size:
            energy = values.view(tensor.shape[0], -1).square().sum(1).cpu()
            folds = energy.view(size, -1).sum(1).numpy(), energy.view(-1, size).sum(0).numpy()
        rough = tensor.element_size() < 4 or tensor.device.type != "cpu"
        return cls(
            tuple(tensor.shape), channel, tensor.is_floating_point(), 2e-2 if rough else 1e-4, glimpse(values), folds
        )


@dataclass(frozen=True)
class Layout:
    batch_axis: int
    shape: tuple[int, ...]
    """One item's."""
    channel: int | None
    """The channel axis in `shape`, where it is known."""
    fold: Literal["items first", "parts first"] | None = None
    """How windows, frames or tokens share the batch axis with the items. They are the first axis of `shape`."""

    def items_first(self, tensor: Tensor, size: int) -> Tensor | None:
        """The tensor as (items, *shape), or None if it does not hold `size` items."""
        if self.fold is not None:
            if tensor.ndim != len(self.shape) or tensor.shape[0] % size:
                return None
            return (
                tensor.unflatten(0, (size, -1))
                if self.fold == "items first"
                else tensor.unflatten(0, (-1, size)).transpose(0, 1)
            )
        if size == 1 and tensor.ndim <= len(self.shape) and tensor.numel() == np.prod(self.shape):
            return tensor.reshape(1, *self.shape)  # The model squeezed a batch of one.
        if tensor.ndim != len(self.shape) + 1 or tensor.shape[self.batch_axis] != size:
            return None
        return tensor.movedim(self.batch_axis, 0)


def find_layout(sightings: Sequence[Sighting], sizes: Sequence[int]) -> Layout | str:
    """The layout, or the end of a sentence on why the tensor has no row for each item."""
    first, last = sightings[0], sightings[-1]
    shape, channel = first.shape, first.channel.axis
    if 0 in shape:
        return "gives an empty tensor."
    if len(shape) != len(last.shape):
        return "changes its number of axes with the batch size."
    axes = [axis for axis in range(len(shape)) if (shape[axis], last.shape[axis]) == (sizes[0], sizes[-1])]
    if len(axes) == 1 or (axes and sizes == [1]):
        axis = axes[0]
        within = None if channel in (None, axis) else channel - (channel > axis)  # type: ignore[operator]
        return Layout(axis, shape[:axis] + shape[axis + 1 :], within)
    if axes:
        return f"gives {list(shape)} for {sizes[0]} items, and more than one of those axes could be the items."
    if len(sightings) > 1 and first.folds and last.folds and shape[0] * sizes[1] == last.shape[0] * sizes[0]:
        fits = [np.allclose(a, b[: len(a)], rtol=1e-3) for a, b in zip(first.folds, last.folds, strict=True)]
        if any(fits):
            folded = (shape[0] // sizes[0], *shape[1:])
            return Layout(0, folded, channel or None, "items first" if fits[0] else "parts first")
    return f"gives {list(shape)} for {sizes[0]} items, with no batch axis, so it has no row for each item."


def glimpse(tensor: Tensor) -> NDArray[np.float32]:
    values = as_float(tensor).reshape(-1)
    few = values[:: max(1, len(values) // _GLIMPSE) | 1][:_GLIMPSE]
    return torch.cat([few, values.mean()[None], values.abs().mean()[None]]).cpu().numpy()


def as_float(tensor: Tensor) -> Tensor:
    return (tensor.abs() if tensor.is_complex() else tensor).detach().float()
