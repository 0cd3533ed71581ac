"""A live DeepSpeed ZeRO 3 model on CPU ranks, against a plain copy that is trained alike."""

import copy
import importlib.util
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn

import explorer
from explorer import ExplorerError
from tests.ranks import run_ranks

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("deepspeed") is None, reason="DeepSpeed is no development dependency: pip install it"
)


def network():
    model = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 3))
    model[2].weight = model[0].weight
    return model


def train_and_look(folder):
    import deepspeed.comm.torch

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # An optional speed-up that needs a compiler.
    model, x = network(), torch.randn(23, 5)
    plain = copy.deepcopy(model)
    zero = {"stage": 3, "stage3_param_persistence_threshold": 6, "reduce_bucket_size": 1000}
    config = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2, "gradient_clipping": 0}
    config |= {"zero_allow_untested_optimizer": True, "zero_optimization": zero}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), 0.1), config=config)[0]
    optimizer = torch.optim.SGD(plain.parameters(), 0.1)

    for batch in range(6):
        engine.backward(engine(x[:4]).square().mean())
        engine.step()
        (plain(x[:4]).square().mean() / 2).backward()
        if batch % 2:
            optimizer.step()
            optimizer.zero_grad()
        given = engine if batch < 3 else model
        state = explorer.gather_state_dict(given)
        saved = explorer.capture(given, x, folder / str(batch), layers=["4"], batch_size=5)  # Five batches, two ranks.
        if dist.get_rank() == 0:
            torch.testing.assert_close(state, dict(plain.state_dict()))
            session = explorer.Session.open(saved)
            torch.testing.assert_close(torch.tensor(session.activations("4")), plain(x).detach())
            assert session.summary().loc["4", "params"] == 18

    engine.save_checkpoint(folder / "checkpoint-3")
    explorer.load_checkpoint(loaded := network(), folder / "checkpoint-3")
    torch.testing.assert_close(loaded.state_dict(), plain.state_dict())
    for call in (explorer.Monitor, lambda m: explorer.Session(m, x), lambda m: explorer.load_checkpoint(m, folder)):
        with pytest.raises(ExplorerError, match="DeepSpeed"):
            call(engine)
    return batch + 1


def test_zero_3_is_captured_and_gathered_while_training_goes_on(tmp_path, monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    assert run_ranks(train_and_look, tmp_path) == [6, 6]
