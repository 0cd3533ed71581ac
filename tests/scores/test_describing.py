"""What sets rows apart, and the clusters that are named by it."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import ttest_ind
from sklearn.metrics import adjusted_rand_score

from explorer import ExplorerError, Session
from tests.scores import planted

RANDOM = np.random.default_rng(0)
POINTS, SOME = RANDOM.normal(size=(300, 5)), np.arange(60)
CHOSEN = np.arange(300) < 60


def by_property(session, rows=SOME):
    return session.describe(rows).set_index("property")


def test_effect_sizes_are_cohens():
    age, site = (
        RANDOM.normal(size=300) + 2 * CHOSEN,
        np.where(RANDOM.random(300) < np.where(CHOSEN, 0.8, 0.2), "x", "y"),
    )
    age[::7] = np.nan
    days = pd.Timestamp("2024-03-01") - pd.to_timedelta(RANDOM.integers(30, size=300) + 40 * CHOSEN, "D")
    metadata = {
        "age": age,
        "site": site,
        "noise": RANDOM.normal(size=300),
        "id": np.arange(300).astype(str),
        "day": days,
    }
    found = by_property(Session.from_arrays({"a": POINTS}, labels=np.where(CHOSEN, "cat", "dog"), metadata=metadata))
    assert found.index.tolist()[0] in ("label", "day")
    assert set(found.index) == {"label", "age", "site", "day"}
    ours, theirs = (each[~np.isnan(each)] for each in (age[:60], age[60:]))
    d = ttest_ind(ours, theirs).statistic * np.sqrt(1 / len(ours) + 1 / len(theirs))
    assert found.loc["age", ["value", "effect", "these"]].tolist() == [
        "high",
        pytest.approx(d),
        pytest.approx(ours.mean()),
    ]
    shares = (site[:60] == "x").mean(), (site[60:] == "x").mean()
    assert found.loc["site", "effect"] == pytest.approx(np.subtract(*2 * np.arcsin(np.sqrt(shares))))
    assert found.loc["site", "description"] == "site x: {:.0%}, against {:.0%}".format(*shares)
    assert found.loc["day", "description"].startswith("early day: 2024-01-")


@pytest.mark.parametrize(
    ("change", "name", "value"),
    [
        (lambda x: x - 60, "brightness", "dim"),
        (lambda x: (x - 128) / 3 + 128, "contrast", "low-contrast"),
        (lambda x: gaussian_filter(x, (0, 1.5, 1.5, 0)), "sharpness", "blurred"),
        (lambda x: x * [0.5, 0.5, 1], "color", "blue"),
        (lambda x: x * [1, 1, 0.4], "color", "yellow"),
    ],
)
def test_a_change_to_some_pictures_is_named(change, name, value):
    images = RANDOM.uniform(64, 192, (300, 16, 16, 1)).repeat(3, axis=3)
    images[:60] = change(images[:60])
    found = by_property(Session.from_arrays({"a": POINTS}, images=images.astype(np.uint8)))
    assert found.loc[name, "value"] == value


def test_words_length_and_the_error_rate():
    texts = [
        " ".join(RANDOM.choice(["the", "a", "of", "film"], 8)) + " Überlang, wirklich!" * flag
        for flag in CHOSEN.tolist()
    ]
    found = by_property(Session.from_arrays({"a": POINTS}, metadata={"text": texts}))
    assert found.loc["word", "value"].tolist() == ["wirklich", "überlang"]
    assert found.loc["length", ["value", "these", "rest"]].tolist() == ["long", 10, 8]
    run = planted.troubled()
    wrong = (run.model(run.x).argmax(1) != run.y).numpy()
    found = by_property(planted.open_session(run.model, run.x, run.y), run.weak)
    assert found.loc["error rate", "these"] == wrong[run.weak].mean()
    assert found.loc["split", "description"].startswith("val: 100%")


def test_a_random_selection_has_nothing_and_an_impossible_one_is_refused():
    images, labels = planted.digits()
    session = Session.from_arrays({"a": images.flatten(1)}, labels=labels, images=images)
    found = [session.describe(RANDOM.choice(1797, size, replace=False)) for size in (1, 3, 10, 30, 100, 300, 900) * 3]
    assert sum(len(each) for each in found) <= 2
    assert "Nothing that is measured here" in repr(found[0])
    for rows in ([], range(1797)):
        with pytest.raises(ExplorerError, match="at least one of each"):
            session.describe(rows)


def test_clusters_are_the_planted_groups_and_have_their_words():
    groups = np.repeat([0, 1, 2], [150, 100, 50])
    texts = [f"the {topic} was there" for topic in np.array(["goal", "senate", "comet"])[groups]]
    points = POINTS + 12 * np.eye(5)[groups]
    points[7] = np.nan
    table = Session.from_arrays({"a": points}, metadata={"text": texts}).clusters()
    assert table["name"].tolist() == ["goal", "senate", "comet"]
    assert table["rows"].tolist() == [[row for row in np.flatnonzero(groups == each) if row != 7] for each in range(3)]
    assert table["accuracy"].isna().all()
    assert Session.from_arrays({"a": points}).clusters()["name"].tolist() == ["cluster 0", "cluster 1", "cluster 2"]


def test_clusters_of_digits_are_named_by_class_and_look():
    run = planted.troubled()
    table = planted.open_session(run.model, run.x, run.y).clusters()
    found = table["rows"].explode().reset_index().set_index("rows")["cluster"].sort_index()
    assert adjusted_rand_score(found, run.y) > 0.6
    assert {"zero", "four", "six"} <= {name.split(",")[0] for name in table["name"]}
    dim = table.loc[found[run.weak].mode()[0]]
    assert "dim" in dim["name"]
    assert dim["accuracy"] == pytest.approx((run.model(run.x).argmax(1) == run.y)[dim["rows"]].float().mean())
