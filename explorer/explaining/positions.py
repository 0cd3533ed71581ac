"""Laying a layer's positions over the input: a feature map's cells, a transformer's patches, or a text's tokens."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from explorer.base.errors import LayerError
from explorer.explaining.item_run import ItemRun
from explorer.explaining.methods import gradient
from explorer.explaining.places import Places
from explorer.modules.layers import RECEIVED
from explorer.recording.survey.axes import ItemAxes
from explorer.recording.survey.main_layers import stacks_of

_MOST_EXTRA_TOKENS = 16


@dataclass(frozen=True)
class Positions:
    """A layer has `grid` positions that lie on the input, from its position `start` on. Any others are class tokens."""

    layout: ItemAxes
    grid: tuple[int, ...]
    start: int = 0

    def of(self, tensor: Tensor, size: int) -> Tensor:
        """(channels, positions) for the first of a batch of `size`."""
        return _by_channel(tensor, self.layout, size).flatten(1)[:, self.start : self.start + math.prod(self.grid)]

    def enlarge(self, values: Tensor, places: Places) -> Tensor:
        """Values by position, at the input's size."""
        mode = "bilinear" if len(self.grid) == 2 else "linear"
        return interpolate(values.reshape(1, 1, *self.grid), places.shape, mode=mode)[0, 0]


def has_positions(layout: ItemAxes) -> bool:
    known = layout.channel is not None and not layout.fold and not layout.transposed and len(layout.shape) in (2, 3)
    return known and math.prod(layout.shape) > layout.shape[layout.channel or 0]


def count_positions(layout: ItemAxes) -> int:
    return math.prod(layout.shape) // layout.shape[layout.channel or 0] if has_positions(layout) else 0


def find_positions(run: ItemRun, layer: str) -> Positions:
    """The order of a transformer's tokens is a guess, so it is checked: a patch must depend most on its own pixels."""
    survey, places = run.plan.survey, run.places
    layouts = survey.layouts
    layout = layouts[layer]
    space = tuple(_by_channel(run.tensor_at(layer, run.input[None]), layout, run.size).shape[1:])
    if len(space) == len(places.shape) and (run.ids is None or space == places.shape):
        return Positions(layout, space)
    if len(space) == 1 and len(places.shape) == 2:
        alike = [
            name
            for name, other in layouts.items()
            if len(other.shape) == 2 and count_positions(other) == count_positions(layout)
        ]
        # Later layers mix the patches. Before the first block they are only embedded, and perhaps sorted anew.
        inputs = [survey.calls[stack[0]].name + RECEIVED for stack in stacks_of(survey)]
        early = [alike[0], *[name for name in alike if name in inputs][:1]]
        for grid in _grids(space[0], places):
            for start in dict.fromkeys([space[0] - math.prod(grid), 0]):
                if all(_is_local(run, name, Positions(layouts[name], grid, start)) for name in early):
                    return Positions(layout, grid, start)
    raise LayerError(
        f"cannot tell where the {math.prod(space):,} positions of layer {layer!r} lie in the input. "
        "Pick another layer, or leave out layer=."
    )


def _by_channel(tensor: Tensor, layout: ItemAxes, size: int) -> Tensor:
    items = layout.items_first(tensor, size)
    assert items is not None and layout.channel is not None
    return items[0].movedim(layout.channel, 0).float()


def _grids(tokens: int, places: Places) -> list[tuple[int, int]]:
    """The grids in the picture's proportions that leave only a few tokens over, the largest first."""
    height, width = places.shape
    roundings = math.floor, math.ceil
    sides = [(rows, round_(rows * width / height)) for rows in range(1, tokens + 1) for round_ in roundings]
    fitting = {grid for grid in sides if max(2, tokens - _MOST_EXTRA_TOKENS) <= math.prod(grid) <= tokens}
    return sorted(fitting, key=lambda grid: (-math.prod(grid), grid))


def _is_local(run: ItemRun, layer: str, positions: Positions) -> bool:
    height, width = positions.grid
    # Off the diagonal, and in two lines, so that a transposed or a shifted grid fails.
    for cell in {(height // 4, width - 1 - width // 4), (height - 1 - height // 4, width // 4)}:
        position = cell[0] * width + cell[1]
        with torch.enable_grad():
            versions = run.input[None].clone().requires_grad_()
            token = positions.of(run.tensor_at(layer, versions), run.size)[:, position]
            found = gradient(token * torch.arange(len(token), device=token.device).cos(), versions)
        if found is None:
            return False
        energy = adaptive_avg_pool2d(run.places.total(found[0].float() ** 2)[None].cpu(), (height, width))
        if int(energy.argmax()) != position:
            return False
    return True
