import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from explorer.scores import dimension
from explorer.scores.units import measure_units
from tests.scores.cases import exact_graph, noise


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_curved_sheet_has_its_own_dimension_and_not_that_of_its_space(size):
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (2000, size))
    torus = np.hstack([np.cos(angles), np.sin(angles)])
    assert dimension.two_nn(exact_graph(torus, 2)[1]) == pytest.approx(size, rel=0.1)


def test_ratios_that_follow_the_law_exactly_give_its_exponent():
    ratios = (1 - np.arange(1, 101) / 100.000001) ** (-1 / 7)
    assert dimension.two_nn(np.column_stack([np.ones(100), ratios])) == pytest.approx(7)


def test_a_regular_grid_has_no_estimate():
    grid = np.indices((10, 10)).reshape(2, -1).T
    assert np.isnan(dimension.two_nn(exact_graph(grid, 2)[1]))


def test_copies_are_passed_over_as_rows_and_as_neighbors():
    points = noise(200, 3)
    neighbors, distances = exact_graph(np.vstack([points, points[:150]]), 6)
    kept = dimension.originals(neighbors, distances, 0)
    assert_array_equal(np.flatnonzero(kept), np.arange(200))
    assert_allclose(dimension.two_nearest(neighbors, distances, kept), exact_graph(points, 2)[1])
    assert dimension.two_nearest(neighbors[:, :3], distances[:, :3], kept) is None


def test_a_unit_is_dead_only_if_it_never_moves():
    points = noise(3000, 100)
    points[:, 0], points[:, 1], points[:, 2] = 0, 0.1, 0
    points[5, 1] = np.nextafter(points[5, 1], np.float32(1))
    points[-1, 2] = 1e-30
    points[:, 3] += 1e5
    points[:, 4] *= 5e37
    units = measure_units(points, np.arange(3000))
    assert_array_equal(np.flatnonzero(units.dead), [0, 1])
    assert_allclose(units.mean, points.mean(axis=0, dtype=float), atol=1e-12)
    assert_allclose(units.deviation, points.astype(float).std(axis=0), rtol=1e-6)
