"""Plain ways to get the right answer, and data to ask about."""

import numpy as np
from scipy.spatial.distance import cdist

from explorer.projection import Settings, Space


def project(points, method, **params):
    return Space(points).layout(Settings.parse(method, **params))


def true_distances(points, metric="euclidean", rows=None):
    """In float64, with each row infinitely far from itself."""
    rows = np.arange(len(points)) if rows is None else rows
    distances = cdist(points[rows], points, metric)
    distances[np.arange(len(rows)), rows] = np.inf
    return distances


def true_neighbors(points, k, rows=None):
    return np.argsort(true_distances(points, rows=rows), axis=1, kind="stable")[:, :k]


def overlap(found, true):
    return (found[:, :, None] == true[:, None, :]).any(axis=2).mean()


def recall(points, coordinates, k=15):
    """The share of true neighbors that are neighbors in the picture."""
    return overlap(true_neighbors(coordinates, k), true_neighbors(points, k))


def vote_accuracy(coordinates, labels):
    return (labels[true_neighbors(coordinates, 1)[:, 0]] == labels).mean()


def with_spectrum(rows, features, decay, seed=0):
    """Gaussian rows whose i-th principal axis has the spread i ** -decay, turned at random."""
    random = np.random.default_rng(seed)
    turn = np.linalg.qr(random.normal(size=(features, features))).Q
    return (random.normal(size=(rows, features)) * np.arange(1.0, features + 1) ** -decay @ turn).astype(np.float32)


def helix(rows, seed=0):
    """Six turns of a noisy wire, and how far along it each row lies."""
    random = np.random.default_rng(seed)
    along = random.uniform(0, 12 * np.pi, rows)
    return np.column_stack([np.cos(along), np.sin(along), along / 10]) + random.normal(0, 0.05, (rows, 3)), along


class DictMemo:
    digest = "rows"

    def __init__(self):
        self.stored = {}

    def get(self, key):
        return self.stored.get(key)

    def put(self, key, arrays):
        self.stored[key] = {name: np.array(array) for name, array in arrays.items()}
        for array in self.stored[key].values():
            assert array.dtype != object
            array.flags.writeable = False


class Stages(list):
    """A `Progress` that remembers the stages it was told of."""

    def __call__(self, stage, done):
        assert 0 <= done <= 1
        if stage not in self:
            self.append(stage)
