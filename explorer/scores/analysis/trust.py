"""How much of each point's true neighborhood a picture keeps."""

import numpy as np
from numpy.typing import NDArray

from explorer.scores.analysis.blocks import Points, spans
from explorer.scores.analysis.distances import between

NEIGHBORS = 15


def neighborhood_size(rows: int) -> int:
    """`NEIGHBORS`, or fewer than half of a few rows: any picture keeps a neighborhood that holds them all."""
    return max(1, min(NEIGHBORS, (rows - 1) // 2))


def trust(
    points: Points,
    coordinates: NDArray[np.float32],
    neighbors: NDArray[np.int32],
    distances: NDArray[np.float32],
    metric: str = "euclidean",
) -> NDArray[np.float32]:
    """The share of each row's true neighbors that are as many of its nearest in the picture. NaN if it is not drawn."""
    from scipy.spatial import KDTree

    shares = np.full(len(coordinates), np.nan, np.float32)
    drawn = np.flatnonzero(np.isfinite(coordinates).all(axis=1))
    k = neighbors.shape[1]
    if len(drawn) <= k:
        shares[drawn] = 1
        return shares

    picture = _shaken(coordinates[drawn])
    tree = KDTree(picture)
    for span in spans(len(drawn), k):
        rows = drawn[span]
        shown = drawn[tree.query(picture[span], k + 1, workers=-1)[1][:, 1:]]
        kept = (shown[:, :, None] == neighbors[rows][:, None, :]).any(axis=2)
        # Among copies, the graph's choice of neighbors is arbitrary, and any row that is as near will do.
        reach = distances[rows, -1]
        tied = np.isfinite(reach) & (reach == (distances[rows, -2] if k > 1 else 0))
        row, place = np.nonzero(~kept & tied[:, None])
        kept[row, place] = between(points, rows[row], shown[row, place], metric) / (1 + 1e-6) <= reach[row]
        shares[rows] = kept.mean(axis=1)
    return shares


def _shaken(coordinates: NDArray[np.float32]) -> NDArray[np.float64]:
    """The points, moved by far less than float32 resolves. A k-d tree takes quadratic time over coincident ones."""
    picture = coordinates.astype(np.float64)
    sizes = np.abs(picture).max(axis=1, keepdims=True)
    sizes[sizes == 0] = sizes[sizes > 0].min() if sizes.any() else 1
    return picture + 1e-10 * sizes * np.random.default_rng(0).uniform(-1, 1, picture.shape)
