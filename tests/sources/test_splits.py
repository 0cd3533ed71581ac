"""Named data sets on one map, against plain forward passes."""

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.metrics import confusion_matrix, recall_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import explorer
from explorer import ExplorerError, Session
from tests.models import ConvNet, Lazy, mlp, pictures, plain, vectors

X, Y = vectors(50)
SPLITS = {"train": (X[:30], Y[:30]), "val": (X[30:], Y[30:])}


def assert_rows(session, x=X, model=None):
    assert_allclose(session.activations("2"), (model or mlp())(x).detach(), atol=1e-6)


FORMS = {
    "pairs": lambda x, y: (x, y),
    "data sets": TensorDataset,
    "shuffled loaders": lambda x, y: DataLoader(TensorDataset(x, y), 7, shuffle=True),
    "generators": lambda x, y: (batch for batch in zip(x.split(8), y.split(8), strict=True)),
    "columns": lambda x, y: {"input": x, "label": y},
    "lists of items": lambda x, y: list(zip(x, y.tolist(), strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_are_the_splits_end_to_end(form):
    session = Session(mlp(), {name: FORMS[form](*pair) for name, pair in SPLITS.items()})
    assert_rows(session)
    samples = session.samples
    assert samples["split"].tolist() == ["train"] * 30 + ["val"] * 20
    assert samples["item"].tolist() == [*range(30), *range(20)]
    assert samples["label"].tolist() == Y.tolist()
    assert_allclose(samples["loss"], nn.functional.cross_entropy(mlp()(X), Y, reduction="none").detach(), atol=1e-5)


@pytest.mark.parametrize("first", [25, 30])
def test_pairs_under_any_names_are_splits(first):
    session = Session(mlp(), {"summer": (X[:first], Y[:first]), "autumn": (X[first:], Y[first:])})
    assert session.samples["split"].value_counts(sort=False).to_dict() == {"summer": first, "autumn": 50 - first}


def test_a_dict_of_tensors_is_still_columns():
    class Pair(nn.Module):
        def forward(self, train, val):
            return train + val

    session = Session(Pair(), {"train": X, "val": 2 * X})
    assert "split" not in session.samples
    assert_allclose(session.activations("(output)"), 3 * X, atol=1e-6)
    with pytest.raises(ExplorerError, match="for splits, give each as a tuple"):
        Session(mlp(), {"train": X[:30], "val": X[30:]})
    assert_rows(Session(mlp(), {"train": (X[:30],), "val": (X[30:],)}))


def test_groups_of_columns_are_still_columns():
    data = {"query": {"x": X}, "answer": {"x": 2 * X}}
    session = Session(mlp(), data, forward=lambda model, batch: model(batch["answer"]["x"]))
    assert_rows(session, 2 * X)


def test_a_dataset_dict_with_an_unlabelled_test_split():
    label = datasets.ClassLabel(names=["a", "b", "c"])
    parts = {"train": (X[:30], Y[:30].tolist()), "test": (X[30:], [-1] * 20)}
    data = datasets.DatasetDict(
        {
            name: datasets.Dataset.from_dict({"input": x.tolist(), "label": y}).cast_column("label", label)
            for name, (x, y) in parts.items()
        }
    )
    session = Session(mlp(), data)
    assert_rows(session)
    assert session.samples["label"].isna().tolist() == [False] * 30 + [True] * 20
    assert session.samples["prediction_name"].tolist() == ["abc"[code] for code in mlp()(X).argmax(1)]


@pytest.mark.parametrize("labels", [Y[:30], nn.functional.one_hot(Y[:30]), Y[:30, None]], ids=["flat", "hot", "column"])
def test_a_split_without_labels_gets_predictions(labels):
    samples = Session(mlp(), {"train": (X[:30], labels), "new": (X[30:],)}).samples
    assert samples["label"].tolist() == [*Y[:30].tolist(), *[pd.NA] * 20]
    assert samples["prediction"].tolist() == mlp()(X).argmax(1).tolist()


def test_limit_counts_within_each_split_and_options_follow_their_items():
    session = Session(
        mlp(),
        {"train": (X[:30],), "val": (X[30:],)},
        limit=25,
        labels={"val": Y[30:], "train": Y[:30]},
        metadata={"val": {"id": [2**60 + i for i in range(20)], "split": ["mine"] * 20}, "train": {"age": range(30)}},
        images={"train": pictures(30), "val": pictures(20, (3, 12, 12))},
    )
    samples = session.samples
    assert samples["split"].tolist() == ["train"] * 25 + ["val"] * 20
    whole = samples["item"].to_numpy() + 30 * (samples["split"] == "val").to_numpy()
    assert_rows(session, X[whole])
    assert samples["label"].tolist() == Y[whole].tolist()
    assert samples["age"].tolist() == [*samples["item"][:25], *[pd.NA] * 20]
    assert samples["id"][25:].tolist() == [2**60 + i for i in range(20)]
    assert samples["metadata_split"][25:].tolist() == ["mine"] * 20
    assert_allclose(session.thumbnail(27), pictures(20, (3, 12, 12))[2].permute(1, 2, 0) * 255, atol=0.51)
    assert abs(np.mean(session.thumbnail(0)) - pictures(30)[samples["item"][0]].mean() * 255) < 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": Y}, "must say which is which"),
        ({"labels": {"vall": Y[30:]}}, "Did you mean 'val'"),
        ({"labels": {"val": Y[:30]}}, "in split 'val', labels= has 30 rows, but the data set has 20"),
        ({"labels": {"val": ["a"] * 20}}, "single numbers, and those of 'val' are text"),
        ({"metadata": {"age": range(30)}}, "one table for several splits"),
    ],
)
def test_options_that_could_meet_the_wrong_rows_are_refused(options, message):
    with pytest.raises(ExplorerError, match=message):
        Session(mlp(), SPLITS, **options)


def image_folder(root, classes):
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(3):
            Image.new("L", (8, 8), 60 * number + len(name)).save(root / name / f"{root.name}-{name}-{number}.png")
    return ImageFolder(root, transforms.ToTensor())


def test_a_class_folder_that_one_split_lacks_does_not_shift_its_labels(tmp_path):
    data = {"val": image_folder(tmp_path / "val", ["cat", "horse"])}
    data["train"] = image_folder(tmp_path / "train", ["cat", "deer", "horse"])
    files = [path.name for path in tmp_path.rglob("*.png")]
    samples = Session(ConvNet(3, 3), data, metadata=pd.DataFrame({"file": files, "tag": files}).sample(frac=1)).samples
    assert samples["label_name"].tolist() == [path.split("-")[-2] for path in samples["path"]]
    assert samples["label"][:6].tolist() == [0, 0, 0, 2, 2, 2]
    assert all(path.endswith(tag) for path, tag in zip(samples["path"], samples["tag"], strict=True))
    data["val"] = image_folder(tmp_path / "other", ["cat", "zebra"])
    with pytest.raises(ExplorerError, match=r"different classes \(zebra\)"):
        Session(ConvNet(3, 3), data)


def test_a_layer_that_the_splits_pool_differently_is_never_shown():
    model, small, large = ConvNet(), pictures(6), pictures(5, (1, 10, 10))
    session = Session(model, {"train": (small,), "val": (large,)})
    assert_allclose(session.activations("fc"), torch.cat([plain(model, "fc", x)[0] for x in (small, large)]), atol=1e-6)
    assert "conv" not in session.similarity().index
    with pytest.raises(ExplorerError, match="cannot share a map"):
        session.activations("conv")
    means = [plain(model, "conv", x)[0].mean((2, 3)) for x in (small, large)]
    assert_allclose(session.activations("conv", pool="mean"), torch.cat(means), atol=1e-6)


def test_only_a_changed_split_is_captured_again(capsys):
    Session(mlp(), SPLITS)
    session = Session(mlp(), SPLITS | {"val": (-X[30:], Y[30:])})
    assert "Using cached rows of train," in capsys.readouterr().out
    assert_rows(session, torch.cat([X[:30], -X[30:]]))


def test_checkpoints_and_a_saved_session_keep_the_splits(tmp_path):
    for seed in (1, 2):
        torch.save(mlp(seed=seed).state_dict(), tmp_path / f"epoch={seed}.pt")
    session = Session(mlp(), SPLITS, checkpoint=tmp_path / "*.pt")
    saved = Session.open(session.save(tmp_path / "saved"))
    for each in (session, saved):
        assert_rows(each.at("epoch=1"), model=mlp(seed=1))
        assert_rows(each, model=mlp(seed=2))
    pd.testing.assert_frame_equal(saved.samples, session.samples)
    pd.testing.assert_frame_equal(saved.accuracy(), session.accuracy())


def test_capture_saves_what_a_session_has(tmp_path):
    data = {"train": TensorDataset(pictures(9), Y[:9]), "val": Lazy(5, lambda i: pictures(5, (1, 10, 10))[i])}
    model = ConvNet(classes=3)
    saved, live = Session.open(explorer.capture(model, data, tmp_path / "s")), Session(model, data)
    pd.testing.assert_frame_equal(saved.samples, live.samples)
    assert_allclose(saved.activations("fc")[9:], plain(model, "fc", pictures(5, (1, 10, 10)))[0], atol=1e-6)
    assert_array_equal(saved.thumbnail(3), live.thumbnail(3))
    assert "conv" not in saved.layers
    assert not list((tmp_path / "s").glob(".explorer*"))


def test_confusion_and_accuracy_by_split_equal_scikit_learns():
    session, said = Session(mlp(), SPLITS, class_names=["a", "b", "c"]), mlp()(X).argmax(1)
    accuracy = session.accuracy()
    assert accuracy.index.tolist() == ["a", "b", "c", "(all)"]
    for name, rows in {"train": slice(30), "val": slice(30, 50)}.items():
        assert_array_equal(session.confusion(split=name), confusion_matrix(Y[rows], said[rows]))
        overall = (Y[rows] == said[rows]).float().mean()
        assert_allclose(accuracy[name], [*recall_score(Y[rows], said[rows], average=None), overall])
    with pytest.raises(ExplorerError, match=r"no split 'test'\. This session has 'train', 'val'"):
        session.confusion(split="test")


def test_the_view_and_the_rankings_know_the_split():
    session = Session(mlp(), SPLITS)
    view = session.view(method="pca", color="split")
    view.filter = "split:val item<3"
    assert view.visible.index.tolist() == [30, 31, 32]
    assert [trace.name for trace in session.figure("2", "pca", color="split").data] == ["train", "val"]
    pd.testing.assert_frame_equal(
        pd.DataFrame(session.outliers().sort_index()[["split", "item"]]), session.samples[["split", "item"]]
    )
    session.close()
