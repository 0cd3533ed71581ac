import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

from explorer.scores import votes
from tests.scores.cases import blobs, exact_graph


def test_accuracy_is_scikit_learns_leave_one_out():
    points, labels = blobs(2, 150, apart=0.5)
    expected = KNeighborsClassifier(9).fit(points, labels).score(None, labels)
    assert 0.6 < expected < 0.95
    assert votes.knn_accuracy(exact_graph(points, 9)[0], labels) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_commonest_class_wins_and_the_nearest_breaks_a_tie(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(-1, 4, 60).astype(np.int32)
    neighbors = rng.integers(-1, 60, (60, seed + 1)).astype(np.int32)
    cast = [[classes[other] for other in row if other >= 0 and classes[other] >= 0] for row in neighbors]
    assert_array_equal(votes.vote(neighbors, classes), [max(row, key=row.count, default=-1) for row in cast])


def test_a_row_alone_in_its_class_is_not_scored():
    points, labels = blobs(2, 20)
    labels[0] = 2
    assert votes.knn_accuracy(exact_graph(points, 10)[0], labels) == 1


@pytest.mark.parametrize("size", [2, 3, 4, 5, 30])
def test_small_classes_that_lie_apart_are_not_outvoted(size):
    points, labels = blobs(6, size)
    assert votes.knn_accuracy(exact_graph(points, votes.voter_count(labels))[0], labels) == 1
