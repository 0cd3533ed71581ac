"""The cells of a picture, and the position that lies on each in every layer."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from explorer.base.errors import DataError, LayerError
from explorer.explaining.item_run import ItemRun
from explorer.explaining.positions import Positions, count_positions, find_positions, has_positions

_USUAL_CELLS = 400
_DISTORTION = 1.5


class Patches:
    """Make it inside `runner.evaluating()`, from a run of any item. It keeps no hold of the model.

    A layer's row for a cell is its own value at the position under the cell's middle. Nothing is averaged.
    """

    def __init__(self, run: ItemRun, layers: Sequence[str], grid: tuple[int, int] | None) -> None:
        self._survey, self.size = run.plan.survey, run.places.shape
        self._found: dict[tuple[int, ...], Positions | None] = {}
        grids = {found.grid for layer in layers if (found := self.locate(run, layer)) is not None}
        coarse = [each for each in grids if math.prod(each) <= _USUAL_CELLS]
        usual = max(coarse, key=math.prod) if coarse else min(grids, key=math.prod, default=(0, 0))
        self.grid = grid or (usual[0], usual[1])
        self.any = bool(grids)
        if self.grid[0] > self.size[0] or self.grid[1] > self.size[1]:
            raise DataError(f"grid={grid} has more cells than the pictures have pixels, {self.size}. Pass fewer.")

    def locate(self, run: ItemRun, layer: str) -> Positions | None:
        """Work out where the layer's positions lie, which for a transformer takes a few passes."""
        if has_positions(self._survey.layouts[layer]) and self._space(layer) not in self._found:
            try:
                found = find_positions(run, layer)
                shape = found.grid[0] * self.size[1] / (found.grid[1] * self.size[0])
                fits = min(found.grid) == 1 or 1 / _DISTORTION <= shape <= _DISTORTION
            except LayerError:
                fits = False
            self._found[self._space(layer)] = found if fits else None
        return None if self.why_not(layer) else self._found[self._space(layer)]

    def why_not(self, layer: str) -> str | None:
        """The end of a sentence about the layer, as far as is known."""
        layout = self._survey.layouts[layer]
        if not has_positions(layout):
            return no_positions(layout.shape)
        if self._found.get(self._space(layer), True) is None:
            return f"has {count_positions(layout):,} positions, and where they lie in the picture cannot be told."
        return None

    def others(self, layer: str) -> int:
        """How many class and register tokens the layer has."""
        found = self._found[self._space(layer)]
        return 0 if found is None else count_positions(self._survey.layouts[layer]) - math.prod(found.grid)

    def positions(self, layer: str, count: int, cells: NDArray[np.int64]) -> Tensor:
        """For these cells, in a tensor that has `count` positions."""
        found = self._found[self._space(layer)]
        if found is None or count != math.prod(self._space(layer)):
            raise LayerError(f"layer {layer!r} has another number of positions for some pictures. Pick another.")
        down, across = (
            (2 * cell + 1) * own // (2 * side)
            for cell, own, side in zip(np.divmod(cells, self.grid[1]), found.grid, self.grid, strict=True)
        )
        return torch.from_numpy(found.start + down * found.grid[1] + across)

    def _space(self, layer: str) -> tuple[int, ...]:
        layout = self._survey.layouts[layer]
        return tuple(side for axis, side in enumerate(layout.shape) if axis != layout.channel)


def no_positions(shape: tuple[int, ...]) -> str:
    if sum(side > 1 for side in shape) <= 1:
        return "has one vector an item, and no positions."
    return f"is {list(shape)} an item, and which of that are positions in the input cannot be told."
