"""The neighbor graph: as it is searched and kept, between distinct rows, and as it is handed out, between all rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from explorer.store import Arrays

_STORED_NAMES = ("spots", "indices", "distances", "unit", "outline")
"""What caches and saved sessions call the fields of a `DistinctGraph`."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Each row's nearest rows, nearest first, itself left out. Both arrays are (rows, k) and read-only."""

    indices: NDArray[np.int32]
    """Row numbers, or -1 for a row that is not finite and where there are too few others."""
    distances: NDArray[np.float32]
    """Infinite where `indices` is -1."""


@dataclass(frozen=True, eq=False)
class DistinctGraph:
    """The graph whose nodes are a layer's distinct finite rows.

    Copies would fill each other's lists and tear loose from the rest of a layout, so layouts place nodes.
    """

    nodes: NDArray[np.int32]
    """Each row's node, or -1."""
    indices: NDArray[np.int32]
    distances: NDArray[np.float32]
    """In units of `unit`."""
    unit: NDArray[np.float64]
    principal_axes: NDArray[np.float32]
    """Each node along three rough principal axes, from which layouts start."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*(arrays[name] for name in _STORED_NAMES))

    def to_arrays(self) -> Arrays:
        return dict(zip(_STORED_NAMES, vars(self).values(), strict=True))

    def renumbered(self, order: NDArray[np.int32], k: int) -> Self:
        """The first `k` columns, with the nodes in this order."""
        numbers = np.empty_like(order)
        numbers[order] = np.arange(len(order))
        nodes = np.where(self.nodes < 0, -1, numbers[self.nodes])
        indices, distances = numbers[self.indices[order, :k]], self.distances[order, :k]
        return type(self)(nodes, indices, distances, self.unit, self.principal_axes[order])

    def between_rows(self, k: int) -> Graph:
        """The first `k` neighbors of every row: its own copies, then the rows of the nearest nodes."""
        rows = np.flatnonzero(self.nodes >= 0)
        width = max(0, min(k, len(rows) - 1))
        lengths = np.minimum(self.distances[:, :width] * self.unit, np.finfo(np.float32).max)
        if len(rows) == len(self.indices):
            found = rows[self.indices[:, :width]]
        else:
            found, lengths = self._with_copies(rows, lengths, width)
        indices = np.full((len(self.nodes), k), -1, np.int32)
        distances = np.full((len(self.nodes), k), np.inf, np.float32)
        indices[rows, :width], distances[rows, :width] = found, lengths
        indices.flags.writeable = distances.flags.writeable = False
        return Graph(indices, distances)

    def _with_copies(
        self, rows: NDArray[np.intp], lengths: NDArray[np.float64], width: int
    ) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        nodes = self.nodes[rows]
        members = rows[np.argsort(nodes, kind="stable")]
        sizes = np.bincount(nodes)

        # Each node lists width + 1 rows, drawn from itself and then from its neighbors in turn.
        sources = np.column_stack([np.arange(len(sizes)), self.indices[:, :width]])
        drawn = np.diff(np.minimum(sizes[sources].cumsum(axis=1), width + 1), axis=1, prepend=0).ravel()
        shifts = (sizes.cumsum() - sizes)[sources].ravel() - (drawn.cumsum() - drawn)
        listed = members[np.repeat(shifts, drawn) + np.arange(drawn.sum())].reshape(-1, width + 1)[nodes]
        lengths = np.repeat(np.pad(lengths, [(0, 0), (1, 0)]), drawn).reshape(-1, width + 1)[nodes]

        # Each row drops itself from its node's list, or else the last entry.
        keep = listed != rows[:, None]
        keep[keep.all(axis=1), -1] = False
        return listed[keep].reshape(-1, width), lengths[keep].reshape(-1, width)
