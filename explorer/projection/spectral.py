"""Approximate leading eigenvectors of the random walk on a graph, refined from a guess."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from explorer.base.threads import ThreadPool
from explorer.projection.rows import Floats

_DEGREE = 16
_LINK_VISITS = 2e7
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 16
_ROUNDS_A_LEVEL = 2
_COARSEST_NODES = 300
_LEAST_GROUPS = 16


def rough_eigenvectors(guess: Floats, links: csr_matrix, pool: ThreadPool) -> Floats:
    """A fixed amount of subspace iteration, which leaves the graph's largest features much as `guess` has them."""
    rounds = int(np.clip(_LINK_VISITS / (_DEGREE * links.nnz), _LEAST_ROUNDS, _MOST_ROUNDS))
    return _iterated(guess, links, rounds, pool)


def multilevel_eigenvectors(guess: Floats, links: csr_matrix, pool: ThreadPool) -> Floats:
    """Subspace iteration on ever finer copies of the graph, which converges however many links long the graph is."""
    if len(guess) > _COARSEST_NODES:
        members = _groups(links)
        pool.check()
        # Disconnected parts that have shrunk to one node each can merge no further.
        if _LEAST_GROUPS <= members.shape[1] <= 0.9 * len(guess):
            totals = members.T.tocsr()
            means = totals @ guess / np.diff(totals.indptr)[:, None]
            coarse = multilevel_eigenvectors(whitened(means), totals @ links @ members, pool)
            return _iterated(whitened(members @ coarse), links, _ROUNDS_A_LEVEL, pool)
    return rough_eigenvectors(guess, links, pool)


def eigenvalues(vectors: Floats, links: csr_matrix) -> NDArray[np.float64]:
    """Each column's Rayleigh quotient in the normalized Laplacian. The smoother the column, the nearer it is to 0."""
    # Those of a long graph lie below float32's rounding error.
    columns, links = vectors.astype(np.float64), links.astype(np.float64)
    return 1 - (columns * (links @ columns)).sum(axis=0) / (links @ columns**2).sum(axis=0)


def whitened(places: NDArray[np.floating]) -> Floats:
    """Uncorrelated columns of mean 0 and spread 1, each as near to what it was as the earlier ones allow."""
    basis, factors = np.linalg.qr(places - places.mean(axis=0, dtype=np.float64))
    return (basis * np.copysign(len(places) ** 0.5, np.diag(factors))).astype(np.float32, order="C")


def _groups(links: csr_matrix) -> csr_matrix:
    """Merge each node with the other end of its strongest link. The result is (nodes, groups), with a 1 in each row."""
    count = links.shape[0]
    lengths = np.diff(links.indptr)
    sources = np.repeat(np.arange(count, dtype=np.int32), lengths)
    weights = np.where(sources == links.indices, 0, links.data)
    strongest = np.flatnonzero(weights == np.repeat(np.maximum.reduceat(weights, links.indptr[:-1]), lengths))
    partners = links.indices[strongest[np.searchsorted(strongest, links.indptr[:-1])]]
    ones, starts = np.ones(count, np.float32), np.arange(count + 1)
    groups, labels = connected_components(csr_matrix((ones, partners, starts), (count, count)), directed=False)
    return csr_matrix((ones, labels, starts), (count, groups))


def _iterated(places: Floats, links: csr_matrix, rounds: int, pool: ThreadPool) -> Floats:
    degrees = np.asarray(links.sum(axis=1), np.float32)
    for _ in range(rounds):
        pool.check()
        places = whitened(_smoothed(places, links, degrees, pool))
    return places


def _smoothed(places: Floats, links: csr_matrix, degrees: Floats, pool: ThreadPool) -> Floats:
    """Apply the Chebyshev polynomial in the random walk that most favors what is smoother than `places` is now."""
    walked = links @ places / degrees
    roughness = 1 - float(((degrees * places * walked).sum(axis=0) / (degrees * places**2).sum(axis=0)).min())
    # The walk's eigenvalues from -1 to `cut` are damped. A lower cut would let the first column swamp the others.
    cut = 1 - min(max(2 * roughness, 1e-3), 0.1)
    scale, shift = 2 / (cut + 1), (1 - cut) / (cut + 1)
    steps = 2 * scale / degrees
    before, now = places, scale * walked + shift * places
    for _ in range(_DEGREE - 1):
        pool.check()
        before, now = now, links @ now * steps + 2 * shift * now - before
    return now
