"""The cache is reused when nothing changed, and never otherwise."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import datasets, transforms

from explorer import ExplorerError, Session
from explorer.store import Cache, CacheMemo
from explorer.store.staging import _GrowingArray
from tests.models import Lazy, RowCounter, assert_rows, mlp, vectors

X, Y = vectors(500)
PROBED = 20
"""More rows than the probes run, and far fewer than a pass."""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def kernel(code):
    start = "import os, signal, torch, explorer\nfrom tests.models import *\nX, Y = vectors(500)\n"
    return subprocess.Popen(
        [sys.executable, "-c", start + code], cwd=Path(__file__).parents[2], stderr=subprocess.DEVNULL
    )


def test_two_kernels_share_a_cache_and_a_killed_one_leaves_nothing_complete(cache):
    sharing = [
        kernel("assert_rows(explorer.Session(mlp(), (X, Y)).activations('2:input'), mlp()[:2](X))") for _ in "ab"
    ]
    killed = kernel(
        "model = mlp(seed=5)\n"
        "model.register_forward_hook(lambda m, x, y: os.kill(os.getpid(), signal.SIGKILL) if len(y) == 244 else None)\n"
        "explorer.Session(model, (X, Y))"
    )
    assert [process.wait(300) for process in (*sharing, killed)] == [0, 0, -signal.SIGKILL]

    counter = RowCounter(model := mlp())
    session = Session(model, (X, Y))
    rows = session.activations("2:input")
    assert counter.take() < PROBED
    assert_rows(rows, model[:2](X))

    counter = RowCounter(model := mlp(seed=5))
    session = Session(model, (X, Y))
    assert counter.take() >= 500
    assert_rows(session.activations("2"), model(X))
    assert not list(cache.rglob(".explorer-partial-*/"))


def test_a_second_look_and_other_annotations_run_no_pass():
    counter = RowCounter((model := mlp())[0])
    session = Session(model, (X, Y))
    session.activations("0", pool="max")
    counter.take()
    session.activations("0", pool="max")
    assert counter.take() == 0
    assert Session(model, (X, Y), class_names=list("abc"), metadata={"n": range(500)}).samples["label_name"][1] == "b"
    assert counter.take() < PROBED


def test_a_data_set_that_counts_its_reads_is_still_the_same_data():
    class Counted(Lazy):
        def __getitem__(self, index):
            self.reads += 1
            return X[index]

    data = Counted(500, None)
    data.reads = 0
    Session(mlp(), data)
    before = data.reads
    Session(mlp(), data)
    assert data.reads - before < 100


def test_one_changed_weight_or_value_gets_new_rows():
    model, x = mlp(), X.clone()
    Session(model, x)
    x[317, 2] += 1
    assert_rows(Session(model, x).activations("2"), model(x))
    data = Lazy(500, lambda at: x[at])
    Session(model, data)
    x[318, 2] += 1
    assert_rows(Session(model, data).activations("2"), model(x))
    model[2].bias.data[0] += 1
    assert_rows(Session(model, data).activations("2"), model(x))


def test_code_that_differs_for_one_rare_item_gets_new_rows():
    model, x = mlp(), X.clone()
    x[317] = 50
    for forward in (lambda m, b: m(b.clamp(max=10)), lambda m, b: m(b.clamp(max=20))):
        assert_rows(Session(model, x, forward=forward).activations("2"), forward(model, x))
    for top in (10, 20):
        clamped = nn.Sequential(nn.Hardtanh(-top, top), model)
        assert_rows(Session(clamped, x).activations("1.2"), clamped(x))


def test_settings_that_no_hash_can_reach_are_caught_by_running_a_few_items(monkeypatch):
    model = mlp()
    data = Lazy(500, lambda at: X[at] + int(os.getenv("SHIFT")))

    def forward(model, batch):
        return model(batch * int(os.getenv("SCALE")))

    for shift, scale in ((0, 1), (1, 1), (1, 2)):
        monkeypatch.setenv("SHIFT", str(shift))
        monkeypatch.setenv("SCALE", str(scale))
        session = Session(model, data, forward=forward)
        assert_rows(session.activations("2"), model((X + shift) * scale))
    monkeypatch.setenv("SCALE", "3")
    with pytest.raises(ExplorerError, match="refresh"):
        session.activations("2:input")


def test_each_pooling_function_has_its_own_rows():
    model = mlp()
    session = Session(model, X)
    for width in (2, 3):
        assert_rows(session.activations("0", pool=lambda x, width=width: x[:, :width]), model[0](X)[:, :width])
        assert_rows(Session(model, X, pool=lambda x, width=width: x * width).activations("0"), model[0](X) * width)


def test_a_changed_file_of_an_image_folder_is_noticed(tmp_path):
    (folder := tmp_path / "images" / "all").mkdir(parents=True)
    for at in range(100):
        Image.new("L", (2, 2), at).save(folder / f"{at:03}.png")
    data = datasets.ImageFolder(folder.parent, transforms.ToTensor())
    Session(nn.Flatten(), data)
    Image.new("L", (2, 2), 255).save(folder / "001.png")
    assert Session(nn.Flatten(), data).activations("(output)")[1, 0] == 1


def test_refresh_captures_what_the_checks_cannot_see(tmp_path):
    np.save(file := tmp_path / "x.npy", X.numpy())
    model, folder = mlp(), str(tmp_path)
    data = Lazy(500, lambda at: np.load(f"{folder}/x.npy", mmap_mode="r")[at].copy())
    session = Session(model, data)
    np.load(file, mmap_mode="r+")[1] = 9
    session.refresh()
    expected = model(torch.from_numpy(np.load(file)))
    assert_rows(session.activations("2"), expected)
    assert_rows(Session(model, data).activations("2"), expected)


def test_weights_that_change_under_a_session_are_never_mixed_with_the_old():
    model = mlp()
    session, old = Session(model, X, layers=["2"]), model(X)
    model[2].weight.data *= 2
    assert_rows(session.activations("2"), old)
    with pytest.raises(ExplorerError, match=r"weights changed.*refresh"):
        session.activations("0")
    session.refresh()
    assert_rows(session.activations("2"), model(X))
    assert_rows(session.activations("0"), model[0](X))


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_any_damaged_file_is_noticed_and_rebuilt(cache, damage):
    model = mlp()
    expected = Session(model, (X, Y), layers=["1"]).samples
    for position in range(len(files := sorted(cache.glob("*/*/*")))):
        newest = sorted(cache.glob("*/*/manifest.json"), key=lambda path: path.stat().st_mtime_ns)[-2:]
        path = sorted(file for manifest in newest for file in manifest.parent.iterdir())[position % len(files)]
        content = bytearray(path.read_bytes())
        content[-3] ^= 0x41
        path.unlink()
        if damage != "delete":
            path.write_bytes(content if damage == "flip" else content[: len(content) // 2])
        session = Session(model, (X, Y), layers=["1"])
        assert_rows(session.activations("1"), model[:2](X))
        assert session.samples.equals(expected)


def test_damage_under_a_living_session_is_rebuilt(cache):
    model = mlp()
    session = Session(model, X, layers=["1"])
    (path,) = [file for file in cache.glob("*/*/*.npy") if np.load(file).shape == (500, 8)]
    os.truncate(path, 300)
    assert_rows(session.activations("1"), model[:2](X))


def test_a_full_disk_leaves_nothing_behind(cache, monkeypatch):
    append = _GrowingArray.append

    def fill(array, rows):
        if len(rows) == 244:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(array, rows)

    with monkeypatch.context() as patch, pytest.raises(ExplorerError, match="No space left"):
        patch.setattr(_GrowingArray, "append", fill)
        Session(mlp(), X)
    assert size_of(cache) == 0
    assert_rows(Session(mlp(), X).activations("2"), mlp()(X))


def test_the_least_recently_used_goes_first_and_nothing_that_is_not_ours(cache, monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE_SIZE", "100kB")
    saved = Session.from_arrays({"e": X}).save(cache / "records-v1" / "mine")
    rows, memo = {"rows": np.zeros(10_000, np.float32)}, CacheMemo(Cache(), "0" * 32)
    memo.put("first", rows)
    note = next(cache.glob("*/0*-*")) / "notes.npy"
    note.write_text("mine")
    memo.put("second", rows)
    for at, manifest in enumerate(sorted(cache.glob("*/0*-*/manifest.json"), key=lambda path: path.stat().st_mtime_ns)):
        for path in manifest.parent.iterdir():
            os.utime(path, (at, at))
    assert memo.get("first") is not None
    memo.put("third", rows)
    assert memo.stored_keys() == ["first", "third"]
    memo.put("huge", {"rows": np.zeros(24_000, np.float32)})
    assert memo.stored_keys() == ["huge"]
    assert note.read_text() == "mine"
    assert_rows(Session.open(saved).activations("e"), X)


def test_a_session_outlives_the_eviction_of_its_rows(cache, monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE_SIZE", "700kB")
    sessions = [Session(mlp(seed=seed), (X, Y)) for seed in range(3)]
    assert size_of(cache) <= 720_000
    for seed, session in enumerate(sessions):
        assert_rows(session.activations("2"), mlp(seed=seed)(X))
        assert session.thumbnail(499).size == (32, 32)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_capture_that_cannot_fit_is_refused(cache, monkeypatch, streamed):
    monkeypatch.setenv("EXPLORER_CACHE_SIZE", "100 kB")
    counter = RowCounter(model := mlp())
    with pytest.raises(ExplorerError, match=r"needs \d+\.\d kB.*limit=.*layers=.*pool="):
        Session(model, iter(X.split(10)) if streamed else X)
    assert counter.take() < (150 if streamed else PROBED)
    assert size_of(cache) == 0


def test_a_cache_that_cannot_be_used_says_why(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(ExplorerError, match="cache="):
        Session(mlp(), X, cache=tmp_path / "file")
    monkeypatch.setenv("EXPLORER_CACHE_SIZE", "lots")
    with pytest.raises(ExplorerError, match="EXPLORER_CACHE_SIZE is 'lots'"):
        Session(mlp(), X)
