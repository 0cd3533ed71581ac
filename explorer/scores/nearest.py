"""The rows that lie nearest to one row."""

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError, ProjectionError
from explorer.base.integers import is_whole
from explorer.projection.rows import Floats, RowNumbers
from explorer.projection.settings import METRICS, choice
from explorer.projection.space import EXACT_ROWS
from explorer.scores.distances import between
from explorer.scores.spaces import OpenLayer

# A graph holds k neighbors for every row, which is too much to build for one long list.
_GRAPH_NEIGHBORS = 45


def nearest_to(points: Floats, row: int, among: RowNumbers, k: int, metric: str) -> RowNumbers:
    """The `k` rows of `among` that are nearest to `row`, nearest first, without `row` itself."""
    others = among[among != row]
    return others[np.argsort(between(points, np.full_like(others, row), others, metric), kind="stable")[:k]]


def neighbors(layer: OpenLayer, row: int, k: int, metric: str) -> NDArray[np.int64]:
    """The `k` rows nearest to `row`, or all the others if they are fewer: nearest first, itself left out."""
    finite = layer.space.finite
    if not is_whole(row) or not 0 <= row < len(finite):
        raise DataError(f"there is no row {row!r}. Give one whole number from 0 to {len(finite) - 1}.")
    if not is_whole(k) or k < 1:
        raise ProjectionError(f"k={k!r} is no number of neighbors. Give a whole number, 1 or more.")
    choice("metric", metric, METRICS)
    if layer.space.outsized[row]:
        return nearest_to(layer.points, row, np.flatnonzero(finite | layer.space.outsized), k, metric).astype(np.int64)
    if not finite[row]:
        raise ProjectionError(
            f"row {row} holds NaN or infinity in {layer.name!r}, so it has no neighbors. Try an earlier layer."
        )
    if k > _GRAPH_NEIGHBORS or len(finite) > EXACT_ROWS:  # A large layer's graph may be approximate.
        return nearest_to(layer.points, row, np.flatnonzero(finite), k, metric).astype(np.int64)
    nearest = layer.space.graph(int(k), metric).indices[row]
    return nearest[nearest >= 0].astype(np.int64)
