"""Passes over a layer's rows, a block at a time: which are finite, which are distinct, and a safe scale for them."""

import math

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from explorer.base.threads import ThreadPool, spans

Floats = NDArray[np.float32]
RowNumbers = NDArray[np.intp]

BLOCK = 2**19
"""How many values a pass over a layer holds at a time."""
_SAFE_EXPONENTS = range(-10, 46)


def row_blocks(count: int, width: int, values: int = 2**18) -> list[slice]:
    """Slices of `count` rows of `width`, with about `values` in each. By default a float64 copy stays in cache."""
    return spans(count, values // max(1, width))


def seeded_sample(rows: RowNumbers, most: int) -> RowNumbers:
    """These rows, or a seeded `most` of them, in order."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def finite_rows(points: Floats, rows: NDArray[np.intp] | None = None) -> NDArray[np.bool_]:
    """Which of these rows, or of all, are free of NaN and infinity."""
    finite = np.empty(len(points if rows is None else rows), bool)
    for span in row_blocks(len(finite), points.shape[1], BLOCK):
        finite[span] = np.isfinite(points[span if rows is None else rows[span]]).all(axis=1)
    return finite


def distinct_rows(
    points: Floats, finite: NDArray[np.bool_], metric: str, pool: ThreadPool
) -> tuple[Floats, NDArray[np.int32], float]:
    """Rows between which Euclidean distance ranks neighbors as the metric does. Ordinary rows are not copied.

    Returns:
        The distinct rows, read-only, in order of first appearance; each of the layer's rows' index in them, or -1 if it
        is not finite; and the length of 1 in them, in the layer's own terms.
    """
    values = np.ascontiguousarray(points if finite.all() else points[finite])
    values, unit = (_directions(values, pool), 1.0) if metric == "cosine" else _in_range(values)

    hashes = np.empty(len(values), np.uint64)
    for span in row_blocks(len(values), values.shape[1], BLOCK):
        pool.check()
        # Adding zero turns -0.0 into 0.0.
        hashes[span] = np.fromiter(map(xxh3_64_intdigest, values[span] + np.float32(0)), np.uint64)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    kept = np.zeros(len(values), bool)
    kept[firsts] = True
    nodes = np.full(len(points), -1, np.int32)
    nodes[finite] = (np.cumsum(kept) - 1)[firsts][groups]

    return read_only(values if kept.all() else values[kept]), nodes, unit


def read_only(values: Floats) -> Floats:
    """A plain view. numba compiles anew for writable arrays, and layers mapped from disk are read-only."""
    view = values.view(np.ndarray)
    view.flags.writeable = False
    return view


def unit_vectors(block: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rows of zeros get an axis of their own, as in the graph: at a right angle to all others."""
    block = np.column_stack([block, ~block.any(axis=1)])
    return block / np.linalg.norm(block, axis=1, keepdims=True)


def _in_range(values: NDArray[np.float32]) -> tuple[NDArray[np.float32], float]:
    """Scale by a power of two, which rounds nothing. Aiming high leaves room for ordinary rows beside a huge one."""
    exponent = math.frexp(max(values.max(initial=0), -values.min(initial=0)))[1]
    if exponent in _SAFE_EXPONENTS:
        return values, 1.0
    shift = _SAFE_EXPONENTS[-1] - exponent
    return np.ldexp(values, shift), 2.0**-shift


def _directions(values: NDArray[np.float32], pool: ThreadPool) -> NDArray[np.float32]:
    """Unit vectors. Rows of zeros get an axis of their own, which puts them at cosine distance 1 from all others."""
    blank = np.logical_not(values.any(axis=1))
    features = values.shape[1]
    directions = np.zeros((len(values), features + int(blank.any())), np.float32)
    directions[blank, -1] = 1

    def normalize(span: slice) -> None:
        block = values[span].astype(np.float64)
        lengths = np.sqrt(np.einsum("ij,ij->i", block, block)) + blank[span]
        directions[span, :features] = block / lengths[:, None]

    pool.each(normalize, row_blocks(len(values), features, BLOCK))
    return directions
