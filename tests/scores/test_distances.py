import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from explorer.scores import distances, nearest
from tests.scores.cases import noise


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("scale", [1, 1e37, 1e-37])
def test_exact_distances_are_scipys(metric, scale):
    points, rows = noise(50, 7) * np.float32(scale), np.arange(50)
    expected = cdist(points.astype(float), points.astype(float), metric)
    assert_allclose(distances.between(points, rows, rows[::-1], metric), expected[rows, rows[::-1]])
    assert_array_equal(nearest.nearest_to(points, 3, rows, 99, metric), np.argsort(expected[3])[1:])
