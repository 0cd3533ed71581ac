"""The truth comes from plain passes, and for CKA from the Gram matrices of its definition."""

import copy
import gc
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors
from torch import nn
from torch.nn.utils import prune

from explorer import Checkpoint, ExplorerError, Session
from explorer.cli import main
from explorer.recording import weights
from tests.recording.text_models import bert, make_texts, make_tokenizer

DIGITS = load_digits()
X, Y = torch.tensor(DIGITS.images[:300, None]).float() / 16, torch.tensor(DIGITS.target[:300])


def trained(model, steps, part=None):
    optimizer = torch.optim.Adam((part or model).parameters(), 0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X[:150]), Y[:150]).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 24), nn.Tanh(), nn.Linear(24, 16), nn.Tanh(), nn.Linear(16, 10))


@pytest.fixture(scope="module")
def models():
    """The second is the first, trained on from its second linear layer."""
    first = trained(mlp(), 12)
    second = copy.deepcopy(first).requires_grad_()
    return first, trained(second, 10, second[3:])


@pytest.fixture(scope="module")
def comparison(models):
    first, second = (Session(model, (X, Y), layers=["1", "3", "4", "5"]) for model in models)
    return first.compare(second)


def outcomes(models, labels=Y):
    was, now = (model(X).argmax(1).numpy() for model in models)
    labels = np.asarray(labels)
    return np.select([was == now, now == labels, was == labels], ["same", "fixed", "broken"], "changed"), was, now


def test_the_changes_are_those_of_plain_passes(models, comparison):
    change, was, now = outcomes(models)
    table = comparison.changes()
    assert set(table["change"]) == {"fixed", "broken", "changed"}
    assert table["change"].to_dict() == {row: own for row, own in enumerate(change) if own != "same"}
    assert table["prediction_before"].tolist() == was[table.index].tolist()
    assert table["prediction_after"].tolist() == now[table.index].tolist()
    assert f"{np.sum(change == 'fixed')} fixed, {np.sum(change == 'broken')} broken" in repr(comparison)


def test_accuracy_is_by_split_and_class(models):
    data = {"train": (X[:150], Y[:150]), "val": (X[150:], Y[150:])}
    table = Session(models[0], data).compare(Session(models[1], data)).accuracy()
    _, was, now = outcomes(models)
    gain = pd.Series((now == Y.numpy()) * 1.0 - (was == Y.numpy()))
    assert table.loc[("(all)", "(all)"), "difference"] == pytest.approx(gain.mean())
    assert table.loc[("val", "(all)"), "difference"] == pytest.approx(gain[150:].mean())
    assert_allclose(table.loc["val", "difference"].drop("(all)"), gain[150:].groupby(Y[150:].numpy()).mean())


def test_the_interval_is_paired_and_covers_the_truth_95_times_in_100():
    """Each class is one draw of 60 rows, of which a tenth are fixed and a twentieth broken on average."""
    draws, labels = np.random.default_rng(0).random(24_000), torch.arange(24_000) // 60
    said = [
        torch.where(torch.tensor(wrong), (labels + 1) % 400, labels)
        for wrong in (draws < 0.3, (draws > 0.1) & (draws < 0.35))
    ]
    model = nn.Sequential(nn.Embedding.from_pretrained(torch.eye(400)))
    first, second = (Session(model, (each, labels), layers="0", batch_size=8000) for each in said)
    table = first.compare(second, check=False).accuracy().drop("(all)")
    assert 0.93 < np.mean((table["low"] < 0.05) & (table["high"] > 0.05)) < 0.985
    assert (table["high"] - table["low"]).mean() < 0.7 * 2 * 1.96 * np.sqrt((0.3 * 0.7 + 0.25 * 0.75) / 60)


def test_the_broken_rows_are_described_against_those_that_stayed_right(models):
    spoiled = torch.where((torch.arange(300) % 5 == 0)[:, None, None, None], 0, X)
    metadata = {"camera": np.where(np.arange(300) % 5, "new", "old"), "change": np.ones(300)}
    first, second = Session(models[1], (X, Y), metadata=metadata), Session(models[1], (spoiled, Y))
    comparison = first.compare(second, check=False)
    assert comparison.describe().iloc[0][["property", "value", "these"]].tolist() == ["camera", "old", 1]
    assert "camera old" in comparison.changes().attrs["note"]


def cka(x, y, debiased):
    def hsic(a, b):
        k, m, n = a @ a.T, b @ b.T, len(a)
        if not debiased:
            center = np.eye(n) - 1 / n
            return np.trace(k @ center @ m @ center)
        k, m = (gram - np.diag(np.diag(gram)) for gram in (k, m))
        return np.trace(k @ m) + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)

    return hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))


@pytest.mark.parametrize("width", [5, 900])
@pytest.mark.parametrize("debiased", [False, True])
def test_similarity_is_cka_between_all_layers_of_the_two(debiased, width):
    random = np.random.default_rng(0)
    ours = {name: random.normal(3, size=(60, width)) for name in "ab"}
    theirs = {"c": ours["a"] @ random.normal(size=(width, 7)), "d": random.normal(size=(60, width)), "a": ours["b"] * 2}
    table = Session.from_arrays(ours).compare(Session.from_arrays(theirs)).similarity(debiased=debiased)
    assert (table.index.tolist(), table.columns.tolist()) == (["a", "b"], ["c", "d", "a"])
    assert_allclose(table, [[cka(x, y, debiased) for y in theirs.values()] for x in ours.values()], atol=1e-4)


def test_without_labels_rows_are_ranked_by_the_neighbors_that_they_lost():
    random = np.random.default_rng(0)
    before = random.normal(size=(200, 4))
    after = before.copy()
    after[7] = -before[7]
    table = Session.from_arrays({"e": before}).compare(Session.from_arrays({"f": after})).changes()
    near = [NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[1] for points in (before, after)]
    lost = pd.Series([len(set(was) - set(now)) for was, now in zip(*near, strict=True)])
    assert table["neighbors_lost"].to_dict() == lost[lost > 0].to_dict()
    assert table.index[0] == 7


def relative(before, after):
    return float((after - before).norm() / before.norm())


def test_drift_finds_the_first_layer_that_differs(models, comparison):
    table = comparison.drift()
    assert table.attrs["first_to_differ"] == "3"
    activations = [relative(*(model[: int(name) + 1](X) for model in models)) for name in table.index]
    assert_allclose(table["activations"], activations, atol=1e-5)
    moved = [relative(*(nn.utils.parameters_to_vector(model[at].parameters()) for model in models)) for at in (1, 3, 5)]
    assert_allclose(table["weights"], [*moved[:2], np.nan, moved[2]], atol=1e-6)


def test_a_base_model_lines_up_with_the_classifier_around_it():
    classifier = bert(hf.BertForSequenceClassification)
    base = copy.deepcopy(classifier.bert)
    classifier.bert.encoder.layer[1].output.dense.weight.data *= 1.5
    options = {"tokenizer": make_tokenizer(pad_token="[PAD]")}
    table = Session(base, make_texts(), **options).compare(Session(classifier, make_texts(), **options)).drift()
    assert table.index[table["weights"] > 0].tolist() == [table.attrs["first_to_differ"]]
    assert table.attrs["first_to_differ"].startswith("encoder.layer.1")


class Adapted(nn.Linear):
    """As with LoRA, the weights that it had stay as they were."""

    def __init__(self, base):
        super().__init__(base.in_features, base.out_features)
        self.load_state_dict(base.state_dict())
        self.extra = nn.Linear(base.in_features, base.out_features)

    def forward(self, x):
        return super().forward(x) + self.extra(x)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("change", [Adapted, lambda layer: prune.l1_unstructured(layer, "weight", 0.5)])
def test_weights_that_do_not_pair_up_are_not_said_to_have_stayed(change, order):
    before, after = mlp(), mlp()
    after[3] = change(after[3])
    after[5].weight.data *= 2
    first, second = (Session(model, X, layers=["1", "3", "5"]) for model in (before, after)[::order])
    table = first.compare(second).drift()
    last = relative(
        *(nn.utils.parameters_to_vector(model[5].parameters()).detach() for model in (before, after)[::order])
    )
    assert_allclose(table["weights"], [0, np.nan, last], atol=1e-6)
    assert "In '3', the weights differ in name or shape" in table.attrs["note"]


def test_another_pooling_is_not_taken_for_a_change():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(144, 10))
    table = Session(model, X, pool="mean").compare(Session(model, X, pool="max")).drift()
    assert table.attrs["first_to_differ"] is None
    assert "pooled differently" in table.attrs["note"]


def test_two_architectures_have_no_drift(models):
    other = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Sequential(nn.Flatten(), nn.Linear(144, 10)))
    comparison = Session(models[0], (X, Y)).compare(Session(other, (X, Y)))
    assert len(comparison.changes()) == np.sum(outcomes([models[0], other])[0] != "same")
    with pytest.raises(ExplorerError, match="needs one architecture"):
        comparison.drift()


def test_both_models_are_judged_by_the_edited_labels(models, tmp_path):
    first, second = Session(models[0], (X, Y), edits=tmp_path / "edits.csv"), Session(models[1], (X, Y))
    comparison = first.compare(second)
    change, was, _ = outcomes(models)
    row, gone = np.flatnonzero(change == "fixed")[:2]
    first.relabel([row], was[row])
    first.exclude([gone])
    table = comparison.changes()
    assert table.loc[row, "change"] == "broken"
    assert table.loc[row, "loss_after"] == pytest.approx(-models[1](X).log_softmax(1)[row, was[row]].item(), 1e-4)
    assert gone not in table.index
    assert comparison.accuracy().loc["(all)", "rows"] == 299


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_no_loss_is_shown_beside_a_label_that_it_is_not_of(models, task):
    targets = torch.rand(300, 10, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    targets = targets.round() if task == "multilabel" else targets
    wrong = torch.cat([1 - targets[:100], targets[100:]]).float()
    first, second = Session(models[0], (X, wrong), task=task), Session(models[1], (X, targets), task=task)
    table = first.compare(second).changes()
    loss = nn.functional.mse_loss if task == "regression" else nn.functional.binary_cross_entropy_with_logits
    before, after = (loss(model(X), targets.float(), reduction="none").mean(1).numpy() for model in models)
    assert table.index.min() < 100 < table.index.max()
    assert_allclose(table["loss_before"], np.where(table.index < 100, np.nan, before[table.index]), rtol=1e-4)
    assert_allclose(table["loss_after"], after[table.index], rtol=1e-4)
    assert "The sessions differ in 100 labels." in table.attrs["note"]


def test_metadata_that_is_called_reviewed_is_not_an_edit(models):
    wrong = torch.cat([(Y[:30] + 1) % 10, Y[30:]])
    first = Session(models[0], (X, wrong), metadata=pd.DataFrame({"reviewed": [True] * 300}))
    accuracy = first.compare(Session(models[1], (X, Y))).accuracy().loc["(all)"]
    expected = [(model(X).argmax(1) == Y).double().mean().item() for model in models]
    assert accuracy[["accuracy_before", "accuracy_after"]].tolist() == pytest.approx(expected)


def test_tokens_are_judged_by_the_edited_labels_of_their_items(tmp_path):
    sessions = [
        Session.from_arrays({"e": X[:4, 0] + 1}, labels=[0, 1, 2, 2], edits=tmp_path / f"{name}.csv") for name in "ab"
    ]
    sessions[0].relabel([2], 0)
    view = sessions[0].tokens().compare(sessions[1].tokens()).view(method="pca")
    assert view.visible["label"].tolist() == np.repeat([0, 1, 0, 2], 8).tolist()
    view.close()


def test_multi_label_classes_in_another_order_are_refused(models):
    names, targets = list("abcdefghij"), nn.functional.one_hot(Y, 10).float()
    first = Session(models[0], (X, targets), task="multilabel", class_names=names)
    second = Session(models[1], (X, targets.flip(1)), task="multilabel", class_names=names[::-1])
    with pytest.raises(ExplorerError, match="number their classes differently"):
        first.compare(second)


def test_classes_are_matched_by_name(models):
    names, turned = list("abcdefghij"), copy.deepcopy(models[1])
    turned[5].weight.data, turned[5].bias.data = turned[5].weight.flip(0), turned[5].bias.flip(0)
    first, second = Session(models[0], (X, Y), class_names=names), Session(turned, (X, 9 - Y), class_names=names[::-1])
    table = first.compare(second).changes()
    change, _, now = outcomes(models)
    assert table["change"].to_dict() == {row: own for row, own in enumerate(change) if own != "same"}
    assert table["prediction_name_after"].tolist() == [names[code] for code in now[table.index]]


SWAP = [10, *range(1, 10), 0, *range(11, 300)]
SHUFFLE = np.random.default_rng(0).permutation(300)
POINTS = {"e": X.flatten(1).numpy()}
FILES = {"id": [f"n{row}" for row in range(300)]}


def arrays(rows=slice(None), **more):
    given = {"labels": Y, "images": X, "metadata": pd.DataFrame(FILES), "texts": np.array(make_texts(300))}
    options = {name.replace("texts", "images"): given[name] for name in more}
    options = {
        name: own.iloc[rows].reset_index(drop=True) if name == "metadata" else own[rows]
        for name, own in options.items()
    }
    return Session.from_arrays(POINTS, **options)


@pytest.mark.parametrize(
    ("evidence", "rows", "message"),
    [
        ("labels", SHUFFLE, "another label"),
        ("labels", [1, 0, *range(2, 300)], "2 rows have another label"),
        ("images", SHUFFLE, "another picture"),
        ("images", [1, 0, *range(2, 300)], "row 0 has another picture"),
        ("texts", SHUFFLE, "another text"),
        ("metadata", SWAP, "row 0 has the id 'n0' in one and 'n10'"),
    ],
)
def test_another_order_is_refused_where_it_can_be_told(evidence, rows, message):
    first = arrays(**{evidence: True})
    assert first.compare(arrays(**{evidence: True})).changes().empty
    with pytest.raises(ExplorerError, match=message):
        first.compare(arrays(rows, **{evidence: True}))


@pytest.mark.parametrize(
    ("option", "values", "message"),
    [("labels", Y.numpy(), "another label"), ("images", np.array(make_texts(300)), "another text")],
)
def test_the_tokens_of_arrays_in_another_order_are_refused(option, values, message):
    def tokens(rows):
        return Session.from_arrays({"e": X[rows, 0] + 1}, **{option: values[rows]}).tokens()

    first = tokens(slice(None))
    assert first.compare(tokens(slice(None))).changes().empty
    with pytest.raises(ExplorerError, match=message):
        first.compare(tokens(SHUFFLE))


def test_tokens_that_nothing_identifies_are_said_to_be_taken_on_trust():
    tokens = Session.from_arrays({"e": X[:20, 0] + 1}).tokens()
    assert "taken on trust" in tokens.compare(tokens).changes().attrs["note"]


def test_other_items_are_refused_and_other_preprocessing_is_not(models):
    first = Session(models[0], X)
    larger = nn.functional.interpolate(X, 20, mode="bilinear") * 3 - 1
    other = nn.Sequential(nn.Flatten(), nn.Linear(400, 10))
    assert first.compare(Session(other, larger)).similarity().notna().all(axis=None)
    for data, message in ((larger[SHUFFLE], "their pictures differ"), (larger[:299], "300 rows and the other 299")):
        with pytest.raises(ExplorerError, match=message):
            first.compare(Session(other, data))
    with pytest.raises(ExplorerError, match="has the item"):
        Session(models[0], X, limit=100).compare(Session(models[0], X[:100]))


@pytest.fixture
def files(models, tmp_path):
    """Their names would put the second first."""
    paths = {"before": tmp_path / "old" / "epoch=9.pt", "after": tmp_path / "new" / "epoch=2.pt"}
    for model, path in zip(models, paths.values(), strict=True):
        path.parent.mkdir()
        torch.save(model.state_dict(), path)
    return paths


def test_a_dict_names_a_series_and_keeps_its_order(models, files, tmp_path):
    session = Session(mlp(), (X, Y), checkpoint=Checkpoint(files))
    for each in (session, Session.open(session.save(tmp_path / "saved"))):
        assert (each.checkpoints, each.checkpoint) == (["before", "after"], "after")
        assert len(each.at("before").compare(each).changes()) == np.sum(outcomes(models)[0] != "same")
    with pytest.raises(ExplorerError, match="'both' names 2 checkpoints"):
        Session(mlp(), X, checkpoint={"both": tmp_path / "*" / "*.pt"})


def test_one_private_copy_is_in_memory_at_a_time(files, monkeypatch):
    copies, most, make = weakref.WeakSet(), [], weights._private_copy

    def counted(model):
        gc.collect()
        copies.add(made := make(model))
        most.append(len(copies))
        return made

    monkeypatch.setattr(weights, "_private_copy", counted)
    first, second = (Session(mlp(), (X, Y), checkpoint=path, layers=["3", "5"]) for path in files.values())
    comparison = first.compare(second)
    most.clear()
    assert comparison.drift()["weights"].gt(0).all()
    assert comparison.similarity(layers="1").iloc[0, 0] == pytest.approx(1)
    assert len(most) >= 2
    assert set(most) == {1}


def test_the_command_compares_two_saved_sessions(models, tmp_path, capsys):
    folders = [str(Session(model, (X, Y)).save(tmp_path / name)) for model, name in zip(models, "ab", strict=True)]
    assert main(["compare", *folders, str(tmp_path / "out.html"), "--methods", "pca", "--layers", "4"]) == 0
    assert f"{np.sum(outcomes(models)[0] == 'broken')} broken" in capsys.readouterr().out
    assert (tmp_path / "out.html").stat().st_size > 1e6


def test_in_the_view_a_pane_takes_the_layers_of_its_model(models):
    other = nn.Sequential()
    other.add_module("body", nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten()))
    other.add_module("head", nn.Linear(144, 10))
    first, second = Session(models[0], (X, Y)), Session(other, (X, Y))
    view = first.compare(second, names=("mlp", "cnn")).view("5", "pca")
    assert (view.color, view.compare, view.compare_checkpoint) == ("change", ("head", "pca"), "cnn")
    view.checkpoint = "cnn"
    assert view.layer == "head"
    view.wait()
    view.filter = "change:broken"
    assert (
        view.visible["prediction"].tolist() == other(X).argmax(1)[outcomes([models[0], other])[0] == "broken"].tolist()
    )
    with pytest.raises(ExplorerError, match="no layer '5'"):
        view.layer = "5"
    second.refresh()
    assert view.comm is None
