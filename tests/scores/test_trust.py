import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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
