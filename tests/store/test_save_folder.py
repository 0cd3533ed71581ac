"""A save is whole or absent, whenever it is killed, and under Windows' rule for mapped files."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import explorer
from explorer import ExplorerError, Session, capture
from explorer.store import Cache
from tests.models import assert_rows, mlp, vectors

X, Y = vectors()
ROOT = Path(__file__).parents[2]
MAPS = Path("/proc/self/maps")

# Forks a saver for each change to the disk that a save makes, and kills it just before that change.
KILLER = """
import itertools, os, signal, sys
import explorer

place = sys.argv[1]
opened = explorer.Session.open(place + "/series")
savers = {
    "series": opened.save,
    "single": lambda folder: opened.save(folder, checkpoints="epoch=1"),
}
left = None

def count(event, arguments):
    global left
    if left is not None and event in ("os.rename", "os.mkdir", "os.rmdir") and "/killed/" in str(arguments[0]):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
for kind, save in savers.items():
    save(f"{place}/whole-{kind}")
    for moment in itertools.count():
        if not (child := os.fork()):
            left = moment
            save(f"{place}/killed/{kind}-{moment}")
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            assert status == 0
            break
"""


@pytest.fixture
def series(tmp_path):
    for epoch in (0, 1):
        torch.save(mlp(seed=epoch).state_dict(), tmp_path / f"epoch={epoch}.pt")
    return Session(mlp(), X, checkpoint=str(tmp_path / "*.pt"), layers="2").save(tmp_path / "series")


def unlisted(folder):
    """Whatever is in the folder that its manifests do not name."""
    manifest = json.loads((folder / "manifest.json").read_text())
    parts = [folder / part for _, part in manifest["facts"].get("checkpoints", ())]
    named = {*parts, *(folder / file for file in ("manifest.json", *manifest["files"].values()))}
    return [*(set(folder.iterdir()) - named), *(path for part in parts for path in unlisted(part))]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_killed_first_save_does_not_open_and_the_next_cleans_up(series, tmp_path):
    subprocess.run([sys.executable, "-c", KILLER, tmp_path], cwd=ROOT, check=True, timeout=300)
    unfinished = set()
    for number, folder in enumerate(sorted((tmp_path / "killed").iterdir())):
        kind = folder.name.partition("-")[0]
        try:
            opened = Session.open(folder)
        except ExplorerError as error:
            assert "unfinished save" in str(error)
            unfinished.add(kind)
        else:
            assert opened.checkpoints == {"series": ["epoch=0", "epoch=1"], "single": ["epoch=1"]}[kind]
            assert_rows(opened.activations("2"), mlp(seed=1)(X))
            continue
        if number % 8:
            Session.from_arrays({"2": mlp(seed=7)(X).detach()}).save(folder)
        else:
            explorer.capture(mlp(seed=7), X, folder, layers="2")
        assert_rows(Session.open(folder).activations("2"), mlp(seed=7)(X))
        assert unlisted(folder) == []
    assert unfinished == {"series", "single"}


def test_files_of_another_program_are_not_taken_for_an_unfinished_save(tmp_path):
    for name in (f"a/{'0' * 32}.json", f"b/checkpoint-{'0' * 32}/model.pt"):
        (path := tmp_path / name).parent.mkdir(parents=True)
        path.write_text("mine")
        with pytest.raises(ExplorerError, match="holds other files"):
            Session.from_arrays({"e": X}).save(tmp_path / name[0])
        assert path.read_text() == "mine"


def test_saves_at_the_same_time_leave_one_whole_series(series, tmp_path):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: Session.open(series).save(tmp_path / "both"), range(3)))
    assert_rows(Session.open(tmp_path / "both").at("epoch=0").activations("2"), mlp(seed=0)(X))
    assert unlisted(tmp_path / "both") == []


@pytest.fixture
def windows(monkeypatch):
    """Refuse to rename, replace or delete a file that this process has mapped."""
    if not MAPS.exists():
        pytest.skip("needs Linux's list of mapped files")

    def guarded(call):
        def guard(*paths, **options):
            if any(os.path.isabs(path) and os.fspath(path) in MAPS.read_text() for path in paths):  # noqa: PTH117
                raise PermissionError(13, "the file is being used by another process")
            return call(*paths, **options)

        return guard

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


def test_a_first_session_and_a_capture_rename_no_file_that_they_have_mapped(tmp_path, windows):
    with Session(mlp(), X, layers=["2"], cache=tmp_path / "cache") as session:
        assert_rows(session.activations("0"), mlp()[0](X))
        session.refresh()
        assert_rows(session.activations("2"), mlp()(X))
    capture(mlp(), X, tmp_path / "captured")
    assert_rows(Session.open(tmp_path / "captured").activations("2"), mlp()(X))


@pytest.mark.parametrize("checkpoints", [None, "epoch=1"])
def test_saving_over_mapped_files(series, tmp_path, windows, checkpoints):
    folder = Session.open(series).save(tmp_path / "saved", checkpoints=checkpoints)
    with Session.open(folder) as opened:
        opened.activations("2")
        opened.save(folder), opened.save(folder)
        assert_rows(Session.open(folder).activations("2"), mlp(seed=1)(X))
        Session.from_arrays({"e": X}).save(folder)
        assert_rows(Session.open(folder).activations("e"), X)
        assert_rows(opened.activations("2"), mlp(seed=1)(X))
        assert unlisted(folder)
    Session.open(series).save(folder)
    assert unlisted(folder) == []


def publish(cache, key, rows):
    with cache.staging() as staging:
        staging.append("rows", rows)
        return cache.publish(staging, key * 32, {}, {"rows": "rows"})


def test_a_mapped_cache_record_can_be_published_again(tmp_path, windows):
    cache, rows = Cache(tmp_path), np.arange(100.0)
    records = [publish(cache, "a", values) for values in (rows, rows, -rows)]
    assert [record.array("rows")[9] for record in (*records, cache.get("a" * 32))] == [9, 9, -9, -9]


def test_a_damaged_record_lets_go_of_its_mapping_to_be_rebuilt(tmp_path, windows):
    record = publish(cache := Cache(tmp_path), "a", rows := np.arange(100.0))
    with (record.folder / record.files["rows"]).open("ab") as file:
        file.write(b"x")
    with pytest.raises(ExplorerError, match="damaged"):
        record.array("rows")
    np.testing.assert_array_equal(publish(cache, "a", rows).array("rows"), rows)


def test_eviction_goes_on_past_a_record_that_is_mapped(tmp_path, windows, monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE_SIZE", "100kB")
    in_use = publish(cache := Cache(tmp_path), "a", np.ones(5000))
    publish(cache, "b", np.zeros(5000))
    cache.reserve(50_000, "a capture", "Use less")
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.npy")) <= 50_000
    assert in_use.array("rows").sum() == 5000
