"""Models that accelerate has offloaded, against the same weights in a plain model."""

import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import explorer
from explorer import ExplorerError, Session
from tests.checkpoints.models import assert_same
from tests.checkpoints.pretrained_models import TEXT, llama, output

accelerate = pytest.importorskip("accelerate")
X = torch.rand(20, 4, generator=torch.Generator().manual_seed(0))


def plain(seed):
    """Only the last two layers depend on the seed."""
    torch.manual_seed(0)
    first = nn.Linear(4, 8)
    torch.manual_seed(seed)
    model = nn.Sequential(first, nn.BatchNorm1d(8), nn.Linear(8, 3)).eval()
    model[1].running_mean.normal_()
    return model


@pytest.fixture(params=["disk", "memory"])
def offloaded(request, tmp_path):
    def make(seed):
        if request.param == "memory":
            return accelerate.cpu_offload(plain(seed), torch.device("cpu"), offload_buffers=True)
        places = {"0": "cpu", "1": "disk", "2": "disk"}
        return accelerate.dispatch_model(plain(seed), places, offload_dir=tmp_path / str(seed), main_device="cpu")

    return make


def assert_rows(session, seed):
    assert_allclose(session.activations("(output)"), plain(seed)(X).detach(), atol=1e-6)


def test_it_is_captured_where_it_is(offloaded, tmp_path):
    session = Session(model := offloaded(1), X)
    assert_rows(session, 1)
    assert_allclose(session.activations("1"), plain(1)[:2](X).detach(), atol=1e-6)
    assert_rows(Session.open(explorer.capture(model, X, tmp_path / "session", layers=["(output)"])), 1)
    assert_same(explorer.gather_state_dict(model), plain(1).state_dict())
    assert model[2].weight.is_meta


def test_the_cache_sees_the_offloaded_weights(offloaded, capsys):
    Session(model := offloaded(1), X)
    Session(model, X)
    assert "Using cached rows" in capsys.readouterr().out
    assert_rows(Session(offloaded(2), X), 2)
    assert "Using cached rows" not in capsys.readouterr().out


def test_a_checkpoint_goes_into_a_private_copy_and_never_into_the_model(offloaded, tmp_path):
    torch.save(plain(2).state_dict(), path := tmp_path / "model.pt")
    assert_rows(Session(model := offloaded(1), X, checkpoint=path), 2)
    with pytest.raises(ExplorerError, match="offloaded"):
        explorer.load_checkpoint(model, path)
    assert model[2].weight.is_meta
    assert torch.equal(model(X), plain(1)(X))


def test_a_pretrained_model_with_offloaded_tied_weights(tmp_path):
    first, second = (llama(seed, tie_word_embeddings=True) for seed in (1, 2))
    first.save_pretrained(tmp_path / "first")
    second.save_pretrained(tmp_path / "second")
    places = dict.fromkeys(["model.embed_tokens", "lm_head", "model.layers.1"], "disk")
    places |= dict.fromkeys(["model.layers.0", "model.norm", "model.rotary_emb"], "cpu")
    model = type(first).from_pretrained(tmp_path / "first", device_map=places, offload_folder=tmp_path / "offload")
    for checkpoint, expected in ((None, first), (tmp_path / "second", second)):
        rows = Session(model, TEXT, checkpoint=checkpoint).activations("lm_head", pool="flatten")
        assert_allclose(rows, output(expected).flatten(1), atol=1e-5)
