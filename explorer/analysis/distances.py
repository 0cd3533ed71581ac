"""Exact distances between chosen rows, for the few questions that a neighbor graph cannot answer."""

import numpy as np
from numpy.typing import NDArray

from explorer.analysis.blocks import Points, Rows, spans

METRICS = ("euclidean", "cosine")


def between(points: Points, first: Rows, second: Rows, metric: str = "euclidean") -> NDArray[np.float64]:
    """The distance from each row in `first` to its partner in `second`. All must be finite."""
    distances = np.empty(len(first))
    for span in spans(len(first), points.shape[1]):
        a, b = points[first[span]].astype(np.float64), points[second[span]].astype(np.float64)
        if metric == "cosine":
            distances[span] = _cosine(a, b)
        else:
            distances[span] = np.linalg.norm(a - b, axis=1)
    return distances


def _cosine(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    lengths_a, lengths_b = np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1)
    products = lengths_a * lengths_b
    # A row of zeros has no direction: it is like its own kind, and at a right angle to the rest.
    cosines = (lengths_a == lengths_b).astype(np.float64)
    np.divide(np.einsum("ij,ij->i", a, b), products, out=cosines, where=products > 0)
    return np.clip(1 - cosines, 0, 2)


def nearest_to(points: Points, row: int, among: Rows, k: int, metric: str) -> Rows:
    """The `k` rows of `among` that are nearest to `row`, nearest first, without `row` itself."""
    others = among[among != row]
    return others[np.argsort(between(points, np.full_like(others, row), others, metric), kind="stable")[:k]]


def typical_gap(points: Points, rows: Rows) -> float:
    """The lower quartile of the distances between unequal rows, from a seeded sample. 0 if it finds none."""
    first, second = np.random.default_rng(0).choice(rows, (2, 256))
    distances = between(points, first, second)
    return float(np.quantile(distances[distances > 0], 0.25)) if distances.any() else 0.0
