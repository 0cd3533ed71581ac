import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from explorer.base.errors import ProjectionError
from explorer.base.progress import silent
from explorer.projection import Settings, Space, align
from explorer.projection.placing import among_neighbors, as_mix_of_rows, nearest_rows

UMAP = Settings.parse("umap")


@pytest.fixture(scope="module")
def digits():
    """Known rows and new ones. The noise breaks ties."""
    random = np.random.default_rng(0)
    rows = (random.permutation(load_digits().data)[:900] + random.normal(0, 0.01, (900, 64))).astype(np.float32)
    return Space(rows[:600]), rows[:600], rows[600:]


def nearest(rows, asked, metric="euclidean"):
    return NearestNeighbors(n_neighbors=15, metric=metric).fit(np.float64(rows)).kneighbors(np.float64(asked))


@pytest.mark.parametrize(("rows", "features", "components"), [(200, 10, 2), (20, 300, 3)])
def test_pca_places_as_scikit_learn_transforms(rows, features, components):
    points = np.random.default_rng(0).normal(50, np.geomspace(100, 0.01, features), (rows + 5, features))
    points = points.astype(np.float32)
    placed = Space(points[5:]).place(points[:5], Settings.parse("pca", n_components=components))
    expected = PCA(components, svd_solver="full").fit(np.float64(points[5:])).transform(np.float64(points[:5]))
    assert_allclose(placed.coordinates, expected, atol=1e-3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_neighbors_are_exact_over_several_blocks(metric):
    points = np.random.default_rng(0).normal(1000 * (metric != "cosine"), 1, (5000, 8)).astype(np.float32)
    found, distances = nearest_rows(points, np.arange(20, 5000), points[:20], 15, metric, silent)
    expected = nearest(points[20:], points[:20], metric)
    assert_array_equal(found, expected[1] + 20)
    assert_allclose(distances, expected[0], rtol=1e-5)


@pytest.mark.parametrize("method", ["pca", "umap", "tsne"])
def test_a_known_row_lands_on_its_own_point_and_the_map_stays(digits, method):
    space, known, _ = digits
    settings = Settings.parse(method)
    before = space.layout(settings).coordinates
    placed = space.place(known[:50], settings)
    assert_allclose(placed.coordinates, before[:50], atol=1e-4 * np.ptp(before))
    assert_array_equal(placed.neighbors[:, 0], np.arange(50))
    assert_array_equal(space.layout(settings).coordinates, before)


def test_new_rows_keep_more_neighbors_than_at_their_neighbors_median_and_ignore_each_other(digits):
    space, known, new = digits
    layout, true = space.layout(UMAP).coordinates, nearest(known, new)[1]

    def recall(places):
        return np.mean([len(set(a) & set(b)) for a, b in zip(true, nearest(layout, places)[1], strict=True)])

    places = space.place(new, UMAP).coordinates
    assert recall(places) > 0.98 * recall(np.median(layout[true], axis=1)) > 7
    assert_allclose(space.place(new[7:8], UMAP).coordinates, places[7:8], atol=1e-5)


def test_a_row_between_two_clusters_is_drawn_in_one_and_not_in_the_gap():
    spots = np.random.default_rng(0).normal(0, 0.3, (1, 15, 2)) + np.where(np.arange(15) < 8, 0, 20)[:, None]
    assert np.abs(among_neighbors(spots, np.ones((1, 15)), 1.0)).max() < 1


def test_far_is_rare_for_rows_like_the_known_and_usual_for_noise(digits):
    space, known, new = digits
    noise = np.random.default_rng(0).uniform(0, 16, (50, 64)).astype(np.float32)
    placed = space.place(new, UMAP)
    usual = np.median(NearestNeighbors(n_neighbors=15).fit(known).kneighbors()[0].mean(axis=1))
    assert_allclose(placed.distance, nearest(known, new)[0].mean(axis=1) / usual, rtol=1e-4)
    assert placed.far.mean() < 0.04
    assert space.place(noise, UMAP).far.all()


@pytest.mark.parametrize("method", ["pca", "umap"])
@pytest.mark.parametrize("points", [[[1, 2]], [[1, 2], [1, 2]], [[1, 2], [np.nan, 0], [3, 6]]])
def test_tiny_and_constant_layers_and_nan(points, method):
    space, settings = Space(np.float32(points)), Settings.parse(method)
    placed = space.place(np.float32([[1, 2], [np.inf, 0], [50, -50]]), settings)
    assert_allclose(placed.coordinates[0], space.layout(settings).coordinates[0], atol=1e-5)
    assert np.isnan(placed.coordinates[1]).all()
    assert placed.far.tolist() == [False, True, True]
    assert np.isnan(space.place(np.float32([[np.nan, 0]]), settings).coordinates).all()


def test_another_width_is_refused(digits):
    with pytest.raises(ProjectionError, match="have 3 features in this layer, and the rows have 64"):
        digits[0].place(np.zeros((1, 3), np.float32), UMAP)


@pytest.mark.parametrize("seed", range(8))
def test_a_mix_of_rows_is_the_same_place_after_alignment(seed):
    random = np.random.default_rng(seed)
    layout = random.normal(size=(30, 2 + seed % 2)).astype(np.float32)
    layout[seed], layout[-1] = np.nan, layout[-1] * 10
    rows, weights = as_mix_of_rows(layout[-1], layout[:-1])
    turned = align(layout, random.normal(size=layout.shape))
    assert_allclose(weights @ turned[rows], turned[-1], atol=1e-4)
