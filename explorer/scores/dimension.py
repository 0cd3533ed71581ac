"""Intrinsic dimension by TwoNN (Facco et al. 2017)."""

import numpy as np
from numpy.typing import NDArray

from explorer.base.progress import Progress
from explorer.projection import Graph
from explorer.projection.rows import RowNumbers
from explorer.scores import votes
from explorer.scores.distances import typical_gap
from explorer.scores.spaces import OpenLayer

COPY_TOLERANCE = 1e-5
"""As a share of the typical gap between rows. One item's rows from two batches differ by less, through rounding."""


def originals(neighbors: NDArray[np.int32], distances: NDArray[np.float32], tolerance: float) -> NDArray[np.bool_]:
    """Which rows the graph does not show to be copies of an earlier row."""
    rows, places = np.nonzero((distances <= tolerance) & (neighbors >= 0))
    kept = np.ones(len(neighbors), bool)
    kept[np.maximum(rows, neighbors[rows, places])] = False
    return kept


def two_nearest(
    neighbors: NDArray[np.int32], distances: NDArray[np.float32], kept: NDArray[np.bool_]
) -> NDArray[np.float32] | None:
    """Each kept row's distances to its two nearest kept rows, or None if the graph does not reach that far."""
    usable = ((neighbors >= 0) & kept[neighbors])[kept]
    if (usable.sum(axis=1) < 2).any():
        return None
    return distances[kept][usable & (usable.cumsum(axis=1) <= 2)].reshape(-1, 2)


def two_nn(distances: NDArray[np.float32]) -> float:
    """The dimension, from each row's distances to its nearest and second nearest. NaN where they cannot tell.

    The ratio of the two follows a Pareto law whose exponent is the dimension. The top tenth of the ratios is left out
    of the fit, because a few close pairs would decide it.
    """
    first, second = distances[(distances[:, 0] > 0) & np.isfinite(distances[:, 1])].astype(np.float64).T
    count = len(first)
    x = np.sort(np.log(second / first))[: int(0.9 * count)]
    # On a regular grid every ratio is 1, up to rounding.
    if len(x) < 2 or x[-1] < 1e-5:
        return np.nan
    y = -np.log1p(-np.arange(1, len(x) + 1) / count)
    return float(x @ y / (x @ x))


def of_layer(layer: OpenLayer, rows: RowNumbers, graph: Graph, progress: Progress) -> float:
    """The dimension of these rows, whose neighbors are in `graph`, with copies left out."""
    tolerance = COPY_TOLERANCE * typical_gap(layer.points, rows)
    while True:
        kept = originals(graph.indices, graph.distances, tolerance)
        if np.sum(kept) < 3:
            return np.nan
        distances = two_nearest(graph.indices, graph.distances, kept)
        if distances is not None:
            return two_nn(distances)
        if kept.all():
            return np.nan
        # Copies fill some rows' lists of neighbors, so search again without them.
        rows = rows[kept]
        graph = layer.graph(rows, votes.VOTERS, progress)
