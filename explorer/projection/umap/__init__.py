"""UMAP (McInnes, Healy and Melville 2018): umap-learn's graph, curve and forces, under a faster optimizer."""

import numpy as np

from explorer.base.threads import ThreadPool
from explorer.projection.layout import LayoutJob, LayoutPreview, lowered_note
from explorer.projection.rows import Floats
from explorer.projection.start import starting_places
from explorer.projection.umap.descent import descend
from explorer.projection.umap.fuzzy import fit_curve, fuzzy_graph
from explorer.store import Arrays

_START_SPREAD = 6


def layout(job: LayoutJob) -> Arrays:
    n_neighbors, min_dist, spread = (job.settings.params[name] for name in ("n_neighbors", "min_dist", "spread"))
    # As in umap-learn, a row counts as the first of its own neighbors.
    graph = job.graph(n_neighbors - 1)

    def optimize(random: np.random.Generator, pool: ThreadPool, show: LayoutPreview) -> Floats:
        pool.report("UMAP", 0)
        links = fuzzy_graph(graph.indices, graph.distances, pool)
        axes = graph.principal_axes[:, : job.settings.n_components]
        start = _START_SPREAD * starting_places(axes, links, random, pool)
        # `spread` only sets the curve's unit of length, so the descent runs at a spread of 1, as it was tuned.
        curve = fit_curve(min_dist / spread)
        return spread * descend(links, start, curve, random, pool, lambda places: show(spread * places))

    return job.lay_out(graph, optimize, lowered_note("n_neighbors", n_neighbors, graph.indices.shape[1] + 1))
