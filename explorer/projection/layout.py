"""What a method is given, and what it gives back: coordinates, with a note for the reader."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.progress import Progress
from explorer.base.threads import ThreadPool, thread_pool
from explorer.base.wording import some
from explorer.projection.graph import DistinctGraph
from explorer.projection.kdtree import tree_order
from explorer.projection.rows import Floats
from explorer.projection.settings import Settings
from explorer.store import Arrays

LayoutPreview = Callable[[Floats], None]
"""Called with the coordinates so far, as a layout forms."""
Optimizer = Callable[[np.random.Generator, ThreadPool, LayoutPreview], NDArray[Any]]
"""Finds the coordinates of a graph's nodes."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each row is drawn."""

    coordinates: NDArray[np.float32]
    """(rows, 2 or 3), with NaN for the rows left out."""
    left_out: NDArray[np.intp]
    """The rows that hold NaN or infinity, or are set aside for their norm."""
    explained_variance: NDArray[np.float64] | None
    """For PCA, each axis's share of the whole variance."""
    note: str
    """What the reader must know to read this picture rightly, as sentences. Usually empty."""


@dataclass(frozen=True, eq=False)
class LayoutJob:
    """One layout to compute, of a layer with at least one finite row."""

    points: Floats
    finite: NDArray[np.bool_]
    settings: Settings
    shared_graph: Callable[[int], DistinctGraph]
    """The layer's graph, at least this wide where there are enough distinct rows."""
    progress: Progress
    preview: LayoutPreview | None

    def result(self, places: NDArray[Any], note: str) -> Arrays:
        """The arrays that are cached, from the coordinates of the finite rows."""
        coordinates = np.full((len(self.finite), places.shape[1]), np.nan, np.float32)
        coordinates[self.finite] = places
        return {"coordinates": coordinates, "note": np.frombuffer(note.strip().encode(), np.uint8)}

    def graph(self, k: int) -> DistinctGraph:
        """The graph with neighbors numbered close together, since a large layout otherwise waits on memory."""
        graph = self.shared_graph(k)
        with thread_pool(self.progress) as pool:
            pool.report("Preparing", 0)
            return graph.renumbered(tree_order(graph.principal_axes, 256, pool), k)

    def lay_out(self, graph: DistinctGraph, optimize: Optimizer, note: str) -> Arrays:
        """The `result` of placing the graph's nodes, and each row at its node."""
        count, dimensions, nodes = len(graph.indices), self.settings.n_components, graph.nodes[self.finite]

        def show(places: Floats) -> None:
            if self.preview is not None:
                self.preview(self.result(places[nodes], "")["coordinates"])

        if count <= dimensions + 1:
            places = graph.principal_axes[:, :dimensions] / (np.abs(graph.principal_axes).max() or 1)
            note = "So few rows need no layout: their distances are drawn to scale." if count > 1 else ""
        else:
            with thread_pool(self.progress) as pool:
                places = optimize(np.random.default_rng(self.settings.seed), pool, show)
        return self.result(places[nodes], f"{copies_note(len(nodes), count, self.settings.metric)} {note}")


def lowered_note(name: str, asked: float, used: float) -> str:
    return f"With so few rows, {name} is {round(used, 1):g}, not {asked:.15g}." if used < asked else ""


def left_out_note(rows: NDArray[np.intp]) -> str:
    """Name the rows that have no place in the picture."""
    if len(rows) == 0:
        return ""
    if len(rows) == 1:
        return f"Row {rows[0]} holds NaN or infinity and is left out."
    return f"{len(rows):,} rows hold NaN or infinity and are left out: {some(rows, 10)}."


def copies_note(rows: int, distinct: int, metric: str) -> str:
    """Say so when one dot stands for several rows often enough to matter."""
    alike = "point the same way" if metric == "cosine" else "are identical"
    if rows == 1:
        return "There is only one row."
    if distinct == 1:
        return f"All {rows:,} rows {alike}, so they share one spot."
    if distinct <= 0.99 * rows:
        return f"The {rows:,} rows take {distinct:,} spots, since rows that {alike} share one."
    return ""
