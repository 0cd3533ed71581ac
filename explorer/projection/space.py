"""One layer's rows, and the graphs and layouts computed from them."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError
from explorer.base.progress import Progress, silent
from explorer.base.threads import thread_pool
from explorer.projection import placing
from explorer.projection.graph import DistinctGraph, Graph
from explorer.projection.layout import Layout, LayoutJob, LayoutPreview, left_out_note
from explorer.projection.outsized import outsized_note, outsized_rows
from explorer.projection.rows import finite_rows
from explorer.projection.settings import METRICS, Settings, choice, whole
from explorer.store import Arrays, CacheMemo

EXACT_ROWS = 20_000
"""Up to this many rows the search is always exact, so a wide graph's first columns are the narrow graph."""
_MOST_LINKS = 200_000_000
_GRAPH_VERSION = 1
_PLACING_VERSION = 1


class Space:
    """A (rows, features) array to project. Thread-safe; each result is computed once and kept in `memo`.

    Some of a layer's rows can share the layer's memo, under a `prefix` for their keys. Up to the share
    `most_outsized` of the rows may be set aside for their huge norm.
    """

    def __init__(
        self, points: NDArray[Any], memo: CacheMemo | None = None, prefix: str = "", most_outsized: float = 0
    ) -> None:
        points = np.asarray(points)
        if points.ndim != 2 or points.shape[1] == 0 or points.dtype.kind not in "biuf":
            raise ProjectionError(
                f"cannot project an array of {points.dtype} with shape {points.shape}. "
                "Give real numbers as (rows, features), with at least one feature."
            )
        with np.errstate(over="ignore"):
            self._points = points.astype(np.float32, copy=False)
        self._memo, self._prefix, self._most_outsized = memo, prefix, most_outsized
        self._kept: dict[str, Arrays] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._graphs: dict[tuple[str, int], Graph] = {}

    @cached_property
    def finite(self) -> NDArray[np.bool_]:
        """Which rows are free of NaN and infinity, and not `outsized`. The others are in no graph and no picture."""
        finite = finite_rows(self._points) & ~self.outsized
        finite.flags.writeable = False
        return finite

    @cached_property
    def outsized(self) -> NDArray[np.bool_]:
        def find() -> Arrays:
            return {"rows": outsized_rows(self._points, finite_rows(self._points), self._most_outsized)}

        if not self._most_outsized:
            return np.zeros(len(self._points), bool)
        return self._compute_once("outsized", find, silent)["rows"]

    def graph(self, k: int, metric: str = "euclidean", progress: Progress = silent) -> Graph:
        """Each row's `k` nearest rows."""
        k, metric = whole("k", k, 1), choice("metric", metric, METRICS)
        self._refuse_too_many(k)
        width = _width(k)
        if (metric, width) not in self._graphs:
            self._graphs[metric, width] = self._distinct_graph(k, metric, progress).between_rows(width)
        graph = self._graphs[metric, width]
        return Graph(graph.indices[:, :k], graph.distances[:, :k])

    def expect(self, layouts: Sequence[Settings], progress: Progress = silent) -> None:
        """Search once for all of these, where t-SNE's wide graph would otherwise replace UMAP's narrow one."""
        from explorer.projection.tsne import neighbors_for

        for settings in layouts if len(self._points) <= EXACT_ROWS and self.finite.any() else ():
            if settings.method == "tsne" and not self.has_layout(settings):
                self._distinct_graph(neighbors_for(settings.params["perplexity"]), settings.metric, progress)

    def has_layout(self, settings: Settings) -> bool:
        """Whether `layout` would return at once."""
        return self._cached(settings.key) is not None

    def layout(self, settings: Settings, progress: Progress = silent, preview: LayoutPreview | None = None) -> Layout:
        """Project the rows. `preview` sees the layout form, and `progress` may stop it by raising `Cancelled`."""

        def compute() -> Arrays:
            if not self.finite.any():
                cause = "every row holds NaN or infinity" if len(self.finite) else "the layer has no rows"
                raise ProjectionError(f"there is nothing to project: {cause}. Check the data and the earlier layers.")
            graph = partial(self._distinct_graph, metric=settings.metric, progress=progress, for_layout=True)
            job = LayoutJob(self._points, self.finite, settings, graph, progress, preview)
            return import_module(f"explorer.projection.{settings.module}").layout(job)

        arrays = self._compute_once(settings.key, compute, progress)
        left_out = np.flatnonzero(np.isnan(arrays["coordinates"][:, 0]))
        shares = np.array(arrays["explained_variance"]) if "explained_variance" in arrays else None
        notes = left_out_note(left_out[~self.outsized[left_out]]), outsized_note(self.outsized.sum())
        note = " ".join(filter(None, (*notes, arrays["note"].tobytes().decode())))
        return Layout(np.array(arrays["coordinates"]), left_out, shares, note)

    def place(self, new: NDArray[np.float32], settings: Settings, progress: Progress = silent) -> placing.Placement:
        """Where new rows lie in the layout: exactly for PCA, and otherwise among their nearest rows."""
        points, rows, metric = self._points, np.flatnonzero(self.finite), settings.metric
        if new.shape[1] != points.shape[1]:
            raise ProjectionError(
                f"the new inputs have {new.shape[1]:,} features in this layer, and the rows have {points.shape[1]:,}. "
                'Give inputs of the data\'s size, or pass pool="mean".'
            )
        if settings.params.get("metric_kwds") or settings.params.get("output_metric", "euclidean") != "euclidean":
            raise ProjectionError("cannot place new inputs with metric_kwds= or output_metric=. Leave that out.")
        layout, finite = self.layout(settings, progress).coordinates, finite_rows(new)

        def measured(name: str, measure: Callable[[], Any]) -> NDArray[np.float64]:
            key = f"placing-v{_PLACING_VERSION}-{name}"
            return self._compute_once(key, lambda: {"values": np.atleast_1d(measure())}, progress)["values"]

        near, distances = placing.nearest_rows(points, rows, new[finite], placing.NEIGHBORS, metric, progress)
        usual, most = measured(f"distances-{metric}", lambda: placing.usual_distances(points, rows, metric, progress))
        if settings.method == "pca":
            fitted = measured(settings.key, lambda: np.column_stack(placing.principal_axes(points, rows, layout)))
            places = (new[finite] - fitted[:, 0]) @ fitted[:, 1:]
        else:
            (radius,) = measured(settings.key, lambda: placing.neighborhood_radius(layout, rows))
            places = placing.among_neighbors(layout[near], distances, radius)
        coordinates = np.full((len(new), layout.shape[1]), np.nan, np.float32)
        neighbors, mean = np.full((len(new), near.shape[1]), -1), np.full(len(new), np.nan)
        coordinates[finite], neighbors[finite], mean[finite] = places, near, distances.mean(axis=1)
        return placing.Placement(coordinates, neighbors, mean / (usual or 1), ~(mean <= most))

    def _distinct_graph(self, k: int, metric: str, progress: Progress, *, for_layout: bool = False) -> DistinctGraph:
        """A graph at least `k` wide, whose first `k` columns do not depend on what was asked for before."""
        rows = len(self._points)
        k = max(1, min(k, rows - 1))
        self._refuse_too_many(k)
        width = _width(k)

        def search() -> Arrays:
            from explorer.projection.neighbors import FOR_LAYOUTS, FOR_SCORES, find_neighbors

            quality = None if rows <= EXACT_ROWS else FOR_LAYOUTS if for_layout else FOR_SCORES
            with thread_pool(progress) as pool:
                graph, serves_both = find_neighbors(self._points, self.finite, width, metric, quality, pool)
            return {**graph.to_arrays(), "serves_both": np.array([serves_both])}

        key = f"graph-v{_GRAPH_VERSION}-{metric}"
        if rows > EXACT_ROWS:
            rough, fine = f"{key}-{width}-rough", f"{key}-{width}"
            own, other = (rough, fine) if for_layout else (fine, rough)
            if (shared := self._cached(other)) is not None and shared.get("serves_both", False):
                return DistinctGraph.from_arrays(shared)
            return DistinctGraph.from_arrays(self._compute_once(own, search, progress))

        def wide_enough(kept: Arrays) -> bool:
            nodes, columns = kept["indices"].shape
            return columns >= min(width, nodes - 1)

        return DistinctGraph.from_arrays(self._compute_once(key, search, progress, wide_enough))

    def _refuse_too_many(self, k: int) -> None:
        rows = len(self._points)
        if rows * k > _MOST_LINKS:
            raise ProjectionError(
                f"{k:,} neighbors for each of {rows:,} rows would take too much memory. "
                f"Ask for at most {_MOST_LINKS // rows:,}, or use fewer rows."
            )

    def _cached(self, key: str) -> Arrays | None:
        if key not in self._kept and self._memo and (stored := self._memo.get(self._prefix + key)) is not None:
            self._kept.setdefault(key, stored)
        return self._kept.get(key)

    def _compute_once(
        self, key: str, compute: Callable[[], Arrays], progress: Progress, suffices: Callable[[Arrays], bool] = bool
    ) -> Arrays:
        """The result under `key`. A second thread waits for the first, and takes over if the first is cancelled."""
        if (kept := self._cached(key)) is not None and suffices(kept):
            return kept
        lock = self._locks.setdefault(key, threading.Lock())
        while not lock.acquire(timeout=0.05):
            progress("Waiting", 0)
        try:
            if (kept := self._kept.get(key)) is None or not suffices(kept):
                kept = self._kept[key] = compute()
                if self._memo is not None:
                    self._memo.put(self._prefix + key, kept)
            return kept
        finally:
            lock.release()


def _width(k: int) -> int:
    """Graphs come in few widths: 15 serves UMAP and the scores, and 45 serves t-SNE too."""
    return 15 if k <= 15 else -(-k // 45) * 45
