"""Rows that lie unusually far from their neighbors (outliers) or unusually near one (duplicates)."""

import numpy as np
from numpy.typing import NDArray

from explorer.scores.analysis.blocks import Rows

NEIGHBORS = 10


def isolation(neighbors: NDArray[np.int32], distances: NDArray[np.float32]) -> NDArray[np.float64]:
    """Each row's mean distance to its neighbors, or NaN if it has none."""
    present = neighbors >= 0
    counts = present.sum(axis=1)
    return distances.sum(axis=1, where=present, dtype=np.float64) / np.where(counts > 0, counts, np.nan)


def closest_pairs(
    neighbors: NDArray[np.int32], distances: NDArray[np.float32]
) -> tuple[Rows, Rows, NDArray[np.float64]]:
    """Rows, the nearest earlier row that the graph joins each to, and their distances: closest pair first.

    So a pair comes once, and dropping the listed copies leaves the first of every group.
    """
    rows, places = np.nonzero(neighbors >= 0)
    others, lengths = neighbors[rows, places], distances[rows, places]
    later, earlier = np.maximum(rows, others), np.minimum(rows, others)

    shortest = np.full(len(neighbors), np.inf, lengths.dtype)
    np.minimum.at(shortest, later, lengths)
    best = lengths == shortest[later]
    partner = np.full(len(neighbors), len(neighbors))
    np.minimum.at(partner, later[best], earlier[best])

    paired = np.flatnonzero(partner < len(neighbors))
    paired = paired[np.argsort(shortest[paired], kind="stable")]
    return paired, partner[paired], shortest[paired].astype(np.float64)


def usual(distances: NDArray[np.floating]) -> float:
    """The median of the distances that are neither zero nor missing, or 1 without any: a unit that suits the layer."""
    telling = distances[np.isfinite(distances) & (distances > 0)]
    return float(np.median(telling.astype(np.float64))) if len(telling) else 1.0
