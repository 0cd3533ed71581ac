"""The few layers that are held open, and the neighbor graphs of a layer or of some of its rows."""

import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError, StoreError
from explorer.base.hashing import digest
from explorer.base.progress import Progress
from explorer.modules.layers import Pool
from explorer.projection import Graph, Space
from explorer.projection.rows import Floats, RowNumbers, row_blocks, seeded_sample
from explorer.scores.tables import rows_note
from explorer.sources.source import Source
from explorer.store import CacheMemo

SAMPLE_ROWS = 10_000
OPEN_SPACES = 4
_IN_MEMORY_BYTES = 256 << 20
_MOST_OUTSIZED = {"tokens": 1 / 3, "patches": 0.1}
"""One token in every short text may be. A larger share of a picture's patches is more likely its object."""


def sample(rows: RowNumbers, most: int | None = None) -> RowNumbers:
    return seeded_sample(rows, most or SAMPLE_ROWS)


def stage(progress: Progress, name: str, position: int, parts: int, length: int = 1) -> Progress:
    """A `Progress` for the part that starts at `position` of `parts` and takes `length` of them."""
    return lambda _, done: progress(name, (position + length * done) / parts)


@dataclass(frozen=True)
class OpenLayer:
    name: str
    points: Floats
    memo: CacheMemo
    space: Space

    @property
    def left_out_note(self) -> str | None:
        huge = self.space.outsized
        lost = rows_note(np.flatnonzero(~self.space.finite & ~huge), f"Left out for NaN or infinity in {self.name!r}")
        aside = rows_note(np.flatnonzero(huge), f"Set aside for their huge norm in {self.name!r}")
        return " ".join(filter(None, (lost, aside))) or None

    def graph(self, rows: RowNumbers, k: int, progress: Progress) -> Graph:
        """The graph among these finite rows alone, by position in `rows`. It is the layer's own if they are all."""
        if len(rows) < len(self.points) and len(rows) < np.sum(self.space.finite):
            return Space(self._gather(rows), self.memo, f"rows-{digest(rows)}-").graph(k, progress=progress)
        graph = self.space.graph(k, progress=progress)
        # The spare place at the end maps -1, for no neighbor, to itself.
        positions = np.full(len(self.points) + 1, -1, np.int32)
        positions[rows] = np.arange(len(rows))
        return Graph(positions[graph.indices[rows]], graph.distances[rows])

    def graph_without(self, excluded: NDArray[np.bool_], k: int, progress: Progress) -> Graph:
        """The layer's graph as if these rows were not there. They have no neighbors, and are nobody's."""
        if not excluded.any():
            return self.space.graph(k, progress=progress)
        rows = np.flatnonzero(self.space.finite & ~excluded)
        if len(rows) < 2:
            raise ProjectionError("fewer than two rows are not excluded. Take some back with session.include(rows).")
        among = self.graph(rows, k, progress)
        indices = np.full((len(excluded), among.indices.shape[1]), -1, np.int32)
        distances = np.full(indices.shape, np.inf, np.float32)
        indices[rows], distances[rows] = np.append(rows, -1)[among.indices], among.distances
        return Graph(indices, distances)

    def _gather(self, rows: RowNumbers) -> Floats:
        width = self.points.shape[1]
        if len(rows) * width * self.points.itemsize <= _IN_MEMORY_BYTES:
            return self.points[rows]
        try:
            with tempfile.TemporaryFile() as file:
                for span in row_blocks(len(rows), width):
                    file.write(self.points[rows[span]].tobytes())
                file.flush()
                return np.memmap(file, self.points.dtype, "r", shape=(len(rows), width))
        except OSError as error:
            raise StoreError(
                f"scoring {self.name!r} needs a temporary copy of {len(rows):,} of its rows, which could not be "
                f"written: {error}. Point TMPDIR at a disk with room, or pool the layer to fewer features."
            ) from error


class OpenLayers:
    """Gives every thread the same `Space` for the same rows, and lets go of all but the latest few."""

    def __init__(self, source: Source) -> None:
        self._source, tokens = source, source.samples.tokens
        self._most_outsized = 0 if tokens is None else _MOST_OUTSIZED[tokens.noun]
        self._lock = threading.Lock()
        self._in_use: WeakValueDictionary[str, Space] = WeakValueDictionary()
        self._latest: deque[Space] = deque(maxlen=OPEN_SPACES)

    def open(self, layer: str, pool: Pool | None = None) -> OpenLayer:
        name = self._source.resolve(layer)
        points, memo = self._source.activations(name, pool), self._source.memo(name, pool)
        with self._lock:
            # By content, since a name stands for other rows after a refresh.
            space = self._in_use.get(memo.digest)
            if space is None:
                space = self._in_use[memo.digest] = Space(points, memo, most_outsized=self._most_outsized)
            if space in self._latest:
                self._latest.remove(space)
            self._latest.append(space)
        return OpenLayer(name, points, memo, space)

    def each(self, layers: Sequence[str], doing: str, progress: Progress) -> Iterator[tuple[OpenLayer, Progress]]:
        """The layers one at a time, each with its part of the progress bar."""
        for position, name in enumerate(layers):
            report = stage(progress, f"{doing} {name}", position, len(layers))
            report(name, 0)
            yield self.open(name), report

    def clear(self) -> None:
        with self._lock:
            self._latest.clear()
            self._in_use.clear()
