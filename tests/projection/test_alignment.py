import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

from explorer.base.errors import ProjectionError
from explorer.projection import align


def cloud(seed, dimensions=2):
    return np.random.default_rng(seed).normal(size=(50, dimensions))


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_a_moved_turned_mirrored_and_scaled_copy_comes_back(seed, dimensions):
    reference = cloud(seed, dimensions)
    moved = 10.0 ** (9 * seed - 12) * (reference @ ortho_group.rvs(dimensions, random_state=seed) + 5)
    assert_allclose(align(moved, reference), reference, atol=1e-5)


def test_an_unrelated_layout_keeps_its_shape_and_takes_the_spread_of_the_reference():
    layout, reference = cloud(0) - cloud(0).mean(0), 7 * (cloud(1) - cloud(1).mean(0))
    turned = layout @ orthogonal_procrustes(layout, reference)[0]
    assert_allclose(align(layout, reference), turned * np.linalg.norm(reference) / np.linalg.norm(layout), atol=1e-5)


def test_rows_missing_from_either_layout_take_no_part():
    truth = cloud(0)
    layout, reference = -3 * truth, truth.copy()
    layout[3] = reference[7] = truth[3] = np.nan
    assert_allclose(align(layout, reference), truth, atol=1e-5)


@pytest.mark.parametrize("reference", [np.full((50, 2), 0.1), np.full((50, 2), np.nan)])
def test_a_reference_with_no_extent_changes_nothing(reference):
    assert_allclose(align(cloud(0), reference), cloud(0), rtol=1e-6)


@pytest.mark.parametrize(("own", "other"), [(2, 3), (3, 2)])
def test_layouts_of_different_dimensions_align_without_distortion(own, other):
    ratios = pdist(align(cloud(0, own), cloud(1, other))) / pdist(cloud(0, own))
    assert_allclose(ratios, ratios[0], rtol=1e-4)


def test_layouts_of_different_rows_are_refused():
    with pytest.raises(ProjectionError, match="same rows"):
        align(cloud(0), cloud(0)[:9])
