import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Subset

from explorer import ExplorerError, Session
from tests.models import Lazy, mlp, vectors

X, Y = vectors(60)


@pytest.mark.parametrize(
    "labels", [Y, Y.float(), Y[:, None], functional.one_hot(Y).float(), functional.one_hot(Y) * 0.85 + 0.05]
)
@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_classes_get_torchs_own_prediction_confidence_and_loss(labels, ending):
    model = mlp()
    samples, logits = Session(nn.Sequential(model, ending), (X, labels)).samples, model(X).detach()
    assert samples["label"].tolist() == Y.tolist()
    assert samples["prediction"].tolist() == logits.argmax(1).tolist()
    np.testing.assert_allclose(samples["confidence"], logits.softmax(1).amax(1), atol=1e-5)
    np.testing.assert_allclose(samples["loss"], functional.cross_entropy(logits, Y, reduction="none"), atol=1e-5)


@pytest.mark.parametrize("gap", [-1, -100, None, float("nan")])
def test_a_missing_label_is_no_class_and_has_no_loss(gap):
    samples = Session(mlp(), Lazy(60, lambda at: (X[at], gap if at % 7 == 0 else at % 3)), batch_size=5).samples
    missing = [at % 7 == 0 for at in range(60)]
    assert samples["label"].isna().tolist() == samples["loss"].isna().tolist() == missing
    assert samples["label"].dropna().tolist() == [at % 3 for at in range(60) if at % 7]
    assert samples["prediction"].notna().all()


def test_text_labels_get_predictions_only_with_the_order_of_the_classes():
    model, names = mlp(), ["dog", "cat", "<b>eel"]
    data = Lazy(60, lambda at: (X[at], names[at % 3]))
    assert "class_names=" in Session(model, data).samples.attrs["note"]
    samples = Session(model, data, class_names=names).samples
    assert samples["prediction"].tolist() == [names[at] for at in model(X).argmax(1)]
    assert samples["label"].tolist() == names * 20


def test_class_names_come_from_the_data_set_unless_a_transform_renumbers_them():
    data = Lazy(60, lambda at: (X[at], at % 3))
    data.classes = ["ant", "bee", "cow"]
    assert Session(mlp(), Subset(data, [2, 4])).samples["label_name"].tolist() == ["cow", "bee"]
    assert Session(mlp(), data, class_names={0: "x", 1: "y", 2: "z"}).samples["label_name"][1] == "y"
    data.target_transform = lambda label: 2 - label
    assert "label_name" not in Session(mlp(), data).samples


@pytest.mark.parametrize("outputs", [1000, 16, 4, 2, 1])
def test_a_head_that_does_not_fit_the_labels_predicts_nothing_and_says_why(outputs):
    samples = Session(mlp(classes=outputs), (X, Y)).samples
    assert list(samples) == ["item", "label"]
    assert samples.attrs["note"].startswith("No predictions")


def test_a_head_fits_rows_that_lack_some_of_its_classes_when_it_gets_them_right():
    assert Session(nn.Identity(), (functional.one_hot(Y, 10) * 5.0, Y)).samples["prediction"].tolist() == Y.tolist()
    assert "prediction" in Session(mlp(classes=16), (X, Y), task="multiclass").samples
    assert "prediction" not in Session(mlp(), (X, Y), task=None).samples


def test_one_logit_over_two_classes_is_binary():
    model, labels = mlp(classes=1), (Y == 0).float()
    samples, logits = Session(model, (X, labels)).samples, model(X).detach()[:, 0]
    assert samples["prediction"].tolist() == (logits > 0).tolist()
    expected = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    np.testing.assert_allclose(samples["loss"], expected, atol=1e-5)


@pytest.mark.parametrize("listed", [False, True])
def test_several_labels_a_row(listed):
    model, hot = mlp(), (X[:, :3] > 0).float()
    sets = [tuple(row.nonzero()[:, 0].tolist()) for row in hot]
    samples, logits = Session(model, X, labels=sets if listed else hot).samples, model(X).detach()
    assert samples["label"].tolist() == sets
    assert samples["prediction"].tolist() == [tuple((row > 0).nonzero()[:, 0].tolist()) for row in logits]
    expected = functional.binary_cross_entropy_with_logits(logits, hot, reduction="none").mean(1)
    np.testing.assert_allclose(samples["loss"], expected, atol=1e-5)


@pytest.mark.parametrize("width", [1, 2])
def test_continuous_labels_get_a_squared_error(width):
    model, targets = mlp(classes=width), X[:, :width] * 3
    samples = Session(model, (X, targets)).samples
    np.testing.assert_allclose(samples["loss"], (model(X).detach() - targets).square().mean(1), rtol=1e-4)
    assert "confidence" not in samples


def test_no_labels_and_targets_that_are_no_labels():
    assert list(Session(mlp(), X).samples) == ["item"]
    assert list(Session(mlp(classes=6), (X, X)).samples) == ["item"]


def test_an_output_of_nan_predicts_nothing():
    x = X.clone()
    x[4] = torch.nan
    assert Session(mlp(), (x, Y)).samples["prediction"].isna().tolist() == [at == 4 for at in range(60)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "ranking"}, "no task 'ranking'"),
        ({"task": "regression"}, "3 outputs"),
        ({"class_names": ["a", "b"]}, "2 names"),
        ({"class_names": "abc"}, "one string"),
        ({"labels": pd.Series(X[:, 0].numpy()), "task": "multiclass"}, "fractions"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ExplorerError, match=message):
        Session(mlp(), (X, Y), **options)


@pytest.mark.parametrize(
    ("train", "val", "names"),
    [
        ([0, 1, 2], [0, 1, None], ["b", "c"]),
        ([[0], [1, 2], [2]], [[0], [0, 1], [1]], [("b",), ("b", "c"), ("c",)]),
        (["a", "b", "c"], ["b", "c", None], ["b", "c"]),
    ],
    ids=["one is missing", "lists of classes", "text"],
)
def test_a_split_that_lacks_a_class_keeps_its_labels_names(train, val, names):
    def split(classes, labels):
        data = Lazy(3, lambda at: (torch.full((6,), float(at)), labels[at]))
        data.classes = classes
        return data

    samples = Session(mlp(), {"train": split(["a", "b", "c"], train), "val": split(["b", "c"], val)}).samples
    assert samples.get("label_name", samples["label"])[3:].dropna().tolist() == names
