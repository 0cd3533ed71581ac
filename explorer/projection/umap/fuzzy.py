"""What UMAP tries to match: how alike neighbors are in the layer, and how alike they look at a distance."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from explorer.base.threads import ThreadPool, spans

_NEWTON_STEPS = 12


def fuzzy_graph(indices: NDArray[np.int32], distances: NDArray[np.float32], pool: ThreadPool) -> csr_matrix:
    """The fuzzy union of every row's neighborhood. The lists leave the row itself out."""
    count, k = indices.shape
    weights = np.empty((count, k), np.float32)

    def weigh(span: slice) -> None:
        weights[span] = _memberships(np.ascontiguousarray(distances[span].T)).T

    pool.each(weigh, spans(count, 2**16 // k))
    directed = csr_matrix((weights.ravel(), indices.flatten(), np.arange(count + 1) * k), (count, count))
    directed.sort_indices()
    pool.check()
    back = directed.T.tocsr()
    pool.check()
    return directed + back - directed.multiply(back)


def _memberships(distances: NDArray[np.float32]) -> NDArray[np.float32]:
    """exp(-rate * (distance - nearest)), each column at the rate that makes it sum to log2(n_neighbors)."""
    n_neighbors = len(distances) + 1
    gaps = (distances - distances[0]) / np.maximum(distances.sum(axis=0) / n_neighbors, np.finfo(np.float32).tiny)
    rates = np.zeros(distances.shape[1], np.float32)
    # The sum's logarithm is convex and falls with the rate, so Newton's method climbs to the root from zero.
    for _ in range(_NEWTON_STEPS):
        weights = np.exp(np.maximum(-rates * gaps, -60))
        total = weights.sum(axis=0)
        slope = (weights * gaps).sum(axis=0) / total + np.float32(1e-12)
        # umap-learn keeps the width above a thousandth of the mean distance.
        rates = np.minimum(rates + np.log(total / np.float32(np.log2(n_neighbors))) / slope, 1000)
    return np.exp(np.maximum(-rates * gaps, -40))


@lru_cache(maxsize=64)
def fit_curve(min_dist: float) -> tuple[float, float]:
    """The `a` and `b` for which 1 / (1 + a d^2b) is nearest to 1 up to `min_dist` and an exponential decay after."""
    from scipy.optimize import least_squares

    distances = np.linspace(0, 3, 300)
    wanted = np.exp(-np.maximum(distances - min_dist, 0))
    a, b = least_squares(lambda ab: 1 / (1 + ab[0] * distances ** (2 * ab[1])) - wanted, (1, 1), bounds=(0, 10)).x
    return float(a), float(b)
