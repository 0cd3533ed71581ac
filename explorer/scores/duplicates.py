"""Rows that lie unusually near another row."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.progress import Progress
from explorer.data.samples import Samples
from explorer.projection.rows import RowNumbers
from explorer.scores.distances import median_distance
from explorer.scores.spaces import OpenLayer
from explorer.scores.tables import described_pairs, excluded_note, noted

NEIGHBORS = 10


def closest_pairs(
    neighbors: NDArray[np.int32], distances: NDArray[np.float32]
) -> tuple[RowNumbers, RowNumbers, NDArray[np.float64]]:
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


def table(layer: OpenLayer, samples: Samples, progress: Progress) -> pd.DataFrame:
    graph = layer.graph_without(samples.excluded, NEIGHBORS, progress)
    rows, partners, distances = closest_pairs(graph.indices, graph.distances)
    ratio = distances / median_distance(graph.distances[:, 0])
    frame = described_pairs(samples, rows, partners, duplicate_of=partners, distance=distances, relative_distance=ratio)
    return noted(frame, [excluded_note(samples), layer.left_out_note], layer=layer.name)
