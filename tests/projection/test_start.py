"""The spectral layout that UMAP and t-SNE start from, against formulas and SciPy's eigensolver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix, diags
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.datasets import make_swiss_roll
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph

from explorer.base.progress import silent
from explorer.base.threads import thread_pool
from explorer.projection.spectral import eigenvalues, multilevel_eigenvectors, whitened
from explorer.projection.start import starting_places
from tests.projection.reference import with_spectrum


def links_of(points):
    directed = kneighbors_graph(points, 10)
    return csr_matrix(directed + directed.T, dtype=np.float32)


def test_eigenvalues_on_a_long_cycle_follow_the_formula():
    count = 20_000
    links = csr_matrix(diags([1.0] * 4, [1, -1, count - 1, 1 - count], (count, count)), dtype=np.float32)
    steps = 2 * np.pi * np.array([1, 2, 500]) / count
    waves = np.cos(np.arange(count)[:, None] * steps).astype(np.float32)
    assert_allclose(eigenvalues(waves, links), 1 - np.cos(steps), rtol=1e-3)


def test_the_eigenvectors_of_a_large_roll_are_scipys():
    points = make_swiss_roll(8000, random_state=0)[0]
    links = links_of(points)
    degrees = diags(np.asarray(links.sum(axis=1), float).ravel(), format="csc")
    values, vectors = eigsh(degrees - links, 3, degrees, sigma=-1e-6, v0=np.arange(8000.0))
    with thread_pool(silent) as pool:
        found = multilevel_eigenvectors(whitened(points[:, :2]), links, pool)
    for column, expected in zip(found.T, vectors.T[np.argsort(values)[1:]], strict=True):
        assert abs(np.corrcoef(column, expected)[0, 1]) > 0.98


@pytest.mark.parametrize("part", [with_spectrum(400, 10, 0), np.linspace(0, np.ones(10), 400)], ids=["clouds", "lines"])
def test_disconnected_parts_start_where_the_principal_axes_have_them(part):
    centers = 1000 * with_spectrum(8, 10, 2)
    points = (centers[:, None] + part).reshape(-1, 10)
    principal = PCA(2, svd_solver="full").fit_transform(points).astype(np.float32)
    with thread_pool(silent) as pool:
        start = starting_places(principal, links_of(points), np.random.default_rng(0), pool)
    found, expected = (places.reshape(8, -1, 2).mean(axis=1) for places in (start, principal / principal.std(axis=0)))
    assert spearmanr(pdist(found), pdist(expected)).statistic > 0.9
