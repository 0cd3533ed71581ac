"""What edits do to the table and the scores."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from explorer import ExplorerError, Session
from tests.edits.cases import (
    NAMES,
    TRUTH,
    WRONG,
    X,
    Y,
    classifier,
    decisions,
    explore,
    from_arrays,
    lines_in,
    losses,
)
from tests.models import RowCounter, mlp, vectors

SCORES = ("confusion", "accuracy", "suspects", "profile", "similarity", "outliers", "duplicates", "prediction_depth")


def assert_same_scores(edited, fresh, rows):
    """`fresh` has these of the edited session's rows."""
    for name in SCORES:
        found, expected = getattr(edited, name)(), getattr(fresh, name)()
        if name == "prediction_depth":
            assert_array_equal(found[rows], expected)
            assert np.isnan(np.delete(found, rows)).all()
            continue
        if expected.index.name == "row":
            expected.index = pd.Index(rows[expected.index], name="row")
            for column in {"item", "other_item", "duplicate_of"} & set(expected):
                expected[column] = rows[expected[column]]
            found, expected = found.sort_index(), expected.sort_index()
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), atol=1e-4, obj=name)


def test_every_score_follows_the_edits_and_their_undoing_without_running_the_model():
    model, everyone = mlp(64, 4), np.arange(120)
    model.insert(0, torch.nn.Flatten())
    session, before = (Session(model, (X, Y), class_names=NAMES, layers=["1", "2"]) for _ in range(2))
    kept = np.setdiff1d(everyone, range(5, 120, 9))
    relabelled, smaller = (
        Session(model, data, class_names=NAMES, layers=["1", "2"])
        for data in [(X, TRUTH[:120]), (X[kept], TRUTH[kept])]
    )
    counter = RowCounter(model[1])
    assert_same_scores(session, before, everyone)
    session.relabel(WRONG, TRUTH[WRONG])
    assert_same_scores(session, relabelled, everyone)
    session.exclude(range(5, 120, 9))
    assert_same_scores(session, smaller, kept)
    assert "Excluded" in session.confusion().attrs["note"]
    assert [session.undo() for _ in range(3)] == ["exclude 13 rows", "relabel 6 rows", None]
    assert_same_scores(session, before, everyone)
    pd.testing.assert_frame_equal(session.samples, before.samples)
    assert counter.take() == 0


def test_accepting_the_suspects_restores_the_labels_and_keeps_the_originals():
    session = explore(class_names=NAMES)
    suspects = session.suspects().head(len(WRONG))
    session.relabel(suspects, suspects["suggested_label"])
    samples = session.samples
    assert samples["label"].tolist() == TRUTH[:120].tolist()
    assert samples["label_name"].tolist() == [NAMES[label] for label in TRUTH[:120]]
    assert samples["original_label"].tolist() == Y.tolist()
    assert samples["original_label_name"].tolist() == [NAMES[label] for label in Y]
    assert samples.query("reviewed").index.tolist() == WRONG
    assert_allclose(samples["loss"], losses(X, TRUTH[:120]), atol=1e-5)


def test_a_table_whose_index_is_not_this_sessions_rows_is_refused():
    session, splits = explore(), explore({"train": (X[:80], Y[:80]), "val": (X[80:], Y[80:])})
    for edited, table in (
        (session, session.suspects().head(3).reset_index(drop=True)),
        (session, session.samples.merge(pd.DataFrame({"item": [50, 60]}))),
        (session, explore(limit=50).samples.tail(2)),
        (session, session.clusters().head(1)),
        (session, session.findings().head(1)),
        (splits, splits.samples.query("split == 'val'").reset_index(drop=True)),
    ):
        with pytest.raises(ExplorerError, match="row numbers"):
            edited.exclude(table)
        assert edited.edits.empty
    splits.samples.loc[[100, 7]].to_csv("chosen.csv")
    splits.exclude(pd.read_csv("chosen.csv"))
    splits.tag(splits.edits, "out")
    assert splits.samples.query("excluded and tag_out").index.tolist() == [7, 100]


def test_labels_from_a_table_that_was_read_back_do_not_follow_its_line_numbers():
    session = explore()
    session.suspects().assign(truth=lambda table: TRUTH.numpy()[table.index]).to_csv("reviewed.csv")
    table = pd.read_csv("reviewed.csv")
    for rows in (table, table["row"]):
        with pytest.raises(ExplorerError, match="to_numpy"):
            session.relabel(rows, table["truth"])
    session.relabel(table, table["truth"].to_numpy())
    assert session.samples["label"].tolist() == TRUTH[:120].tolist()
    samples = session.samples
    session.relabel(samples["reviewed"], samples["original_label"])
    session.relabel(table, samples["original_label"])
    assert session.edits.empty


def test_the_map_and_its_neighbors_keep_excluded_rows():
    session = from_arrays()
    before = session.project("pixels", "pca"), session.trust("pixels", "pca"), session.neighbors("pixels", 0)
    session.exclude(before[2])
    after = session.project("pixels", "pca"), session.trust("pixels", "pca"), session.neighbors("pixels", 0)
    for old, new in zip(before, after, strict=True):
        assert_array_equal(old, new)


@pytest.mark.parametrize("seed", range(2))
def test_random_edits_and_undos_agree_with_a_plain_dict(seed):
    rng, session, states = random.Random(seed), from_arrays(edits="edits.csv"), [{}]
    for _ in range(40):
        action = rng.choice(["tag", "untag", "relabel", "relabel", "keep", "exclude", "include", "undo", "undo"])
        rows, tag, label = rng.sample(range(8), rng.randint(0, 4)), rng.choice(["a", "b c"]), rng.randrange(4)
        if action == "undo":
            assert (session.undo() is None) == (len(states) == 1)
            states = states[:-1] or states
        else:
            getattr(session, action)(rows, *{"tag": [tag], "untag": [tag], "relabel": [label]}.get(action, []))
            states.append(state := dict(states[-1]))
            for row in rows:
                if action in ("tag", "exclude"):
                    state[row, tag if action == "tag" else "out"] = (action, tag if action == "tag" else None)
                elif action in ("untag", "include"):
                    state.pop((row, tag if action == "untag" else "out"), None)
                elif action == "keep":
                    state.setdefault((row, "label"), ("keep", None))
                elif label != Y[row]:
                    state[row, "label"] = ("relabel", label)
                elif state.get((row, "label"), ("keep",))[0] == "relabel":
                    del state[row, "label"]
        state, samples = states[-1], session.samples
        assert decisions(session) == {(row, *decision) for (row, _), decision in state.items()}
        new = {row: label for (row, _), (what, label) in state.items() if what == "relabel"}
        assert samples["label"].tolist() == [new.get(row, old) for row, old in enumerate(Y.tolist())]
        for column, about in (("excluded", "out"), ("reviewed", "label"), ("tag_a", "a"), ("tag_b c", "b c")):
            assert set(np.flatnonzero(samples.get(column, []))) == {row for row, what in state if what == about}
    pd.testing.assert_frame_equal(from_arrays(edits="edits.csv").samples, session.samples)


def test_edits_hold_at_other_checkpoints_and_after_a_refresh(tmp_path):
    for steps in (1, 25):
        torch.save(classifier(steps).state_dict(), tmp_path / f"step={steps}.pt")
    session = explore(checkpoint=tmp_path / "step=*.pt")
    early = session.at("step=1")
    session.relabel(WRONG[:3], TRUTH[WRONG[:3]])
    early.relabel(WRONG[3:], TRUTH[WRONG[3:]])
    session.add_column("ink", X.mean((1, 2, 3)))
    session.refresh()
    session.tag([0], "late")
    for each, steps in ((early, 1), (session.at("step=1"), 1), (session, 25)):
        assert_allclose(each.samples["loss"], losses(X, TRUTH[:120], classifier(steps)), atol=1e-5)
        assert each.samples.query("tag_late")["ink"].tolist() == [X[0].mean()]
    assert [session.undo(), session.undo()] == ["tag 1 row", "relabel 3 rows"]
    assert [path.name for path in tmp_path.glob("*.csv")] == ["edits.csv"]


def test_a_refresh_on_other_data_is_refused_and_changes_nothing():
    images, labels = X.clone(), Y.clone()
    session = explore((images, labels))
    session.exclude([5])
    images[:], labels[:] = images.flip(0), labels.flip(0)
    with pytest.raises(ExplorerError, match="other data"):
        session.refresh()
    assert session.samples["label"].tolist() == Y.tolist()
    assert len(lines_in()) == 1


def test_edits_go_by_item_under_any_limit():
    small = explore(limit=20, edits="edits.csv")
    items = small.samples["item"].tolist()
    small.tag([0, 19], "small")
    whole = explore(edits="edits.csv")
    assert whole.samples.query("tag_small")["item"].tolist() == [items[0], items[19]]
    outside = min(set(range(120)) - set(items))
    whole.exclude([outside, items[4]])
    small.tag([1], "small")
    assert small.samples.query("excluded").index.tolist() == [4]
    assert small.edits.query("row.isna()")["item"].tolist() == [outside]
    assert len(small.corrected((X, Y))) == 118


def test_with_splits_an_edit_names_its_split_and_gets_that_rows_loss():
    splits = {"train": (X[:80], Y[:80]), "val": (X[80:], Y[80:])}
    session = explore(splits)
    session.relabel(WRONG, TRUTH[WRONG])
    assert_allclose(session.samples["loss"], losses(X, TRUTH[:120]), atol=1e-5)
    assert [(line["split"], line["item"]) for line in lines_in()[-2:]] == [("train", "77"), ("val", "38")]
    swapped = explore({"val": splits["val"], "train": splits["train"]}, edits="edits.csv")
    assert swapped.samples["label"].tolist() == TRUTH[:120].roll(40).tolist()
    alone = explore(splits["val"], edits="edits.csv")
    assert alone.samples["label"].tolist() == TRUTH[80:120].tolist()
    alone.exclude([0])
    assert session.edits.query("action == 'exclude'")[["row", "split"]].to_numpy().tolist() == [[80, "val"]]
    assert len(session.edits) == 7


def test_rows_without_a_label_can_be_given_one():
    session = explore(X, task="multiclass")
    session.relabel([0, 1], [0, 3])
    assert session.samples["label"].dropna().to_dict() == {0: 0, 1: 3}
    assert session.samples["original_label"].isna().all()
    assert_allclose(session.samples["loss"][:2], losses(X[:2], torch.tensor([0, 3])), atol=1e-5)
    assert session.confusion().to_numpy().sum() == 2


def test_a_label_is_a_value_or_a_name():
    texts = from_arrays(labels=[NAMES[label] for label in Y])
    texts.relabel([0, 1], ["two", "three"])
    assert texts.samples["label"][:2].tolist() == ["two", "three"]
    numbered = from_arrays(class_names=["10", "0", "1", "2"], edits="numbered.csv")
    numbered.relabel([0, 1, 2], ["1", 3, torch.tensor(0)])
    assert from_arrays(class_names=["10", "0", "1", "2"], edits="numbered.csv").samples["label"][:3].tolist() == [
        2,
        3,
        0,
    ]


@pytest.mark.parametrize(
    "choose",
    [
        lambda table: [2, 7],
        lambda table: torch.tensor([2, 7]),
        lambda table: table.index.isin([2, 7]),
        lambda table: table["item"].isin([2, 7])[::-1],
        lambda table: table.loc[[7, 2]],
        lambda table: table.loc[[7, 2]].reset_index(),
    ],
)
def test_rows_are_numbers_a_mask_or_a_table(choose):
    session = from_arrays()
    session.exclude(choose(session.samples))
    assert session.samples.query("excluded").index.tolist() == [2, 7]
    session.include(session.edits)
    assert session.edits.empty


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda session: session.exclude([5, 120]), "no row 120"),
        (lambda session: session.exclude([-1]), "no row -1"),
        (lambda session: session.exclude([0.5]), "float64"),
        (lambda session: session.exclude([True, False]), "mask with an entry for each row"),
        (lambda session: session.exclude((Y == 1).long()), "row numbers or a mask"),
        (lambda session: session.relabel([1], 4), "no class 4"),
        (lambda session: session.relabel([1], "thre"), "Did you mean 'three'"),
        (lambda session: session.relabel([1, 2], [0, 1, 2]), "3 labels for 2"),
        (lambda session: session.relabel([1, 2], pd.Series([0, 1])), "follows its index"),
        (lambda session: session.tag([1], " "), "a tag is a text"),
        (lambda session: session.tag([1], "two\nlines"), "one line"),
        (lambda session: session.add_column("label", Y), "own columns"),
        (lambda session: session.add_column("mine", [1, 2]), "has 2 values"),
        (lambda session: session.add_column("mine", X), "flat list"),
    ],
)
def test_a_bad_edit_is_explained_and_changes_nothing(edit, message):
    session = from_arrays(class_names=NAMES)
    before = session.samples
    with pytest.raises(ExplorerError, match=message):
        edit(session)
    pd.testing.assert_frame_equal(session.samples, before)
    assert (session.undo(), list(Path().glob("*.csv"))) == (None, [])


def test_continuous_labels_can_be_tagged_and_excluded_but_not_relabelled():
    inputs, _ = vectors()
    session = Session(mlp(classes=1), (inputs, inputs[:, 0]))
    with pytest.raises(ExplorerError, match="continuous"):
        session.relabel([0], 1)
    session.exclude([0])
    assert [label for _, label in session.corrected((inputs, inputs[:, 0]))] == inputs[1:, 0].tolist()


def test_added_columns_follow_their_index_and_can_be_replaced():
    session = from_arrays(metadata={"excluded": ["mine"] * 120})
    session.add_column("rank", pd.Series([1.0, 2.0], [9, 4]))
    assert session.samples["rank"].dropna().to_dict() == {4: 2, 9: 1}
    values = np.arange(120)
    session.add_column("rank", values)
    values[:] = 0
    session.exclude([3])
    assert session.samples.query("excluded")[["rank", "metadata_excluded"]].to_numpy().tolist() == [[3, "mine"]]


def test_the_magic_takes_the_file(shell):
    from_arrays(edits="my edits.csv").exclude([9])
    shell.user_ns.update(model=classifier(), X=X, Y=Y)
    shell.run_line_magic("load_ext", "explorer")
    session = shell.run_line_magic("explore", "model (X, Y) --method pca --edits my edits.csv")
    assert decisions(session) == {(9, "exclude", None)}
