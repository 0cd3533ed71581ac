"""A run's checkpoints: found, named and put in order."""

import os
import random

import pytest
import torch

from explorer import Checkpoint, ExplorerError
from explorer.checkpoints import find_series
from explorer.checkpoints.formats import pickles
from tests.checkpoints.imitations import save_fairscale
from tests.checkpoints.models import assert_loads, assert_refused, save, weights

STATE = weights()


def names(spec):
    return [name for name, _ in find_series(spec)]


@pytest.mark.parametrize(
    "ordered",
    [
        ["epoch=2-step=30", "epoch=9-step=100", "epoch=10-step=110", "last"],
        ["epoch=1-step=5", "epoch=1-step=20", "epoch=2-step=3"],
        ["loss=0.9-epoch=2", "loss=0.5-epoch=9", "loss=0.7-epoch=10"],
        ["init", "step_900", "step_2k", "step_10000", "final"],
        ["resnet18_2", "resnet18_10", "resnet18_100"],
        ["0.91_2", "0.85_10"],
        ["version_0/epoch=2", "version_1/epoch=3", "version_0/epoch=10"],
        ["2025-9-30", "2025-10-1", "2026-1-1"],
    ],
)
def test_names_give_the_order_as_numbers(tmp_path, ordered):
    paths = [save(tmp_path / f"{name}.ckpt", STATE) for name in ordered]
    assert names(tmp_path) == ordered
    assert names(tmp_path / "**/*.ckpt") == ordered
    assert names(paths[::-1]) == ordered


@pytest.mark.parametrize(
    "epochs",
    [
        {"zebra": 1, "best": 4, "apple": 12},
        {"epoch_1": 0, "best": 1, "epoch_3": 2, "last": 2},
        {"epoch_1": 0, "epoch_2": 1, "best": 2, "epoch_4": 3},
        {"model_2": 2, "best": 5, "model_10": 10},
        {"run_3": 1, "run_1": 2, "run_2": 3},
        {"acc_0.97": 1, "acc_0.95": 2},
    ],
)
def test_contents_give_the_order_where_names_do_not(tmp_path, epochs):
    paths = [save(tmp_path / f"{name}.pt", {"model": STATE, "epoch": epoch}) for name, epoch in epochs.items()]
    random.Random(0).shuffle(paths)
    assert names(tmp_path) == names(paths) == list(epochs)


def test_in_a_list_what_nothing_places_stays_where_it_was_put(tmp_path):
    paths = [save(tmp_path / f"{name}.pt", STATE) for name in ("pretrained", "finetuned", "epoch10", "epoch2")]
    assert names(paths[:2]) == ["pretrained", "finetuned"]
    assert names(paths) == ["pretrained", "finetuned", "epoch2", "epoch10"]


def test_a_trainers_folders_are_named_for_the_folder_and_other_files_are_ignored(tmp_path):
    for step in (500, 1000):
        folder = tmp_path / f"checkpoint-{step}"
        save(folder / "pytorch_model.bin", weights(step))
        save(folder / "optimizer.pt", {"state": {0: {"exp_avg": torch.ones(3)}}, "param_groups": []})
        save(folder / "rng_state.pth", {"cpu": torch.get_rng_state()})
        save(folder / "predictions.pt", torch.rand(3))
        (folder / "scheduler.pt").write_bytes(b"")
        (folder / "log").write_text("loss 0.1")
    (tmp_path / "latest-run").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "last").symlink_to("checkpoint-1000")
    series = dict(find_series(tmp_path))
    assert list(series) == ["checkpoint-500", "checkpoint-1000"]
    assert_loads(series["checkpoint-500"], weights(500))
    assert_loads(tmp_path / "checkpoint-1000", weights(1000))
    assert_refused(tmp_path, "2 checkpoints", "checkpoint-500", "checkpoint-1000")


@pytest.mark.parametrize("length", [0, 300])
@pytest.mark.parametrize("damaged", [1, 2, 10])
def test_a_damaged_checkpoint_keeps_its_place_and_fails_only_when_loaded(tmp_path, damaged, length):
    for epoch in (1, 2, 10):
        save(tmp_path / f"single/epoch{epoch}.pt", weights(epoch))
        save_fairscale(tmp_path / "ranks", 2, f"epoch{epoch}_shard{{}}.pt", seed=epoch)
    for file in (tmp_path / f"single/epoch{damaged}.pt", tmp_path / f"ranks/epoch{damaged}_shard0.pt"):
        os.truncate(file, length)
        series = find_series(file.parent)
        assert [name for name, _ in series] == ["epoch1", "epoch2", "epoch10"]
        for epoch, (_, checkpoint) in zip((1, 2, 10), series, strict=True):
            if epoch == damaged:
                assert_refused(checkpoint, file.name)
            else:
                assert_loads(checkpoint, weights(epoch))


def test_options_travel_with_each_checkpoint_and_names_stay_unique(tmp_path):
    paths = [save(tmp_path / f"epoch{n}.pt", {"model": weights(n), "ema": weights(n + 10)}) for n in (1, 2)]
    assert_loads(find_series(Checkpoint(tmp_path, key="ema"))[1][1], weights(12))
    assert names([Checkpoint(paths[0], key="model"), Checkpoint(paths[0], key="ema")]) == [
        "epoch1 (model)",
        "epoch1 (ema)",
    ]
    assert names([paths[0], paths[0], tmp_path]) == ["epoch1", "epoch2"]
    assert names([paths[0], save(tmp_path / "epoch1.pth", STATE)]) == ["epoch1.pt", "epoch1.pth"]


def test_one_file_under_two_renames_is_two_checkpoints(tmp_path):
    path = save(tmp_path / "both.pt", weights(1, "student.") | weights(2, "teacher."))
    series = find_series([Checkpoint(path, rename={prefix: ""}) for prefix in ("student.", "teacher.", "student.")])
    assert [name for name, _ in series] == ["both", "both (2)"]
    for seed, (_, checkpoint) in enumerate(series, 1):
        assert_loads(checkpoint, weights(seed))


def test_a_series_outlives_a_change_of_directory(tmp_path, monkeypatch):
    save(tmp_path / "run/a.pt", STATE)
    monkeypatch.chdir(tmp_path / "run")
    ((name, checkpoint),) = find_series(".")
    monkeypatch.chdir(tmp_path)
    assert name == "a"
    assert_loads(checkpoint)


@pytest.mark.parametrize(
    ("spec", "word"), [([], "empty"), (["no such.pt"], "does not exist"), (3, "path"), ("", "path")]
)
def test_nothing_to_list_is_an_error(spec, word):
    with pytest.raises(ExplorerError, match=word):
        find_series(spec)


def test_listing_parses_one_file_of_each_kind(tmp_path, monkeypatch):
    for epoch in range(20):
        save(tmp_path / f"epoch={epoch}.ckpt", {"state_dict": STATE, "epoch": epoch})
    parsed, load = [], pickles.load
    monkeypatch.setattr(pickles, "load", lambda stream: parsed.append(stream) or load(stream))
    assert len(names(tmp_path)) == 20
    assert len(parsed) == 1
