"""t-SNE's gradient by Barnes-Hut.

openTSNE's own gradients hold the GIL for much of each step, and walk the tree once for every row. Here a tile of
nearby rows walks it together, one row to a SIMD lane.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from explorer.base.threads import ThreadPool, spans
from explorer.projection.compiled import inlined, kernel
from explorer.projection.kdtree import tree_order
from explorer.projection.rows import Floats

f32 = np.float32

_LEAF = 8
_TILE = 32
_THETA = 0.7
"""A node acts as one mass on a tile when its box's diagonal is under this share of its distance."""
_STEPS_BETWEEN_SORTS = 10
_FAR = 1e18

# A node's columns: its center of mass and mass, as a row's are, then its box and the square of that box's diagonal.
_MASS, _LOW, _HIGH, _SIZE, _COLUMNS = 3, 4, 7, 10, 11
# A tile's scratch is one array of planes, at fixed offsets, so that the compiler can see that they do not overlap.
_OWN, _PUSH, _TOTAL, _SCRATCH = (plane * _TILE for plane in (0, 3, 6, 7))


class Gradient:
    """The gradient for one layout, step after step."""

    def __init__(self, count: int, pool: ThreadPool) -> None:
        self.calls = 0
        self._pool = pool
        self._places = np.zeros((count, 4), f32)
        self._places[:, _MASS] = 1
        self._order = np.empty(0, np.int32)
        # Node i has the children 2i and 2i + 1, and the second half are leaves.
        self._nodes = np.zeros((2 << ((max(count, _TILE) - 1) // _LEAF).bit_length(), _COLUMNS), f32)
        self._pull, self._push = np.empty((2, count, 3), f32)
        self._totals = np.empty(count, f32)
        tiles = -(-count // _TILE)
        self._shares = spans(tiles, int(np.clip(tiles // (2 * pool.threads) + 1, 32, 512)))

    def __call__(self, places: NDArray[np.float64], links: csr_matrix) -> NDArray[np.float64]:
        """A quarter of the gradient of the KL divergence, which is the scale that the usual step sizes expect."""
        count, dimensions = places.shape
        for axis in range(dimensions):
            self._places[:, axis] = places[:, axis]
        # Between sorts the boxes are still refitted, so a stale order costs time, not accuracy.
        if self.calls % _STEPS_BETWEEN_SORTS == 0:
            self._order = tree_order(self._places[:, :dimensions], _LEAF, self._pool)
        self.calls += 1
        in_order = self._places.take(self._order, axis=0)
        _fit_nodes(in_order, self._nodes)
        graph = links.indptr, links.indices.view(f"u{links.indices.itemsize}"), links.data

        def forces(tiles: slice) -> None:
            tree = in_order, self._order, self._nodes, np.empty(_SCRATCH, f32)
            _repel(tiles.start, tiles.stop, *tree, self._push, self._totals)
            _attract(tiles.start * _TILE, min(tiles.stop * _TILE, count), self._places, *graph, self._pull)

        self._pool.each(forces, self._shares)
        # Each row's total includes its similarity to itself, which is 1.
        total = max(float(self._totals.sum(dtype=np.float64)) - count, 1e-6 * count)
        return np.ascontiguousarray((self._pull - self._push / f32(total))[:, :dimensions], np.float64)


@kernel
def _attract(
    first: int,
    stop: int,
    places: Floats,
    indptr: NDArray[np.int32],
    indices: NDArray[np.uint32],
    weights: Floats,
    pull: Floats,
) -> None:
    for row in range(first, stop):
        own_x, own_y, own_z = places[row, 0], places[row, 1], places[row, 2]
        sum_x = sum_y = sum_z = f32(0)
        for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            other = indices[edge]
            x, y, z = own_x - places[other, 0], own_y - places[other, 1], own_z - places[other, 2]
            force = weights[edge] / (f32(1) + x * x + y * y + z * z)
            sum_x, sum_y, sum_z = sum_x + force * x, sum_y + force * y, sum_z + force * z
        pull[row, 0], pull[row, 1], pull[row, 2] = sum_x, sum_y, sum_z


@kernel
def _fit_nodes(places: Floats, nodes: Floats) -> None:
    """Fill in each node from its rows or its two children."""
    leaves = len(nodes) // 2
    for node in range(len(nodes) - 1, 0, -1):
        if node >= leaves:
            parts, first, stop = places, (node - leaves) * _LEAF, min((node - leaves + 1) * _LEAF, len(places))
            lows = highs = 0
        else:
            parts, first, stop = nodes, 2 * node, 2 * node + 2
            lows, highs = _LOW, _HIGH
        size = f32(0)
        for axis in range(3):
            mass, moment, low, high = f32(0), f32(0), f32(_FAR), f32(-_FAR)
            for part in range(first, stop):
                mass += parts[part, _MASS]
                moment += parts[part, _MASS] * parts[part, axis]
                low, high = min(low, parts[part, lows + axis]), max(high, parts[part, highs + axis])
            nodes[node, axis], nodes[node, _MASS] = moment / max(mass, f32(1)), mass
            nodes[node, _LOW + axis], nodes[node, _HIGH + axis] = low, high
            size += max(high - low, f32(0)) * (high - low)
        nodes[node, _SIZE] = size


@inlined
def _add_push(scratch: Floats, from_x: f32, from_y: f32, from_z: f32, mass: f32) -> None:
    for lane in range(_TILE):
        x = scratch[_OWN + lane] - from_x
        y = scratch[_OWN + _TILE + lane] - from_y
        z = scratch[_OWN + 2 * _TILE + lane] - from_z
        similarity = f32(1) / (f32(1) + x * x + y * y + z * z)
        scratch[_TOTAL + lane] += mass * similarity
        force = mass * similarity * similarity
        scratch[_PUSH + lane] += force * x
        scratch[_PUSH + _TILE + lane] += force * y
        scratch[_PUSH + 2 * _TILE + lane] += force * z


@kernel
def _repel(
    first: int,
    stop: int,
    places: Floats,
    order: NDArray[np.int32],
    nodes: Floats,
    scratch: Floats,
    push: Floats,
    totals: Floats,
) -> None:
    """Each row's push from all rows, unnormalized, and its total similarity to them. `places` is in tree order."""
    leaves = len(nodes) // 2
    for tile in range(first, stop):
        lanes = min(_TILE, len(places) - tile * _TILE)
        for cell in range(_SCRATCH):
            scratch[cell] = 0
        for lane in range(lanes):
            for axis in range(3):
                scratch[_OWN + axis * _TILE + lane] = places[tile * _TILE + lane, axis]

        own, node = leaves // (_TILE // _LEAF) + tile, 1
        while True:
            # The kernel is smooth within a distance of 1, so a node much smaller than that is never opened.
            square = f32(1)
            for axis in range(3):
                center = nodes[node, axis]
                gap = max(nodes[own, _LOW + axis] - center, center - nodes[own, _HIGH + axis], f32(0))
                square += gap * gap
            if nodes[node, _SIZE] < f32(_THETA**2) * square:
                _add_push(scratch, nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, _MASS])
            elif node < leaves:
                node *= 2
                continue
            else:
                for row in range((node - leaves) * _LEAF, min((node - leaves + 1) * _LEAF, len(places))):
                    _add_push(scratch, places[row, 0], places[row, 1], places[row, 2], f32(1))
            while node & 1:
                node >>= 1
            if node == 0:
                break
            node += 1

        for lane in range(lanes):
            row = order[tile * _TILE + lane]
            totals[row] = scratch[_TOTAL + lane]
            for axis in range(3):
                push[row, axis] = scratch[_PUSH + axis * _TILE + lane]
