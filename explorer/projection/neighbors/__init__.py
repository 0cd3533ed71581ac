"""The nearest neighbors of every row: by exact search, or by an approximate one that is checked on a sample."""

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import ThreadPool
from explorer.projection.graph import DistinctGraph
from explorer.projection.neighbors import gpu, index
from explorer.projection.neighbors.exact import ExactSearch, NeighborLists, Squares
from explorer.projection.neighbors.sketch import Sketch, make_sketch
from explorer.projection.pca import principal_components
from explorer.projection.rows import Floats, distinct_rows

_STAGE = "Finding neighbors"
_SAMPLE = 1000
_LEAST_RECALL = 0.994
"""On the sample, which leaves room for its error above the 99% that is promised."""
_APPROXIMATE_COST = 3e11
"""About ten seconds of one core. Below it, starting a GPU or an index takes much of what it would save."""


def find_neighbors(
    points: Floats, finite: NDArray[np.bool_], k: int, metric: str, exact: bool, pool: ThreadPool
) -> DistinctGraph:
    """The graph between a layer's distinct rows, `k` wide or as wide as they allow."""
    pool.report(_STAGE, 0)
    values, nodes, unit = distinct_rows(points, finite, metric, pool)
    count = len(values)
    k = min(k, count - 1)
    if k < 1:
        found = NeighborLists(np.empty((count, 0), np.int32), np.empty((count, 0)))
        principal_axes = np.zeros((count, 3), np.float32)
    else:
        sketch = make_sketch(values, k, pool)
        search = ExactSearch(sketch, k, pool)
        found = (None if exact else _approximate(sketch, search, pool)) or search.run(np.arange(count), _STAGE)
        # So few rows are drawn as they lie, which takes exact axes.
        axes = principal_components(values, np.arange(count), 3, pool)[0] if count <= 4 else sketch.rotated[:, :3]
        principal_axes = axes.astype(np.float32)
    # Between unit vectors, half the squared distance is one minus the cosine.
    distances = (found.squares / 2 if metric == "cosine" else np.sqrt(found.squares)).astype(np.float32)
    return DistinctGraph(nodes, found.indices, distances, np.array([unit]), principal_axes)


def _approximate(sketch: Sketch, search: ExactSearch, pool: ThreadPool) -> NeighborLists | None:
    """A graph found more cheaply than by exact search and nearly as good, if there is one to be had.

    Costs are counted, never timed, so that the choice, and with it the picture, does not depend on the machine's load.
    """
    shuffled = np.random.default_rng(1).permutation(len(sketch.values))
    cost = search.cost_per_row(shuffled[:32]) * len(shuffled)
    if cost < _APPROXIMATE_COST:
        return None
    checked, tuned = shuffled[:_SAMPLE], shuffled[-_SAMPLE:]
    truth = search.run(checked)

    def accept(found: NeighborLists | None) -> NeighborLists | None:
        if found is None or _recall(found.squares[checked], truth.squares) < _LEAST_RECALL:
            return None
        short = np.flatnonzero(found.indices[:, -1] < 0)
        found.indices[short], found.squares[short] = search.run(short)
        return found

    return accept(gpu.search(sketch, search.k, cost, _STAGE, pool)) or accept(
        index.search(sketch, tuned, search.run(tuned).indices, cost, _STAGE, pool)
    )


def _recall(squares: Squares, true_squares: Squares) -> float:
    """The worst share of true neighbors among the first 5, 6... k. A row that ties with a true neighbor is one."""
    k = squares.shape[1]
    return min(float((squares[:, :first] <= true_squares[:, [first - 1]]).mean()) for first in range(min(5, k), k + 1))
