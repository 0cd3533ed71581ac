"""Data with known answers, and neighbor graphs from scikit-learn."""

import numpy as np
from sklearn.neighbors import NearestNeighbors


def exact_graph(points, k, metric="euclidean"):
    """Indices and distances in the shape of a `Graph`."""
    algorithm = "ball_tree" if metric == "euclidean" else "brute"
    distances, indices = NearestNeighbors(n_neighbors=k, metric=metric, algorithm=algorithm).fit(points).kneighbors()
    return indices.astype(np.int32), distances.astype(np.float32)


def noise(rows, width, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32)


def blobs(classes, size, width=8, apart=10.0, seed=0):
    """Rows sorted by class, a unit Gaussian each, and their labels."""
    labels = np.repeat(np.arange(classes, dtype=np.int32), size)
    return apart * noise(classes, width, seed + 1)[labels] + noise(len(labels), width, seed), labels


def textbook_cka(x, y):
    """HSIC of the two centered Gram matrices, normalized."""
    centering = np.eye(len(x)) - 1 / len(x)
    k, m = (z @ z.T for z in (centering @ x.astype(np.float64), centering @ y.astype(np.float64)))
    return np.sum(k * m) / np.sqrt(np.sum(k * k) * np.sum(m * m))
