import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from explorer.scores.analysis import spacing
from explorer.scores.analysis.suspects import Opinion, suspicion
from tests.analysis.cases import blobs, exact_graph, noise


def test_flipped_labels_come_first_with_the_true_one_suggested():
    points, truth = blobs(5, 40)
    labels, flipped = truth.copy(), [3, 77, 150]
    labels[flipped] = [4, 0, 1]
    found = suspicion(exact_graph(points, 10)[0], labels)
    assert_array_equal(np.flatnonzero(found.score > 0.5), flipped)
    assert_array_equal(found.suggested, truth)
    assert_array_equal(found.agreement[flipped], 0)


@pytest.mark.parametrize(
    ("prediction", "confidence", "probability", "score", "suggested"),
    [
        (1, 0.9, 0.05, (1 + (0.75 + 0.9) / 2 - (0.25 + 0.05) / 2) / 2, 1),
        (0, 1.0, 1.0, (1 + 0.75 / 2 - (0.25 + 1) / 2) / 2, 0),
        (2, 1.0, 0.0, (1 + 1 / 2 - 0.25 / 2) / 2, 2),
        (-1, np.nan, np.nan, (1 + 0.75 - 0.25) / 2, 1),
    ],
)
def test_the_model_and_the_neighbors_have_half_a_say_each(prediction, confidence, probability, score, suggested):
    labels = np.repeat([0, 1], 5)
    neighbors = np.tile([5, 1, 6, 7], (10, 1))
    found = suspicion(neighbors, labels, Opinion(*(np.full(10, x) for x in (prediction, confidence, probability))))
    assert found.score[0] == pytest.approx(score)
    assert found.suggested[0] == suggested


def test_a_rare_class_is_not_suspect_for_being_rare():
    points, labels = blobs(4, 30)
    kept = np.r_[:60, 60:63, 90]
    found = suspicion(exact_graph(points[kept], 10)[0], labels[kept])
    assert found.score.max() <= 0.5
    assert_array_equal(found.suggested, labels[kept])


def test_isolation_is_the_mean_distance_to_the_neighbors_that_exist():
    neighbors = np.array([[1, 2], [0, -1], [-1, -1]])
    distances = np.array([[1, 2], [1, np.inf], [np.inf, np.inf]], np.float32)
    assert_allclose(spacing.isolation(neighbors, distances), [1.5, 1, np.nan])


@pytest.mark.parametrize("seed", range(3))
def test_dropping_the_listed_copies_leaves_one_row_of_each_group(seed):
    groups = np.random.default_rng(seed).integers(0, 40, 150)
    rows, partners, distances = spacing.closest_pairs(*exact_graph(noise(40, 4)[groups], 10))
    copies = distances == 0
    assert (partners < rows).all() and (np.diff(distances) >= 0).all()
    assert_array_equal(groups[rows[copies]], groups[partners[copies]])
    assert_array_equal(np.delete(np.arange(150), rows[copies]), np.sort(np.unique(groups, return_index=True)[1]))
