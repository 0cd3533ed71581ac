"""Checkpoints that real runs of several ranks saved. One file, so that the runs happen once."""

import json
import os
import pickle
import random
import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file

from explorer import Checkpoint, ExplorerError, load_checkpoint, read_checkpoint
from explorer.checkpoints import find_series
from explorer.checkpoints.merging import merge
from tests.checkpoints.fuzzing import assert_loads_or_refuses, mutate, mutate_pickle_in_zip
from tests.checkpoints.models import Holder, Net, assert_loads, assert_refused, assert_same, weights

RANKS = {
    **dict.fromkeys(["sharded_ranks", "fsdp1_dtensor_ranks", "fsdp2_dtensor_ranks", "fsdp1_dcp", "fsdp2_dcp"], 3),
    **dict.fromkeys(["per_rank_metadata_dcp", "sliced", "last_axis_ranks", "replicated_ranks"], 3),
    **dict.fromkeys(["hsdp_ranks", "hsdp_dcp", "two_axes_ranks", "two_axes_dcp"], 4),
    **dict.fromkeys(["submesh_ranks", "outer_submesh_ranks", "hybrid_sharded_ranks"], 4),
    **dict.fromkeys(["lightning_sharded.ckpt", "lightning_parallel.ckpt", "fabric_sharded"], 2),
    **dict.fromkeys(["lightning_full.ckpt", "fabric_full.pt"], 1),
}
FLAT = [
    "flat_ranks",
    "flat_orig_ranks",
    "flat_mixed_ranks",
    "flat_prefixed_ranks",
    "flat_ignored_ranks",
    "flat_orig_ignored_ranks",
    "flat_dcp",
    "flat_orig_dcp",
]


@pytest.mark.parametrize("name", [*RANKS, *FLAT])
def test_loads_bit_for_bit_with_no_process_group(saved, name):
    assert assert_loads(saved / name).ranks == RANKS.get(name, 3)
    assert not torch.distributed.is_initialized()


@pytest.mark.parametrize("name", [*RANKS, *FLAT])
def test_fills_a_wrapped_model_on_the_meta_device(saved, name):
    with torch.device("meta"):
        model = Holder(backbone=Net())
    load_checkpoint(model, saved / name)
    assert_same(model.backbone, weights())


@pytest.mark.parametrize("name", RANKS)
def test_reads_without_a_model_under_the_names_that_were_saved(saved, name):
    assert_same(read_checkpoint(saved / name), weights(prefix="model." if "lightning" in name else ""))


@pytest.mark.parametrize("name", ["strided", "interleaved"])
def test_strided_shards_return_to_their_rows(saved, name):
    assert_same(read_checkpoint(saved / name), {"fc.weight": torch.arange(48.0).view(8, 6)})


@pytest.mark.parametrize(
    "path",
    [
        "sharded_ranks/rank2.pt",
        "sharded_ranks/rank*.pt",
        "fsdp2_dcp/__1_0.distcp",
        "fsdp2_dcp/.metadata",
        "fsdp2_dcp/*",
        "lightning_sharded.ckpt/meta.pt",
        "sliced/shard-00002-*",
    ],
)
def test_any_of_its_files_or_a_glob_stands_for_a_checkpoint(saved, path):
    assert_loads(saved / path)


@pytest.mark.parametrize(
    "names",
    [
        ["cherry", "apple.bin", "banana.weights"],
        ["part3.pt", "part1.pt", "part2.pt"],
        ["rank2.pt", "rank0.pt", "rank1.pt"],
        ["node0_rank0.pt", "node0_rank1.pt", "node1_rank0.pt"],
        ["loss0.31_rank0.pt", "loss0.27_rank1.pt", "loss0.45_rank2.pt"],
        ["rank0/model.pt", "rank1/model.pt", "rank2/model.pt"],
    ],
)
def test_ranks_are_told_by_what_files_hold(saved, tmp_path, names):
    for rank, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(saved / f"sharded_ranks/rank{rank}.pt", tmp_path / name)
    assert_loads(tmp_path)
    assert_loads(tmp_path / names[1])


@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        ("sharded_ranks", "{save}_rank{rank}.pt"),
        ("sharded_ranks", "{rank}-{save}.pt"),
        ("sharded_ranks", "{letter}{other}.pt"),
        ("hsdp_ranks", "model.{rank}.{save}.pt"),
        ("hsdp_ranks", "{letter}_{other}.pt"),
    ],
)
def test_two_saves_in_one_folder_are_kept_apart(saved, tmp_path, source, pattern):
    def name(save, rank):
        return tmp_path / pattern.format(save=save, rank=rank, letter="wxyz"[rank], other="ab"[save == 10])

    for save, folder in ((9, saved / source), (10, saved / "later" / source)):
        for rank, file in enumerate(sorted(folder.iterdir())):
            shutil.copy(file, name(save, rank))
    assert_refused(tmp_path, "2 checkpoints", name(9, 0).name, name(10, 0).name)
    assert_loads(name(9, 1))
    assert_loads(name(10, 2), weights(2))
    (_, first), (_, second) = find_series(tmp_path)
    assert_loads(first)
    assert_loads(second, weights(2))


def test_incomplete_saves_do_not_complete_each_other(saved, tmp_path):
    for rank, run in enumerate(["best", "best", "last"]):
        shutil.copy(saved / f"fsdp2_dtensor_ranks/rank{rank}.pt", tmp_path / f"{run}_rank{rank}.pt")
    assert_refused(tmp_path / "best_rank0.pt", "rank 2")


@pytest.mark.parametrize(
    ("name", "file", "words"),
    [
        ("fsdp2_dcp", "__1_0.distcp", ["3 ranks", "rank 1", "__1_0.distcp"]),
        ("fsdp2_dcp", ".metadata", [".metadata"]),
        ("per_rank_metadata_dcp", "__2.metadata", ["gap"]),
        ("sharded_ranks", "rank2.pt", ["3 ranks", "rank 2"]),
        ("flat_ranks", "rank0.pt", ["rank 0"]),
        ("hsdp_ranks", "rank3.pt", ["4 ranks", "rank 3"]),
        ("sliced", "shard-00002-model-00001-of-00001.safetensors", ["rank 1"]),
        ("sliced", "shard-00003-model-00001-of-00001.safetensors", ["missing"]),
    ],
)
@pytest.mark.parametrize("strict", [True, False])
def test_a_missing_file_is_named(copy_of, name, file, words, strict):
    folder = copy_of(name)
    (folder / file).unlink()
    assert_refused(folder, *words, strict=strict)


def test_a_lone_first_slice_is_not_passed_off_as_the_model(copy_of):
    folder = copy_of("sliced")
    for file in sorted(folder.iterdir())[1:]:
        file.unlink()
    with pytest.raises(ExplorerError, match="missing"):
        read_checkpoint(folder)


@pytest.mark.parametrize(
    "file",
    [
        "fsdp2_dcp/__2_0.distcp",
        "fsdp2_dcp/.metadata",
        "sharded_ranks/rank0.pt",
        "hsdp_ranks/rank3.pt",
        "sliced/shard-00003-model-00001-of-00001.safetensors",
    ],
)
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_truncated_file_is_named(copy_of, file, share):
    name, file = file.split("/")
    path = copy_of(name) / file
    os.truncate(path, int(path.stat().st_size * share))
    assert_refused(path.parent, file, "damaged")


@pytest.mark.parametrize(
    ("name", "intruder", "words"),
    [
        ("sharded_ranks", "later/sharded_ranks/rank1.pt", ["step is 7 in one and 8"]),
        ("sharded_ranks", "sharded_ranks/rank0.pt", ["both hold rank 0"]),
        ("hsdp_ranks", "later/hsdp_ranks/rank1.pt", ["replicas of stem.weight differ"]),
        ("fsdp2_dtensor_ranks", "hsdp_ranks/rank1.pt", ["3 ranks", "by 4"]),
        ("fsdp2_dtensor_ranks", "last_axis_ranks/rank1.pt", ["shards of stem.weight"]),
    ],
)
def test_a_rank_from_another_save_is_refused(saved, copy_of, name, intruder, words):
    folder = copy_of(name)
    shutil.copy(saved / intruder, folder / "rank1.pt")
    assert_refused(folder / "rank0.pt", *words)


def test_a_data_file_from_another_save_is_refused(saved, copy_of):
    folder = copy_of("fsdp1_dcp")
    shutil.copy(saved / "ema_dcp/__1_0.distcp", folder)
    assert_refused(folder, "__1_0.distcp")


def edit_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata, metadata.state_dict_metadata["model.out.weight"])
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    return folder


def move_chunk(metadata, tensor):
    moved = torch.Size([1, 0])
    for index in list(metadata.storage_data):
        if index.fqn == "model.out.weight" and index.offset == tensor.chunks[1].offsets:
            metadata.storage_data[type(index)(index.fqn, moved)] = metadata.storage_data.pop(index)
    tensor.chunks[1].offsets = moved


def repath(path):
    return lambda metadata, tensor: setattr(next(iter(metadata.storage_data.values())), "relative_path", path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (move_chunk, ["model.out.weight", "overlap"]),
        (lambda metadata, tensor: tensor.chunks.pop(), ["model.out.weight", "gap"]),
        (lambda metadata, tensor: tensor.chunks.append(tensor.chunks[0]), ["model.out.weight", "overlap"]),
        (lambda metadata, tensor: setattr(tensor, "size", torch.Size([10**12, 7])), ["model.out.weight", "gap"]),
        (lambda metadata, tensor: setattr(tensor.chunks[0], "sizes", torch.Size([10**12, 7])), ["claims"]),
        (lambda metadata, tensor: setattr(next(iter(metadata.storage_data.values())), "length", 10**13), ["truncated"]),
        (repath("../fsdp2_dcp/__0_0.distcp"), ["outside"]),
        (repath("/nowhere/__0_0.distcp"), ["outside"]),
    ],
)
def test_false_metadata_is_refused(copy_of, change, words):
    assert_refused(edit_metadata(copy_of("fsdp2_dcp"), change), *words)


def test_metadata_runs_no_code(copy_of, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert_loads(
        edit_metadata(copy_of("fsdp2_dcp"), lambda metadata, tensor: setattr(metadata, "storage_meta", Trap()))
    )
    assert not (tmp_path / "ran").exists()


def test_the_optimizers_bytes_are_never_needed(copy_of, tmp_path):
    folder = copy_of("fsdp2_dcp")
    places = dcp.FileSystemReader(folder).read_metadata().storage_data
    spoiled = [place for index, place in places.items() if index.fqn.startswith("adam.")]
    assert len(spoiled) > len(places) / 2
    for place in spoiled:
        with (folder / place.relative_path).open("r+b") as file:
            file.seek(place.offset)
            file.write(b"\xff" * place.length)
    assert "adam" in assert_loads(folder).left
    merge(Checkpoint(folder), tmp_path / "out.safetensors")
    assert_same(load_file(tmp_path / "out.safetensors"), weights())


@pytest.mark.parametrize(
    ("name", "first", "second"), [("ema_dcp", "model", "ema"), ("flat_pair", "student", "teacher")]
)
def test_two_sets_of_sharded_weights_need_a_key(saved, name, first, second):
    assert_refused(saved / name, repr(first), repr(second), "key=")
    assert_loads(saved / name, key=first)
    assert_loads(saved / name, weights(2), key=second)


@pytest.mark.parametrize("name", FLAT)
def test_flat_parameters_need_their_own_model(saved, name):
    with pytest.raises(ExplorerError, match="model="):
        read_checkpoint(saved / name)
    assert_refused(saved / name, "_flat_param", model=Net(classes=9))
    assert_refused(saved / name, model=Net(depth=1))
    assert_refused(saved / name, model=Net(depth=3))


def test_a_folder_of_model_and_optimizer_shards_is_one_checkpoint(saved, tmp_path):
    shutil.copytree(saved / "fsdp1_dcp", tmp_path / "pytorch_model_fsdp_0")
    optimizer = torch.optim.Adam(Net().parameters())
    with pytest.warns(UserWarning, match="single process"):
        dcp.save({"optimizer": optimizer.state_dict()}, checkpoint_id=tmp_path / "moments")
    torch.save({"step": 0, "torch_manual_seed": torch.get_rng_state()}, tmp_path / "random_states_0.pkl")
    (tmp_path / "config.json").write_text(json.dumps({}))
    assert_loads(tmp_path)


def test_a_series_of_folders_is_ordered_by_what_they_record_and_keeps_the_damaged(saved, tmp_path):
    for name, source in {"a": "fsdp2_dcp", "b": "lightning_sharded.ckpt", "c": "fsdp1_dcp"}.items():
        shutil.copytree(saved / source, tmp_path / name)
    (tmp_path / "c/.metadata").unlink()
    series = find_series(tmp_path)
    assert [name for name, _ in series] == ["b", "a", "c"]
    assert_loads(series[0][1])
    assert_refused(series[2][1], ".metadata")


@pytest.mark.parametrize(
    ("file", "mutation"),
    [
        ("fsdp1_dcp/.metadata", mutate),
        ("fsdp1_dcp/__0_0.distcp", mutate),
        ("flat_dcp/.metadata", mutate),
        ("sliced/shard-00002-model-00001-of-00001.safetensors", mutate),
        ("sharded_ranks/rank1.pt", mutate_pickle_in_zip),
        ("two_axes_ranks/rank0.pt", mutate_pickle_in_zip),
        ("flat_orig_ranks/rank0.pt", mutate_pickle_in_zip),
    ],
)
def test_fuzzed_shards_load_or_are_refused(copy_of, file, mutation, rounds):
    name, file = file.split("/")
    path = copy_of(name) / file
    original, generator = path.read_bytes(), random.Random(0)
    for _ in range(rounds):
        path.write_bytes(mutation(original, generator))
        assert_loads_or_refuses(path)
