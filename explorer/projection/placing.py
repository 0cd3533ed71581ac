"""Placing new rows on a finished layout, which stays as it is. Each new row is placed without regard to the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError
from explorer.base.progress import Progress
from explorer.base.threads import spans
from explorer.projection.rows import Floats, RowNumbers, row_blocks, seeded_sample, unit_vectors

Matrix = NDArray[np.float64]

NEIGHBORS = 15
FAR_QUANTILE = 0.99
_SAMPLE = 1000
_STEPS = 10


@dataclass(frozen=True, eq=False)
class Placement:
    """By new row. One that holds NaN or infinity has NaN, neighbors of -1, and is far."""

    coordinates: Floats
    neighbors: RowNumbers
    """The nearest rows in the layer, nearest first."""
    distance: Matrix
    """The mean distance to them, as a multiple of the median among the layer's own rows."""
    far: NDArray[np.bool_]
    """Whether that is more than for `FAR_QUANTILE` of those rows."""


def nearest_rows(
    points: Floats, rows: RowNumbers, new: Floats, k: int, metric: str, progress: Progress
) -> tuple[RowNumbers, Matrix]:
    """The `k` of `rows` that are nearest to each new row, and their distances, by exact search."""
    k = min(k, len(rows))
    found, distances = np.empty((len(new), k), np.intp), np.empty((len(new), k))
    blocks = spans(len(rows), min(2048, max(k, 2**19 // points.shape[1])))
    for some in spans(len(new), _SAMPLE):
        queries = new[some].astype(np.float64)
        best, least = np.empty((len(queries), 0), np.intp), np.empty((len(queries), 0))
        for span in blocks:
            progress("Finding neighbors", (some.start + len(queries) * span.start / len(rows)) / len(new))
            least = np.hstack([least, _distances(queries, points[rows[span]].astype(np.float64), metric)])
            best = np.hstack([best, np.broadcast_to(rows[span], (len(queries), len(rows[span])))])
            if least.shape[1] > k:
                kept = np.argpartition(least, k - 1, axis=1)[:, :k]
                best, least = np.take_along_axis(best, kept, 1), np.take_along_axis(least, kept, 1)
        order = np.lexsort((best, least), axis=1)
        found[some], distances[some] = np.take_along_axis(best, order, 1), np.take_along_axis(least, order, 1)
    return found, distances


def _distances(queries: Matrix, block: Matrix, metric: str) -> Matrix:
    if metric == "cosine":
        queries, block = unit_vectors(queries), unit_vectors(block)
    elif metric != "euclidean":
        from sklearn.metrics import pairwise_distances

        try:
            return np.asarray(pairwise_distances(queries, block, metric), np.float64)
        except ValueError:
            raise ProjectionError(f"cannot place new inputs by the metric {metric!r}. Choose another.") from None
    center = np.median(block[:: -(-len(block) // 9)], axis=0)  # Far from the origin, the products would cancel.
    queries, block = queries - center, block - center
    squares = np.einsum("ij,ij->i", queries, queries)[:, None] + np.einsum("ij,ij->i", block, block)
    squares = np.maximum(squares - 2 * queries @ block.T, 0)
    return squares / 2 if metric == "cosine" else np.sqrt(squares)


def usual_distances(points: Floats, rows: RowNumbers, metric: str, progress: Progress) -> Matrix:
    """The median and the `FAR_QUANTILE` of a row's mean distance to its neighbors, from a seeded sample."""
    if len(rows) < 2:
        return np.zeros(2)
    sample = points[seeded_sample(rows, _SAMPLE)]
    means = nearest_rows(points, rows, sample, NEIGHBORS + 1, metric, progress)[1][:, 1:].mean(axis=1)
    return np.array([np.median(means[means > 0]) if means.any() else 0, np.quantile(means, FAR_QUANTILE)])


def neighborhood_radius(coordinates: Floats, rows: RowNumbers) -> float:
    """How far from a point of the layout its neighbors there usually reach."""
    from scipy.spatial import KDTree

    spots = np.unique(coordinates[rows], axis=0)
    if len(spots) < 2:
        return 1.0
    sample = spots[seeded_sample(np.arange(len(spots)), _SAMPLE)]
    return float(np.median(KDTree(spots).query(sample, [min(NEIGHBORS, len(spots) // 2) + 1])[0]))


def among_neighbors(spots: NDArray[Any], distances: Matrix, radius: float) -> Matrix:
    """For each new row, the place where its neighbors lie thickest. `spots` is (new rows, neighbors, dimensions).

    Their mean would fall between two clusters, where no row is. So mean shift climbs from each neighbor's spot to a
    peak of their density, and the highest peak wins. Nearer neighbors weigh more, and a copy outweighs all others.
    """
    weights = (distances / np.maximum(distances[:, -1:], 1e-300) + 1e-6) ** -2
    spots, found = spots / np.float64(radius), np.empty((len(spots), spots.shape[2]))
    for some in spans(len(spots), _SAMPLE):
        places = around = spots[some]
        for _ in range(_STEPS):
            closeness = 1 / (1 + np.square(places[:, :, None] - around[:, None]).sum(axis=3))
            pulls = weights[some, None] * closeness**2
            places = pulls @ around / pulls.sum(axis=2, keepdims=True)
        found[some] = places[np.arange(len(places)), (weights[some, None] * closeness).sum(axis=2).argmax(axis=1)]
    return found * radius


def principal_axes(points: Floats, rows: RowNumbers, scores: Floats) -> tuple[Matrix, Matrix]:
    """The mean and the (features, components) loadings that gave a PCA layout its coordinates."""
    blocks, along = row_blocks(len(rows), points.shape[1]), scores[rows].astype(np.float64)
    mean = np.sum([points[rows[span]].sum(axis=0, dtype=np.float64) for span in blocks], axis=0) / len(rows)
    axes = np.zeros((points.shape[1], along.shape[1]))
    for span in blocks:
        axes += (points[rows[span]] - mean).T @ along[span]
    for at in range(axes.shape[1]):  # The scores' rounding leaves a little of each strong axis in the weaker ones.
        axes[:, at] -= axes[:, :at] @ np.linalg.lstsq(axes[:, :at], axes[:, at], rcond=None)[0]
    return mean, axes * np.square(along).sum(axis=0) / np.maximum(np.square(axes).sum(axis=0), 1e-300)


def as_mix_of_rows(place: NDArray[Any], coordinates: Floats) -> tuple[RowNumbers, Matrix]:
    """A few rows, and weights that sum to 1, such that the weighted sum of their coordinates is the place."""
    rows = np.flatnonzero(~np.isnan(coordinates[:, 0]))
    offsets = coordinates[rows] - coordinates[rows[0]].astype(np.float64)
    chosen, left = [0], offsets
    for _ in range(coordinates.shape[1]):  # Each is the farthest from the line or the plane through those before.
        chosen.append(int(np.square(left).sum(axis=1).argmax()))
        direction = left[chosen[-1]]
        left = left - np.outer(left @ direction, direction) / (direction @ direction or 1)
    shares = np.linalg.lstsq(offsets[chosen[1:]].T, place - coordinates[rows[0]], rcond=1e-5)[0]
    return rows[chosen], np.append(1 - shares.sum(), shares)
