"""The nearest neighbors of every row: by exact search, or by an approximate one that is checked on a sample."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import ThreadPool, spans
from explorer.projection import faiss_index
from explorer.projection.graph import DistinctGraph
from explorer.projection.neighbors import gpu
from explorer.projection.neighbors.exact import ExactSearch, NeighborLists, Squares, add_reverse_links, nearest_of
from explorer.projection.neighbors.sketch import Sketch, make_sketch
from explorer.projection.pca import principal_components
from explorer.projection.rows import Floats, distinct_rows

_STAGE = "Finding neighbors"


@dataclass(frozen=True)
class Quality:
    """How good an approximate graph must be, and from what cost of exact search one is sought."""

    least_cost: float
    aim: float
    """The share of true neighbors that the index is tuned to find."""
    least_recall: float
    sample: int
    """How many rows tune it, and how many others check it."""


FOR_SCORES = Quality(3e11, 0.997, 0.994, 1000)
"""The check leaves room for its error above the 99% that is promised. The cost is about ten seconds of one core."""
FOR_LAYOUTS = Quality(1.5e11, 0.925, 0.92, 256)
"""Reverse links bring it to about 95%, as in umap-learn's own graph. Starting the index takes about a second."""


def find_neighbors(
    points: Floats, finite: NDArray[np.bool_], k: int, metric: str, quality: Quality | None, pool: ThreadPool
) -> tuple[DistinctGraph, bool]:
    """The graph between a layer's distinct rows, `k` wide or as wide as they allow. Without a `quality`, it is exact.

    Also returns whether exact search is so cheap that every quality would give this graph.
    """
    pool.report(_STAGE, 0)
    values, nodes, unit = distinct_rows(points, finite, metric, pool)
    count = len(values)
    k, cost = min(k, count - 1), 0.0
    if k < 1:
        found = NeighborLists(np.empty((count, 0), np.int32), np.empty((count, 0)))
        principal_axes = np.zeros((count, 3), np.float32)
    else:
        sketch = make_sketch(values, k, pool)
        search = ExactSearch(sketch, k, pool)
        shuffled, rough = np.random.default_rng(1).permutation(count), None
        # Costs are counted, never timed, so that the choice, and with it the picture, does not depend on the load.
        if quality is not None and (cost := search.cost_per_row(shuffled[:32]) * count) >= quality.least_cost:
            rough = _approximate(sketch, search, shuffled, cost, quality, pool)
        found = rough or search.run(np.arange(count), _STAGE)
        # So few rows are drawn as they lie, which takes exact axes.
        axes = principal_components(values, np.arange(count), 3, pool)[0] if count <= 4 else sketch.rotated[:, :3]
        principal_axes = axes.astype(np.float32)
    # Between unit vectors, half the squared distance is one minus the cosine.
    distances = (found.squares / 2 if metric == "cosine" else np.sqrt(found.squares)).astype(np.float32)
    graph = DistinctGraph(nodes, found.indices, distances, np.array([unit]), principal_axes)
    return graph, cost < FOR_LAYOUTS.least_cost


def _approximate(
    sketch: Sketch, search: ExactSearch, shuffled: NDArray[np.intp], cost: float, quality: Quality, pool: ThreadPool
) -> NeighborLists | None:
    """A graph found more cheaply than by exact search and good enough, if there is one to be had."""
    values, checked, tuned = sketch.values, shuffled[: quality.sample], shuffled[-quality.sample :]
    both = search.run(np.concatenate([checked, tuned]))
    truth = both.squares[: len(checked)]

    def accept(found: NeighborLists | None) -> NeighborLists | None:
        if found is None or _recall(found.squares[checked], truth) < quality.least_recall:
            return None
        short = np.flatnonzero(found.indices[:, -1] < 0)
        found.indices[short], found.squares[short] = search.run(short)
        return found

    def from_index() -> NeighborLists | None:
        codes, found = sketch.of(slice(None)), NeighborLists.blank(len(values), search.k)
        true = both.indices[len(checked) :]
        if (nearest := faiss_index.propose(values, codes, tuned, true, quality.aim, cost, pool, _STAGE)) is None:
            return None

        def measure(span: slice) -> None:
            rows = np.arange(span.start, span.stop)
            found.indices[span], found.squares[span] = nearest_of(values, rows, nearest[span], search.k)

        pool.each(measure, spans(len(values), 4096))
        add_reverse_links(values, found)
        return found

    return accept(gpu.search(sketch, search.k, cost, _STAGE, pool)) or accept(from_index())


def _recall(squares: Squares, true_squares: Squares) -> float:
    """The worst share of true neighbors among the first 5, 6... k. A row that ties with a true neighbor is one."""
    k = squares.shape[1]
    return min(float((squares[:, :first] <= true_squares[:, [first - 1]]).mean()) for first in range(min(5, k), k + 1))
