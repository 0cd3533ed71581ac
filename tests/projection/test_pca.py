import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

from tests.projection.reference import project


@pytest.mark.parametrize(
    ("rows", "features", "decay"),
    [(9000, 100, 1), (100, 9000, 1), (900, 800, 1), (800, 900, 0.5), (900, 800, 0)],
    ids=["tall", "wide", "large and tall", "large and wide", "large and flat"],
)
def test_scores_signs_and_variance_match_scikit_learn(rows, features, decay):
    noise = np.random.default_rng(0).normal(size=(rows, features))
    points = (1000 + noise * np.arange(1.0, features + 1) ** -decay).astype(np.float32)
    reference = PCA(3, svd_solver="full")
    expected = reference.fit_transform(points.astype(np.float64))
    layout = project(points, "pca", n_components=3)
    assert_allclose(layout.coordinates, expected, atol=1e-3 * np.abs(expected).max())
    assert_allclose(layout.explained_variance, reference.explained_variance_ratio_, rtol=1e-6)


def test_signs_do_not_depend_on_the_order_of_the_rows(digits):
    points, _ = digits
    assert_allclose(project(points[::-1], "pca").coordinates[::-1], project(points, "pca").coordinates, atol=1e-4)


@pytest.mark.parametrize("shape", [(30, 5), (5, 30), (800, 800)])
def test_an_axis_past_the_rank_is_zero_rather_than_noise(shape):
    points = np.outer(np.arange(shape[0]), np.arange(shape[1]) % 7)
    layout = project(points, "pca")
    assert_array_equal(layout.coordinates[:, 1], 0)
    assert_allclose(np.abs(np.diff(layout.coordinates[:, 0])), np.linalg.norm(points[1]), rtol=1e-3)
    assert_allclose(layout.explained_variance, [1, 0])
    assert "only one direction" in layout.note


@pytest.mark.parametrize("shape", [(100_000, 250), (250, 100_000)])
def test_no_copy_of_the_layer_is_made(shape, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    points = np.random.default_rng(0).random(shape, np.float32)
    tracemalloc.start()
    try:
        project(points, "pca")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < points.nbytes / 3
