"""Making one row of features from each item's part of a layer's output."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from explorer.base.errors import LayerError
from explorer.data.batch_roles import Signature
from explorer.modules.layers import POOLS, Pool
from explorer.modules.trees import describe
from explorer.recording.survey.axes import ItemAxes

_GRID = "grid"
_FEATURES = 1024
_SMALL_MAP = 1 << 16


def check_pool(pool: Pool) -> None:
    if not callable(pool) and pool not in POOLS:
        raise LayerError(f"no pooling {pool!r}. Choose one of {', '.join(map(repr, POOLS))}, or pass a function.")


def pool_rows(
    name: str,
    tensor: Tensor,
    layout: ItemAxes,
    size: int,
    pool: Pool,
    mask: Tensor | None,
    *,
    ragged: bool,
    causal: bool,
) -> Tensor:
    """(size, features) in float32, sharing no memory with `tensor`, which a later in-place operation may overwrite."""
    if callable(pool):
        if mask is None and (tokens := layout.by_token(tensor, size)) is not None:
            mask = torch.ones(tokens.shape[:2], dtype=torch.bool, device=tensor.device)
        return _by_function(name, _real(tensor).clone(), size, pool, mask)
    values = items_first(name, _real(tensor), layout, size)
    if pool == "auto":
        pool = _auto(layout, values.shape[1:], ragged=ragged or mask is not None, causal=causal)
    pooled = _by_name(name, values, layout, pool, mask).reshape(size, -1)
    return pooled.clone() if pooled.untyped_storage().data_ptr() == values.untyped_storage().data_ptr() else pooled


def items_first(name: str, tensor: Tensor, layout: ItemAxes, size: int) -> Tensor:
    if (values := layout.items_first(tensor, size)) is None:
        raise LayerError(
            f"layer {name!r} gave {list(tensor.shape)} for a batch of {size} items, so its rows would not match them. "
            "Check that the collate function drops no items, or pass batch_size=1."
        )
    return values


def call_pool(function: Callable[..., Any], tensor: Tensor, mask: Tensor | None) -> Any:
    """The user's function gets the mask too if it has an argument named for one, or needs a second."""
    signature = Signature.of(function.forward if isinstance(function, torch.nn.Module) else function)
    named = next((name for name in signature.names[1:] if name in ("mask", "attention_mask")), None)
    mask = None if mask is None else mask.clone()
    if named is not None:
        return function(tensor, **{named: mask})
    return function(tensor, mask) if signature.required == 2 else function(tensor)


def describe_auto(layout: ItemAxes, *, ragged: bool, causal: bool) -> str:
    """What `pool="auto"` does with this layer, in words for the view."""
    how, channel = _auto(layout, layout.shape, ragged=ragged, causal=causal), _channel(layout)
    if how == "flatten" or channel is None:
        return "whole"
    if _has_tokens(layout, channel):
        return "last token" if how == "last" else "mean of tokens"
    space = layout.shape[:channel] + layout.shape[channel + 1 :]
    grid = _grid(layout.shape[channel], space) if how == _GRID else (1,)
    return "whole" if grid == space else "mean" if math.prod(grid) == 1 else f"{' × '.join(map(str, grid))} grid"


def _real(tensor: Tensor) -> Tensor:
    """Not detached, since a heat map takes the gradient of a pooled row."""
    return (tensor.abs() if tensor.is_complex() else tensor).float()


def _auto(layout: ItemAxes, shape: Sequence[int], *, ragged: bool, causal: bool) -> str:
    if len(shape) <= 1 or (math.prod(shape) <= _FEATURES and not (ragged and layout.channel is not None)):
        return "flatten"
    if causal:
        return "last"
    return "mean" if ragged or _has_tokens(layout, _channel(layout)) else _GRID


def _by_function(name: str, tensor: Tensor, size: int, pool: Callable[..., Any], mask: Tensor | None) -> Tensor:
    try:
        rows = _real(torch.as_tensor(call_pool(pool, tensor, mask)))
    except Exception as error:
        raise LayerError(
            f"pool= failed on {describe(tensor)} from layer {name!r} ({type(error).__name__}: {error}). "
            "It gets the layer's tensor as it is and, if it takes one, a mask: None for a layer without tokens."
        ) from error
    if (size > 1 and rows.shape[:1] != (size,)) or not rows.numel():  # The function may squeeze a batch of one.
        raise LayerError(
            f"pool= turned {describe(tensor)} from layer {name!r} into {describe(rows)}. "
            f"Return a row for each of the batch's {size} items."
        )
    return rows.reshape(size, -1)


def _by_name(name: str, values: Tensor, layout: ItemAxes, pool: str, mask: Tensor | None) -> Tensor:
    if values.ndim <= 2 or pool == "flatten":
        return values
    channel = _channel(layout)
    if channel is None:
        if sum(size > 1 for size in layout.shape) <= 1:
            return values
        raise LayerError(
            f"cannot tell which axis of layer {name!r}, {list(layout.shape)} an item, holds the channels. "
            'Pass pool="flatten", or a function such as pool=lambda x: x.mean(1).'
        )
    values = values.movedim(channel + 1, 1)
    if pool in ("cls", "last"):
        if not _has_tokens(layout, channel) or (layout.fold == "items first" and values.ndim > 3):
            which = "first" if pool == "cls" else "last"
            raise LayerError(
                f'pool="{pool}" takes the {which} token, but layer {name!r} is a feature map. Pass pool="mean".'
            )
        values = values.flatten(2)
        if mask is None:
            return values[:, :, 0 if pool == "cls" else -1]
        at = mask.int().argmax(1) if pool == "cls" else mask.cumsum(1).argmax(1)
        return values[torch.arange(len(values), device=values.device), :, at]
    if pool == _GRID:
        return _to_grid(values)
    if mask is None:
        within = tuple(range(2, values.ndim))
        return values.amax(within) if pool == "max" else values.mean(within)
    padding = ~mask[:, None, :]
    if pool == "max":
        return values.masked_fill(padding, -math.inf).amax(2).masked_fill(padding.all(2), 0)
    return values.masked_fill(padding, 0).sum(2) / mask.sum(1, keepdim=True).clamp(min=1)


def _has_tokens(layout: ItemAxes, channel: int | None) -> bool:
    return layout.fold is not None or (len(layout.shape) == 2 and channel == 1)


def _channel(layout: ItemAxes) -> int | None:
    """Where no convolution or linear map has placed it, a picture's is known by its size."""
    if layout.channel is not None:
        return layout.channel
    ends = [axis for axis in (0, 2) if len(layout.shape) == 3 and layout.shape[axis] in (1, 3, 4)]
    return ends[0] if len(ends) == 1 else None


def _to_grid(values: Tensor) -> Tensor:
    """Average (items, channels, *space) down to about `_FEATURES`, with cells in the map's own proportions."""
    channels, *space = values.shape[1:]
    grid = _grid(channels, tuple(space))
    if grid == tuple(space):
        return values
    if math.prod(grid) == 1 or len(space) > 3:
        return values.mean(tuple(range(2, values.ndim)))
    # Matrix products are faster than adaptive pooling, which MPS lacks for most sizes.
    with torch.autocast(values.device.type, enabled=False):
        if math.prod(space) * math.prod(grid) <= _SMALL_MAP:
            return values.flatten(2) @ _averaging(tuple(space), grid, values.device)
        if values.device.type != "mps" and not values.is_contiguous():
            return getattr(torch.nn.functional, f"adaptive_avg_pool{len(space)}d")(values, grid)
        for side, cells in zip(reversed(space), reversed(grid), strict=True):  # One matrix for all axes would be huge.
            values = (values @ _averaging((side,), (cells,), values.device)).movedim(-1, 2)
        return values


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
def _averaging(space: tuple[int, ...], grid: tuple[int, ...], device: torch.device) -> Tensor:
    """The matrix that takes a flattened map to its adaptive average."""
    sides = [torch.eye(side, dtype=torch.float32, device="cpu") for side in space]
    pooled = [torch.nn.functional.adaptive_avg_pool1d(eye, cells) for eye, cells in zip(sides, grid, strict=True)]
    return functools.reduce(torch.kron, pooled).to(device)
