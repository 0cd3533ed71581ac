"""Copies planted in real digits, photos, sentences and tables must be found, and look-alikes left alone."""

import io
import pydoc_data.topics
import re

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_sample_images
from torch import nn

from explorer import ExplorerError, Session
from explorer.demo import load_digits
from explorer.scores.leaks import nearest_pairs
from tests.models import mlp

DIGITS = load_digits()
PLANTED = 40


def recompressed(image, random):
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


def noised(image, random):
    return Image.fromarray(np.clip(image + random.normal(0, 10, np.shape(image)), 0, 255).astype(np.uint8))


def resized(image, random):
    return image.resize([side * 2 // 3 for side in image.size]).resize(image.size)


def shifted(image, random):
    return image.rotate(0, translate=random.choice([-3, -2, -1, 1, 2, 3], 2).tolist())


CHANGES = [recompressed, noised, resized, shifted]


def plant(train, val, seed=0):
    """The first rows of `val` become changed copies of the returned rows of `train`."""
    random, val = np.random.default_rng(seed), val.copy()
    originals = random.choice(len(train), PLANTED, replace=False)
    for row, original in enumerate(originals):
        val[row] = CHANGES[row % len(CHANGES)](Image.fromarray(train[original]), random)
    return val, originals


def session_of(splits, labels=None):
    torch.manual_seed(0)
    first = next(iter(splits.values()))
    model = nn.Sequential(nn.Flatten(), nn.Linear(first[0].size, 10))
    data = {name: (torch.tensor(x).float().movedim(3 if x.ndim == 4 else 1, 1) / 255,) for name, x in splits.items()}
    return Session(model, data, labels=labels, layers=["1"])


@pytest.fixture(scope="module")
def digits():
    val, originals = plant(DIGITS.images[:1200], DIGITS.images[1200:])
    labels = {"train": DIGITS.labels[:1200], "val": np.r_[DIGITS.labels[originals], DIGITS.labels[1200 + PLANTED :]]}
    with session_of({"train": DIGITS.images[:1200], "val": val}, labels) as session:
        yield session, originals


def test_changed_copies_of_digits_are_sure_and_other_digits_are_not(digits):
    session, originals = digits
    leaks = session.leaks()
    assert leaks["score"].is_monotonic_decreasing
    sure = leaks[leaks["sure"]].sort_index()
    assert sure.index.tolist() == list(range(1200, 1200 + PLANTED))
    assert sure["copy_of"].tolist() == sure["other_item"].tolist() == originals.tolist()
    assert sure["item"].tolist() == list(range(PLANTED))
    assert len(leaks) < 2 * PLANTED


def test_accuracy_without_the_leaks(digits):
    session, _ = digits
    right = session.samples.eval("label == prediction")
    leaks, with_them, without = session.leaks(), right[1200:].mean(), right[1200 + PLANTED :].mean()
    assert leaks.attrs["accuracy"] == {
        "val": {"rows": 597, "leaks": 40, "accuracy": with_them, "without_leaks": without}
    }
    assert f"{with_them:.1%}, and {without:.1%} without them" in repr(leaks)


def test_photos_in_three_splits():
    """No two tiles overlap. Those of plain sky are left out, since nothing tells them apart."""
    tiles = np.stack(
        [
            photo[y : y + 40, x : x + 48]
            for photo in load_sample_images().images
            for y in range(0, 387, 40)
            for x in range(0, 592, 48)
        ]
    )
    tiles = np.random.default_rng(0).permutation(tiles[tiles.mean(3).std((1, 2)) > 12])
    train, val = tiles[:70], tiles[70:80]
    test, originals = plant(tiles[:80], tiles[80:])
    leaks = session_of({"train": train, "val": val, "test": test}).leaks()
    assert (leaks["copy_of"].reindex(range(80, 80 + PLANTED)) == originals).mean() >= 0.95
    sure = leaks.query("sure")
    assert len(sure) >= 0.9 * PLANTED
    assert sure["copy_of"].tolist() == originals[sure.index - 80].tolist()
    assert sure["other_split"].tolist() == ["train" if row < 70 else "val" for row in sure["copy_of"]]


def test_repeats_in_training_and_blank_pictures_hide_nothing():
    random, blank = np.random.default_rng(0), np.zeros((28, 28), np.uint8)
    near = [noised(Image.fromarray(DIGITS.images[1]), random) for _ in range(10)]
    train = np.stack([*DIGITS.images[:300], *[DIGITS.images[0]] * 20, *near, blank])
    val = np.stack(
        [
            shifted(Image.fromarray(train[0]), random),
            noised(near[0], random),
            blank,
            blank + 99,
            *DIGITS.images[300:400],
        ]
    )
    sure = session_of({"train": train, "val": val}).leaks().set_index("item")["copy_of"]
    assert (sure[0], sure[2]) == (0, 330)
    assert sure[1] in (1, *range(320, 330))
    assert 3 not in sure


@pytest.mark.process
def test_the_index_finds_the_nearest_as_measuring_every_pair_does(monkeypatch):
    random = np.random.default_rng(0)
    earlier = DIGITS.images[:, ::3, ::3].reshape(len(DIGITS), -1).astype(np.float32)
    later = earlier[:300, None] + random.normal(0, [[10], [200]], (300, 2, earlier.shape[1])).astype(np.float32)
    expected = cdist(later[:, 0], earlier).argmin(1)
    assert nearest_pairs.nearest(earlier, later, lambda _: None)[:, 0].tolist() == expected.tolist()
    monkeypatch.setattr(nearest_pairs, "_EXACT_COST", 0)
    assert (nearest_pairs.nearest(earlier, later, lambda _: None)[:, 0] == expected).mean() > 0.98


def texts_session(splits):
    def letters(model, batch):
        return model(torch.tensor([[float(text.count(letter)) for letter in "etaoin"] for text in batch]))

    return Session(mlp(), splits, forward=letters)


def test_near_identical_texts():
    manual = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    starts = {}
    for sentence in re.findall(r"(?<=\. )[A-Z][a-z ,]{80,200}\.", manual):
        starts.setdefault(sentence[:12], sentence)
    sentences = list({text[-20:]: text for text in starts.values()}.values())
    train, val = sentences[:100], sentences[100:]
    assert len(val) > 20
    copies = [
        train[0],
        train[1].upper(),
        train[2].replace(" ", "  ").replace(".", "!!"),
        train[3].replace("e", "", 1),
        f"RT: {train[4]}",
        train[5].rpartition(" ")[0],
    ]
    sure = texts_session({"train": train, "val": [*copies, *val, ""]}).leaks().query("sure").sort_index()
    assert sure["item"].tolist() == sure["copy_of"].tolist() == list(range(6))


def test_texts_of_one_template_are_not_copies():
    template = "Please read the following review with care, and then say whether it is positive or negative: order {}"
    texts = [template.format(number) for number in np.random.default_rng(0).permutation(10**6)[:300]]
    assert texts_session({"train": texts[:200], "val": [*texts[200:], texts[7]]}).leaks().query("sure")[
        "copy_of"
    ].to_dict() == {300: 7}


def test_long_texts_that_differ_only_past_what_is_kept_are_not_sure():
    texts = ["same words " * 300 + "tea " * number for number in range(0, 300, 10)]
    leaks = texts_session({"train": texts[:20], "val": [*texts[20:], texts[0]]}).leaks()
    assert leaks.query("sure")["copy_of"].to_dict() == {30: 0}
    assert "more is read than is shown" in leaks.attrs["note"]


def test_inputs_that_only_the_pooling_makes_equal_are_not_sure():
    torch.manual_seed(0)
    waves = torch.randn(30, 1, 4000)
    waves /= waves.amax(2, keepdim=True)
    model = nn.Sequential(nn.Conv1d(1, 4, 100, 100), nn.Flatten(), nn.Linear(160, 16), nn.ReLU(), nn.Linear(16, 3))
    data = {"train": (waves[:20],), "val": (torch.cat([waves[20:], waves[:1]]),)}
    leaks = Session(model, data, pool="max").leaks()
    assert leaks.query("sure")["copy_of"].to_dict() == {30: 0}
    assert "10 pairs with equal rows in (input) differ in the model" in leaks.attrs["note"]


@pytest.mark.parametrize(("features", "found"), [(30, {400: 5, 401: 9}), (4, {400: 5})])
def test_rows_of_a_table(features, found):
    x = torch.tensor(load_breast_cancer().data[:, :features]).float()
    val = torch.cat([x[[5]], x[[9]] * 1.002, x[400:]])
    leaks = Session(mlp(features), {"train": (x[:400],), "val": (val,)}, layers=["2"]).leaks()
    assert leaks.query("sure")["copy_of"].to_dict() == found


@pytest.mark.parametrize("change", [1, 1.002])
def test_a_leak_stays_listed_until_every_earlier_copy_is_excluded(change, tmp_path):
    x = torch.tensor(load_breast_cancer().data).float()
    train, val = torch.cat([x[:400], x[[5]] * change]), torch.cat([x[[5]], x[400:]])
    data = {"train": (train,), "val": (val,), "test": (x[[5]],)}
    session = Session(mlp(30), data, layers=["2"], edits=tmp_path / "edits.csv")
    for excluded, expected in (5, {401: 400, 571: 401 if change > 1 else 400}), (400, {571: 401}), (401, {}):
        session.exclude([excluded])
        assert session.leaks().query("sure")["copy_of"].to_dict() == expected


def test_a_split_that_is_excluded_whole_is_no_source_of_leaks(tmp_path):
    x = torch.tensor(load_breast_cancer().data).float()
    data = {"train": (x[:20],), "val": (x[:30],), "test": (x[[5]],)}
    session = Session(mlp(30), data, layers=["2"], edits=tmp_path / "edits.csv")
    session.exclude(range(20))
    assert session.leaks()["copy_of"].to_dict() == {50: 25}


def test_one_data_set_is_refused():
    with pytest.raises(ExplorerError, match="needs two splits"):
        Session(mlp(), torch.zeros(4, 6)).leaks()
