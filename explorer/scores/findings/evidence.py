"""What the searches share: each layer's main directions, the rows to judge by, and the form of a finding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from explorer.base.progress import Progress
from explorer.projection.rows import Floats, RowNumbers, row_blocks
from explorer.scores.memos import remember
from explorer.scores.spaces import OpenLayer, OpenLayers, sample
from explorer.scores.traits import Describer
from explorer.scores.units import measure_units
from explorer.sources.source import Source
from explorer.store import Arrays, CacheMemo

_DIRECTIONS = 32
_FITTED_ROWS = 3000
SHOWN = 6


@dataclass(frozen=True)
class Finding:
    kind: str
    description: str
    next_step: str
    layer: str
    """Where it shows best."""
    rows: list[int]
    examples: list[int]
    """A few of the rows, to show as pictures."""
    weight: float
    """About how many rows it costs."""
    evidence: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Reduced:
    """A layer in its first principal components."""

    name: str
    memo: CacheMemo
    features: int
    points: Floats
    """With 0 for the rows that are not finite."""
    finite: NDArray[np.bool_]
    shares: Floats
    """Of the variance, by component."""
    dead: float
    """The share of the features that never vary."""


def _reduce(layer: OpenLayer) -> Arrays:
    from sklearn.utils.extmath import randomized_svd

    points, finite = layer.points, layer.space.finite
    rows, reduced = sample(np.flatnonzero(finite), _FITTED_ROWS), np.zeros((len(points), 1), np.float32)
    units = measure_units(points, np.flatnonzero(finite)) if len(rows) else None
    if units is None or units.dead.all():
        return {"points": reduced, "finite": finite, "shares": np.zeros(1, np.float32), "dead": np.ones(1)}
    mean, scale = units.mean.astype(np.float32), np.float32(units.deviation.max())
    fitted = (points[rows] - mean) / scale
    _, sizes, axes = randomized_svd(fitted, min(_DIRECTIONS, *fitted.shape), n_iter=2, random_state=0)
    with np.errstate(invalid="ignore", over="ignore"):
        reduced = np.concatenate([(points[span] - mean) @ (axes.T / scale) for span in row_blocks(*points.shape)])
    reduced[~finite] = 0
    shares = sizes**2 / max(float(np.square(fitted).sum(dtype=np.float64)), 1e-30)
    return {"points": reduced, "finite": finite, "shares": shares, "dead": np.array([units.dead.mean()])}


class Evidence:
    """`layers` are in running order."""

    def __init__(
        self, source: Source, opened: OpenLayers, layers: Sequence[str], describer: Describer, progress: Progress
    ) -> None:
        self.source, self.samples, self.describer, self.progress = source, source.samples, describer, progress
        self.names, self._opened = list(layers), opened
        self.default = source.default_layer if source.default_layer in layers else layers[-1]
        self.counted = ~self.samples.excluded
        splits = list(self.samples.split_totals)
        self.training = next((name for name in splits if "train" in name.lower()), splits[0]) if splits[1:] else None
        self.trained = self.samples.split_codes == (splits.index(self.training) if self.training else -1)
        """Marks the rows of the training split, if there are splits."""

    @cached_property
    def layers(self) -> list[Reduced]:
        found = []
        for layer, _ in self._opened.each(self.names, "Reading", self.progress):
            arrays = remember(layer.memo, "reduced", (), partial(_reduce, layer))
            points, finite, shares, dead = (arrays[name] for name in ("points", "finite", "shares", "dead"))
            found.append(Reduced(layer.name, layer.memo, layer.points.shape[1], points, finite, shares, float(dead[0])))
        return found

    @property
    def hidden(self) -> list[Reduced]:
        """The layers that vary, up to the default one. After that, rows lie together by their prediction alone."""
        return [layer for layer in self.layers[: self.names.index(self.default) + 1] if layer.dead < 1]

    def splits_of(self, rows: RowNumbers) -> str:
        names = list(self.samples.split_totals)
        return " and ".join(names[code] for code in np.unique(self.samples.split_codes[rows])) if names else ""


def typical(rows: RowNumbers, count: int = SHOWN) -> list[int]:
    return [int(row) for row in sample(rows, count)]


def more_often(hits: int, rows: int, other_hits: int, other_rows: int) -> float:
    """The one-sided p-value of Fisher's exact test."""
    from scipy.stats import hypergeom

    return float(hypergeom.sf(hits - 1, rows + other_rows, hits + other_hits, rows)) if rows and other_rows else 1.0
