"""Align each new layout with the ones already made, and fit it to the grid that the browser draws from."""

import numpy as np
from numpy.typing import NDArray

from explorer.projection import align
from explorer.sources.compared import models_of, side_of
from explorer.sources.source import Source
from explorer.view.layer_lists import known_layers
from explorer.view.request import Request

LEFT_OUT = 65_535
_LANDMARKS = 4_000
_REMEMBERED = 1_000


class Aligner:
    """Remembers where a sample of the rows lies in each layout. A layout that is made again is aligned as before."""

    def __init__(self, source: Source, step: int = 1) -> None:
        """The grid's values will be multiples of `step`, which is 1, 2 or 4."""
        count = len(source.samples.table)
        self._source, self._step = source, step
        self._rows = np.random.default_rng(0).choice(count, min(count, _LANDMARKS), replace=False)
        self.landmarks: dict[Request, NDArray[np.float32]] = {}

    def to_grid(self, request: Request, coordinates: NDArray[np.float32], *, final: bool) -> NDArray[np.uint16]:
        """(dimensions, rows), centered, at one scale for all axes, with `LEFT_OUT` for a row without coordinates."""
        if (nearest := self._nearest(request, coordinates.shape[1])) is not None:
            reference = np.full((len(coordinates), self.landmarks[nearest].shape[1]), np.nan, np.float32)
            reference[self._rows] = self.landmarks[nearest]
            coordinates = align(coordinates, reference)
        coordinates = fit(coordinates)
        if final:
            self.landmarks[request] = coordinates[self._rows]
            if len(self.landmarks) > _REMEMBERED:
                del self.landmarks[next(iter(self.landmarks))]
        grid = np.round((coordinates.T + 1) * ((LEFT_OUT - 3) / 2 / self._step)) * self._step
        return np.ascontiguousarray(np.nan_to_num(grid, nan=LEFT_OUT), np.uint16)

    def _nearest(self, request: Request, dimensions: int) -> Request | None:
        """The layout that the user is likeliest to have come from."""
        earlier = self.landmarks.copy()
        names = [other.layer or "" for other in (request, *earlier)]
        depths = [
            {layer.name: place / len(layers) for place, layer in enumerate(layers)}
            for layers in (known_layers(model, names) for model in models_of(self._source))
        ]

        def depth(of: Request) -> float:
            return depths[side_of(self._source, of.checkpoint)].get(of.layer or "", 0)

        epoch: dict[str | None, int] = {name: place for place, name in enumerate(self._source.checkpoints)}

        def distance(other: Request) -> tuple[float, ...]:
            return (
                other != request,
                other.subset != request.subset,
                earlier[other].shape[1] != dimensions,
                other.method != request.method,
                abs(epoch.get(other.checkpoint, 0) - epoch.get(request.checkpoint, 0)),
                round(abs(depth(other) - depth(request)), 9),
            )

        whole_or_same = [other for other in reversed(earlier) if other.subset in (None, request.subset)]
        return min(whole_or_same, key=distance, default=None)


def fit(coordinates: NDArray[np.float32]) -> NDArray[np.float32]:
    """Centered, with the longest axis from -1 to 1."""
    low, high = np.nanmin(coordinates, axis=0).astype(float), np.nanmax(coordinates, axis=0).astype(float)
    return ((coordinates - (low + high) / 2) / ((high - low).max() / 2 or 1)).astype(np.float32)
