"""t-SNE (van der Maaten and Hinton 2008): openTSNE's affinities and schedule, on the layer's shared graph."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from explorer.base.threads import ThreadPool, spans
from explorer.projection.compiled import kernel
from explorer.projection.layout import LayoutJob, LayoutPreview, lowered_note
from explorer.projection.rows import Floats
from explorer.projection.start import starting_places
from explorer.projection.tsne.gradient import Gradient
from explorer.store import Arrays

Doubles = NDArray[np.float64]

_STAGE = "t-SNE"
_MOMENTUM, _LONGEST_STEP = 0.8, 5.0
_EARLY_STEPS, _LATE_STEPS = 60, 340
_EXAGGERATION = 12
_STEPS_BETWEEN_PREVIEWS = 15


def neighbors_for(perplexity: float) -> int:
    """Half of the customary three times the perplexity, where that is at least 45."""
    return math.ceil(max(1.5 * perplexity, min(3 * perplexity, 45)))


def layout(job: LayoutJob) -> Arrays:
    asked = job.settings.params["perplexity"]
    graph = job.graph(neighbors_for(asked))
    # Nearer the number of rows, all pairs are equally alike and the picture is a featureless ball.
    perplexity = min(asked, max(1, (len(graph.indices) - 1) / 3))

    def optimize(random: np.random.Generator, pool: ThreadPool, show: LayoutPreview) -> NDArray[np.float64]:
        pool.report(_STAGE, 0)
        links = affinities(graph.indices, graph.distances, perplexity, pool)
        start = starting_places(graph.principal_axes[:, : job.settings.n_components], links, random, pool)
        return _descend(links, start, pool, show)

    return job.lay_out(graph, optimize, lowered_note("perplexity", asked, perplexity))


def _descend(links: csr_matrix, start: Floats, pool: ThreadPool, show: LayoutPreview) -> NDArray[np.float64]:
    gradient, places = Gradient(len(start), pool), start.astype(np.float64, order="C")
    velocities, gains = np.zeros_like(places), np.ones_like(places)
    for steps, exaggeration in (_EARLY_STEPS, _EXAGGERATION), (_LATE_STEPS, 1):
        exaggerated = links * np.float32(exaggeration)
        for _ in range(steps):
            if gradient.calls % _STEPS_BETWEEN_PREVIEWS == 0:
                show(places.astype(np.float32))
            pool.report(_STAGE, gradient.calls / (_EARLY_STEPS + _LATE_STEPS))
            # The rate is that of Belkina et al. (2019).
            _step(places, gradient(places, exaggerated), velocities, gains, len(places) / exaggeration)
    return places - places.mean(axis=0)


@kernel
def _step(places: Doubles, slopes: Doubles, velocities: Doubles, gains: Doubles, rate: float) -> None:
    """Momentum, with a gain for each coordinate that grows while it keeps its direction (Jacobs 1988)."""
    for row in range(len(places)):
        square = 0.0
        for axis in range(places.shape[1]):
            slope, velocity = slopes[row, axis], velocities[row, axis]
            gain = gains[row, axis] = 0.8 * gains[row, axis] + 0.01 if slope * velocity > 0 else gains[row, axis] + 0.2
            velocity = velocities[row, axis] = _MOMENTUM * velocity - rate * gain * slope
            square += velocity * velocity
        shortened = _LONGEST_STEP / max(_LONGEST_STEP, math.sqrt(square))
        for axis in range(places.shape[1]):
            velocities[row, axis] *= shortened
            places[row, axis] += velocities[row, axis]


def affinities(
    indices: NDArray[np.int32], distances: NDArray[np.float32], perplexity: float, pool: ThreadPool
) -> csr_matrix:
    """The symmetric probabilities of pairs, which sum to 1."""
    from openTSNE.affinity import joint_probabilities_nn

    count, k = indices.shape

    def calibrate(span: slice) -> csr_matrix:
        # A row's probabilities ignore the origin and unit of its squared distances. These keep exp() from underflow.
        squares = np.square(distances[span], dtype=np.float64)
        squares -= squares[:, :1]
        scaled = np.sqrt(squares / (squares[:, -1:] + 1e-300))
        return joint_probabilities_nn(
            indices[span].copy(), scaled, [perplexity], False, "point-wise", n_reference_samples=count
        ).astype(np.float32)

    directed = vstack(pool.map(calibrate, spans(count, 2**16 // k)), "csr")
    pool.check()
    return csr_matrix((directed + directed.T) * np.float32(0.5 / count))
