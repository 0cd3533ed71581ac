"""Where UMAP and t-SNE begin."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from explorer.projection.crew import Crew

Floats = NDArray[np.float32]

_DEGREE = 16
_LINK_VISITS = 2e7
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 16
_TRACE = 0.05


def starting_places(outline: Floats, links: csr_matrix, random: np.random.Generator, crew: Crew) -> Floats:
    """A rough spectral layout of the graph, with a spread of about 1, reached from the principal axes.

    An eigensolver would take long on a graph of near-separate clusters, and would arrange separate ones at random.
    A fixed amount of subspace iteration unfolds what is connected, and leaves the parts where PCA has them.
    """
    crew.check()
    centered = outline - np.median(outline, axis=0).astype(np.float64)
    sizes = np.abs(centered).max(axis=1)
    # A few far rows must not squeeze the others into a dot.
    axes = np.clip(centered / (np.quantile(sizes, 0.75) or sizes.max() or 1), -4, 4)
    places = axes = _whitened(axes + random.normal(0, 1e-4, axes.shape))
    degrees = np.asarray(links.sum(axis=1), np.float32)
    for _ in range(int(np.clip(_LINK_VISITS / (_DEGREE * links.nnz), _LEAST_ROUNDS, _MOST_ROUNDS))):
        crew.check()
        places = _whitened(_smoothed(places, links, degrees, crew))
    # arcsinh draws in small far clusters, which would leave most of the picture empty.
    # A part that is cut off from the rest shrinks to a point, and this trace of the axes keeps its rows in order.
    return (np.arcsinh(places) + _TRACE * axes + random.normal(0, 0.01, axes.shape)).astype(np.float32)


def _whitened(places: NDArray[np.floating]) -> Floats:
    """Uncorrelated columns of mean 0 and spread 1, each as near to what it was as the earlier ones allow."""
    basis, factors = np.linalg.qr(places - places.mean(axis=0, dtype=np.float64))
    return (basis * np.copysign(len(places) ** 0.5, np.diag(factors))).astype(np.float32, order="C")


def _smoothed(places: Floats, links: csr_matrix, degrees: Floats, crew: Crew) -> Floats:
    """Apply the Chebyshev polynomial in the random walk that most favors what is smoother than `places` is now."""
    walked = links @ places / degrees
    roughness = 1 - float(((degrees * places * walked).sum(axis=0) / (degrees * places**2).sum(axis=0)).min())
    # The walk's eigenvalues from -1 to `cut` are damped. A lower cut would let the first column swamp the others.
    cut = 1 - min(max(2 * roughness, 1e-3), 0.1)
    scale, shift = 2 / (cut + 1), (1 - cut) / (cut + 1)
    steps = 2 * scale / degrees
    before, now = places, scale * walked + shift * places
    for _ in range(_DEGREE - 1):
        crew.check()
        before, now = now, links @ now * steps + 2 * shift * now - before
    return now
