"""Exact search that skips what it can prove too far.

Rows are sorted into the leaves of a k-d tree. A leaf's box rules out most queries, a matrix product of sketches rules
out most of the remaining pairs, and the rest are measured in full. Only those measurements rank neighbors, with ties
going to the lower row, so the result owes nothing to BLAS's rounding, to the order of the work or to `k`.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from explorer.projection.compiled import inlined, kernel
from explorer.projection.crew import Crew, spans
from explorer.projection.neighbors.sketch import LEAD, MEASURE_COST, PAIR_COST, Floats, Sketch

Rows = NDArray[np.int32]

_LEAF = 128
_RUN = 32
_QUERIES = 256
_COST_BETWEEN_CHECKS = 2**31


class ExactSearch:
    """The tree over one layer's distinct rows."""

    def __init__(self, values: Floats, sketch: Sketch, k: int, crew: Crew) -> None:
        self._values, self._sketch, self._k, self._crew = values, sketch, k, crew
        order = _tree_order(sketch.lead, crew)
        self._ranks = np.argsort(order)
        # The last leaf is filled up with a repeated row, which an infinite length keeps from being found again.
        self._members = np.pad(order, (0, -len(order) % _LEAF), mode="edge").reshape(-1, _LEAF)
        self._leaves = sketch.rows[self._members]
        self._lengths = np.einsum("ijk,ijk->ij", self._leaves, self._leaves) - sketch.slack[self._members]
        self._lengths.ravel()[len(order) :] = np.inf
        boxed = sketch.lead[self._members.T]
        self._low, self._high, self._centers = boxed.min(axis=0), boxed.max(axis=0), boxed.mean(axis=0)

    def run(self, queries: NDArray[np.intp], stage: str | None = None) -> tuple[Rows, Floats, float]:
        """These rows' neighbors, their squared distances, and the search's cost."""
        indices = np.empty((len(queries), self._k), np.int32)
        squares = np.empty((len(queries), self._k), np.float32)
        costs = []
        in_tree_order = np.argsort(self._ranks[queries])

        def search(span: slice) -> None:
            chosen = in_tree_order[span]
            indices[chosen], squares[chosen], cost = self._search(queries[chosen].astype(np.int32))
            costs.append(cost)

        self._crew.each(search, spans(len(queries), _QUERIES), stage)
        return indices, squares, sum(costs)

    def _search(self, queries: Rows) -> tuple[Rows, Floats, int]:
        ranks, lead = self._ranks[queries], self._sketch.lead[queries]
        width, features = self._leaves.shape[2], self._values.shape[1]
        indices = np.full((len(queries), self._k), -1, np.int32)
        squares = np.full((len(queries), self._k), np.finfo(np.float32).max, np.float32)
        asked = (
            queries,
            self._sketch.rows[queries],
            self._lengths.ravel()[ranks],
            np.ascontiguousarray(lead.T),
            4 * self._sketch.slack[queries],
        )
        tree = self._members, self._leaves, self._lengths, self._low, self._high
        scratch = (
            np.empty((len(queries), width), np.float32),
            np.empty((len(queries), _LEAF), np.float32),
            np.empty(len(queries), np.float32),
            np.empty(len(queries), np.int64),
        )
        # Near leaves come first, since good neighbors found early rule out more of the rest.
        visits = np.argsort(np.square(self._centers - lead.mean(axis=0)).sum(axis=1))
        cost = 0
        for span in spans(len(visits), _COST_BETWEEN_CHECKS // (len(queries) * _LEAF * (width + PAIR_COST))):
            self._crew.check()
            pairs, measured = _visit(visits[span], self._values, *asked, *tree, *scratch, indices, squares)
            cost += pairs * (width + PAIR_COST) + measured * features * MEASURE_COST
        return indices, squares, cost


def _tree_order(lead: Floats, crew: Crew) -> Rows:
    """An order in which each run of `_LEAF` rows is a leaf. Nodes are halved along their widest axis."""
    order = np.arange(len(lead), dtype=np.int32)
    nodes = [order]
    while nodes:
        node = nodes.pop()
        if len(node) > _LEAF:
            crew.check()
            axis = lead[node[:: len(node) // 64]].var(axis=0).argmax()
            unit = _QUERIES if len(node) > _QUERIES else _LEAF
            half = -(-len(node) // (2 * unit)) * unit
            node[:] = node[np.argpartition(lead[node, axis], half)]
            nodes += [node[:half], node[half:]]
    return order


@inlined
def _offer(values: Floats, row: int, other: int, indices: Rows, squares: Floats, query: int) -> None:
    """Measure a pair, and sort `other` into the query's list if it belongs there."""
    square = np.float32(0)
    for feature in range(values.shape[1]):
        step = values[np.uint32(row), feature] - values[np.uint32(other), feature]
        square += step * step
    last = place = squares.shape[1]
    while place > 0 and (
        square < squares[query, place - 1]
        or (square == squares[query, place - 1] and other < indices[query, place - 1])
    ):
        if place < last:
            squares[query, place], indices[query, place] = squares[query, place - 1], indices[query, place - 1]
        place -= 1
    if place < last:
        squares[query, place], indices[query, place] = square, other


@kernel
def _visit(
    visits: NDArray[np.intp],
    values: Floats,
    queries: Rows,
    sketches: Floats,
    query_lengths: Floats,
    lead: Floats,
    slack: Floats,
    members: Rows,
    leaves: Floats,
    lengths: Floats,
    low: Floats,
    high: Floats,
    packed: Floats,
    products: Floats,
    gaps: Floats,
    active: NDArray[np.int64],
    indices: Rows,
    squares: Floats,
) -> tuple[int, int]:
    """Improve the queries' lists from these leaves. Counts the pairs that were multiplied, and that were measured."""
    last = squares.shape[1] - 1
    pairs = measured = 0
    for visit in range(len(visits)):
        leaf = np.uint32(visits[visit])
        for query in range(len(queries)):
            gaps[query] = -slack[query]
        for axis in range(LEAD):
            floor, ceiling = low[leaf, axis], high[leaf, axis]
            for query in range(len(queries)):
                gap = max(floor - lead[axis, query], lead[axis, query] - ceiling, np.float32(0))
                gaps[query] += np.float32(0.999) * gap * gap

        count = 0
        for query in range(len(queries)):
            if gaps[query] <= squares[query, last]:
                for axis in range(sketches.shape[1]):
                    packed[np.uint32(count), axis] = np.float32(-2) * sketches[query, axis]
                active[count] = query
                count += 1
        if count == 0:
            continue
        np.dot(packed[:count], leaves[leaf].T, products[:count])
        pairs += count * _LEAF

        for slot in range(count):
            query = active[slot]
            limit = squares[query, last] - query_lengths[query]
            for run in range(_LEAF // _RUN):
                # A loop with no exit is vectorized, and most runs have no hit.
                hit = False
                for lane in range(_RUN):
                    cell = np.uint32(run * _RUN + lane)
                    hit |= products[slot, cell] + lengths[leaf, cell] <= limit
                if not hit:
                    continue
                for at in range(run * _RUN, (run + 1) * _RUN):
                    if products[slot, at] + lengths[leaf, at] <= limit and members[leaf, at] != queries[query]:
                        _offer(values, queries[query], members[leaf, at], indices, squares, query)
                        limit = squares[query, last] - query_lengths[query]
                        measured += 1
    return pairs, measured
