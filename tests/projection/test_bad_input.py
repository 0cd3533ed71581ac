from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from explorer.base.errors import ProjectionError
from explorer.projection import METHODS, Space
from tests.projection.reference import project, recall, vote_accuracy, with_spectrum

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every_method = pytest.mark.parametrize("method", METHODS)
POINTS = with_spectrum(120, 6, 1.5)


def pictures(points, method):
    """Several seeds' layouts. On so few rows, one layout's recall varies by 0.01 with the seed or the processor."""
    return [project(points, method, seed=seed).coordinates for seed in range(3)]


def mean_recall(layouts):
    return np.mean([recall(POINTS, coordinates[: len(POINTS)]) for coordinates in layouts])


@cache
def usual_recall(method):
    return mean_recall(pictures(POINTS, method))


@every_method
@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5])
def test_a_handful_of_rows_get_places_of_their_own(rows, dimensions, method):
    coordinates = project(POINTS[:rows], method, n_components=dimensions).coordinates
    assert coordinates.shape == (rows, dimensions)
    assert np.isfinite(coordinates).all()
    assert (pdist(coordinates) > 0).all()


@every_method
def test_three_rows_are_drawn_to_scale(method):
    points = POINTS[:3] * [[1], [1], [20]]
    ratios = pdist(project(points, method).coordinates) / pdist(points)
    assert_allclose(ratios, ratios[0], rtol=1e-4)


@every_method
def test_one_feature_keeps_its_neighbors(method):
    assert recall(POINTS[:, :1], project(POINTS[:, :1], method).coordinates, 10) > 0.75


@every_method
@pytest.mark.parametrize("value", [0, 0.1, -3e38])
def test_a_constant_layer_is_one_spot_and_says_so(value, method):
    layout = project(np.full((30_000, 4), value), method)
    assert_array_equal(layout.coordinates, 0)
    assert layout.note == "All 30,000 rows are identical, so they share one spot."


@pytest.mark.parametrize("method", ["umap", "tsne"])
def test_copies_share_a_spot_and_do_not_disturb_the_picture(method):
    rows = np.append(np.arange(120), np.random.default_rng(0).integers(0, 5, 5000))
    layout = project(POINTS[rows], method)
    assert_array_equal(layout.coordinates, project(POINTS, method).coordinates[rows])
    assert "5,120 rows take 120 spots" in layout.note


@pytest.mark.parametrize("method", ["umap", "tsne"])
def test_the_parts_of_a_disconnected_graph_stay_apart_and_keep_their_insides(method):
    labels = np.arange(600) % 10
    points = with_spectrum(600, 10, 2) + 1000 * np.eye(10)[labels]
    coordinates = project(points, method).coordinates
    assert vote_accuracy(coordinates, labels) == 1
    assert recall(points, coordinates, 10) > 0.75


@every_method
@pytest.mark.parametrize("scale", [1e-40, 1e-25, 1e25, 3e38])
def test_huge_and_tiny_values_give_as_good_a_picture(scale, method):
    layouts = pictures(POINTS / np.abs(POINTS).max() * np.float64(scale), method)
    assert np.isfinite(layouts).all()
    assert mean_recall(layouts) > usual_recall(method) - 0.03


def test_scores_too_large_for_float32_are_rescaled_and_say_so():
    layout = project(np.array([[3e38] * 4, [-3e38] * 4]), "pca")
    assert_allclose(layout.coordinates[:, 0], [6e28, -6e28], rtol=1e-6)
    assert "units of 1e10" in layout.note


@pytest.mark.parametrize("method", ["umap", "tsne"])
def test_one_huge_row_does_not_spoil_the_others(method):
    assert mean_recall(pictures(np.vstack([POINTS, np.full(6, -3e38)]), method)) > usual_recall(method) - 0.03


@pytest.mark.parametrize("method", ["umap", "tsne"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    "points",
    [np.eye(50), np.arange(-20, 20)[:, None], np.diag(np.geomspace(1e-44, 1e38, 60)), np.eye(60, 3) * 1e-44],
    ids=["all equally far", "a line through zero", "every magnitude", "mostly zeros"],
)
def test_odd_geometry_gives_finite_places(points, metric, method):
    assert np.isfinite(project(points, method, metric=metric).coordinates).all()


@pytest.mark.parametrize("params", [{"n_neighbors": 2}, {"min_dist": 0}, {"min_dist": 1e6, "spread": 1e6}])
def test_umap_at_the_ends_of_its_ranges_gives_finite_places(params):
    assert np.isfinite(project(POINTS, "umap", **params).coordinates).all()


def test_more_neighbors_than_rows_are_lowered_with_a_note():
    assert project(POINTS, "umap", n_neighbors=10**7).note == "With so few rows, n_neighbors is 120, not 10000000."
    assert project(POINTS, "tsne", perplexity=500).note == "With so few rows, perplexity is 39.7, not 500."


@every_method
def test_rows_with_nan_or_infinity_are_named_and_the_others_keep_their_numbers(method):
    points = POINTS.copy()
    points[[0, 17, 119], [1, 0, 5]] = np.nan, np.inf, -np.inf
    layout = project(points, method)
    assert_array_equal(layout.left_out, [0, 17, 119])
    assert layout.note == "3 rows hold NaN or infinity and are left out: 0, 17, 119."
    assert np.isnan(layout.coordinates[layout.left_out]).all()
    clean = project(np.delete(points, layout.left_out, axis=0), method)
    assert_array_equal(np.delete(layout.coordinates, layout.left_out, axis=0), clean.coordinates)


@every_method
@pytest.mark.parametrize(("points", "cause"), [(np.full((4, 2), np.nan), "every row"), (np.ones((0, 2)), "no rows")])
def test_nothing_to_project_is_explained(points, cause, method):
    with pytest.raises(ProjectionError, match=cause):
        project(points, method)


@pytest.mark.parametrize("points", [np.ones(5), np.ones((5, 0)), np.ones((2, 2, 2)), np.eye(2) * 1j, [["a"]]])
def test_what_is_not_a_table_of_numbers_is_refused(points):
    with pytest.raises(ProjectionError, match="real numbers as"):
        Space(points)
