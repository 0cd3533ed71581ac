"""A trainer may write a checkpoint while it is read. That is an error, and never a crash or a mix of two saves."""

import itertools
import json
import os
import shutil
import zlib
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch import nn

from explorer import Checkpoint, load_checkpoint, read_checkpoint
from explorer.base.errors import CheckpointError
from explorer.checkpoints.files import File, Reader
from explorer.checkpoints.inspection import describe
from explorer.checkpoints.merging import merge
from tests.checkpoints.models import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def state(value):
    return {"weight": torch.full((40, 40), value), "bias": torch.full((40,), value)}


def write_parts(values, folder):
    for name, tensor in values.items():
        save_file({name: tensor}, folder / f"{name}.safetensors")
    index = {"weight_map": {name: f"{name}.safetensors" for name in values}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


WRITERS = {
    "zip": lambda values, folder: torch.save(values, folder / "last.pt"),
    "legacy": lambda values, folder: torch.save(values, folder / "last.pt", _use_new_zipfile_serialization=False),
    "safetensors": lambda values, folder: save_file(values, folder / "last.safetensors"),
    "parts": write_parts,
    "distributed": lambda values, folder: dcp.save(values, checkpoint_id=folder),
}


def load(folder):
    load_checkpoint(model := nn.Linear(40, 40), folder)
    return model.state_dict()


def merged(folder):
    (out := folder.with_name("out.safetensors")).unlink(missing_ok=True)
    try:
        merge(Checkpoint(folder), out)
    except CheckpointError:
        assert not out.exists()
        raise
    return load_file(out)


def inspect(folder):
    assert "(40, 40)" in describe(Checkpoint(folder))


def overwrite(folder, new):
    """In place, and with the modification time put back."""
    for path in folder.iterdir():
        before = path.stat()
        with path.open("r+b") as file:
            file.write((new / path.name).read_bytes())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(folder, new):
    for path in folder.iterdir():
        os.truncate(path, 0)


def after_each_read(monkeypatch, action):
    fill = Reader._fill
    monkeypatch.setattr(Reader, "_fill", lambda *arguments: (fill(*arguments), action()))


@pytest.mark.parametrize("change", [overwrite, truncate])
@pytest.mark.parametrize("call", [load, read_checkpoint, merged, inspect])
@pytest.mark.parametrize("layout", WRITERS)
def test_a_change_after_any_read_is_an_error_or_gives_one_save(tmp_path, monkeypatch, layout, call, change):
    old, new, folder = (tmp_path / name for name in ("old", "new", "run"))
    for value, place in ((1.0, old), (2.0, new)):
        place.mkdir()
        WRITERS[layout](state(value), place)
        for path in place.iterdir():
            os.utime(path, (0, 0))
    reads_left, refused = 0, 0

    def trainer():
        nonlocal reads_left
        reads_left -= 1
        if reads_left == 0:
            change(folder, new)

    after_each_read(monkeypatch, trainer)
    shutil.copytree(old, folder)
    call(folder)
    # The last reads are the ones that fetch the weights.
    for moment in range(max(1, -reads_left - 5), -reads_left + 1):
        shutil.copytree(old, folder, dirs_exist_ok=True)
        reads_left = moment
        try:
            found = call(folder)
        except CheckpointError:
            refused += 1
        else:
            if found is not None:
                assert_same(found, state(found["bias"][0].item()))
    assert refused


def test_a_write_that_the_timestamps_do_not_show_is_noticed(tmp_path, monkeypatch):
    save_file(state(1.0), path := tmp_path / "last.safetensors")
    os.utime(path, (2**32, 2**32))
    first_seen = File.at(path)
    monkeypatch.setattr(File, "at", lambda path: first_seen)
    values = itertools.count(2.0)

    def trainer():
        with path.open("r+b") as file:
            file.seek(-1640 * 4, os.SEEK_END)
            file.write(torch.full((1640,), next(values)).numpy().tobytes())

    after_each_read(monkeypatch, trainer)
    with pytest.raises(CheckpointError, match=r"changed while.*partly overwritten"):
        load_checkpoint(nn.Linear(40, 40), path)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_checksums_are_verified_without_mapping_the_file(tmp_path, monkeypatch):
    torch.save(state(1.0), path := tmp_path / "last.pt")
    crc32, mapped = zlib.crc32, []

    def watched(*arguments):
        mapped.append(str(path) in Path("/proc/self/maps").read_text())
        return crc32(*arguments)

    monkeypatch.setattr(zlib, "crc32", watched)
    assert_same(read_checkpoint(path), state(1.0))
    assert mapped and not any(mapped)


def test_a_file_that_changes_while_it_is_unpickled_is_refused(tmp_path):
    class Touch:
        def __reduce__(self):
            return os.utime, (str(tmp_path / "last.pt"), (0, 0))

    torch.save({"model": nn.Linear(2, 2), "hook": Touch()}, tmp_path / "last.pt")
    with pytest.raises(CheckpointError, match="changed while"):
        read_checkpoint(tmp_path / "last.pt", allow_pickle=True)
