"""Candidates from a faiss index over the sketches: an inverted file of 4-bit codes, scanned with SIMD.

It lies outside `neighbors` so that the process that runs it need not import numba.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_info, threadpool_limits

from explorer.base.threads import ThreadPool, spans, thread_count
from explorer.projection.isolated import ReportShare, run_isolated
from explorer.projection.rows import Floats
from explorer.store import Arrays

_QUERIES = 512
_ENCODED_AT_ONCE = 4096
_WIDE = 128
"""From so many axes on, two share a code."""
# In multiply-adds of a matrix product, as measured: for each query, each code that it scans, and each candidate.
_QUERY_COST, _CODE_COST, _CANDIDATE_COST, _FEATURE_COST = 3e5, 2, 3000, 8


def load_faiss() -> Any:
    """For a child process. faiss runs on one thread, since its own would make the rounding depend on their number.

    Its wheels bring an old OpenBLAS, which takes a newer processor for a Pentium 4 and then multiplies four times
    slower. So it is told which kernels NumPy's OpenBLAS has chosen. It ignores a name that it does not know.
    """
    for library in threadpool_info():
        if library["internal_api"] == "openblas" and library.get("architecture"):
            os.environ.setdefault("OPENBLAS_CORETYPE", library["architecture"])
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss


def propose(
    values: Floats,
    codes: Floats,
    sample: NDArray[np.intp],
    truth: NDArray[np.int32],
    aim: float,
    exact_cost: float,
    pool: ThreadPool,
    stage: str,
) -> NDArray[np.int32] | None:
    """Every row's likely neighbors, itself among them. `codes` are the rows' sketches.

    None if no setting finds the share `aim` of the sample's true ones for less than exact search costs.
    """
    budget = 0.7 * exact_cost / len(values)
    if budget < _QUERY_COST:
        return None
    arrays: Arrays = {"values": values, "codes": codes, "sample": sample, "truth": truth}
    options = {"budget": budget, "aim": aim}
    return run_isolated("faiss", _search, arrays, options, lambda done: pool.report(stage, done)).get("nearest")


def _search(
    report: ReportShare,
    values: Floats,
    codes: Floats,
    sample: NDArray[np.intp],
    truth: NDArray[np.int32],
    budget: float,
    aim: float,
) -> Arrays:
    faiss, count, k = load_faiss(), len(values), truth.shape[1]
    codes /= np.quantile(np.abs(codes[:, 0]), 0.9) or 1
    if codes.shape[1] >= _WIDE and codes.shape[1] % 2:
        codes = np.pad(codes, [(0, 0), (0, 1)])
    # Two to spare, since the caller ranks them again with its own rounding.
    nearest = np.full((count, k + 3), -1, np.int32)

    def query(span: slice) -> None:
        faiss.omp_set_num_threads(1)
        rows = order[span]
        queries, found = values[rows], index.search(codes[rows], width)[1]
        squares = np.empty(found.shape, np.float32)
        pointers = map(faiss.swig_ptr, (squares, queries, values, found))
        faiss.fvec_L2sqr_by_idx(*pointers, values.shape[1], *found.shape)
        best = np.argsort(np.where(found < 0, np.inf, squares), axis=1, kind="stable")[:, : k + 3]
        nearest[rows, : best.shape[1]] = np.take_along_axis(found, best, axis=1)

    # Not `thread_pool`, which would spend a tenth of the search's time on loading SciPy's BLAS.
    with threadpool_limits(1), ThreadPoolExecutor(thread_count()) as executor:
        pool = ThreadPool(executor, thread_count(), lambda _, done: report(done))
        index, homes = _build(codes, pool)
        # Queries that lie together share lists and candidates, which then stay in the processor's cache.
        order = np.argsort(homes, kind="stable")
        if (plan := _tune(index, codes[sample], truth, homes[truth], values.shape[1], budget, aim)) is None:
            return {}
        index.nprobe, width = plan
        pool.each(query, spans(count, _QUERIES), "Searching")
    return {"nearest": nearest}


def _build(codes: Floats, pool: ThreadPool) -> tuple[Any, NDArray[np.intp]]:
    """The index, and the list that each row is in."""
    import faiss

    count, axes = codes.shape
    plain: Any = faiss.index_factory(axes, f"IVF{2 * math.isqrt(count)},PQ{axes // 2 if axes >= _WIDE else axes}x4np")
    plain.by_residual = False
    plain.cp.niter, plain.cp.max_points_per_centroid, plain.cp.min_points_per_centroid = 4, 24, 1
    plain.pq.cp.niter, plain.pq.cp.max_points_per_centroid = 5, 48
    plain.train(codes)
    encoded = np.empty((count, plain.sa_code_size()), np.uint8)

    def encode(span: slice) -> None:
        faiss.omp_set_num_threads(1)
        encoded[span] = plain.sa_encode(codes[span])

    pool.each(encode, spans(count, _ENCODED_AT_ONCE))
    plain.add_sa_codes(encoded)
    index: Any = faiss.IndexIVFPQFastScan(plain)
    index.referenced_objects = [plain]  # It shares the centroids.
    return index, encoded[:, : plain.coarse_code_size()] @ 256 ** np.arange(plain.coarse_code_size())


def _tune(
    index: Any,
    queries: Floats,
    truth: NDArray[np.int32],
    homes: NDArray[np.intp],
    features: int,
    budget: float,
    aim: float,
) -> tuple[int, int] | None:
    """The cheapest numbers of lists to scan and of candidates to measure that reach the aim within the budget."""
    k, plan = truth.shape[1], None
    candidate_cost = _CANDIDATE_COST + _FEATURE_COST * features
    # With fewer lists, the true neighbors would not even be scanned.
    turns = np.argsort(index.quantizer.search(queries, index.nlist)[1], axis=1)
    fewest = np.quantile(np.take_along_axis(turns, homes, axis=1), aim) + 1
    for probes in sorted({math.ceil(fewest * 1.2**power) for power in range(1, 12)}):
        scan_cost = _QUERY_COST + probes / index.nlist * index.ntotal * index.pq.M * _CODE_COST
        most = int(min((budget - scan_cost) / candidate_cost, 4 * k / (1 - aim) ** 0.5))
        if most <= k or probes > index.nlist / 2:
            break
        index.nprobe = probes
        hits = (index.search(queries, most)[1][:, :, None] == truth[:, None, :]).any(2)
        width = int(np.searchsorted(hits.sum(axis=0).cumsum(), aim * truth.size)) + 1
        if width <= most:
            plan, budget = (probes, width), scan_cost + width * candidate_cost
    return plan
