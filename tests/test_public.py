"""What is promised to keep working: the names, and the first version's files."""

import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import explorer

SAMPLES = Path(__file__).parent / "samples"
CALLS = {
    "Session": "model data * checkpoint layers pool limit cache forward labels images task class_names metadata "
    "metadata_key batch_size device tokenizer edits preprocess",
    "Session.suspects": "self layer * checkpoints",
    "Session.explain": "self row * target like layer",
    "Session.describe": "self rows *",
    "Session.clusters": "self layer *",
    "Session.top_rows": "self layer unit k *",
    "Session.history": "self row *",
    "Session.locate": "self inputs layer method *",
    "Session.tokens": "self * limit where",
    "Session.compare": "self other *",
    "Session.corrected": "self dataset * split",
    "Session.open": "folder * cache",
    "Session.from_arrays": "arrays * labels images metadata metadata_key class_names cache",
    "Session.activations": "self layer * pool",
    "Session.project": "self layer method * n_components seed pool",
    "Session.neighbors": "self layer row k * metric pool",
    "Session.view": "self layer method * color",
    "Session.export_html": "self path * layers methods",
    "Session.export_tensorboard": "self logdir * layers step",
    "Session.save": "self folder * layers checkpoints",
    "load_checkpoint": "model path * key rename strict allow_pickle",
    "read_checkpoint": "path * model key rename allow_pickle",
    "Checkpoint": "path * key rename strict allow_pickle",
    "gather_state_dict": "model *",
    "capture": "model data folder * layers overwrite",
    "Monitor": "model * layers every metrics freeze log",
    "trace_inputs": "model batch *",
    "lightning.ExplorerCallback": "* layers data folder every_n_epochs html",
    "transformers.ExplorerCallback": "* layers data folder every_n_epochs html",
}


@pytest.mark.parametrize("name", CALLS)
def test_released_arguments_keep_their_names_and_places(name):
    call = explorer
    for part in name.split("."):
        call = getattr(call, part)
    positional, keywords = (part.split() for part in CALLS[name].split("*"))
    parameters = inspect.signature(call).parameters
    assert [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD] == positional
    assert set(keywords) <= set(parameters)


def test_no_public_name_is_also_a_submodule():
    modules = {path.stem for path in Path(explorer.__file__).parent.iterdir()}
    assert not modules & set(explorer.__all__)


def test_importing_and_asking_for_help_load_nothing_heavy():
    code = "import sys, explorer, explorer.cli; print({'numpy', 'torch', 'pandas', 'IPython'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_version_1_session_opens_whole(tmp_path):
    """It was saved from y = relu(x @ (epoch * I)) on x[i] = i + (0, 1, ..., 63) / 64 - 4, over two checkpoints."""
    session = explorer.Session.open(SAMPLES / "session-v1", cache=tmp_path / "cache")
    x = np.arange(12)[:, None] + np.arange(64) / 64 - 4
    assert session.checkpoints == ["epoch=1", "epoch=2"]
    np.testing.assert_array_equal(session.activations("1"), np.maximum(2 * x, 0))
    np.testing.assert_array_equal(session.at("epoch=1").activations("0"), x)
    samples = session.samples
    assert samples["label_name"].tolist() == ["even", "odd"] * 6
    assert samples["note"].tolist() == [f"row {row}" for row in range(12)]
    assert samples["prediction"].tolist() == [0] * 4 + [1] * 8
    np.testing.assert_allclose(np.asarray(session.thumbnail(5)).ravel(), (x[5] + 4) / (x.max() + 4) * 255, atol=0.51)
    assert session.summary().loc["0", "params"] == 64 * 64
    assert session.export_html(tmp_path / "view.html", methods=["pca"]).stat().st_size > 0


def test_a_session_of_patches_of_version_3_opens():
    session = explorer.Session.open(SAMPLES / "session-v3")
    assert session.activations("e").tolist() == np.arange(1, 25).reshape(8, 3).tolist()
    assert session.samples.loc[6, ["source_row", "grid_y", "grid_x", "label"]].tolist() == [1, 1, 0, "b"]
    assert session.thumbnail(6).size == (8, 8)
