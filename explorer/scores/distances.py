"""Exact distances between chosen rows, and the distances that are usual in a layer."""

import numpy as np
from numpy.typing import NDArray

from explorer.projection.rows import Floats, RowNumbers, row_blocks, unit_vectors


def between(points: Floats, first: RowNumbers, second: RowNumbers, metric: str = "euclidean") -> NDArray[np.float64]:
    """The distance from each row in `first` to its partner in `second`. All must be finite."""
    distances = np.empty(len(first))
    for span in row_blocks(len(first), points.shape[1]):
        a, b = points[first[span]].astype(np.float64), points[second[span]].astype(np.float64)
        if metric == "cosine":
            distances[span] = np.square(unit_vectors(a) - unit_vectors(b)).sum(axis=1) / 2
        else:
            distances[span] = np.linalg.norm(a - b, axis=1)
    return distances


def typical_gap(points: Floats, rows: RowNumbers) -> float:
    """The lower quartile of the distances between unequal rows, from a seeded sample. 0 if it finds none."""
    first, second = np.random.default_rng(0).choice(rows, (2, 256))
    distances = between(points, first, second)
    return float(np.quantile(distances[distances > 0], 0.25)) if distances.any() else 0.0


def median_distance(distances: NDArray[np.floating]) -> float:
    """The median of the distances that are neither zero nor missing, or 1 without any: a unit that suits the layer."""
    telling = distances[np.isfinite(distances) & (distances > 0)]
    return float(np.median(telling.astype(np.float64))) if len(telling) else 1.0
