"""From settings to coordinates: what each method is given, and what is done where it has too little to work on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError
from explorer.base.progress import Progress
from explorer.base.threads import thread_pool
from explorer.projection.graph import SpotGraph
from explorer.projection.kdtree import tree_order
from explorer.projection.layout import LayoutPreview, copies_note
from explorer.projection.pca import principal_components
from explorer.projection.settings import Settings
from explorer.projection.umap_learn import umap_learn_layout
from explorer.store import Arrays


@dataclass(frozen=True, eq=False)
class LayoutJob:
    """One layout to compute, of a layer with at least one finite row."""

    points: NDArray[np.float32]
    finite: NDArray[np.bool_]
    settings: Settings
    graph: Callable[[int], SpotGraph]
    """The layer's shared graph, at least this wide where there are enough spots."""
    progress: Progress
    preview: LayoutPreview | None


def project(job: LayoutJob) -> Arrays:
    """A layout, as the arrays that are cached."""
    method = job.settings.params.get("engine", job.settings.method)
    return {"pca": _pca, "fast": _umap, "umap-learn": _umap_learn, "tsne": _tsne}[method](job)


def _pca(job: LayoutJob) -> Arrays:
    rows = np.flatnonzero(job.finite)
    with thread_pool(job.progress) as pool:
        scores, shares = principal_components(job.points, rows, job.settings.n_components, pool)
    rank, note = np.count_nonzero(shares), ""
    if rank == 0:
        note = copies_note(len(rows), 1, "euclidean")
    elif rank < len(shares):
        note = f"The rows vary in only {('one direction', 'two directions')[rank - 1]}."
    if np.abs(scores).max() > np.finfo(np.float32).max:
        scores, note = scores * 1e-10, f"{note} The axes are in units of 1e10."
    return {**_result(_at_rows(scores, job.finite), note), "explained_variance": shares}


def _umap(job: LayoutJob) -> Arrays:
    from explorer.projection.umap import umap_layout

    params = job.settings.params
    # As in umap-learn, a row counts as the first of its own neighbors.
    graph = _local_graph(job, params["n_neighbors"] - 1)
    note = _lowered("n_neighbors", params["n_neighbors"], graph.indices.shape[1] + 1)
    return _on_graph(job, graph, umap_layout, note, min_dist=params["min_dist"], spread=params["spread"])


def _tsne(job: LayoutJob) -> Arrays:
    from explorer.projection.tsne import neighbors_needed, tsne_layout

    asked = job.settings.params["perplexity"]
    graph = _local_graph(job, neighbors_needed(asked))
    # Nearer the number of rows, all pairs are equally alike and the picture is a featureless ball.
    perplexity = min(asked, max(1, (len(graph.indices) - 1) / 3))
    return _on_graph(job, graph, tsne_layout, _lowered("perplexity", asked, perplexity), perplexity=perplexity)


def _umap_learn(job: LayoutJob) -> Arrays:
    points, asked = job.points[job.finite], job.settings.params["n_neighbors"]
    least = job.settings.n_components + 2
    if len(points) < least:
        raise ProjectionError(
            f"umap-learn needs at least {least} rows, and this layer has {len(points)}. Use the default engine or PCA."
        )
    if (points == points[0]).all():
        # umap-learn would scatter them into a cloud that looks like a finding.
        places = np.zeros((len(points), job.settings.n_components))
        return _result(_at_rows(places, job.finite), copies_note(len(points), 1, "euclidean"))
    note = _lowered("n_neighbors", asked, min(asked, len(points) - 1))
    return _result(_at_rows(umap_learn_layout(points, job.settings, job.progress), job.finite), note)


def _lowered(name: str, asked: float, used: float) -> str:
    return f"With so few rows, {name} is {round(used, 1):g}, not {asked:.15g}." if used < asked else ""


def _local_graph(job: LayoutJob, k: int) -> SpotGraph:
    """The graph with neighbors numbered close together, since a large layout otherwise spends its time on memory."""
    graph = job.graph(k)
    with thread_pool(job.progress) as pool:
        pool.report("Preparing", 0)
        return graph.renumbered(tree_order(graph.principal_axes, 256, pool), k)


def _on_graph(
    job: LayoutJob, graph: SpotGraph, lay_out: Callable[..., NDArray[Any]], note: str, **params: Any
) -> Arrays:
    """Lay out the spots, and put each row at its spot."""
    spots, dimensions = len(graph.indices), job.settings.n_components

    def at_rows(places: NDArray[Any]) -> NDArray[np.float32]:
        return _at_rows(places[graph.spots[job.finite]], job.finite)

    def show(places: NDArray[Any]) -> None:
        if job.preview is not None:
            job.preview(at_rows(places))

    if spots <= dimensions + 1:
        places = graph.principal_axes[:, :dimensions] / (np.abs(graph.principal_axes).max() or 1)
        note = "So few rows need no layout: their distances are drawn to scale." if spots > 1 else ""
    else:
        random = np.random.default_rng(job.settings.seed)
        with thread_pool(job.progress) as pool:
            places = lay_out(graph, dimensions, random, pool, show, **params)
    return _result(at_rows(places), f"{copies_note(int(job.finite.sum()), spots, job.settings.metric)} {note}")


def _at_rows(places: NDArray[Any], finite: NDArray[np.bool_]) -> NDArray[np.float32]:
    coordinates = np.full((len(finite), places.shape[1]), np.nan, np.float32)
    coordinates[finite] = places
    return coordinates


def _result(coordinates: NDArray[np.float32], note: str) -> Arrays:
    return {"coordinates": coordinates, "note": np.frombuffer(note.strip().encode(), np.uint8)}
