"""The nearest neighbors of every row."""

import numpy as np
from numpy.typing import NDArray

from explorer.projection.crew import Crew
from explorer.projection.graph import SpotGraph
from explorer.projection.neighbors.exact import ExactSearch
from explorer.projection.neighbors.sketch import make_sketch
from explorer.projection.rows import distinct_rows

STAGE = "Finding neighbors"


def find_neighbors(
    points: NDArray[np.float32], finite: NDArray[np.bool_], k: int, metric: str, exact: bool, crew: Crew
) -> SpotGraph:
    """The graph between a layer's distinct rows, `k` wide or as wide as they allow."""
    crew.report(STAGE, 0)
    distinct = distinct_rows(points, finite, metric, crew)
    count = len(distinct.values)
    k = min(k, count - 1)
    if k < 1:
        indices, squares = np.empty((count, 0), np.int32), np.empty((count, 0), np.float32)
        outline = np.zeros((count, 3), np.float32)
    else:
        sketch = make_sketch(distinct.values, k, crew)
        outline = sketch.lead[:, :3].copy()
        search = ExactSearch(distinct.values, sketch, k, crew)
        indices, squares, _ = search.run(np.arange(count), STAGE)
    # Between unit vectors, half the squared distance is one minus the cosine.
    distances = squares / np.float32(2) if metric == "cosine" else np.sqrt(squares)
    return SpotGraph(distinct.spots, indices, distances, np.array([distinct.unit]), outline)
