import numpy as np
import pytest
from numpy.testing import assert_array_equal

from explorer.scores.depth import prediction_depth
from tests.scores.cases import blobs


def test_depth_is_the_first_layer_from_which_every_vote_agrees():
    by_row = [[7, 7, 7], [1, 7, 7], [7, 1, 7], [7, 7, 1], [7, -1, 7], [7, 7, 7]]
    predictions = np.array([7, 7, 7, 7, 7, -1])
    assert_array_equal(prediction_depth(np.transpose(by_row), predictions), [0, 1, 2, 3, np.nan, np.nan])


@pytest.mark.parametrize("labelled", [True, False])
def test_prediction_depth_is_where_a_row_joins_its_predicted_class(study_of, labelled):
    points, labels = blobs(2, 40)
    layers = {name: points.copy() for name in "abc"}
    for row, names in {0: "a", 1: "ab", 2: "b", 3: "c"}.items():
        for name in names:
            layers[name][row] = points[40 + row]
    layers["b"][4] = np.nan
    study = study_of(layers, labels if labelled else None, 5 * np.eye(2)[labels], task="multiclass")
    assert_array_equal(study.prediction_depth(["a", "b", "c"]), [1, 2, 2, 3, np.nan] + [0] * 75)
