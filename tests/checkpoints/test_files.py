"""Single files, and the layouts of Hugging Face, fairscale and DeepSpeed."""

import argparse
import collections
import dataclasses
import json
import os
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model

from explorer import ExplorerError, read_checkpoint
from tests.checkpoints.fuzzing import rezip
from tests.checkpoints.imitations import fairscale_rank, save_deepspeed, save_fairscale
from tests.checkpoints.models import (
    Net,
    assert_loads,
    assert_refused,
    assert_same,
    needs_recent_torch,
    save,
    trained,
    weights,
)

FORMATS = {
    "zip": {},
    "protocol 5": {"pickle_protocol": 5},
    "legacy": {"_use_new_zipfile_serialization": False},
    "legacy protocol 4": {"_use_new_zipfile_serialization": False, "pickle_protocol": 4},
}


@dataclasses.dataclass
class TrainState:
    model: dict
    epoch: int


def adam():
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(2, 1, 4, 4)).sum().backward()
    optimizer.step()
    return optimizer.state_dict()


@pytest.mark.parametrize(
    "envelope",
    [
        lambda state: state,
        lambda state: {"model_state_dict": state, "opt": adam(), "loss": torch.tensor(0.1), "epoch": np.int64(3)},
        lambda state: {"state_dict": state, "args": argparse.Namespace(lr=np.float32(0.1), mean=np.ones(3), s={1, 2})},
        lambda state: {"run": {"anything": state}, "rng_state": {"cpu": torch.get_rng_state()}},
        lambda state: {"net": state, "criterion": {"weight": torch.ones(5)}},
        lambda state: {"model": state, "state_dict": state},
        lambda state: {"model": state, **adam()},
        lambda state: {"model": {f"module._orig_mod.{name}": value for name, value in state.items()}},
        lambda state: (state, adam(), 3),
        lambda state: TrainState(state, 3),
        lambda state: collections.defaultdict(list, state),
        lambda state: {name: torch.nn.Parameter(value, requires_grad=False) for name, value in state.items()},
    ],
)
@pytest.mark.parametrize("format", FORMATS)
def test_the_weights_are_found_in_any_envelope(tmp_path, envelope, format):
    path = save(tmp_path / "any name", envelope(weights()), **FORMATS[format])
    assert_loads(path)
    assert_same(read_checkpoint(path), weights())


@pytest.mark.parametrize("format", ["zip", "legacy"])
def test_dtypes_and_views_come_back_as_saved(tmp_path, format):
    base = torch.arange(120.0).view(2, 3, 4, 5)
    state = {
        f"as.{dtype}": base.to(dtype) for dtype in (torch.bfloat16, torch.half, torch.bool, torch.int8, torch.cdouble)
    }
    state |= {
        "view.transposed": base.transpose(0, 3),
        "view.sliced": base[1, ::2, 1:],
        "view.expanded": base[0, 0, 0].expand(3, 5),
        "view.channels_last": base.contiguous(memory_format=torch.channels_last),
        "view.scalar": base[1, 1, 1, 1],
        "view.empty": torch.empty(0, 4),
    }
    assert_same(read_checkpoint(save(tmp_path / "views.pt", state, **FORMATS[format])), state)


@needs_recent_torch
def test_float8_keeps_its_bits(tmp_path):
    state = {"fc.weight": torch.linspace(-2, 2, 9).to(torch.float8_e4m3fn)}
    save_file(state, tmp_path / "a.safetensors")
    for path in (tmp_path / "a.safetensors", save(tmp_path / "a.pt", state)):
        read = read_checkpoint(path)["fc.weight"]
        assert read.dtype == torch.float8_e4m3fn
        assert torch.equal(read.float(), state["fc.weight"].float())


def test_a_file_written_on_cuda_opens_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    path = save(tmp_path / "cuda.pt", weights())
    assert b"cuda:3" in path.read_bytes()
    assert_loads(path)


def test_an_archive_that_was_zipped_again_opens(tmp_path):
    path = save(tmp_path / "model.pt", weights())
    path.write_bytes(rezip(path.read_bytes(), compression=zipfile.ZIP_DEFLATED))
    assert_loads(path)


@needs_recent_torch
def test_an_archive_without_checksums_opens(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        path = save(tmp_path / "model.pt", weights())
    finally:
        torch.serialization.set_crc32_options(True)
    assert_loads(path)


def test_one_flipped_bit_in_the_last_weight_is_caught_before_the_first_is_loaded(tmp_path):
    path = save(tmp_path / "model.pt", weights())
    data = bytearray(path.read_bytes())
    data[data.index(weights()["out.bias"].numpy().tobytes())] ^= 1
    path.write_bytes(data)
    assert_refused(path, "model.pt", "checksum")


@pytest.mark.parametrize("format", ["zip", "legacy"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_named(tmp_path, format, share):
    path = save(tmp_path / "model.pt", weights(), **FORMATS[format])
    os.truncate(path, int(path.stat().st_size * share))
    assert_refused(path, "model.pt", "damaged")


def test_what_is_not_a_checkpoint_is_explained(tmp_path):
    (tmp_path / "notes.pt").write_text("hello")
    (tmp_path / "pointer.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe.pt")
    assert_refused(tmp_path / "notes.pt", "notes.pt", "no checkpoint")
    assert_refused(tmp_path / "pointer.pt", "git lfs pull")
    assert_refused(tmp_path / "arrays.npz", "not one from torch.save")
    assert_refused(tmp_path / "empty", "no checkpoint")
    assert_refused(tmp_path / "pipe.pt", "regular file")
    assert_refused(tmp_path / "note.pt", "does not exist", "notes.pt")
    assert_refused(tmp_path / "*.ckpt", "matches")
    assert_refused("s3://bucket/model.pt", "Download")
    assert_refused(weights(), "path", "dict")
    assert_refused(save(tmp_path / "optimizer.pt", adam()), "no model weights", "optimizer")
    assert_refused(save(tmp_path / "tensor.pt", torch.ones(3)), "lone tensor")
    assert_refused(save(tmp_path / "meta.pt", Net().to("meta").state_dict()), "meta device")


def test_a_path_may_hold_spaces_brackets_and_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save(tmp_path / "my runs [é]/epoch=1 [best].pt", weights())
    assert_loads("~/my runs [é]/epoch=1 [best].pt")
    assert_loads("~/my runs [é]")


def test_safetensors_restores_the_tied_name_that_it_dropped(tmp_path):
    save_model(trained(), tmp_path / "weights.bin")
    assert_loads(tmp_path)
    assert_same(read_checkpoint(tmp_path), weights())


def save_parts(folder, suffix, write):
    state, homes = {name: value.clone() for name, value in weights().items()}, {}
    for part in range(3):
        file = f"model-{part + 1:05}-of-00003.{suffix}"
        write(dict(list(state.items())[part::3]), folder / file)
        homes |= dict.fromkeys(list(state)[part::3], file)
    index = folder / f"model.{suffix}.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": homes}))
    return index


@pytest.mark.parametrize(("suffix", "write"), [("safetensors", save_file), ("bin", torch.save)])
@pytest.mark.parametrize("with_index", [True, False])
def test_numbered_parts_load_together_and_a_missing_one_is_named(tmp_path, suffix, write, with_index):
    index = save_parts(tmp_path, suffix, write)
    if not with_index:
        index.unlink()
    for path in (tmp_path, *tmp_path.iterdir()):
        assert_loads(path)
    (tmp_path / f"model-00003-of-00003.{suffix}").unlink()
    assert_refused(tmp_path, f"model-00003-of-00003.{suffix}", "missing", strict=False)


@pytest.mark.parametrize(
    ("home", "word"), [("../model.safetensors", "outside"), ("model-00002-of-00003.safetensors", "stem.weight")]
)
def test_a_false_index_is_refused(tmp_path, home, word):
    index = save_parts(tmp_path, "safetensors", save_file)
    content = json.loads(index.read_text())
    content["weight_map"]["stem.weight"] = home
    index.write_text(json.dumps(content))
    assert_refused(tmp_path, index.name, word)


@pytest.mark.parametrize(("world", "name"), [(1, "a{}.pt"), (2, "shard{}.pt"), (12, "{}.bin"), (3, "{}_step_5.pt")])
def test_fairscale_shards_join_in_the_order_of_their_numbers(tmp_path, world, name):
    files = save_fairscale(tmp_path, world, name)
    assert assert_loads(files[-1]).ranks == world
    assert_same(read_checkpoint(tmp_path), weights())


@pytest.mark.parametrize("rank", [0, 2, 3])
def test_a_missing_fairscale_rank_is_named(tmp_path, rank):
    save_fairscale(tmp_path, 4)[rank].unlink()
    assert_refused(tmp_path, "4 ranks", f"rank {rank}")


def test_fairscale_shards_that_cannot_be_ordered_or_trusted_are_refused(tmp_path):
    for rank, name in enumerate(["b.pt", "a.pt"]):
        save(tmp_path / "unnumbered" / name, fairscale_rank(rank, 2))
    assert_refused(tmp_path / "unnumbered", "shard0.pt, shard1.pt")
    for rank in range(4):
        save(tmp_path / f"reversed/shard{3 - rank}.pt", fairscale_rank(rank, 4))
    assert_refused(tmp_path / "reversed", "misnumbered")
    save_fairscale(tmp_path / "mixed", 2, iteration=1)
    save(tmp_path / "mixed/shard1.pt", fairscale_rank(1, 2) | {"iteration": 2})
    assert_refused(tmp_path / "mixed", "different runs", "iteration")
    assert_refused(save(tmp_path / "bare.pt", fairscale_rank(0, 2)["weights"]), "local_metadata_dict")


def test_a_vissl_list_gives_the_order_and_stays_inside_its_folder(tmp_path):
    names = ["z.torch", "a.torch"]
    for rank, name in enumerate(names):
        save(tmp_path / name, fairscale_rank(rank, 2))
    save(tmp_path / "list.torch", {"type": "shard_list", "shards": names})
    (tmp_path / "checkpoint.torch").symlink_to("list.torch")
    assert_loads(tmp_path)
    assert_refused(save(tmp_path / "x/list.torch", {"type": "shard_list", "shards": ["../z.torch"]}), "outside")
    (tmp_path / "a.torch").unlink()
    assert_refused(tmp_path / "list.torch", "rank 1", "a.torch")


@pytest.mark.parametrize(("stage", "world"), [(2, 2), (3, 1), (3, 3), (3, 11)])
def test_deepspeed_with_groups_and_frozen_parameters(tmp_path, stage, world):
    folder = save_deepspeed(tmp_path / "global_step1", stage, world)
    assert assert_loads(tmp_path).ranks == world
    assert_loads(min(folder.iterdir()))
    assert_same(read_checkpoint(tmp_path), weights())


def test_deepspeeds_latest_file_chooses_among_its_folders(tmp_path):
    save_deepspeed(tmp_path / "global_step1", 3, 2, seed=1)
    save_deepspeed(tmp_path / "global_step2", 3, 2, seed=2)
    assert_refused(tmp_path, "global_step1", "global_step2")
    (tmp_path / "latest").write_text("global_step2")
    assert_loads(tmp_path, weights(2))


@pytest.mark.parametrize("pattern", ["*rank_1_*optim_states.pt", "*rank_1_*model_states.pt"])
def test_a_missing_or_truncated_zero3_file_is_named(tmp_path, pattern):
    (file,) = save_deepspeed(tmp_path, 3, 3).glob(pattern)
    os.truncate(file, 500)
    assert_refused(tmp_path, file.name)
    file.unlink()
    assert_refused(tmp_path, "3 ranks", "rank 1")


def test_deepspeed_with_tensor_parallelism_is_refused(tmp_path):
    file = save_deepspeed(tmp_path, 2, 1) / "mp_rank_00_model_states.pt"
    save(file, torch.load(file) | {"mp_world_size": 2})
    with pytest.raises(ExplorerError, match="tensor-parallel"):
        read_checkpoint(tmp_path)
