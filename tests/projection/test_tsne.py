import numpy as np
import openTSNE
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from explorer.base.progress import silent
from explorer.base.threads import thread_pool
from explorer.projection import Space
from explorer.projection.tsne import affinities
from explorer.projection.tsne.gradient import Gradient
from tests.projection.reference import project, recall, vote_accuracy, with_spectrum


def links_of(points, k, perplexity):
    graph = Space(points).graph(k)
    with thread_pool(silent) as pool:
        return affinities(graph.indices, graph.distances, perplexity, pool)


@pytest.mark.parametrize("scale", [1, 1e25, 1e-25])
def test_affinities_are_those_of_opentsne_at_any_scale(scale):
    points = with_spectrum(1600, 10, 0)
    # Given its neighbors, since openTSNE's own search imports pynndescent, which compiles for half a minute.
    distances, indices = NearestNeighbors(n_neighbors=45).fit(points).kneighbors()
    nearest = openTSNE.nearest_neighbors.PrecomputedNeighbors(indices, distances)
    expected = openTSNE.affinity.PerplexityBasedNN(perplexity=15, knn_index=nearest).P
    assert_allclose(links_of(points * scale, 45, 15).toarray(), expected.toarray(), atol=1e-3 * expected.max())


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize(("rows", "spread"), [(6, 30), (33, 3), (700, 0.01), (700, 2), (1030, 30)])
def test_the_gradient_follows_the_formula(rows, spread, dimensions):
    links = links_of(with_spectrum(rows, 5, 0), 5, 3)
    with thread_pool(silent) as pool:
        gradient = Gradient(rows, pool)
        # The second step runs on the tree order of the first.
        for seed in range(2):
            places = np.random.default_rng(seed).normal(0, spread, (rows, dimensions))
            likeness = 1 / (1 + cdist(places, places, "sqeuclidean")) - np.eye(rows)
            steps = places[:, None] - places
            pull = np.einsum("ij,ijk->ik", links.toarray() * likeness, steps)
            push = np.einsum("ij,ijk->ik", likeness**2 / likeness.sum(), steps)
            assert np.linalg.norm(gradient(places, links) - (pull - push)) < 0.05 * np.linalg.norm(push)


@pytest.mark.long
def test_the_picture_is_as_faithful_as_that_of_default_opentsne(digits):
    points = digits[0][:500]
    theirs = openTSNE.TSNE(random_state=0).fit(points)
    assert recall(points, project(points, "tsne").coordinates) > recall(points, theirs) - 0.015


def test_three_dimensions_keep_more_neighbors_than_two(digits):
    points, labels = digits[0][:600], digits[1][:600]
    flat, deep = (project(points, "tsne", n_components=n).coordinates for n in (2, 3))
    assert recall(points, deep) > recall(points, flat)
    assert vote_accuracy(deep, labels) > 0.97


def test_a_larger_perplexity_keeps_more_distant_neighbors():
    points = with_spectrum(400, 10, 0.5)
    narrow, wide = (project(points, "tsne", perplexity=perplexity).coordinates for perplexity in (3, 80))
    assert recall(points, narrow, 2) > recall(points, wide, 2)
    assert recall(points, narrow, 80) < recall(points, wide, 80)
