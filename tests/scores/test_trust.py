import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.manifold import trustworthiness

from explorer.scores import trust
from tests.scores.cases import exact_graph, noise


@pytest.mark.parametrize("dimensions", [2, 3])
def test_it_is_the_overlap_of_the_two_neighborhoods(dimensions):
    points = noise(300, 5)
    picture = points[:, :dimensions]
    graph = exact_graph(points, 15)
    expected = [len({*a} & {*b}) / 15 for a, b in zip(graph[0], exact_graph(picture, 15)[0], strict=True)]
    assert_allclose(trust.trust(points, picture, *graph), expected, atol=1e-6)


def test_copies_that_are_drawn_together_are_trusted_and_those_drawn_apart_are_not():
    points = np.repeat(100 * noise(20, 2), 40, axis=0)
    graph = exact_graph(points, 15)
    assert_array_equal(trust.trust(points, points + 1e-3 * noise(800, 2), *graph), 1)
    assert trust.trust(points, noise(800, 2, 1), *graph).mean() < 0.1


def test_distances_at_the_limit_of_float32_are_compared_without_overflow():
    points = noise(40, 2)
    neighbors, lengths = exact_graph(points, 15)
    lengths[0] = np.finfo(np.float32).max
    assert trust.trust(points, noise(40, 2, 1), neighbors, lengths)[0] == 1


def test_a_picture_of_a_few_rows_can_still_be_wrong():
    points = noise(12, 2)
    assert trust.trust(points, noise(12, 2, 1), *exact_graph(points, trust.neighborhood_size(12))).mean() < 0.7


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("rows", "k"), [(300, 15), (12, 5), (3, 1)])
def test_trustworthiness_is_scikit_learns_over_the_rows_that_are_drawn(rows, k, metric):
    points = noise(rows + 1, 6) + np.float32(1000 if metric == "euclidean" else 0)
    points[0] = np.nan
    picture = points[:, :2]
    expected = trustworthiness(points[1:].astype(float), picture[1:].astype(float), n_neighbors=k, metric=metric)
    assert trust.trustworthiness(points, picture, metric) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("blur", [0.05, 1, 100])
def test_trustworthiness_from_a_sample_is_close_to_that_of_all_rows(blur):
    points = noise(2500, 4) * np.float32([1, 1, 0.2, 0.2])
    picture = points[:, :2] + blur * noise(2500, 2, 1)
    expected = trustworthiness(points, picture, n_neighbors=15)
    assert trust.trustworthiness(points, picture) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_copies_and_rows_of_zeros_that_are_drawn_together_are_fully_trustworthy(metric):
    points = np.repeat(100 * noise(20, 2), 40, axis=0)
    points[:40] = 0
    assert trust.trustworthiness(points, points + 1e-3 * noise(800, 2), metric) == 1
