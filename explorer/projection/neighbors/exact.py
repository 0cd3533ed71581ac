"""Exact search that skips what it can prove too far.

Rows are sorted into the leaves of a k-d tree. A leaf's box rules out most queries, a matrix product of sketches rules
out most of the remaining pairs, and the rest are measured in full. Only those measurements rank neighbors, with ties
going to the lower row, so the result owes nothing to BLAS's rounding, to the order of the work or to `k`.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import ThreadPool, spans
from explorer.projection.compiled import inlined, kernel
from explorer.projection.kdtree import tree_order
from explorer.projection.neighbors.sketch import LEAD, MEASURE_COST, PAIR_COST, Sketch
from explorer.projection.rows import BLOCK, Floats, read_only

Indices = NDArray[np.int32]
Squares = NDArray[np.float64]

_LEAF = 128
_RUN = 32
_QUERIES = 256
_VISITS = 128
_COST_BETWEEN_CHECKS = 2**31


class NeighborLists(NamedTuple):
    """Some rows' neighbors, nearest first, and their squared distances."""

    indices: Indices
    squares: Squares

    @classmethod
    def blank(cls, count: int, k: int) -> Self:
        return cls(np.full((count, k), -1, np.int32), np.full((count, k), 1e100))


class ExactSearch:
    """The tree over one layer's distinct rows."""

    def __init__(self, sketch: Sketch, k: int, pool: ThreadPool) -> None:
        self._sketch, self.k, self._pool = sketch, k, pool
        order = tree_order(sketch.rotated[:, :LEAD], _LEAF, pool)
        self._ranks = np.argsort(order)
        # The last leaf is filled up with a repeated row, which an infinite length keeps from being found again.
        self._members = np.pad(order, (0, -len(order) % _LEAF), mode="edge").reshape(-1, _LEAF)
        self._leaves = np.empty((*self._members.shape, sketch.width), np.float32)
        self._lengths = np.empty(self._members.shape, np.float32)

        def fill(span: slice) -> None:
            leaves = self._leaves[span] = sketch.of(self._members[span])
            self._lengths[span] = np.einsum("ijk,ijk->ij", leaves, leaves) - sketch.slack[self._members[span]]

        pool.each(fill, spans(len(self._members), BLOCK // (_LEAF * sketch.width)))
        self._lengths.ravel()[len(order) :] = np.inf
        boxed = sketch.rotated[self._members.T, :LEAD]
        self._low, self._high, self._centers = (
            np.ascontiguousarray(reduce(boxed, axis=0).T) for reduce in (np.min, np.max, np.mean)
        )

    def run(self, queries: NDArray[np.intp], stage: str | None = None) -> NeighborLists:
        """These rows' neighbors."""
        found = NeighborLists.blank(len(queries), self.k)
        in_tree_order = np.argsort(self._ranks[queries])

        def search(span: slice) -> None:
            chosen = in_tree_order[span]
            (found.indices[chosen], found.squares[chosen]), _ = self._search(queries[chosen].astype(np.int32))

        # Very wide rows go fewer at a time, so that a search can be stopped soon.
        at_once = int(np.clip(2**21 // len(self._sketch.center), 16, _QUERIES))
        self._pool.each(search, spans(len(queries), at_once), stage)
        return found

    def cost_per_row(self, sample: NDArray[np.intp]) -> float:
        """What a search costs, in the sketch's units, judged by these rows."""
        return sum(self._search(np.array([row], np.int32))[1] for row in sample) / len(sample)

    def _search(self, queries: Indices) -> tuple[NeighborLists, int]:
        ranks, lead = self._ranks[queries], self._sketch.rotated[queries, :LEAD]
        values, width, scale = self._sketch.values, self._sketch.width, self._sketch.gain**2
        found = NeighborLists.blank(len(queries), self.k)
        slack = 4 * self._sketch.slack[queries]
        asked = queries, self._sketch.of(queries), self._lengths.ravel()[ranks], np.ascontiguousarray(lead.T), slack
        tree = self._members, self._leaves, self._lengths, self._low, self._high
        scratch = (
            np.empty((len(queries), width), np.float32),
            np.empty((len(queries), _LEAF), np.float32),
            np.empty(len(queries), np.float32),
            np.empty(len(queries), np.int64),
        )
        # Near leaves come first, since good neighbors found early rule out more of the rest.
        visits = np.argsort(np.square(self._centers - lead.mean(axis=0)[:, None]).sum(axis=0))
        apart = np.maximum(self._low - lead.max(axis=0)[:, None], lead.min(axis=0)[:, None] - self._high)
        gaps = 0.999 * np.square(np.maximum(apart, 0)).sum(axis=0) - slack.max()
        step = max(1, min(_VISITS, _COST_BETWEEN_CHECKS // (len(queries) * _LEAF * (width + PAIR_COST))))
        cost = 0
        while len(visits):
            self._pool.check()
            pairs, measured = _visit(visits[:step], values, scale, *asked, *tree, *scratch, *found)
            cost += pairs * (width + PAIR_COST) + measured * values.shape[1] * MEASURE_COST
            visits = visits[step:][gaps[visits[step:]] <= scale * found.squares[:, -1].max()]
        return found, cost


def nearest_of(values: Floats, queries: NDArray[np.integer], candidates: NDArray[np.integer], k: int) -> NeighborLists:
    """Each query's `k` nearest among its candidates, which may include itself and -1."""
    found = NeighborLists.blank(len(queries), k)
    _insert_all(read_only(values), queries.astype(np.int32), candidates.astype(np.int32), *found)
    return found


def add_reverse_links(values: Floats, found: NeighborLists) -> None:
    """Offer each row to the lists of its neighbors. Whoever a search missed has often found the one who missed it."""
    _insert_reverse(read_only(values), found.indices.copy(), found.squares.copy(), *found)


@inlined
def _insert(values: Floats, row: int, other: int, indices: Indices, squares: Squares, query: int) -> None:
    """Measure a pair, and sort `other` into the query's list if it belongs there."""
    quick = np.float32(0)
    for feature in range(values.shape[1]):
        step = values[np.uint32(row), feature] - values[np.uint32(other), feature]
        quick += step * step
    square = float(np.float64(quick))
    if square < 1e-28:
        # Squares this small underflow in float32, as those of ordinary rows do once a huge row has set the scale.
        square = 0.0
        for feature in range(values.shape[1]):
            wide = np.float64(values[np.uint32(row), feature] - values[np.uint32(other), feature])
            square += wide * wide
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


@inlined
def _radius(squares: Squares, query: int, scale: float) -> np.float32:
    """The squared distance of the query's farthest neighbor so far, in the sketch's units."""
    return np.float32(min(squares[query, squares.shape[1] - 1] * scale, 1e38))


@kernel
def _insert_all(values: Floats, queries: Indices, candidates: Indices, indices: Indices, squares: Squares) -> None:
    for query in range(len(queries)):
        for slot in range(candidates.shape[1]):
            if 0 <= candidates[query, slot] != queries[query]:
                _insert(values, queries[query], candidates[query, slot], indices, squares, query)


@kernel
def _insert_reverse(values: Floats, links: Indices, lengths: Squares, indices: Indices, squares: Squares) -> None:
    for row in range(len(links)):
        for slot in range(links.shape[1]):
            other = links[row, slot]
            if other >= 0 and lengths[row, slot] < squares[other, links.shape[1] - 1]:
                listed = False
                for place in range(links.shape[1]):
                    listed |= indices[other, place] == row
                if not listed:
                    _insert(values, other, np.int32(row), indices, squares, other)


@kernel
def _visit(
    visits: NDArray[np.intp],
    values: Floats,
    scale: float,
    queries: Indices,
    sketches: Floats,
    query_lengths: Floats,
    lead: Floats,
    slack: Floats,
    members: Indices,
    leaves: Floats,
    lengths: Floats,
    low: Floats,
    high: Floats,
    packed: Floats,
    products: Floats,
    gaps: Floats,
    active: NDArray[np.int64],
    indices: Indices,
    squares: Squares,
) -> tuple[int, int]:
    """Improve the queries' lists from these leaves. Counts the pairs that were multiplied, and that were measured."""
    pairs = measured = 0
    for visit in range(len(visits)):
        leaf = np.uint32(visits[visit])
        for query in range(len(queries)):
            square = np.float32(0)
            for axis in range(LEAD):
                gap = max(low[axis, leaf] - lead[axis, query], lead[axis, query] - high[axis, leaf], np.float32(0))
                square += gap * gap
            gaps[query] = np.float32(0.999) * square - slack[query]

        count = 0
        for query in range(len(queries)):
            if gaps[query] <= _radius(squares, query, scale):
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
            limit = _radius(squares, query, scale) - query_lengths[query]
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
                        _insert(values, queries[query], members[leaf, at], indices, squares, query)
                        limit = _radius(squares, query, scale) - query_lengths[query]
                        measured += 1
    return pairs, measured
