"""Exact distances between chosen rows, for the few questions that a neighbor graph cannot answer."""

import numpy as np
from numpy.typing import NDArray

from explorer.scores.analysis.blocks import Points, Rows, spans


def between(points: Points, first: Rows, second: Rows, metric: str = "euclidean") -> NDArray[np.float64]:
    """The distance from each row in `first` to its partner in `second`. All must be finite."""
    distances = np.empty(len(first))
    for span in spans(len(first), points.shape[1]):
        a, b = points[first[span]].astype(np.float64), points[second[span]].astype(np.float64)
        if metric == "cosine":
            distances[span] = np.square(_directions(a) - _directions(b)).sum(axis=1) / 2
        else:
            distances[span] = np.linalg.norm(a - b, axis=1)
    return distances


def _directions(block: NDArray[np.float64]) -> NDArray[np.float64]:
    """Unit vectors. Rows of zeros get an axis of their own, as in the graph: at a right angle to all others."""
    block = np.column_stack([block, ~block.any(axis=1)])
    return block / np.linalg.norm(block, axis=1, keepdims=True)


def nearest_to(points: Points, row: int, among: Rows, k: int, metric: str) -> Rows:
    """The `k` rows of `among` that are nearest to `row`, nearest first, without `row` itself."""
    others = among[among != row]
    return others[np.argsort(between(points, np.full_like(others, row), others, metric), kind="stable")[:k]]


def typical_gap(points: Points, rows: Rows) -> float:
    """The lower quartile of the distances between unequal rows, from a seeded sample. 0 if it finds none."""
    first, second = np.random.default_rng(0).choice(rows, (2, 256))
    distances = between(points, first, second)
    return float(np.quantile(distances[distances > 0], 0.25)) if distances.any() else 0.0
