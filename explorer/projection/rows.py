"""A layer's rows made fit to search: finite, each distinct row once, and in a range where squares do not overflow."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from explorer.base.threads import ThreadPool, spans

Floats = NDArray[np.float32]

BLOCK = 2**19
"""How many values a pass over a layer holds at a time."""
_SAFE_EXPONENTS = range(-10, 46)


@dataclass(frozen=True, eq=False)
class Distinct:
    """Rows between which Euclidean distance ranks neighbors as the metric does."""

    values: NDArray[np.float32]
    """In order of first appearance, read-only."""
    spots: NDArray[np.int32]
    """For each of the layer's rows, its index in `values`, or -1 if it is not finite."""
    unit: float
    """The length, in the layer's own terms, of 1 in `values`."""


def finite_rows(points: Floats, rows: NDArray[np.intp] | None = None) -> NDArray[np.bool_]:
    """Which of these rows, or of all, are free of NaN and infinity."""
    finite = np.empty(len(points if rows is None else rows), bool)
    for span in spans(len(finite), BLOCK // max(1, points.shape[1])):
        finite[span] = np.isfinite(points[span if rows is None else rows[span]]).all(axis=1)
    return finite


def distinct_rows(points: NDArray[np.float32], finite: NDArray[np.bool_], metric: str, pool: ThreadPool) -> Distinct:
    """Prepare a layer for a metric. Ordinary rows under Euclidean distance are not copied."""
    values = np.ascontiguousarray(points if finite.all() else points[finite])
    values, unit = (_directions(values, pool), 1.0) if metric == "cosine" else _in_range(values)

    hashes = np.empty(len(values), np.uint64)
    for span in spans(len(values), BLOCK // values.shape[1]):
        pool.check()
        # Adding zero turns -0.0 into 0.0.
        hashes[span] = np.fromiter(map(xxh3_64_intdigest, values[span] + np.float32(0)), np.uint64)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    kept = np.zeros(len(values), bool)
    kept[firsts] = True
    spots = np.full(len(points), -1, np.int32)
    spots[finite] = (np.cumsum(kept) - 1)[firsts][groups]

    values = values.view() if kept.all() else values[kept]
    # numba compiles anew for writable arrays, and layers mapped from disk are read-only.
    values.flags.writeable = False
    return Distinct(values, spots, unit)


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

    pool.each(normalize, spans(len(values), BLOCK // features))
    return directions
