"""t-SNE (van der Maaten and Hinton 2008): openTSNE's affinities and optimizer, on the layer's shared graph."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from explorer.base.threads import ThreadPool, spans
from explorer.projection.layout import LayoutJob, LayoutPreview, lowered_note
from explorer.projection.rows import Floats
from explorer.projection.start import starting_places
from explorer.projection.tsne.gradient import Gradient
from explorer.store import Arrays

_STAGE = "t-SNE"
_EARLY_STEPS, _LATE_STEPS = 60, 340
_EXAGGERATION = 12
_STEPS_BETWEEN_PREVIEWS = 15


def layout(job: LayoutJob) -> Arrays:
    asked = job.settings.params["perplexity"]
    # Half of the customary three times the perplexity, where that is at least 45.
    graph = job.graph(math.ceil(max(1.5 * asked, min(3 * asked, 45))))
    # Nearer the number of rows, all pairs are equally alike and the picture is a featureless ball.
    perplexity = min(asked, max(1, (len(graph.indices) - 1) / 3))

    def optimize(random: np.random.Generator, pool: ThreadPool, show: LayoutPreview) -> NDArray[np.float64]:
        pool.report(_STAGE, 0)
        links = affinities(graph.indices, graph.distances, perplexity, pool)
        start = starting_places(graph.principal_axes[:, : job.settings.n_components], links, random, pool)
        return _descend(links, start, pool, show)

    return job.lay_out(graph, optimize, lowered_note("perplexity", asked, perplexity))


def _descend(links: csr_matrix, start: Floats, pool: ThreadPool, show: LayoutPreview) -> NDArray[np.float64]:
    from openTSNE import TSNEEmbedding
    from openTSNE.affinity import PrecomputedAffinities

    gradient = Gradient(len(start), pool)

    def objective(places: NDArray[np.float64], exaggerated: csr_matrix, **_: Any) -> tuple[float, NDArray[np.float64]]:
        if gradient.calls % _STEPS_BETWEEN_PREVIEWS == 0:
            show(np.asarray(places, np.float32))
        pool.report(_STAGE, min(1, gradient.calls / (_EARLY_STEPS + _LATE_STEPS)))
        # openTSNE only logs the loss, so it is not computed.
        return 0.0, gradient(np.asarray(places), exaggerated)

    embedding = TSNEEmbedding(start, PrecomputedAffinities(links, normalize=False), negative_gradient_method=objective)
    embedding.optimize(_EARLY_STEPS, exaggeration=_EXAGGERATION, inplace=True)
    embedding.optimize(_LATE_STEPS, inplace=True)
    return np.asarray(embedding)


def affinities(
    indices: NDArray[np.int32], distances: NDArray[np.float32], perplexity: float, pool: ThreadPool
) -> csr_matrix:
    """The symmetric probabilities of pairs, which sum to 1."""
    from openTSNE.affinity import joint_probabilities_nn

    count, k = indices.shape
    parts = {}

    def calibrate(span: slice) -> None:
        # A row's probabilities ignore the origin and unit of its squared distances. These keep exp() from underflow.
        squares = np.square(distances[span], dtype=np.float64)
        squares -= squares[:, :1]
        scaled = np.sqrt(squares / (squares[:, -1:] + 1e-300))
        parts[span.start] = joint_probabilities_nn(
            indices[span].copy(), scaled, [perplexity], False, "point-wise", n_reference_samples=count
        ).astype(np.float32)

    pool.each(calibrate, spans(count, 2**16 // k))
    directed = vstack([parts.pop(start) for start in sorted(parts)], "csr")
    pool.check()
    return csr_matrix((directed + directed.T) * np.float32(0.5 / count))
