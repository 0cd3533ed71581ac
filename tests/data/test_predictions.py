"""Predictions where the model names its classes, and where it has very many."""

import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from explorer import Session
from tests.models import Lazy, mlp, vectors

X, Y = vectors(60)
ANIMALS = ["cat", "dog", "sea_lion"]


def named(model, names):
    model.config = types.SimpleNamespace(id2label=dict(enumerate(names)))
    return model


def animals(label=int):
    data = Lazy(60, lambda at: (X[at], label(Y[at])))
    data.classes = ANIMALS
    return data


@pytest.mark.parametrize("names", [["Sea lion", "CAT", "dog"], ["dog", "eel", "sea_lion", "cat"], ANIMALS])
def test_classes_are_matched_by_name(names):
    model = nn.Sequential(named(mlp(classes=len(names)), names))
    samples, logits = Session(model, animals()).samples, model(X).detach()
    spelled = [name.lower().replace(" ", "_") for name in names]
    outputs = torch.tensor([spelled.index(ANIMALS[label]) for label in Y])
    assert samples["label"].tolist() == Y.tolist()
    assert samples["label_name"].tolist() == [ANIMALS[label] for label in Y]
    assert samples["prediction_name"].tolist() == [spelled[best] for best in logits.argmax(1)]
    assert (samples["label"] == samples["prediction"]).tolist() == (logits.argmax(1) == outputs).tolist()
    np.testing.assert_allclose(samples["loss"], functional.cross_entropy(logits, outputs, reduction="none"), atol=1e-5)


def test_text_labels_take_their_order_from_the_model():
    model = named(mlp(), names := ANIMALS[::-1])
    samples = Session(model, animals(lambda label: ANIMALS[label])).samples
    assert samples["prediction"].tolist() == [names[best] for best in model(X).argmax(1)]


@pytest.mark.parametrize("number", [int, str])
def test_text_labels_take_their_order_from_the_numbers_of_a_dict_of_names(number):
    model, data = mlp(), animals(lambda label: ANIMALS[label])
    data.classes = {number(at): ANIMALS[at] for at in (2, 0, 1)}
    assert Session(model, data).samples["prediction"].tolist() == [ANIMALS[best] for best in model(X).argmax(1)]


def test_several_labels_a_row_are_matched_by_name():
    model, hot = named(mlp(), ["dog", "sea_lion", "cat"]), (X[:, :3] > 0).float()
    samples, logits = Session(model, (X, hot), class_names=ANIMALS).samples, model(X).detach()[:, [2, 0, 1]]
    assert samples["prediction"].tolist() == [tuple((row > 0).nonzero()[:, 0].tolist()) for row in logits]


def test_names_that_match_in_part_and_in_other_places_give_no_predictions():
    samples = Session(named(mlp(), ["dog", "cat", "seal"]), animals()).samples
    assert "prediction" not in samples
    assert "'cat' is class 0 of the data and 1 of the model" in samples.attrs["note"]


@pytest.mark.parametrize(("names", "said"), [(["a", "b", "c"], True), (["LABEL_0", "LABEL_1", "LABEL_2"], False)])
def test_names_with_nothing_in_common_are_matched_by_number(names, said, capsys, tmp_path):
    model = named(mlp(), names)
    assert Session(model, animals(), cache=tmp_path).samples["prediction"].tolist() == model(X).argmax(1).tolist()
    assert ("matched by number" in capsys.readouterr().out) == said


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1)])
def test_a_wide_head_predicts_without_keeping_its_logits(ending, tmp_path):
    model, labels = nn.Sequential(mlp(classes=40_000), ending), torch.arange(60) * 677 + 56
    logits = model[0](X).detach()
    for data, options in (((X, labels), {}), (X, {"labels": labels}), (X, {"labels": labels.flip(0)})):
        samples = Session(model, data, cache=tmp_path, **options).samples
        expected = functional.cross_entropy(logits, options.get("labels", labels), reduction="none")
        assert samples["prediction"].tolist() == logits.argmax(1).tolist()
        np.testing.assert_allclose(samples["confidence"], logits.softmax(1).amax(1), rtol=1e-4)
        np.testing.assert_allclose(samples["loss"], expected, atol=1e-4)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.npy")) < logits.nbytes / 20
