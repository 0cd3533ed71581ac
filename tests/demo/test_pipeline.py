"""One real run of the demo, into a folder that an earlier and longer run has used."""

import contextlib
import io
import re

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.testing import assert_close

from explorer.base.errors import ExplorerError
from explorer.demo import build_model, load_digits, run, train
from explorer.demo.pipeline import _load_and_check
from tests.demo.pages import page_data
from tests.kernels import check_notebook

pytestmark = pytest.mark.ranks

EPOCHS = 5
EACH = range(1, EPOCHS + 1)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo run")
    (out / "checkpoints" / "epoch=9").mkdir(parents=True)
    (out / ".explorer-demo").touch()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run("digits", out, EPOCHS)
    return out, printed.getvalue()


def test_each_epoch_is_saved_by_two_ranks_and_the_earlier_run_is_gone(demo):
    out, _ = demo
    shards = sorted(path.relative_to(out).as_posix() for path in out.rglob("*.distcp"))
    assert shards == [f"checkpoints/epoch={epoch}/__{rank}_0.distcp" for epoch in EACH for rank in (0, 1)]
    assert len(list((out / "checkpoints").iterdir())) == EPOCHS


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_torchs_own_reader_finds_the_gathered_weights_in_the_last_shards(demo):
    out, _ = demo
    state = {"model": dict(build_model().state_dict())}
    dcp.load(state, checkpoint_id=out / "checkpoints" / f"epoch={EPOCHS}")
    assert_close(state["model"], torch.load(out / "gathered.pt"), rtol=0, atol=0)


def test_the_printed_accuracy_is_that_on_the_held_out_digits(demo):
    out, printed = demo
    digits, model = load_digits(), build_model().eval()
    model.load_state_dict(torch.load(out / "gathered.pt"))
    predictions = model(torch.tensor(digits.images[digits.held_out, None]) / 255).argmax(1).numpy()
    accuracy = (predictions == digits.labels[digits.held_out]).mean()
    assert accuracy > 0.95
    assert f"did not train on: {accuracy:.2%}" in printed
    assert re.findall(r"epoch (\d) of 5", printed) == [str(epoch) for epoch in EACH]


def test_the_page_opens_on_the_findings_and_makes_none_up(demo):
    page, digits, model = page_data(demo[0] / "explorer.html"), load_digits(), build_model().eval()
    assert (page["state"]["panel"], page["catalog"]["splits"]) == ("", ["train", "val"])
    model.load_state_dict(torch.load(demo[0] / "gathered.pt"))
    order = digits.held_out.argsort(kind="stable")
    chances = model(torch.tensor(digits.images[order, None]) / 255).softmax(1)[range(len(order)), digits.labels[order]]
    (found,) = (each["result"]["findings"] for each in page["results"] if each["address"]["kind"] == "findings")
    assert "shortcut" not in [each["kind"] for each in found]
    assert all(chances[each["examples"]].mean() < chances.median() for each in found if each["kind"] == "labels")


def test_the_page_holds_every_epoch_method_and_score(demo):
    page = page_data(demo[0] / "explorer.html")
    assert page["catalog"]["checkpoints"] == [f"epoch={epoch}" for epoch in EACH]
    assert list(page["catalog"]["methods"]) == ["pca", "umap", "tsne"]
    assert [result for result in page["results"] if "failure" in result] == []
    held = {(result["address"]["kind"], result["address"].get("checkpoint")) for result in page["results"]}
    for kind in ("layout", "trust", "predictions", "profile", "similarity", "prediction_depth", "suspects", "outliers"):
        assert {(kind, name) for name in page["catalog"]["checkpoints"]} <= held


@pytest.mark.long
def test_the_answers_notebook_runs_without_warnings_and_shows_the_view(demo, tmp_path):
    # Its `train` would repeat the demo's run. With these checkpoints, it also finds most of its scores in the cache.
    reuse = f"""
import pathlib, explorer.demo
explorer.demo.train = lambda digits, folder: pathlib.Path({str(demo[0] / "checkpoints")!r})
"""
    check_notebook("answers.ipynb", tmp_path, reuse)


def test_the_check_tells_other_shards_from_the_gathered_weights(demo):
    out, _ = demo
    with pytest.raises(ExplorerError, match="differs between"):
        _load_and_check(build_model(), out / "checkpoints" / "epoch=1", out / "gathered.pt")


def test_someones_own_checkpoints_are_left_alone(tmp_path):
    (tmp_path / "checkpoints" / "epoch=1").mkdir(parents=True)
    with pytest.raises(ExplorerError, match="the demo did not write it"):
        train(load_digits(), tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["checkpoints", "epoch=1"]


@pytest.mark.parametrize(("items", "epochs", "message"), [(100, 0, "epochs must be"), (3, 1, "too few")])
def test_a_run_that_cannot_train_is_refused(tmp_path, items, epochs, message):
    with pytest.raises(ExplorerError, match=message):
        train(load_digits().subset(slice(items)), tmp_path, epochs)


def test_a_rank_that_dies_is_reported_and_the_earlier_run_stays(demo, tmp_path, monkeypatch):
    out, _ = demo
    digits = load_digits()
    (tmp_path / "numpy.py").write_text("raise SystemExit('a broken install')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ExplorerError, match=r"(?s)ended with code 1.*a broken install"):
        train(digits, out)
    assert len(list(out.rglob("*.distcp"))) == 2 * EPOCHS
