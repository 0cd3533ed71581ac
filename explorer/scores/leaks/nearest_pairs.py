"""The nearest of many vectors to each of many others, without measuring every pair."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from explorer.projection.faiss_index import load_faiss
from explorer.projection.isolated import ReportShare, run_isolated
from explorer.projection.rows import Floats
from explorer.store import Arrays

Candidates = NDArray[np.int64]
"""For each later row, some earlier rows, each once. -1 fills the places of those that were not found."""

CANDIDATES = 8
_EXACT_COST = 2e9
"""Below so many multiply-adds, measuring every pair is quicker than starting a process for the index."""
_PROBES = 3
_BLOCK = 256


def nearest(earlier: Floats, later: NDArray[np.floating], report: ReportShare) -> Candidates:
    """`later` is (rows, versions, features): a row is as near as the nearest of its versions."""
    if later.size * len(earlier) > _EXACT_COST:
        return run_isolated("faiss", _by_index, {"earlier": earlier, "later": later}, {}, report)["found"]
    lengths = (earlier**2).sum(1)

    def search(queries: Floats, k: int) -> tuple[Floats, Candidates]:
        squares = (queries**2).sum(1)[:, None] + lengths - 2 * queries @ earlier.T
        found = np.argpartition(squares, min(k, len(earlier)) - 1)[:, :k]
        return np.take_along_axis(squares, found, 1), found

    return _search_all(search, later, report)


def _by_index(report: ReportShare, earlier: Floats, later: NDArray[np.floating]) -> Arrays:
    """An inverted file: a query meets the centers of about √n clusters, and the members of a few."""
    index = load_faiss().index_factory(earlier.shape[1], f"IVF{math.isqrt(len(earlier))},Flat")
    index.cp.niter, index.cp.max_points_per_centroid = 8, 40
    index.train(earlier)
    index.add(earlier)
    index.nprobe = _PROBES if later.shape[1] > 1 else 4 * _PROBES
    return {"found": _search_all(index.search, later, report)}


def _search_all(
    search: Callable[[Floats, int], tuple[Floats, Candidates]], later: NDArray[np.floating], report: ReportShare
) -> Candidates:
    found = []
    for start in range(0, len(later), _BLOCK):
        report(start / len(later))
        block = later[start : start + _BLOCK].astype(np.float32)
        squares, rows = search(block.reshape(-1, block.shape[2]), CANDIDATES)
        found.append(best_distinct(rows.reshape(len(block), -1), squares.reshape(len(block), -1)))
    return np.concatenate(found)


def best_distinct(rows: Candidates, distances: NDArray[np.floating]) -> Candidates:
    """In each line of `rows`, the few different ones with the least distance."""
    order = np.lexsort((distances, rows))
    rows, distances = np.take_along_axis(rows, order, 1), np.take_along_axis(distances, order, 1)
    spare = (rows < 0) | (np.diff(rows, prepend=-1) == 0)
    order = np.argsort(np.where(spare, np.inf, distances), kind="stable")[:, :CANDIDATES]
    return np.take_along_axis(np.where(spare, -1, rows), order, 1)
