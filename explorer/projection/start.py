"""Where UMAP and t-SNE begin."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import breadth_first_order, dijkstra

from explorer.base.threads import ThreadPool
from explorer.projection.rows import Floats
from explorer.projection.spectral import eigenvalues, multilevel_eigenvectors, rough_eigenvectors, whitened

_TRACE = 0.05
_SAMPLE = 256
_LONG_PATH = 16
_LEAST_SCALE = 0.25


def starting_places(principal: Floats, links: csr_matrix, random: np.random.Generator, pool: ThreadPool) -> Floats:
    """A spectral layout of the graph, with a spread of about 1, reached from the principal axes.

    A curve or a surface can be laid flat, and the eigenvectors say how. Other layers stop short of them: a rough
    solution unfolds what is close and keeps more of PCA's arrangement of clusters, which is truer to their distances.
    """
    pool.check()
    centered = principal - np.median(principal, axis=0).astype(np.float64)
    sizes = np.abs(centered).max(axis=1)
    # A few far rows must not squeeze the others into a dot.
    axes = np.clip(centered / (np.quantile(sizes, 0.75) or sizes.max() or 1), -4, 4)
    axes = whitened(axes + random.normal(0, 1e-4, axes.shape))
    if _is_curve_or_surface(links):
        places = multilevel_eigenvectors(axes, links, pool)
        scales = _axis_scales(eigenvalues(places, links))
    else:
        places, scales = rough_eigenvectors(axes, links, pool), np.ones(1, np.float32)
    # arcsinh draws in small far clusters, which would leave most of the picture empty.
    # A part that is cut off from the rest shrinks to a point, and this trace of the axes keeps its rows in order.
    return (scales * np.arcsinh(places) + _TRACE * axes + random.normal(0, 0.01, axes.shape)).astype(np.float32)


def _is_curve_or_surface(links: csr_matrix) -> bool:
    """Whether the graph has at most two dimensions. In d of them, two links reach up to 2**d times the rows of one."""
    count = links.shape[0]
    near = links[:: -(-count // _SAMPLE)].astype(bool)
    if (near @ links).nnz >= 2**2 * near.nnz:
        return False
    # In small clusters two links reach few rows as well, but no two rows are many links apart.
    end = breadth_first_order(links, count // 2, return_predecessors=False)[-1]
    return _LONG_PATH in dijkstra(links, indices=end, unweighted=True, limit=_LONG_PATH)


def _axis_scales(values: NDArray[np.float64]) -> Floats:
    """The inverse of each axis's eigenvalue, as in the biharmonic embedding, with a mean square of 1.

    On a long manifold the later eigenvectors are harmonics of the first. At equal scales they bend it into a horseshoe.
    """
    # A disconnected graph has eigenvalues of zero, which differ only by rounding.
    values = np.maximum(values, 1e-9)
    scales = np.maximum(values.min() / values, _LEAST_SCALE)
    return (scales / np.sqrt(np.mean(scales**2))).astype(np.float32)
