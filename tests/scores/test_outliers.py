import numpy as np
from numpy.testing import assert_allclose

from explorer.scores import outliers
from tests.scores.cases import exact_graph, noise


def test_isolation_is_the_mean_distance_to_the_neighbors_that_exist():
    neighbors = np.array([[1, 2], [0, -1], [-1, -1]])
    distances = np.array([[1, 2], [1, np.inf], [np.inf, np.inf]], np.float32)
    assert_allclose(outliers.isolation(neighbors, distances), [1.5, 1, np.nan])


def test_outliers_rank_by_mean_distance_to_ten_neighbors(study_of):
    points = noise(200, 5)
    points[77] += 30
    expected = exact_graph(points[1:], 10)[1].mean(axis=1)
    points[0] = np.nan
    found = study_of(points, np.arange(200) % 3).outliers()
    assert (found.index[0], found.label[77]) == (77, 2) and "row 0." in repr(found)
    assert_allclose(found.distance.sort_index(), expected, rtol=1e-5)
    assert_allclose(found.score.sort_index(), expected / np.median(expected), rtol=1e-5)
