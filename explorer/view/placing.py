"""Turn each new layout to face the ones already made, and fit it to the grid that the browser draws from."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from explorer.projection import align
from explorer.sources.source import Source
from explorer.view.catalog import known_layers
from explorer.view.request import Request

LEFT_OUT = 65_535
_LANDMARKS = 4_000
_REMEMBERED = 1_000


class Placer:
    """Remembers where a sample of the rows lies in each layout. A layout that is made again faces as it did."""

    def __init__(self, source: Source, placed: Mapping[Request, NDArray[np.float32]] | None = None) -> None:
        count = len(source.samples.table)
        self._source = source
        self._rows = np.random.default_rng(0).choice(count, min(count, _LANDMARKS), replace=False)
        self._placed = dict(placed or {})

    def copy(self) -> "Placer":
        return Placer(self._source, self._placed.copy())

    def place(
        self, request: Request, coordinates: NDArray[np.float32], *, final: bool, step: int
    ) -> NDArray[np.uint16]:
        """(dimensions, rows), centered, at one scale for all axes, with `LEFT_OUT` for a row that has no place.

        Values are multiples of `step`, which is 1, 2 or 4.
        """
        if (nearest := self._nearest(request, coordinates.shape[1])) is not None:
            reference = np.full((len(coordinates), self._placed[nearest].shape[1]), np.nan, np.float32)
            reference[self._rows] = self._placed[nearest]
            coordinates = align(coordinates, reference)
        coordinates = fit(coordinates)
        if final:
            self._placed[request] = coordinates[self._rows]
            if len(self._placed) > _REMEMBERED:
                del self._placed[next(iter(self._placed))]
        grid = np.round((coordinates.T + 1) * ((LEFT_OUT - 3) / 2 / step)) * step
        return np.ascontiguousarray(np.nan_to_num(grid, nan=LEFT_OUT), np.uint16)

    def _nearest(self, request: Request, dimensions: int) -> Request | None:
        """The layout that the user is likeliest to have come from."""
        placed = self._placed.copy()
        layers = known_layers(self._source, [other.layer or "" for other in (request, *placed)])
        depth: dict[str | None, int] = {layer.name: place for place, layer in enumerate(layers)}
        epoch: dict[str | None, int] = {name: place for place, name in enumerate(self._source.checkpoints)}

        def distance(other: Request) -> tuple[int, ...]:
            return (
                other != request,
                other.subset != request.subset,
                placed[other].shape[1] != dimensions,
                other.method != request.method,
                abs(epoch.get(other.checkpoint, 0) - epoch.get(request.checkpoint, 0)),
                abs(depth.get(other.layer, 0) - depth.get(request.layer, 0)),
            )

        whole_or_same = [other for other in reversed(placed) if other.subset in (None, request.subset)]
        return min(whole_or_same, key=distance, default=None)


def fit(coordinates: NDArray[np.float32]) -> NDArray[np.float32]:
    """Centered, with the longest axis from -1 to 1."""
    low, high = np.nanmin(coordinates, axis=0).astype(float), np.nanmax(coordinates, axis=0).astype(float)
    return ((coordinates - (low + high) / 2) / ((high - low).max() / 2 or 1)).astype(np.float32)
