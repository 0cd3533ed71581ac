"""t-SNE by openTSNE, on the layer's shared graph."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.projection.crew import Crew
from explorer.projection.graph import SpotGraph
from explorer.projection.layout import Preview
from explorer.projection.start import starting_places

_STAGE = "t-SNE"
_EARLY_STEPS, _LATE_STEPS = 100, 300


def neighbors_needed(perplexity: float) -> int:
    """How wide a graph to ask for."""
    return max(15, math.ceil(1.5 * perplexity))


def tsne_layout(
    graph: SpotGraph, dimensions: int, random: np.random.Generator, crew: Crew, show: Preview, *, perplexity: float
) -> NDArray[np.float64]:
    """Each spot's place."""
    crew.report(_STAGE, 0)
    from openTSNE import TSNEEmbedding, affinity, tsne

    k = neighbors_needed(perplexity)
    distances = graph.distances[:, :k].astype(float)
    links = affinity.joint_probabilities_nn(
        graph.indices[:, :k].copy(), distances / (distances[:, -1:] + 1e-300), [perplexity], n_jobs=crew.threads
    )
    start = 1e-2 * starting_places(graph.outline[:, :dimensions], links, random, crew)
    gradient = tsne.kl_divergence_fft if dimensions == 2 and len(start) > 2000 else tsne.kl_divergence_bh
    steps = 0

    def objective(places: NDArray[np.float64], *args: Any, **kwargs: Any) -> Any:
        nonlocal steps
        crew.report(_STAGE, min(1, steps / (_EARLY_STEPS + _LATE_STEPS)))
        if steps % 10 == 0:
            show(np.asarray(places))
        steps += 1
        return gradient(places, *args, **kwargs)

    embedding = TSNEEmbedding(
        start,
        affinity.PrecomputedAffinities(links),
        negative_gradient_method=objective,
        ints_in_interval=2,
        min_num_intervals=20,
        n_jobs=crew.threads,
    )
    embedding.optimize(_EARLY_STEPS, exaggeration=12, inplace=True)
    embedding.optimize(_LATE_STEPS, inplace=True)
    return np.asarray(embedding)
