import gzip
import runpy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import confusion_matrix

import explorer
from explorer.scores import predictions
from tests.analysis.cases import blobs, exact_graph, noise


def test_suspects_keep_their_row_numbers_among_missing_labels_and_broken_rows(study_of):
    points, truth = blobs(3, 40)
    labels = np.array(["cat", "dog", "eel"], object)[truth]
    labels[[0, 41]], labels[[50, 100]], points[[2, 60]] = None, "cat", np.nan
    found = study_of(points, labels).suspects()
    assert sorted(found.index) == sorted(set(range(120)) - {0, 41, 2, 60})
    assert list(found) == ["score", "label", "suggested_label", "neighbor_agreement"]
    top = found[:2].sort_index()
    assert top[["label", "suggested_label"]].T.to_dict("list") == {50: ["cat", "dog"], 100: ["cat", "eel"]}
    assert (found.score[2:] < 0.5).all() and found.score.is_monotonic_decreasing
    assert all(text in repr(found) for text in ("label: rows 0, 41", "'x': rows 2, 60", "only the neighbors"))


def test_of_two_rows_among_strangers_the_one_that_the_model_doubts_too_comes_first(study_of):
    points, truth = blobs(3, 40)
    labels, logits = truth.copy(), 8 * np.eye(3)[truth]
    labels[[5, 50]], logits[5] = 2, [0, 0, 1]
    found = study_of(points, labels, logits, class_names=["a", "b", "c"]).suspects("x")
    assert list(found.index[:2]) == [50, 5]
    assert found.loc[50, ["label_name", "suggested_name", "suggested_label", "prediction"]].tolist() == ["c", "b", 1, 1]
    assert_allclose(found.label_probability.sort_index(), softmax(logits, axis=1)[np.arange(120), labels], rtol=1e-5)


def test_a_constant_layer_accuses_nobody(study_of):
    with pytest.raises(explorer.ExplorerError, match="Choose another layer"):
        study_of(np.ones((40, 3)), np.arange(40) // 20).suspects()


def test_most_of_the_top_hundred_are_flipped_mnist_labels(shared):
    import torch

    def read(name, offset):
        return np.frombuffer(gzip.decompress((shared / "data/mnist" / name).read_bytes()), np.uint8, offset=offset)

    images = torch.tensor(read("t10k-images-idx3-ubyte.gz", 16)).view(-1, 1, 28, 28) / 255
    truth = read("t10k-labels-idx1-ubyte.gz", 8).astype(int)
    rng = np.random.default_rng(0)
    labels, flipped = truth.copy(), rng.choice(10_000, 100, replace=False)
    labels[flipped] = (truth[flipped] + rng.integers(1, 10, 100)) % 10
    model = runpy.run_path(str(shared / "checkpoints/tiny_model.py"))["TinyNet"]()
    session = explorer.Session(model, (images, labels), checkpoint=shared / "checkpoints/plain.pt")
    top = session.suspects()[:100]
    session.close()
    assert np.sum(top.index.isin(flipped) & (top.suggested_label == truth[top.index])) >= 80


def test_outliers_rank_by_mean_distance_to_ten_neighbors(study_of):
    points = noise(200, 5)
    points[77] += 30
    expected = exact_graph(points[1:], 10)[1].mean(axis=1)
    points[0] = np.nan
    found = study_of(points, np.arange(200) % 3).outliers()
    assert (found.index[0], found.label[77]) == (77, 2) and "row 0." in repr(found)
    assert_allclose(found.distance.sort_index(), expected, rtol=1e-5)
    assert_allclose(found.score.sort_index(), expected / np.median(expected), rtol=1e-5)


def test_duplicates_list_each_pair_once_and_show_labels_that_clash(study_of):
    points, labels = noise(200, 16), np.arange(200) % 4
    points[[150, 151]], points[20] = points[7], points[90] + 0.01
    found = study_of(points, labels).duplicates()
    assert found.duplicate_of[:3].to_dict() == {150: 7, 151: 7, 90: 20}
    assert_allclose(found.distance[:3], [0, 0, 0.04], atol=1e-5)
    assert found.loc[90, ["label", "other_label"]].tolist() == [2, 0]
    assert found.relative_distance[90] < 0.02 and found.relative_distance.iloc[3] > 0.3


def test_a_thousand_classes(study_of):
    points, truth = blobs(1000, 4, width=12)
    labels, logits = truth.copy(), 12 * np.eye(1000, dtype=np.float32)[truth]
    labels[[10, 3000]] = 999, 5
    study = study_of(points, labels, logits)
    assert_array_equal(study.confusion(), confusion_matrix(labels, truth))
    assert study.suspects("x").suggested_label[:2].to_dict() == {10: 2, 3000: 750}


@pytest.mark.parametrize("dense_classes", [4096, 2])
def test_confusion_is_over_the_classes_that_occur(study_of, monkeypatch, dense_classes):
    monkeypatch.setattr(predictions, "DENSE_CLASSES", dense_classes)
    logits = 3 * np.eye(5)[[0, 4, 4, 2, 1, 0]]
    logits[5] = np.nan
    found = study_of(noise(6, 2), np.array([0, 0, 4, 4, -1, 4]), logits, task="multiclass").confusion()
    assert found.to_numpy().tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 1]]
    pd.testing.assert_index_equal(found.index, pd.Index([0, 2, 4], name="label"))
    assert found.loc[4, 2] == 1 and "rows 4, 5" in repr(found)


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


@pytest.mark.parametrize(
    ("labels", "logits", "reasons"),
    [
        (None, None, ["needs labels", "needs labels", "predictions"]),
        (np.arange(30) % 3, noise(30, 50), [None, "50 outputs", "50 outputs"]),
        (np.linspace(0, 1, 30), noise(30, 1), ["continuous", "continuous", "regression"]),
        ((noise(30, 3) > 0).astype(float), noise(30, 3), ["multi-label", "multi-label", "multilabel"]),
        (np.zeros(30, int), None, ["same class", "predictions", "predictions"]),
    ],
)
def test_what_does_not_apply_says_why(study_of, labels, logits, reasons):
    study = study_of(noise(30, 4), labels, logits)
    for name, reason in zip(["suspects", "confusion", "prediction_depth"], reasons, strict=True):
        if reason is None:
            assert study.why_not(name) is None
            continue
        with pytest.raises(explorer.ExplorerError, match=reason) as raised:
            getattr(study, name)(*{"suspects": ["x"], "confusion": [], "prediction_depth": [["x"]]}[name])
        assert str(raised.value) == study.why_not(name)
    assert len(study.outliers("x")) == 30 and len(study.duplicates("x")) > 14
