"""Edits in saved sessions and in exports."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from explorer import Session
from explorer.cli import main
from tests.edits.cases import NAMES, TRUTH, WRONG, X, Y, classifier, decisions, explore, from_arrays, lines_in, losses

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "samples"


def test_a_saved_session_keeps_its_edits_columns_and_splits_without_their_file(tmp_path):
    for steps in (1, 25):
        torch.save(classifier(steps).state_dict(), f"step={steps}.pt")
    splits = {"train": (X[:80], Y[:80]), "val": (X[80:], Y[80:])}
    session = explore(splits, class_names=NAMES, checkpoint="step=*.pt")
    session.relabel(WRONG[:5], TRUTH[WRONG[:5]])
    session.exclude([100])
    session.tag([2], "café")
    session.add_column("ink", X.mean((1, 2, 3)))
    session.save("saved")
    expected = {name: session.at(name).samples for name in session.checkpoints}
    Path("edits.csv").unlink()

    opened = Session.open("saved")
    for name, samples in expected.items():
        pd.testing.assert_frame_equal(opened.at(name).samples, samples)
    opened.relabel(WRONG[5:], TRUTH[WRONG[5:]])
    assert_allclose(opened.at("step=1").samples["loss"], losses(X, TRUTH[:120], classifier(1)), atol=1e-5)
    assert len(lines_in()) == 8
    assert len(Session.open("saved").edits) == 7
    assert len(opened.corrected(splits["val"])) == 39
    opened.save("saved")
    assert decisions(Session.open("saved")) == decisions(opened)


def test_saving_over_edits_that_this_session_lacks_sets_them_aside():
    first = from_arrays()
    first.exclude([1, 2])
    first.save("saved")
    first.include([2])
    first.save("saved")
    assert not list(Path("saved").glob("*.csv"))
    with pytest.warns(UserWarning, match="held 1 edit that this session lacks"):
        from_arrays().save("saved")
    assert Session.open("saved").edits.empty
    assert decisions(Session.open("saved", edits="saved/earlier-edits.csv")) == {(1, "exclude", None)}


def test_a_given_file_takes_the_place_of_the_saved_edits_and_a_new_one_starts_from_them():
    session = from_arrays()
    session.exclude([1])
    session.save("saved")
    from_arrays(edits="other.csv").exclude([2])
    with pytest.warns(UserWarning, match="lacks 1 edit"):
        assert decisions(Session.open("saved", edits="other.csv")) == {(2, "exclude", None)}
    Session.open("saved", edits="new.csv").exclude([3])
    assert [line["item"] for line in lines_in("new.csv")] == ["1", "3"]


def test_only_a_session_with_edits_or_splits_needs_version_2():
    session = from_arrays()
    plain = session.save("plain")
    session.tag([0], "a")
    folders = plain, session.save("edited"), explore({"val": (X, Y)}).save("split")
    assert [json.loads((folder / "manifest.json").read_text())["version"] for folder in folders] == [1, 2, 2]


def test_a_version_1_session_can_be_edited_and_saved_again():
    session = Session.open(shutil.copytree(SAMPLES / "session-v1", "old"))
    session.relabel([1, 5], "even")
    session.save("old")
    samples = Session.open("old").at("epoch=2").samples
    assert samples["label"].tolist() == [0, 0, 0, 1, 0, 0, *[0, 1] * 3]
    # That version kept only the predicted class's probability.
    assert_allclose(samples["loss"][[1, 5]], [-np.log(samples["confidence"][1]), np.nan])


def test_a_version_2_session_opens_whole():
    """It was saved from logits = x[:2], on x[i] = (i / 4, 1, 0, 0) with labels i % 2: 8 rows of train and 4 of val."""
    session = Session.open(SAMPLES / "session-v2")
    x = np.stack([np.arange(12) / 4, np.ones(12)], 1)
    labels = [0, 0, 0, 1, 0, 1, 0, 1, 0, 1, 1, 1]
    samples = session.samples
    assert_allclose(session.activations("0"), x)
    assert samples["split"].tolist() == ["train"] * 8 + ["val"] * 4
    assert samples["label_name"].tolist() == [["even", "odd"][label] for label in labels]
    assert samples["original_label"].tolist() == [0, 1] * 6
    assert_allclose(samples["loss"], np.logaddexp(*x.T) - x[range(12), labels], atol=1e-6)
    assert samples["mine"].tolist() == list(range(100, 112))
    flags = {name: np.flatnonzero(samples[name]).tolist() for name in ("reviewed", "excluded", "tag_=café")}
    assert flags == {"reviewed": [1, 4, 10], "excluded": [11], "tag_=café": [0, 8]}
    with_file = Session.open(SAMPLES / "session-v2", edits=shutil.copy(SAMPLES / "edits-v1.csv", "edits.csv"))
    pd.testing.assert_frame_equal(with_file.samples, samples)


def test_a_saved_session_is_opened_edited_and_scored_without_torch():
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); import explorer\n"
        f"session = explorer.Session.open({str(SAMPLES / 'session-v2')!r})\n"
        "session.relabel([0], 'odd'), session.add_column('more', range(12)), session.edits, session.save('again')\n"
        "assert session.confusion().to_numpy().sum() == 11 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tensorboard_gets_the_new_labels_and_the_edits_as_columns():
    session = from_arrays(class_names=NAMES)
    session.relabel(WRONG, TRUTH[WRONG])
    session.exclude([7])
    (path,) = session.export_tensorboard("logs").glob("projector/metadata-*.tsv")
    table = pd.read_csv(path, sep="\t")
    assert table["label"].tolist() == [NAMES[label] for label in TRUTH[:120]]
    assert table["original_label"].tolist() == Y.tolist()
    assert table.query("excluded")["row"].tolist() == [7]


def test_the_command_exports_the_saved_edits_or_a_files(monkeypatch, capsys):
    session, seen = from_arrays(), []
    session.exclude([1])
    session.save("saved")
    session.exclude([2])
    export = Session.export_html

    def watched(self, *arguments, **options):
        seen.append(self.samples.query("excluded").index.tolist())
        return export(self, *arguments, **options)

    monkeypatch.setattr(Session, "export_html", watched)
    options = [], ["--edits", "edits.csv"], ["--edits", "edit.csv"]
    assert [main(["export", "saved", "out.html", "--methods", "pca", *each]) for each in options] == [0, 0, 1]
    assert seen == [[1], [1, 2]]
    assert "no file edit.csv" in capsys.readouterr().err
