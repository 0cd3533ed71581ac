"""Planted troubles are found with their true numbers, and none is made up."""

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from torch import nn

from explorer import Session
from tests.scores import planted
from tests.scores.planted import MARKED, TRAIN

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def run():
    return planted.troubled()


@pytest.fixture(scope="module")
def session(run, tmp_path_factory):
    return planted.open_session(run.model, run.x, run.y, edits=tmp_path_factory.mktemp("edits") / "edits.csv")


def first(session, kind):
    return session.findings().head(5).query("kind == @kind").iloc[0]


def precision_and_recall(found, truth):
    return np.isin(found, truth).mean(), np.isin(truth, found).mean()


def test_the_weak_group_is_found_once_with_the_accuracies_of_a_plain_pass(session, run):
    found, right = first(session, "slice"), (run.model(run.x).argmax(1) == run.y).numpy()
    assert min(precision_and_recall(found.rows, run.weak)) > 0.8
    assert f"{len(found.rows)} rows of val (dim) are {right[found.rows].mean():.0%} right" in found.description
    others = np.setdiff1d(np.arange(TRAIN, len(right)), found.rows)
    assert f"against {right[others].mean():.0%} elsewhere" in found.description
    assert found.evidence["interval"][0] < right[run.weak].mean() < found.evidence["interval"][1]
    table = session.findings()
    assert sum(np.isin(rows, run.weak).mean() > 0.5 for rows in table["rows"]) == 1
    assert table["weight"].is_monotonic_decreasing


def test_the_shortcut_is_placed_and_its_class_is_not_called_mislabelled(session, run):
    found, marked = first(session, "shortcut"), np.flatnonzero(run.y == MARKED)
    assert found.rows == marked.tolist()
    assert found.description.startswith("eight is ")
    assert "in train, the bottom left corner is brighter" in found.description
    misread = [row for row in marked if row >= TRAIN and session.samples["prediction"][row] != MARKED]
    assert len(misread) > 20
    assert session.suspects()["score"][misread].max() <= 0.5
    assert "knows by a shortcut" in session.suspects().attrs["note"]
    assert not set(first(session, "labels").rows) & set(misread)


def test_leaks_and_wrong_labels(session, run):
    assert min(precision_and_recall(first(session, "leak").rows, run.leaked)) > 0.85
    precision, recall = precision_and_recall(first(session, "labels").rows, run.wrong)
    assert precision > 0.6
    assert recall > 0.5


def test_findings_follow_edits_and_are_saved(session, run, tmp_path, monkeypatch):
    before = session.findings()
    session.exclude(first(session, "leak").rows)
    assert "leak" not in session.findings()["kind"].tolist()
    session.undo()
    saved = Session.open(session.save(tmp_path / "saved"), cache=tmp_path / "empty")
    monkeypatch.setattr("explorer.scores.findings._search", None)
    assert saved.findings().equals(before)


@pytest.fixture(scope="module")
def clean():
    x, y = planted.digits()
    model = planted.trained(x, y)
    return model, x, model(x).argmax(1)


def test_a_model_without_fault_gets_a_plain_answer(clean):
    model, x, predicted = clean
    sure = model(x).softmax(1).amax(1) > 0.999
    found = Session(model, (x[sure][:500], predicted[sure][:500])).findings()
    assert found.empty
    assert "Nothing stands out. The search was for slices, wrong labels, confounds." in repr(found)


def test_errors_at_random_make_no_slice_and_no_shortcut(clean):
    model, x, predicted = clean
    made_up = 0
    for seed in range(5):
        random = np.random.default_rng(seed)
        y = (predicted + torch.tensor((random.random(1797) < 0.2) * random.integers(1, 10, 1797))) % 10
        metadata = {"val": {"site": random.integers(12, size=1797 - TRAIN).astype(str)}}
        made_up += (
            planted.open_session(model, x, y, metadata=metadata).findings()["kind"].isin(["slice", "shortcut"]).any()
        )
    assert made_up <= 1


def test_a_metadata_value_is_a_slice_that_no_layer_shows(clean):
    model, x, predicted = clean
    sites = np.random.default_rng(1).choice(list("abcdef"), len(x))
    y = (predicted + torch.tensor(np.random.default_rng(2).random(len(x)) < np.where(sites == "c", 0.4, 0.05))) % 10
    found = first(Session(model, (x, y), metadata={"site": sites}), "slice")
    assert found.rows == np.flatnonzero(sites == "c").tolist()
    assert "(site c)" in found.description


def test_a_regression_fails_where_its_losses_are_largest():
    torch.manual_seed(0)
    x, model = torch.randn(600, 8), nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
    x[:80] += 5
    y = model(x).detach()[:, 0] + torch.randn(600) * torch.where(torch.arange(600) < 80, 3, 0.1)
    found = first(Session(model, (x, y), task="regression"), "slice")
    assert min(precision_and_recall(found.rows, np.arange(80))) > 0.9


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.hidden, self.head = nn.EmbeddingBag(41, 16, mode="sum"), nn.Identity(), nn.Linear(16, 2)

    def forward(self, texts):
        ids = [
            torch.tensor([[40 if word == "spielberg" else int(word[1:]) for word in text.split()]]) for text in texts
        ]
        return self.head(self.hidden(torch.cat([self.words(each) for each in ids])))


def test_a_word_that_gives_a_class_away_is_named():
    torch.manual_seed(0)
    model, y = Bag().requires_grad_(False), [0, 1] * 100
    model.words.weight[:, 0], model.words.weight[40, 0] = 0, 10
    model.head.weight[:], model.head.weight[1, 0], model.head.bias[:] = 0, 1, torch.tensor([1.0, 0])

    def split(cue):
        words = (" ".join(f"w{word}" for word in RANDOM.integers(40, size=8)) + cue * label for label in y)
        return list(zip(words, y, strict=True))

    data = {"train": split(" spielberg"), "val": split("")}
    session = Session(
        model, data, forward=lambda model, batch: model(batch[0]), layers=["hidden"], class_names=["bad", "good"]
    )
    assert first(session, "shortcut").description == (
        "good is 100% right in train and 0% in val: in train, 100% of its texts have “spielberg”, against 0%."
    )


def test_confounds_need_no_labels():
    levels = RANDOM.random(200)
    images = (RANDOM.random((200, 8, 8)) * 30 + levels[:, None, None] * 200).astype(np.uint8)
    noise, lengths = RANDOM.normal(size=(200, 12)), RANDOM.integers(2, 40, 200)
    by_light = noise + 30 * levels[:, None] * RANDOM.normal(size=12) / 3
    (found,) = Session.from_arrays({"fine": noise, "lit": by_light}, images=images).findings().itertuples()
    correlation = abs(spearmanr(PCA(1).fit_transform(by_light)[:, 0], images.mean((1, 2))).statistic)
    assert (found.kind, found.layer) == ("confound", "lit")
    assert f"is only brightness (rank correlation {correlation:.2f})" in found.description

    texts = {"text": ["word " * length for length in lengths]}
    by_length = Session.from_arrays({"mean": noise / 10 + 5 / lengths[:, None]}, metadata=texts)
    assert "only text length" in first(by_length, "confound").description
    assert Session.from_arrays({"fine": noise}, images=images).findings().empty


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (np.ones((50, 20)), "every row is the same"),
        (np.full((50, 20), np.nan), "every row holds NaN"),
        (np.pad(RANDOM.normal(size=(50, 2)), [(0, 0), (0, 38)]), "95% of its 40 features never vary"),
        (RANDOM.normal(size=(50, 1)) * RANDOM.normal(size=20), "one direction holds 100.0%"),
    ],
)
def test_a_collapsed_layer_is_named(rows, said):
    session = Session.from_arrays({"early": RANDOM.normal(size=(50, 20)), "late": rows}, labels=np.arange(50) % 3)
    assert f"Layer late has collapsed: {said}" in first(session, "confound").description


@pytest.mark.parametrize("count", [1, 2, 25])
def test_a_few_rows_are_no_error(clean, count):
    model, x, predicted = clean
    data = {"train": (x[:count], predicted[:count]), "val": (x[-count:], (predicted[-count:] + 1) % 10)}
    session = Session(model, data)
    assert not session.findings()["kind"].isin(["slice", "shortcut"]).any()
    assert session.clusters()["size"].sum() == 2 * count
