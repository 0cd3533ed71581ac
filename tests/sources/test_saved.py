import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from explorer import ExplorerError, Session
from tests.models import ConvNet, assert_rows, mlp, pictures, vectors

X, Y = vectors()
METADATA = {
    "name": ["</script>", None, *"abcdefghijklmnopqrstu"],
    "when": pd.date_range("2020-01-01", periods=23),
    "kind": pd.Categorical(list("xy") * 11 + ["x"]),
}


@pytest.mark.parametrize(
    "labels", [Y, Y.where(Y > 0, -1), list("abc" * 8)[:23], (X[:, :3] > 0).float(), X[:, :3], None], ids=range(6)
)
def test_a_moved_folder_opens_with_everything(tmp_path, labels):
    session = Session(ConvNet(classes=3), pictures(23), labels=labels, metadata=METADATA)
    session.activations("fc:input")
    session.activations("conv", pool="max")
    session.save(tmp_path / "here")
    opened = Session.open(shutil.move(tmp_path / "here", tmp_path / "over there"))
    pd.testing.assert_frame_equal(opened.samples, session.samples)
    pd.testing.assert_frame_equal(opened.summary(), session.summary())
    assert opened.samples.attrs == session.samples.attrs
    assert {"conv", "global_pool", "fc:input", "fc"} <= set(opened.layers)
    for layer in opened.layers:
        np.testing.assert_array_equal(opened.activations(layer), session.activations(layer))
    np.testing.assert_array_equal(opened.activations("conv", pool="max"), session.activations("conv", pool="max"))
    assert opened.thumbnail(22) == session.thumbnail(22)


def test_layouts_travel_with_the_folder_and_it_opens_without_torch(tmp_path):
    session = Session(mlp(), (X, Y))
    np.save(tmp_path / "pca.npy", session.project("1", "pca"))
    session.save(tmp_path / "saved")
    code = (
        "import sys, numpy, explorer\n"
        "layout = explorer.Session.open('saved', cache='empty').project('1', 'pca')\n"
        "assert (layout == numpy.load('pca.npy')).all() and 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        check=True,
    )
    assert not (tmp_path / "empty").exists()


def test_what_was_not_saved_is_explained(tmp_path):
    opened = Session.open(Session(mlp(), X).save(tmp_path / "s", layers=["1"]))
    assert opened.layers == ["1"]
    with pytest.raises(ExplorerError, match="was not saved"):
        opened.activations("0")
    with pytest.raises(ExplorerError, match="no model to capture"):
        opened.activations("1", pool="max")


def test_saving_replaces_a_session_and_nothing_else(tmp_path):
    Session(mlp(), X).save(folder := tmp_path / "s")
    (folder / "notes.txt").write_text("mine")
    Session(mlp(seed=1), X).save(folder)
    Session.open(folder).save(folder)
    assert_rows(Session.open(folder).activations("2"), mlp(seed=1)(X))
    assert (folder / "notes.txt").read_text() == "mine"
    for target in (tmp_path, folder / "notes.txt"):
        with pytest.raises(ExplorerError, match="new or empty folder"):
            Session(mlp(), X).save(target)


def test_a_newer_format_is_neither_read_nor_replaced(tmp_path):
    session = Session.from_arrays({"e": X})
    path = session.save(tmp_path / "s") / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 4}))
    for attempt in (Session.open, session.save):
        with pytest.raises(ExplorerError, match=r"version 4.*Upgrade"):
            attempt(path.parent)


def test_damage_to_any_file_is_an_error_and_never_other_rows(tmp_path):
    folder = Session(mlp(), (X, Y), layers=["1"], cache=tmp_path / "cache").save(tmp_path / "s")
    names = json.loads((folder / "manifest.json").read_text())["files"]
    for path in [folder / file for file in ("manifest.json", *names.values())]:
        content = path.read_bytes()
        path.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
        with pytest.raises(ExplorerError, match=f"{path.name} is damaged"):
            opened = Session.open(folder)
            opened.activations("1"), opened.thumbnail(0)
        path.write_bytes(content)


def test_other_folders_are_refused(tmp_path):
    with pytest.raises(ExplorerError, match="no folder"):
        Session.open(tmp_path / "nowhere")
    with pytest.raises(ExplorerError, match="not a saved session"):
        Session.open(tmp_path)


def test_a_folder_of_sessions_opens_as_checkpoints_in_numeric_order(tmp_path):
    for epoch in (2, 10, 1):
        Session(mlp(seed=epoch), (X, Y)).save(tmp_path / f"epoch={epoch}")
    Session(mlp(), (X[:9], Y[:9])).save(tmp_path / "epoch=0")
    session = Session.open(tmp_path)
    assert session.checkpoints == ["epoch=0", "epoch=1", "epoch=2", "epoch=10"]
    assert_rows(session.activations("2"), mlp(seed=10)(X))
    assert_rows(session.at("epoch=2").activations("2"), mlp(seed=2)(X))
    with pytest.raises(ExplorerError, match="other items"):
        session.at("epoch=0")


def test_a_series_whose_latest_is_damaged_starts_at_the_one_before(tmp_path):
    for epoch in (1, 2):
        Session(mlp(seed=epoch), X).save(tmp_path / f"epoch={epoch}")
    next((tmp_path / "epoch=2").glob("*.npy")).unlink()
    with pytest.warns(UserWarning, match="since epoch=2 does not load"):
        session = Session.open(tmp_path)
    assert_rows(session.activations("2"), mlp(seed=1)(X))


def test_arrays_are_copied_and_checked():
    array = X.clone()
    session = Session.from_arrays({"a": array, "b": X.numpy().reshape(23, 2, 3)}, labels=Y, images=pictures(23))
    array += 1
    assert session.layers == ["a", "b"]
    assert_rows(session.activations("a"), X)
    assert_rows(session.activations("b"), X)
    np.testing.assert_allclose(np.asarray(session.thumbnail(3)), pictures(23)[3, 0] * 255, atol=0.51)
    for arrays, message in (({}, "at least one"), ({"a": X, "b": X[:2]}, "numbers of rows"), ({"a": ["x"]}, "numbers")):
        with pytest.raises(ExplorerError, match=message):
            Session.from_arrays(arrays)
    with pytest.raises(ExplorerError, match="empty"):
        Session.from_arrays({"a": torch.zeros(0, 3)})
