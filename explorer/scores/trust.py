"""How far a picture can be believed: the neighbors that it keeps of each point, and its trustworthiness."""

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError
from explorer.base.progress import Progress
from explorer.projection import METRICS, Settings
from explorer.projection.rows import Floats, RowNumbers, row_blocks, seeded_sample
from explorer.scores.distances import between
from explorer.scores.memos import remember
from explorer.scores.spaces import OpenLayer
from explorer.store import Arrays

NEIGHBORS = 15
EXACT_ROWS = 1000
"""Past this many rows, trustworthiness is estimated from a seeded sample of this many."""


def neighborhood_size(rows: int) -> int:
    """`NEIGHBORS`, or fewer than half of a few rows: any picture keeps a neighborhood that holds them all."""
    return max(1, min(NEIGHBORS, (rows - 1) // 2))


def trust(
    points: Floats, coordinates: Floats, neighbors: NDArray[np.int32], distances: Floats, metric: str = "euclidean"
) -> NDArray[np.float32]:
    """The share of each row's true neighbors that are as many of its nearest in the picture. NaN if it is not drawn."""
    from scipy.spatial import KDTree

    shares = np.full(len(coordinates), np.nan, np.float32)
    drawn = np.flatnonzero(np.isfinite(coordinates).all(axis=1))
    k = neighbors.shape[1]
    if len(drawn) <= k:
        shares[drawn] = 1
        return shares

    picture = _jittered(coordinates[drawn])
    tree = KDTree(picture)
    for span in row_blocks(len(drawn), k):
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


def trustworthiness(points: Floats, coordinates: Floats, metric: str = "euclidean") -> float:
    """Venna and Kaski's figure for the rows that are drawn, as scikit-learn defines it. NaN for fewer than three.

    It falls with the rank, in the layer, of each point's nearest in the picture. Tied rows share the best rank.
    """
    from scipy.spatial import KDTree

    drawn = np.flatnonzero(np.isfinite(coordinates).all(axis=1))
    count, k = len(drawn), neighborhood_size(len(drawn))
    if count < 3:
        return np.nan
    sample = seeded_sample(np.arange(count), EXACT_ROWS)
    rows, picture = drawn[sample], _jittered(coordinates[drawn])
    # The neighbors are those of the whole picture. Only their ranks are scaled up from the sample.
    shown = drawn[KDTree(picture).query(picture[sample], k + 1)[1][:, 1:]]
    reaches = between(points, np.repeat(rows, k), shown.ravel(), metric).reshape(-1, k)
    distances = _upper_distances(points, rows, metric)
    np.fill_diagonal(distances, np.inf)
    distances.sort(axis=1)
    nearer = np.array([np.searchsorted(own, reach) for own, reach in zip(distances, reaches, strict=True)])
    ranks = 1 + nearer * (count - 1) / (len(rows) - 1)
    return float(1 - 2 * np.maximum(ranks - k, 0).mean() / (2 * count - 3 * k - 1))


def _upper_distances(points: Floats, rows: RowNumbers, metric: str) -> NDArray[np.float64]:
    """The distances among these rows, raised by their rounding error, so that no tie counts as nearer."""
    products = np.zeros((len(rows), len(rows)))
    for features in row_blocks(points.shape[1], len(rows), 2**21):
        block = points[rows, features].astype(np.float64)
        if metric != "cosine":
            block -= np.median(block[:15], axis=0)
        products += block @ block.T
    squares = products.diagonal()
    if metric != "cosine":
        return np.sqrt((1 + 1e-11) * (squares[:, None] + squares) - 2 * products)
    blank = squares == 0
    lengths = np.sqrt(squares) + blank
    return 1 + 1e-11 - products / np.outer(lengths, lengths) - np.outer(blank, blank)


def _jittered(coordinates: NDArray[np.float32]) -> NDArray[np.float64]:
    """The points, moved by far less than float32 resolves. A k-d tree takes quadratic time over coincident ones."""
    picture = coordinates.astype(np.float64)
    sizes = np.abs(picture).max(axis=1, keepdims=True)
    sizes[sizes == 0] = sizes[sizes > 0].min() if sizes.any() else 1
    return picture + 1e-10 * sizes * np.random.default_rng(0).uniform(-1, 1, picture.shape)


def by_row(layer: OpenLayer, settings: Settings, progress: Progress) -> Floats:
    """Each row's trust in the layout that `settings` describe."""
    if settings.metric not in METRICS:
        raise ProjectionError(
            f"trust cannot find true neighbors by the metric {settings.metric!r}. Use 'euclidean' or 'cosine'."
        )
    coordinates = layer.space.layout(settings, progress).coordinates

    def compute() -> Arrays:
        graph = layer.space.graph(neighborhood_size(int(np.sum(layer.space.finite))), settings.metric, progress)
        return {"trust": trust(layer.points, coordinates, graph.indices, graph.distances, settings.metric)}

    return np.array(remember(layer.memo, "trust", (settings.metric, coordinates), compute)["trust"])
