"""Gradient descent on UMAP's loss.

umap-learn moves both ends of one sampled edge at a time. Here each row gathers the mean of those same forces from the
last epoch's places, and takes an Adam step. No two threads write to one row, so a seed gives one picture on any number
of cores. Rows go through the kernel a tile at a time, one row to a SIMD lane.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from explorer.base.threads import ThreadPool, spans
from explorer.projection.compiled import inlined, kernel
from explorer.projection.layout import LayoutPreview
from explorer.projection.rows import Floats

f32 = np.float32

_EPOCHS = 300
_PREVIEWS = 20
_RATE = 3
_TILE = 64
_WINDOW = 4096
_NEGATIVES = 16
_NEGATIVE_SAMPLE_RATE = 5
_SOFTENING = 0.005
"""Bounds the repulsion of near rows, in place of umap-learn's 0.001 and its clipping of each gradient."""
_MEAN_DECAY, _SQUARE_DECAY = 0.5, 0.99
_LEAST_SHARE = 2**17
"""Pairs an epoch, below which waking another thread costs more than it saves."""

# A tile's scratch is one array of planes, at fixed offsets, so that the compiler can see that they do not overlap.
_OWN, _OTHER, _FORCE, _WEIGHT, _SCRATCH = (plane * _TILE for plane in (0, 3, 6, 9, 10))


def descend(
    links: csr_matrix,
    start: Floats,
    curve: tuple[float, float],
    random: np.random.Generator,
    pool: ThreadPool,
    show: LayoutPreview,
) -> Floats:
    """The places of a graph's rows after the last epoch. `curve` is UMAP's `a` and `b`."""
    count, dimensions = start.shape
    # Rows of like degree share a tile, so that few lanes idle. They move only within a window, to stay near their
    # neighbors in memory.
    order = np.lexsort((-np.diff(links.indptr), np.arange(count) // _WINDOW))
    ranks = np.argsort(order).astype(np.uint32)
    bounds, *tables = _tile_links(links, order, ranks, pool)
    tiles = len(bounds) - 1

    places = np.zeros((tiles * _TILE, 4), f32)
    places[ranks, :dimensions] = start
    moved, moments = places.copy(), np.zeros((tiles, 6 * _TILE), f32)

    work = np.cumsum(np.diff(bounds) + _NEGATIVES) * _TILE
    parts = int(max(min(pool.threads, work[-1] // _LEAST_SHARE), 1 + work[-1] // 2**22))
    cuts = [0, *np.searchsorted(work, work[-1] * np.arange(1, parts) / parts).tolist(), tiles]
    shares = [(first, stop, np.empty(_SCRATCH, f32)) for first, stop in pairwise(cuts)]
    shuffled, size = random.permutation(count).astype(np.uint32), min(count, 4096)

    for epoch in range(_EPOCHS):
        if epoch % (_EPOCHS // _PREVIEWS) == 0:
            show(places[ranks, :dimensions])
        pool.report("UMAP", epoch / _EPOCHS)
        # Negative samples are runs of one small random draw of the rows, which a tile reads without a gather.
        drawn = shuffled.take(np.arange(size + _TILE) % size + int(random.integers(count)), mode="wrap")
        negatives = np.ascontiguousarray(places.take(drawn, axis=0).T[:3])
        starts = random.integers(0, size, (tiles, _NEGATIVES), np.uint32)
        # Long steps at first shake out the start's flaws, and a long tail of short ones settles near neighbors.
        rate = _RATE * (1 - epoch / _EPOCHS) ** 3
        rate *= (1 - _SQUARE_DECAY ** (epoch + 1)) ** 0.5 / (1 - _MEAN_DECAY ** (epoch + 1))
        state = bounds, *tables, places, moved, moments, negatives, starts, *map(f32, (*curve, rate))
        pool.each(lambda arguments: _epoch(*arguments), [(*share, *state) for share in shares])
        places, moved = moved, places
    return places[ranks, :dimensions]


def _tile_links(
    links: csr_matrix, order: NDArray[np.intp], ranks: NDArray[np.uint32], pool: ThreadPool
) -> tuple[NDArray[np.int64], NDArray[np.uint32], Floats, Floats]:
    """The links as (slot, lane) tables in which each tile owns a range of slots, and each lane's total weight."""
    degrees = np.diff(links.indptr)
    bounds = np.append(0, np.maximum.reduceat(degrees[order], np.arange(0, len(order), _TILE)).cumsum())
    targets, weights = np.zeros(bounds[-1] * _TILE, np.uint32), np.zeros(bounds[-1] * _TILE, f32)
    offsets = (bounds[ranks // _TILE] - links.indptr[:-1]) * _TILE + ranks % _TILE

    def fill(span: slice) -> None:
        edges = slice(links.indptr[span.start], links.indptr[span.stop])
        cells = np.repeat(offsets[span], degrees[span]) + np.arange(edges.start, edges.stop) * _TILE
        targets[cells], weights[cells] = ranks[links.indices[edges]], links.data[edges]

    pool.each(fill, spans(len(order), 2**13))
    totals = np.zeros((len(bounds) - 1) * _TILE, f32)
    totals[ranks] = np.add.reduceat(links.data, links.indptr[:-1])
    return bounds, targets.reshape(-1, _TILE), weights.reshape(-1, _TILE), totals.reshape(-1, _TILE)


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


_bits: Any = intrinsic(lambda _, value: (types.int32(types.float32), _reinterpret))
_from_bits: Any = intrinsic(lambda _, value: (types.float32(types.int32), _reinterpret))


@inlined
def _power(base: f32, exponent: f32) -> f32:
    """Within 2% of base ** exponent, which would not vectorize. A float's bits are nearly its logarithm."""
    log = f32(_bits(base)) * f32(2**-23) - f32(127)
    part = log - np.floor(log)
    log = exponent * (log + f32(0.3466) * (part - part * part))
    part = log - np.floor(log)
    return _from_bits(np.int32((log + f32(127) - f32(0.3397) * (part - part * part)) * f32(2**23)))


@inlined
def _add_forces(scratch: Floats, a: f32, b: f32, attract: bool) -> None:
    """Add the force of each lane's other row on its own."""
    for lane in range(_TILE):
        x = scratch[_OWN + lane] - scratch[_OTHER + lane]
        y = scratch[_OWN + _TILE + lane] - scratch[_OTHER + _TILE + lane]
        z = scratch[_OWN + 2 * _TILE + lane] - scratch[_OTHER + 2 * _TILE + lane]
        square = x * x + y * y + z * z + f32(1e-12)
        odds = a * _power(square, b)
        above, below = (-odds, square) if attract else (f32(1), square + f32(_SOFTENING))
        force = scratch[_WEIGHT + lane] * above / (below * (f32(1) + odds))
        scratch[_FORCE + lane] += force * x
        scratch[_FORCE + _TILE + lane] += force * y
        scratch[_FORCE + 2 * _TILE + lane] += force * z


@kernel
def _epoch(
    first: int,
    stop: int,
    scratch: Floats,
    bounds: NDArray[np.int64],
    targets: NDArray[np.uint32],
    weights: Floats,
    totals: Floats,
    places: Floats,
    moved: Floats,
    moments: Floats,
    negatives: Floats,
    starts: NDArray[np.uint32],
    a: f32,
    b: f32,
    rate: f32,
) -> None:
    """Write these tiles' next places to `moved`."""
    # With a count that is not a constant, the compiler vectorizes the copying loops rather than unrolling them.
    lanes = targets.shape[1]
    for tile in range(np.uint32(first), np.uint32(stop)):
        for lane in range(_TILE):
            for axis in range(3):
                scratch[_OWN + axis * _TILE + lane] = places[np.uint32(tile * _TILE + lane), axis]
                scratch[_FORCE + axis * _TILE + lane] = 0

        for slot in range(np.uint32(bounds[tile]), np.uint32(bounds[tile + 1])):
            for lane in range(_TILE):
                target = targets[slot, lane]
                for axis in range(3):
                    scratch[_OTHER + axis * _TILE + lane] = places[target, axis]
            for lane in range(lanes):
                # umap-learn lists an edge from both of its ends, and moves both each time.
                scratch[_WEIGHT + lane] = f32(2) * weights[slot, lane]
            _add_forces(scratch, a, b, True)

        for lane in range(_TILE):
            scratch[_WEIGHT + lane] = f32(_NEGATIVE_SAMPLE_RATE / _NEGATIVES) * totals[tile, lane]
        for draw in range(_NEGATIVES):
            start = starts[tile, draw]
            for axis in range(3):
                for lane in range(lanes):
                    scratch[_OTHER + axis * _TILE + lane] = negatives[axis, np.uint64(start + lane)]
            _add_forces(scratch, a, b, False)

        for cell in range(3 * _TILE):
            force = scratch[_FORCE + cell]
            mean = f32(_MEAN_DECAY) * moments[tile, cell] + f32(1 - _MEAN_DECAY) * force
            square = f32(_SQUARE_DECAY) * moments[tile, 3 * _TILE + cell] + f32(1 - _SQUARE_DECAY) * force * force
            moments[tile, cell], moments[tile, 3 * _TILE + cell] = mean, square
            scratch[_OWN + cell] += rate * mean / np.sqrt(square + f32(1e-14))
        for lane in range(_TILE):
            for axis in range(3):
                moved[np.uint32(tile * _TILE + lane), axis] = scratch[_OWN + axis * _TILE + lane]
