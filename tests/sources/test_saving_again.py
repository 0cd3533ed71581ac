"""Saving over an earlier save loses nothing of the same run, and replaces any other."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

from explorer import ExplorerError, Session
from tests.models import assert_rows, mlp, vectors

X, Y = vectors()
SAMPLE = Path(__file__).parents[1] / "samples" / "session-v1"


@pytest.fixture
def run(tmp_path):
    return train(tmp_path / "run", 0, 1, 2)


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "saved"


def train(folder, *epochs, seed=0):
    folder.mkdir(exist_ok=True)
    for epoch in epochs:
        torch.save(mlp(seed=seed + epoch).state_dict(), folder / f"epoch={epoch}.pt")
    return folder


def prune(run, *epochs):
    for epoch in epochs:
        (run / f"epoch={epoch}.pt").unlink()


def live(run, **options):
    return Session(mlp(), (X, Y), checkpoint=run, **options)


def assert_holds(session, *epochs, seed=0):
    session = session if isinstance(session, Session) else Session.open(session)
    assert session.checkpoints == [f"epoch={epoch}" for epoch in epochs]
    for epoch in epochs:
        assert_rows(session.at(f"epoch={epoch}").activations("2"), mlp(seed=seed + epoch)(X))


def subfolders(folder):
    return [path for path in folder.iterdir() if path.is_dir()]


def test_sessions_open_on_a_folder_outlive_any_number_of_saves_there(run, saved):
    session = live(run)
    opened, idle = Session.open(session.save(saved)), Session.open(saved)
    first = idle.at("epoch=0")
    with warnings.catch_warnings(action="error"):
        for saver in (opened, opened, opened.at("epoch=1"), session):
            saver.save(saved)
    assert_rows(first.activations("0"), mlp(seed=0)[0](X))
    assert first.thumbnail(3) == session.thumbnail(3)
    for reader in (idle, opened, saved):
        assert_holds(reader, 0, 1, 2)
    assert len(subfolders(saved)) == 3


def test_a_version_1_series_can_be_saved_over_itself(saved):
    opened = Session.open(shutil.copytree(SAMPLE, saved))
    opened.save(saved), opened.save(saved)
    x = np.arange(12)[:, None] + np.arange(64) / 64 - 4
    for session in (opened, Session.open(saved)):
        np.testing.assert_array_equal(session.at("epoch=1").activations("0"), x)


def test_an_opened_session_cannot_drop_what_only_its_folder_has(run, saved):
    opened = Session.open(live(run).save(saved))
    with pytest.warns(UserWarning, match="no other copy"):
        opened.save(saved, layers="0", checkpoints="epoch=1")
    assert_holds(saved, 0, 1, 2)
    assert_holds(opened.save(saved / "small", layers="2", checkpoints="epoch=1"), 1)


@pytest.mark.parametrize("epoch", [0, 2])
@pytest.mark.parametrize("fault", [Path.unlink, lambda path: path.write_bytes(b"PK")], ids=["pruned", "damaged"])
def test_a_checkpoint_that_no_longer_loads_stays(run, saved, epoch, fault):
    (session := live(run)).save(saved)
    session.at("epoch=1").activations("2:input")
    fault(run / f"epoch={epoch}.pt")
    with warnings.catch_warnings(record=True, action="always") as caught:
        session.save(saved)
    assert_holds(saved, 0, 1, 2)
    # The session still has the rows of the checkpoint that it is at.
    assert ["epoch=0 stays" in str(warning.message) for warning in caught] == [True] * (epoch == 0)


def test_epochs_that_the_session_no_longer_lists_stay_in_training_order(run, saved):
    (session := live(train(run, 5, 12))).save(saved)
    prune(run, 0, 2, 12)
    train(run, 3, 9, 100)
    session.refresh()
    assert_holds(session.save(saved), 0, 1, 2, 3, 5, 9, 12, 100)
    prune(run, 1, 3, 5, 9)
    assert_holds(live(run, batch_size=5).save(saved), 0, 1, 2, 3, 5, 9, 12, 100)


def test_layers_poolings_and_layouts_of_the_earlier_save_stay(run, saved, tmp_path):
    first = live(run)
    first.activations("2:input"), first.activations("0", pool="max")
    layout = first.project("1", "pca")
    first.save(saved)
    prune(run, 0)
    second = live(run, cache=tmp_path / "another")
    second.activations("1:input")
    opened = Session.open(second.save(saved), cache=tmp_path / "empty")
    opened.save(saved)  # Its checkpoints now differ in their layers.
    opened.refresh()
    np.testing.assert_array_equal(opened.project("1", "pca"), layout)
    assert not (tmp_path / "empty").exists()
    assert_rows(opened.activations("0", pool="max"), mlp(seed=2)[0](X))
    assert_rows(opened.activations("1:input"), mlp(seed=2)[0](X))
    for epoch in range(3):
        assert_rows(opened.at(f"epoch={epoch}").activations("2:input"), mlp(seed=epoch)[:2](X))
    assert [layer for layer in opened.layers if layer[0].isdigit()] == ["0", "1:input", "1", "2:input", "2"]


def test_the_run_is_recognized_under_other_layers_and_pooling(run, saved):
    live(run, layers="2").save(saved)
    prune(run, 0)
    opened = Session.open(live(run, layers="0", pool="mean").save(saved))
    assert opened.checkpoints == ["epoch=0", "epoch=1", "epoch=2"]
    assert_rows(opened.activations("2", pool="auto"), mlp(seed=2)(X))
    assert_rows(opened.activations("0"), mlp(seed=2)[0](X))


def test_what_a_live_session_can_produce_again_may_be_left_out(run, saved):
    (session := live(run)).save(saved)
    prune(run, 0)
    opened = Session.open(session.save(saved, layers="2", checkpoints="epoch=2"))
    assert_holds(opened, 0, 2)
    assert opened.layers == ["2"]


def test_an_overwritten_last_is_replaced_and_the_pruned_stay(run, saved):
    torch.save(mlp(seed=2).state_dict(), run / "last.pt")
    before = Session.open(live(run).save(saved))
    prune(train(run, 3), 0)
    torch.save(mlp(seed=3).state_dict(), run / "last.pt")
    with pytest.warns(UserWarning, match="last has other weights"):
        opened = Session.open(live(run).save(saved))
    assert opened.checkpoints == ["epoch=0", "epoch=1", "epoch=2", "epoch=3", "last"]
    assert_rows(opened.activations("2"), mlp(seed=3)(X))
    assert_rows(before.at("epoch=1").activations("2"), mlp(seed=1)(X))
    with pytest.raises(ExplorerError, match=r"replaced.*refresh"):
        before.activations("2")


def test_another_run_replaces_the_series_and_is_never_mixed_with_it(run, saved, tmp_path):
    before = Session.open(live(run).save(saved))
    shutil.rmtree(run)
    with warnings.catch_warnings(action="error"):
        assert_holds(live(train(tmp_path / "other", 1, 3, seed=50)).save(saved), 1, 3, seed=50)
    assert len(subfolders(saved)) == 2
    with pytest.raises(ExplorerError, match=r"replaced.*refresh"):
        before.at("epoch=1")
    assert Session.open(Session.from_arrays({"e": X}).save(saved)).layers == ["e"]
    assert not subfolders(saved)


def test_epochs_that_cannot_be_placed_are_set_aside(run, saved, tmp_path):
    live(run).save(saved)
    shutil.rmtree(run)
    with pytest.warns(UserWarning, match="earlier-1"):
        assert_holds(live(train(tmp_path / "resumed", 3, 4)).save(saved), 3, 4)
    assert_holds(saved / "earlier-1", 0, 1, 2)


def test_pruned_epochs_with_other_labels_are_set_aside(run, saved):
    live(run).save(saved)
    prune(run, 0)
    with pytest.warns(UserWarning, match="earlier-1"):
        assert_holds(live(run, labels=(Y + 1) % 3).save(saved), 1, 2)
    assert_holds(saved / "earlier-1", 0)


def test_a_damaged_series_manifest_loses_no_epoch(run, saved):
    manifest = live(run).save(saved) / "manifest.json"
    manifest.write_text(manifest.read_text()[:-20])
    prune(run, 0)
    assert_holds(live(run).save(saved), 0, 1, 2)


def test_a_folder_of_captures_stays_one(run, saved):
    for epoch in (0, 1):
        Session(mlp(seed=epoch), (X, Y)).save(saved / f"epoch={epoch}")
    opened = Session.open(saved)
    Session(mlp(seed=2), (X, Y)).save(saved / "epoch=2")
    opened.save(saved), opened.save(saved), opened.save(saved / "copy")
    for session, target in ((live(run), saved), (opened, saved / "epoch=0")):
        with pytest.raises(ExplorerError, match="new or empty folder"):
            session.save(target)
    Session(mlp(seed=3), (X, Y)).save(saved / "epoch=3")
    assert_holds(opened, 0, 1)
    assert_holds(saved, 0, 1, 2, 3)


def test_a_run_that_keeps_only_its_latest_checkpoint_adds_up(tmp_path, saved):
    run = train(tmp_path / "run", 0)
    (session := live(run)).save(saved)
    for epoch in (1, 2):
        prune(train(run, epoch), epoch - 1)
        session.refresh()
        with pytest.warns(UserWarning, match="same run folder"):
            session.save(saved)
    assert_holds(saved, 0, 1, 2)


def test_a_checkpoint_that_is_still_on_disk_is_replaced_by_another(run, saved):
    live(run / "epoch=0.pt").save(saved)
    with warnings.catch_warnings(action="error"):
        assert_holds(live(run / "epoch=1.pt").save(saved), 1)
    assert not subfolders(saved)


def test_a_new_run_in_the_same_folder_is_not_mixed_with_the_old(run, saved):
    live(run).save(saved)
    prune(train(run, 1, seed=50), 0, 2)
    with pytest.warns(UserWarning, match="earlier-1"):
        assert_holds(live(run).save(saved), 1, seed=50)
    assert_holds(saved / "earlier-1", 0, 2)
