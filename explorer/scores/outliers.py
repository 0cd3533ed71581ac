"""Rows that lie unusually far from their neighbors."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.progress import Progress
from explorer.data.samples import Samples
from explorer.scores.distances import median_distance
from explorer.scores.spaces import OpenLayer
from explorer.scores.tables import described, excluded_note, noted, ranked

NEIGHBORS = 10


def isolation(neighbors: NDArray[np.int32], distances: NDArray[np.float32]) -> NDArray[np.float64]:
    """Each row's mean distance to its neighbors, or NaN if it has none."""
    present = neighbors >= 0
    counts = present.sum(axis=1)
    return distances.sum(axis=1, where=present, dtype=np.float64) / np.where(counts > 0, counts, np.nan)


def table(layer: OpenLayer, samples: Samples, progress: Progress) -> pd.DataFrame:
    graph = layer.graph_without(samples.excluded, NEIGHBORS, progress)
    distances = isolation(graph.indices, graph.distances)
    rows = np.flatnonzero(~np.isnan(distances))
    scores = distances[rows] / median_distance(distances)
    frame = described(samples, rows, "label", "label_name", score=scores, distance=distances[rows])
    flat = None if distances[rows].any() else f"No two rows differ in {layer.name!r}."
    return noted(ranked(frame), [excluded_note(samples), layer.left_out_note, flat], layer=layer.name)
