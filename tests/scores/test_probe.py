import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from explorer.base.progress import silent
from explorer.base.threads import thread_pool
from explorer.scores import logistic, probe
from tests.scores.cases import blobs, noise


def accuracy(points, labels):
    return probe.probe_accuracy(points.astype(np.float32), np.arange(len(labels)), labels)


@pytest.mark.parametrize("columns", [slice(None), slice(26, 30)])
def test_accuracy_on_digits_is_scikit_learns(columns):
    points, labels = load_digits(return_X_y=True)
    points, test = points[:, columns], probe.held_out(labels)
    reference = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)).fit(points[~test], labels[~test])
    assert accuracy(points, labels) == pytest.approx(reference.score(points[test], labels[test]), abs=0.012)


def test_weights_converge_to_scikit_learns(monkeypatch):
    monkeypatch.setattr(logistic, "_TOLERANCE", 1e-7)
    monkeypatch.setattr(logistic, "MAX_STEPS", 200)
    monkeypatch.setattr(logistic, "_BLOCK_VALUES", 1000)
    points, labels = blobs(4, 60, apart=0.5)
    expected = LogisticRegression(fit_intercept=False, tol=1e-8).fit(points.astype(float), labels).coef_
    with thread_pool(silent) as pool:
        assert_allclose(logistic.fit_logistic(points, labels, pool), expected, atol=5e-3)


def test_random_labels_score_chance_although_they_can_be_memorized():
    labels = np.arange(400) % 2
    assert accuracy(noise(400, 600), labels) < 0.65


def test_classes_along_one_line_do_not_mask_each_other():
    labels = np.repeat(np.arange(3), 100)
    assert accuracy(10 * labels[:, None] + noise(300, 1), labels) == 1


def test_a_ring_around_a_disc_is_not_linearly_separable():
    points = noise(600, 2)
    assert accuracy(points, (np.hypot(*points.T) > 1.18).astype(int)) < 0.7


@pytest.mark.parametrize(("scale", "offset"), [(1e36, 0), (1e-36, 0), (1, 1e5)])
def test_scale_and_offset_do_not_matter(scale, offset):
    points, labels = blobs(3, 100, apart=0.6)
    assert accuracy(points * scale + offset, labels) == pytest.approx(accuracy(points, labels), abs=0.02)


def test_a_constant_layer_scores_the_commonest_class():
    assert accuracy(np.ones((100, 3)), np.repeat([0, 1], [30, 70])) == pytest.approx(0.7)


def test_a_thousand_classes():
    assert accuracy(*blobs(1000, 3, width=32)) > 0.99


def test_a_very_wide_layer_keeps_what_lies_in_its_last_features():
    points, labels = blobs(3, 20, width=2000, apart=3)
    assert accuracy(np.hstack([noise(60, 3 * probe.MAX_FEATURES, seed=5), points]), labels) == 1


def test_a_fifth_of_each_class_is_held_out_and_every_class_is_trained_on():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 3, 4], [1, 2, 10, 100]))
    assert_array_equal(np.bincount(labels[probe.held_out(labels)]), [0, 1, 0, 2, 20])
