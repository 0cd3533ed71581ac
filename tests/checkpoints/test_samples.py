"""The 33 layouts of one network that lie beside the checkout, several written by libraries not installed here."""

import json
import runpy

import pytest
import torch
from safetensors.torch import load_file

from explorer import Checkpoint, load_checkpoint, read_checkpoint
from explorer.checkpoints.inspection import describe
from explorer.checkpoints.merging import merge
from tests.checkpoints.models import assert_same


@pytest.fixture(scope="module")
def samples(shared):
    folder = shared / "checkpoints"
    listed = json.loads((folder / "MANIFEST.json").read_text())["fixtures"]
    assert len(listed) == 33
    return folder, listed, runpy.run_path(str(folder / "tiny_model.py"))["TinyNet"]


@pytest.mark.parametrize("number", range(33))
def test_every_sample_loads_reads_and_merges_bit_for_bit(samples, number, tmp_path):
    folder, listed, network = samples
    sample = listed[number]
    path = folder / sample["path"]
    checkpoint = Checkpoint(path, rename={"trunk.": "", "heads.0.": "head."} if "vissl" in path.name else None)
    dtype = torch.bfloat16 if "bf16" in path.name else torch.float32
    reference = load_file(folder / "reference.safetensors")
    expected = {name: value.to(dtype) if value.is_floating_point() else value for name, value in reference.items()}

    with torch.device("meta"):
        hollow = network().to(dtype)
    for model in (network().to(dtype), hollow):
        report = load_checkpoint(model, checkpoint)
        assert_same(model, expected)
    assert report.ranks == (sample["world_size"] if path.is_dir() else 1)
    assert hollow.head.fc3.weight is hollow.head.fc2.weight
    assert_same(read_checkpoint(checkpoint, model=network()), expected)
    assert f"ranks       {report.ranks}\n" in describe(checkpoint)

    merge(checkpoint, tmp_path / "out.safetensors", model=network() if sample["needs_model_to_rebuild"] else None)
    merged = {name.removeprefix("model."): value for name, value in load_file(tmp_path / "out.safetensors").items()}
    assert_same(merged, {name: value for name, value in expected.items() if name not in sample["absent_keys"]})

    for file in (report.files[0], report.files[-1]):
        assert_same(read_checkpoint(file, model=network(), rename=checkpoint.rename), expected)
