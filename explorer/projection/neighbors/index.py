"""Candidates from a faiss index over the sketches: an inverted file of 4-bit codes, scanned with SIMD."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import ThreadPool, spans, thread_pool
from explorer.projection.isolated import ReportShare, run_isolated
from explorer.projection.kdtree import tree_order
from explorer.projection.neighbors.exact import Indices, NeighborLists, nearest_of
from explorer.projection.neighbors.sketch import LEAD, MEASURE_COST, Sketch
from explorer.projection.rows import Floats
from explorer.store import Arrays

_AIM = 0.997
_QUERIES = 512
# In the sketch's units of cost: for each query, each axis of each code that it scans, and each candidate.
_QUERY_COST, _CODE_COST, _CANDIDATE_COST = 3e5, 2, 3000


def search(
    sketch: Sketch, sample: NDArray[np.intp], truth: Indices, exact_cost: float, stage: str, pool: ThreadPool
) -> NeighborLists | None:
    """Every row's neighbors, or None if no setting finds the sample's true ones for less than exact search costs."""
    budget = 0.7 * exact_cost / len(sketch.values)
    if budget < _QUERY_COST:
        return None
    result = run_isolated(
        "faiss",
        _search,
        {"values": sketch.values, "codes": sketch.rotated[:, : sketch.width], "sample": sample, "truth": truth},
        {"budget": budget},
        lambda done: pool.report(stage, done),
    )
    return NeighborLists(**result) if result else None


def _search(
    report: ReportShare, values: Floats, codes: Floats, sample: NDArray[np.intp], truth: Indices, budget: float
) -> Arrays:
    import faiss

    count, k = len(values), truth.shape[1]
    # faiss's own threads would make its rounding depend on their number.
    faiss.omp_set_num_threads(1)
    codes /= np.quantile(np.abs(codes[:, 0]), 0.9) or 1
    index: Any = faiss.index_factory(codes.shape[1], f"IVF{2 * math.isqrt(count)},PQ{codes.shape[1]}x4fs")
    index.cp.niter, index.cp.max_points_per_centroid = 8, 40
    index.train(codes)
    index.add(codes)
    if (plan := _tune(index, codes[sample], truth, values.shape[1], budget)) is None:
        return {}
    index.nprobe, width = plan
    found = NeighborLists.blank(count, k)

    def query(span: slice) -> None:
        faiss.omp_set_num_threads(1)
        rows = order[span]
        found.indices[rows], found.squares[rows] = nearest_of(values, rows, index.search(codes[rows], width)[1], k)

    with thread_pool(lambda _, done: report(done)) as pool:
        # Queries that lie together share lists and candidates, which then stay in the processor's cache.
        order = tree_order(codes[:, :LEAD], _QUERIES, pool)
        pool.each(query, spans(count, _QUERIES), "Searching")
    return found._asdict()


def _tune(index: Any, queries: Floats, truth: Indices, features: int, budget: float) -> tuple[int, int] | None:
    """The cheapest numbers of lists to scan and of candidates to measure that reach the aim within the budget."""
    k, plan = truth.shape[1], None
    candidate_cost = _CANDIDATE_COST + MEASURE_COST * features
    for probes in sorted({int(1.5**power) for power in range(3, 30)}):
        scan_cost = _QUERY_COST + probes / index.nlist * index.ntotal * index.d * _CODE_COST
        most = int(min((budget - scan_cost) / candidate_cost, 1024 + 4 * k))
        if most <= k or probes > index.nlist / 2:
            break
        index.nprobe = probes
        hits = np.array([np.isin(*pair) for pair in zip(index.search(queries, most)[1], truth, strict=True)])
        width = int(np.searchsorted(hits.sum(axis=0).cumsum(), _AIM * truth.size)) + 1
        if width <= most:
            plan, budget = (probes, width), scan_cost + width * candidate_cost
    return plan
