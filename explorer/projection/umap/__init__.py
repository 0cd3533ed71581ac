"""UMAP (McInnes, Healy and Melville 2018): umap-learn's graph, curve and forces, under a faster optimizer."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import ThreadPool
from explorer.projection.graph import SpotGraph
from explorer.projection.layout import LayoutPreview
from explorer.projection.start import starting_places
from explorer.projection.umap.descent import Descent
from explorer.projection.umap.fuzzy import fit_curve, fuzzy_graph

_STAGE = "UMAP"
_EPOCHS = 300
_PREVIEWS = 20
_START_SPREAD = 6
_RATE = 3


def umap_layout(
    graph: SpotGraph,
    dimensions: int,
    random: np.random.Generator,
    pool: ThreadPool,
    show: LayoutPreview,
    *,
    min_dist: float,
    spread: float,
) -> NDArray[np.float32]:
    """Each spot's place."""
    pool.report(_STAGE, 0)
    links = fuzzy_graph(graph.indices, graph.distances, pool)
    start = _START_SPREAD * starting_places(graph.principal_axes[:, :dimensions], links, random, pool)
    # `spread` only sets the curve's unit of length, so the descent runs at a spread of 1, where its steps are tuned.
    descent = Descent(links, start, *fit_curve(min_dist / spread), random, pool)
    for epoch in range(_EPOCHS):
        if epoch % (_EPOCHS // _PREVIEWS) == 0:
            show(spread * descent.places())
        pool.report(_STAGE, epoch / _EPOCHS)
        # Long steps at first shake out the start's flaws, and a long tail of short ones settles near neighbors.
        descent.step(_RATE * (1 - epoch / _EPOCHS) ** 3)
    return spread * descent.places()
