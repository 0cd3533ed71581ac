import pytest
import torch
from torch import nn

from explorer import Checkpoint, ExplorerError, Session
from tests.models import assert_rows, mlp, vectors

X, Y = vectors()


@pytest.fixture
def run(tmp_path):
    (tmp_path / "run").mkdir()
    for epoch in (1, 2, 10):
        torch.save(
            {"epoch": epoch, "state_dict": mlp(seed=epoch).state_dict()}, tmp_path / "run" / f"epoch={epoch}.ckpt"
        )
    return tmp_path / "run"


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_checkpoint_goes_into_a_private_copy(run, device):
    model = mlp().to(device)
    session = Session(model, X, checkpoint=run / "epoch=2.ckpt")
    assert_rows(session.activations("2:input"), mlp(seed=2)[:2](X))
    assert model[0].weight.is_meta if device == "meta" else torch.equal(model[0].weight, mlp()[0].weight)


def test_tied_and_derived_weights_survive_the_copy(tmp_path):
    def build(seed):
        torch.manual_seed(seed)
        with pytest.warns(match="deprecated"):
            model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), nn.utils.weight_norm(nn.Linear(6, 2)))
        model[1].weight = model[0].weight
        return model

    torch.save(build(1).state_dict(), tmp_path / "tied.pt")
    assert_rows(Session(build(0), X, checkpoint=tmp_path / "tied.pt").activations("2"), build(1)(X))


def test_a_run_starts_at_its_latest_and_each_checkpoint_is_independent(run):
    latest = Session(mlp(), (X, Y), checkpoint=run)
    first, second, last = latest.checkpoints
    assert latest.checkpoint == last
    earliest, middle = latest.at(first), latest.at(second)
    middle.close()
    assert_rows(earliest.activations("2:input"), mlp(seed=1)[:2](X))
    assert_rows(latest.activations("2:input"), mlp(seed=10)[:2](X))
    assert earliest.samples["prediction"].tolist() == mlp(seed=1)(X).argmax(1).tolist()
    with pytest.raises(ExplorerError, match="closed"):
        middle.activations("2")
    with pytest.raises(ExplorerError, match="no checkpoint 'best'"):
        latest.at("best")


def test_a_damaged_checkpoint_leaves_the_others_usable(run, tmp_path):
    (run / "epoch=10.ckpt").write_bytes((run / "epoch=10.ckpt").read_bytes()[:500])
    with pytest.warns(UserWarning, match="epoch=10"):
        session = Session(mlp(), X, checkpoint=run)
    assert_rows(session.activations("2"), mlp(seed=2)(X))
    with pytest.raises(ExplorerError, match="epoch=10"):
        session.at(session.checkpoints[-1])
    assert_rows(session.activations("2:input"), mlp(seed=2)[:2](X))
    with pytest.warns(UserWarning, match="left out"):
        opened = Session.open(session.save(tmp_path / "saved"))
    assert opened.checkpoints == session.checkpoints[:2]
    assert_rows(opened.at(opened.checkpoints[0]).activations("2"), mlp(seed=1)(X))


def test_a_file_that_is_overwritten_is_not_mixed_with_what_it_held(run):
    session = Session(mlp(), X, checkpoint=run)
    earliest = session.at(session.checkpoints[0])
    torch.save(mlp(seed=77).state_dict(), run / "epoch=10.ckpt")
    with pytest.raises(ExplorerError, match="refresh"):
        session.activations("2:input")
    torch.save(mlp(seed=11).state_dict(), run / "epoch=11.ckpt")
    session.refresh()
    earliest.refresh()
    assert_rows(session.activations("2"), mlp(seed=11)(X))
    assert_rows(earliest.activations("2"), mlp(seed=1)(X))


def test_checkpoint_options_are_passed_on(tmp_path):
    torch.save({"model": mlp(seed=1).state_dict(), "ema": mlp(seed=2).state_dict()}, tmp_path / "both.pt")
    assert_rows(
        Session(mlp(), X, checkpoint=Checkpoint(tmp_path / "both.pt", key="ema")).activations("2"), mlp(seed=2)(X)
    )


def test_a_missing_checkpoint_and_one_for_another_model_are_refused(run):
    with pytest.raises(ExplorerError, match=r"nowhere\.pt"):
        Session(mlp(), X, checkpoint=run / "nowhere.pt")
    with pytest.raises(ExplorerError, match=r"2\.(weight|bias)"):
        Session(mlp(classes=4), X, checkpoint=run)


def test_a_partial_load_warns_and_keeps_its_report_and_its_note(tmp_path):
    state = mlp(seed=1).state_dict()
    torch.save(
        {"0.weight": state["0.weight"], "0.bias": state["0.bias"], "9.bias": torch.ones(1)}, tmp_path / "body.pt"
    )
    for _ in ("captured", "cached"):
        with pytest.warns(UserWarning, match=r"2 tensors of the model unfilled: 2\.weight, 2\.bias.*no place.*9\.bias"):
            session = Session(mlp(), X, checkpoint=Checkpoint(tmp_path / "body.pt", strict=False))
    assert session.load_report.missing == ("2.weight", "2.bias")
    opened = Session.open(session.save(tmp_path / "saved"))
    assert "unfilled" in opened._source.notes[0].text
    assert opened.load_report is Session(mlp(), X).load_report is None


def test_each_checkpoint_has_its_own_report(run):
    session = Session(mlp(), X, checkpoint=run)
    assert [session.at(name).load_report.path.name for name in session.checkpoints] == [
        f"epoch={epoch}.ckpt" for epoch in (1, 2, 10)
    ]
