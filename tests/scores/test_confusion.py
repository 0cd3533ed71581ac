import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import confusion_matrix

from tests.scores.cases import blobs, noise


def test_a_thousand_classes(study_of):
    points, truth = blobs(1000, 4, width=12)
    labels, logits = truth.copy(), 12 * np.eye(1000, dtype=np.float32)[truth]
    labels[[10, 3000]] = 999, 5
    study = study_of(points, labels, logits)
    assert_array_equal(study.confusion(), confusion_matrix(labels, truth))
    assert study.suspects("x").suggested_label[:2].to_dict() == {10: 2, 3000: 750}


@pytest.mark.parametrize("dense_classes", [4096, 2])
def test_confusion_is_over_the_classes_that_occur(study_of, monkeypatch, dense_classes):
    monkeypatch.setattr("explorer.scores.confusion.DENSE_CLASSES", dense_classes)
    logits = 3 * np.eye(5)[[0, 4, 4, 2, 1, 0]]
    logits[5] = np.nan
    found = study_of(noise(6, 2), np.array([0, 0, 4, 4, -1, 4]), logits, task="multiclass").confusion()
    assert found.to_numpy().tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 1]]
    pd.testing.assert_index_equal(found.index, pd.Index([0, 2, 4], name="label"))
    assert found.loc[4, 2] == 1 and "rows 4, 5" in repr(found)
