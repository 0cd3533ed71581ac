"""The `explorer` command."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import explorer
from explorer.checkpoints.tensors import Stored
from explorer.cli import main
from tests.checkpoints.imitations import save_fairscale
from tests.checkpoints.models import assert_same, save, trained, weights


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in a folder that holds shards/, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    save_fairscale(tmp_path / "shards", 3, step=40)
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "explorer", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    assert all(name in result.stdout for name in ("demo", "inspect", "merge", "export"))
    assert not {"torch", "numpy", "tqdm"} & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_inspect_lists_the_tensors_without_reading_them(run, monkeypatch):
    monkeypatch.delattr(Stored, "fill")
    status, out, _ = run("inspect", "shards")
    lines = [line.split() for line in out.splitlines()]
    assert status == 0
    assert "fairscale" in out
    assert ["ranks", "3"] in lines
    assert ["saved", "at", "step", "40"] in lines
    assert ["weights.stem.weight", "float32", "(7,", "1,", "3,", "3)", "252", "B"] in lines


def test_names_from_a_file_cannot_drive_the_terminal(run, tmp_path):
    save(tmp_path / "a.pt", {"\x1b[2J": {"fc.weight": torch.ones(1)}})
    for text in (run("inspect", "a.pt")[1], run("inspect", "a.pt", "--key", "other")[2]):
        assert "\x1b" not in text
        assert "[2J" in text


@pytest.mark.parametrize(("name", "read"), [("new/out.safetensors", load_file), ("out.pt", torch.load)])
def test_merge_writes_a_file_that_the_plain_libraries_read(run, name, read):
    status, out, err = run("merge", "shards", name)
    assert (status, name in out, "100%" in err) == (0, True, True)
    assert_same(read(name), weights())


def test_merge_keeps_every_dtype(run, tmp_path):
    dtypes = (torch.bool, torch.float64, torch.bfloat16, torch.int8, torch.int64)
    state = {f"{dtype}.weight": torch.arange(3).to(dtype) for dtype in dtypes} | {"a.none": torch.ones(0, 2)}
    run("merge", save(tmp_path / "a.pt", state), "out.safetensors")
    assert_same(load_file("out.safetensors"), state)


def test_merge_overwrites_only_when_told_and_never_its_input(run, tmp_path):
    (tmp_path / "out.pt").write_text("mine")
    status, _, err = run("merge", "shards", "out.pt")
    assert (status, "--overwrite" in err, (tmp_path / "out.pt").read_text()) == (1, True, "mine")
    assert run("merge", "shards", "out.pt", "--overwrite")[0] == 0
    assert_same(torch.load("out.pt"), weights())
    assert "being merged" in run("merge", "shards", "shards/shard1.pt", "--overwrite")[2]


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [(KeyboardInterrupt(), 130, ""), (OSError(errno.ENOSPC, "No space"), 1, "No space")],
)
def test_a_merge_that_stops_leaves_the_old_file_and_nothing_else(run, tmp_path, monkeypatch, failure, status, message):
    def fail(descriptor):
        raise failure

    (tmp_path / "out.safetensors").write_text("mine")
    monkeypatch.setattr(os, "fsync", fail)
    result = run("merge", "shards", "out.safetensors", "--overwrite")
    assert (result[0], message in result[2], "Traceback" in result[2]) == (status, True, False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.safetensors", "shards"]
    assert (tmp_path / "out.safetensors").read_text() == "mine"


@pytest.mark.parametrize("factory", ["tests.checkpoints.models:Net", "my_factory:build", "my_factory.py:build"])
def test_merge_splits_flat_parameters_with_a_models_factory(run, tmp_path, factory):
    model = trained()
    flat = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
    save(tmp_path / "flat.pt", {"_flat_param": flat, **dict(model.named_buffers())})
    (tmp_path / "my_factory.py").write_text("from tests.checkpoints.models import trained as build")
    assert "--model" in run("merge", "flat.pt", "out.safetensors")[2]
    assert run("merge", "flat.pt", "out.safetensors", "--model", factory)[0] == 0
    assert_same(load_file("out.safetensors"), weights())


def test_merge_takes_a_key_and_new_prefixes(run, tmp_path):
    save(tmp_path / "a.pt", {"model": weights(1, "trunk."), "ema": weights(2, "trunk.")})
    assert "--key" in run("merge", "a.pt", "out.pt")[2]
    run("merge", "a.pt", "out.pt", "--key", "ema", "--rename", "trunk=")
    assert_same(torch.load("out.pt"), weights(2))


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["inspect", "nothing.pt"], "nothing.pt"),
        (["merge", "shards", "out.txt"], ".safetensors"),
        (["merge", "shards", "shards/shard0.pt/out.pt"], "Cannot write"),
        (["merge", "shards", "out.pt", "--model", "Net"], "MODULE:FACTORY"),
        (["merge", "shards", "out.pt", "--model", "no_such_module:Net"], "no_such_module"),
        (["merge", "shards", "out.pt", "--model", "builtins:dict"], "torch.nn.Module"),
        (["export", "nothing", "out.html"], "nothing"),
        (["demo", "--data", "nothing"], "nothing"),
    ],
)
def test_bad_input_gets_one_plain_message(run, arguments, word):
    status, _, err = run(*arguments)
    assert (status, err.count("\n"), err.startswith("explorer: "), word in err) == (1, 1, True, True)


def test_demo_gets_its_options(run, monkeypatch):
    calls = []
    monkeypatch.setattr("explorer.demo.run", lambda data, out, epochs: calls.append((data, str(out), epochs)))
    run("demo")
    run("demo", "--data", "mnist", "--out", "here", "--epochs", "2")
    assert calls == [("digits", "explorer-demo", None), ("mnist", "here", 2)]


def test_export_writes_the_chosen_layers_of_a_saved_session(run, tmp_path):
    points = np.random.default_rng(0).normal(size=(200, 4))
    explorer.Session.from_arrays({"first": points, "second": points**2}).save("session")
    result = run("export", "session", "one.html", "--layers", "first", "--methods", "pca")
    run("export", "session", "both.html", "--layers", "first", "second", "--methods", "pca")
    assert result[:2] == (0, "Wrote one.html\n")
    assert (tmp_path / "one.html").stat().st_size < (tmp_path / "both.html").stat().st_size
    assert "thrid" in run("export", "session", "none.html", "--layers", "thrid")[2]
