"""Making one row of features from each item's part of a layer's output."""

import functools
import math

import torch
from torch import Tensor

from explorer.base.errors import LayerError
from explorer.modules.layers import POOLS, Pool
from explorer.modules.trees import describe
from explorer.recording.survey.axes import ItemAxes, as_float

_FEATURES = 1024
_SMALL_MAP = 1 << 16


def check_pool(pool: Pool) -> None:
    if not callable(pool) and pool not in POOLS:
        raise LayerError(f"no pooling {pool!r}. Choose one of {', '.join(map(repr, POOLS))}, or pass a function.")


def pool_rows(
    name: str, tensor: Tensor, layout: ItemAxes, size: int, pool: Pool, mask: Tensor | None, *, ragged: bool
) -> Tensor:
    """(size, features) in float32, sharing no memory with `tensor`, which a later in-place operation may overwrite."""
    if callable(pool):
        return _by_function(name, as_float(tensor).clone(), size, pool)
    values = layout.items_first(as_float(tensor), size)
    if values is None:
        raise LayerError(
            f"layer {name!r} gave {list(tensor.shape)} for a batch of {size} items, so its rows would not match them. "
            "Check that the collate function drops no items, or pass batch_size=1."
        )
    pooled = _by_name(name, values, layout, pool, mask, ragged)
    pooled = pooled.reshape(size, -1)
    return pooled.clone() if pooled.untyped_storage().data_ptr() == values.untyped_storage().data_ptr() else pooled


def mask_axis(layout: ItemAxes) -> int | None:
    """The axis of an item's tensor along which a token mask could run."""
    return 1 - layout.channel if len(layout.shape) == 2 and layout.channel is not None else None


def _by_function(name: str, tensor: Tensor, size: int, pool: Pool) -> Tensor:
    assert callable(pool)
    try:
        rows = as_float(torch.as_tensor(pool(tensor)))
    except Exception as error:
        raise LayerError(
            f"pool= failed on {describe(tensor)} from layer {name!r} ({type(error).__name__}: {error}). "
            "It gets the layer's tensor as it is."
        ) from error
    if (size > 1 and rows.shape[:1] != (size,)) or not rows.numel():  # The function may squeeze a batch of one.
        raise LayerError(
            f"pool= turned {describe(tensor)} from layer {name!r} into {describe(rows)}. "
            f"Return a row for each of the batch's {size} items."
        )
    return rows.reshape(size, -1)


def _by_name(name: str, values: Tensor, layout: ItemAxes, pool: str, mask: Tensor | None, ragged: bool) -> Tensor:
    if values.ndim <= 2 or pool == "flatten":
        return values
    if (
        pool == "auto"
        and values[0].numel() <= _FEATURES
        and mask is None
        and not (ragged and layout.channel is not None)
    ):
        return values
    channel = _picture_channel(layout.shape) if layout.channel is None else layout.channel
    if channel is None:
        if sum(size > 1 for size in layout.shape) <= 1:
            return values
        raise LayerError(
            f"cannot tell which axis of layer {name!r}, {list(layout.shape)} an item, holds the channels. "
            'Pass pool="flatten", or a function such as pool=lambda x: x.mean(1).'
        )
    tokens = layout.fold is not None or (values.ndim == 3 and channel == 1)
    values = values.movedim(channel + 1, 1)
    if pool == "cls":
        if not tokens or (layout.fold == "items first" and values.ndim > 3):
            raise LayerError(
                f'pool="cls" takes the first token, but layer {name!r} is a feature map. Pass pool="mean".'
            )
        first = torch.zeros(len(values), dtype=torch.long) if mask is None else mask.int().argmax(1)
        return values.flatten(2)[torch.arange(len(values)), :, first]
    if pool == "auto" and not tokens and mask is None and not ragged:
        return _to_grid(values)
    if mask is None:
        within = tuple(range(2, values.ndim))
        return values.amax(within) if pool == "max" else values.mean(within)
    padding = ~mask[:, None, :]
    if pool == "max":
        return values.masked_fill(padding, -math.inf).amax(2).masked_fill(padding.all(2), 0)
    return values.masked_fill(padding, 0).sum(2) / mask.sum(1, keepdim=True).clamp(min=1)


def _picture_channel(shape: tuple[int, ...]) -> int | None:
    """For inputs that no convolution or linear map has placed."""
    ends = [axis for axis in (0, 2) if len(shape) == 3 and shape[axis] in (1, 3, 4)]
    return ends[0] if len(ends) == 1 else None


def _to_grid(values: Tensor) -> Tensor:
    """Average (items, channels, *space) down to about `_FEATURES`, with cells in the map's own proportions."""
    channels, *space = values.shape[1:]
    grid = _grid(channels, tuple(space))
    if grid == tuple(space):
        return values
    if math.prod(grid) == 1 or len(space) > 3:
        return values.mean(tuple(range(2, values.ndim)))
    if math.prod(space) * math.prod(grid) <= _SMALL_MAP or values.device.type == "mps":
        # One matrix product is several times as fast as adaptive pooling, which MPS lacks for most sizes.
        with torch.autocast(values.device.type, enabled=False):
            return values.flatten(2) @ _averaging(tuple(space), grid).to(values.device)
    return getattr(torch.nn.functional, f"adaptive_avg_pool{len(space)}d")(values, grid)


def _grid(channels: int, space: tuple[int, ...]) -> tuple[int, ...]:
    cells, grid = _FEATURES / channels, list(space)
    order = sorted(range(len(space)), key=space.__getitem__)
    while order:  # Short sides first: what they cannot give up, the long ones must.
        scale = (cells / math.prod(space[axis] for axis in order)) ** (1 / len(order))
        if space[order[0]] * scale >= 1:
            for axis in order:
                grid[axis] = min(space[axis], round(space[axis] * scale))
            break
        grid[order.pop(0)] = 1
    return tuple(grid)


@functools.lru_cache(64)
def _averaging(space: tuple[int, ...], grid: tuple[int, ...]) -> Tensor:
    """The matrix that takes a flattened map to its adaptive average."""
    sides = [torch.eye(side, dtype=torch.float32, device="cpu") for side in space]
    pooled = [torch.nn.functional.adaptive_avg_pool1d(eye, cells) for eye, cells in zip(sides, grid, strict=True)]
    return functools.reduce(torch.kron, pooled)
