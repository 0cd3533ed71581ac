"""Each test runs on CUDA with NCCL, under the mark `gpu`, and on the CPU with gloo. The truth comes from the CPU."""

import copy

import numpy as np
import pytest
import torch
import torch.distributed as dist
from numpy.testing import assert_allclose
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.utils.data import DataLoader

from explorer import Monitor, Session, capture, gather_state_dict
from explorer.base.progress import silent
from explorer.base.threads import thread_pool
from explorer.projection.neighbors import gpu
from explorer.projection.neighbors.sketch import make_sketch
from tests.models import ConvNet, Lazy, assert_rows, pictures, plain
from tests.monitor import loops
from tests.projection.reference import overlap, true_neighbors, with_spectrum
from tests.ranks import run_ranks
from tests.recording.distributed import models

IMAGES = pictures(23)
ROUNDING = 5e-3
"""cuDNN convolves in TF32, which keeps ten bits."""


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def on_ranks(function, device, *args):
    """NCCL takes one rank a GPU, so a machine with one GPU runs one rank."""
    if device == "cpu":
        return run_ranks(function, device, *args)
    return run_ranks(function, device, *args, backend="nccl", ranks=min(2, torch.cuda.device_count()), timeout=300)


def own(device):
    return torch.device(device, dist.get_rank() if device == "cuda" else None)


def test_a_model_is_captured_where_it_is_from_a_loader_that_pins(device):
    model = ConvNet()
    there = copy.deepcopy(model).to(device)
    loader = DataLoader(Lazy(len(IMAGES), IMAGES.__getitem__), 5, num_workers=1, pin_memory=True)
    session = Session(there, loader, layers=["conv2", "fc"], pool="mean")
    assert_rows(session.activations("conv2"), plain(model, "conv2", IMAGES)[0].mean((2, 3)), ROUNDING)
    assert_rows(session.activations("fc"), model(IMAGES), ROUNDING)
    assert there.fc.weight.device.type == device


def test_a_checkpoint_runs_on_the_device_and_the_second_session_is_cached(device, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    trained, model = ConvNet().eval(), ConvNet()
    torch.save(copy.deepcopy(trained).to(device).state_dict(), tmp_path / "trained.pt")
    for cached in (False, True):
        session = Session(model, IMAGES, checkpoint=tmp_path / "trained.pt", device=device, cache=tmp_path / "cache")
        assert_rows(session.activations("fc"), trained(IMAGES), ROUNDING)
        assert ("cache" in capsys.readouterr().out) == cached
    assert model.fc.weight.is_cpu


class Recurrent(nn.Module):
    """It needs its lengths on the CPU for packing, and on its device for the division."""

    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 4, batch_first=True)

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.gru(packed)[1][0] / lengths[:, None]


def test_sequences_are_packed(device):
    model, x, lengths = Recurrent(), pictures(7, (6, 3)), torch.tensor([2, 6, 1, 4, 3, 6, 5])
    steps = [model.gru(row[None, :length])[0][0].mean(0) for row, length in zip(x, lengths, strict=True)]
    session = Session(model.to(device), (x, lengths), batch_size=3)
    assert_rows(session.activations("gru"), torch.stack(steps), ROUNDING)


def test_neighbors_are_scikit_learns(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(gpu, "find_device", lambda: device)
    points = with_spectrum(1500, 40, 0).astype(np.float32)
    with thread_pool(silent) as pool:
        found = gpu.search(make_sketch(points, 15, pool), 15, np.inf, "", pool)
    assert overlap(found.indices, true_neighbors(points, 15, np.arange(1500))) > 0.999


def assert_holds(session, state):
    rows = models.plain_rows(state, models.pictures(21).tensors[0], ["mlp"])["mlp"]
    assert_allclose(session.activations("mlp"), rows, rtol=0, atol=ROUNDING * np.abs(rows).max())


def capture_under_fsdp(device, folder):
    if device == "cuda":
        torch.cuda.set_device(own(device))
    model = FullyShardedDataParallel(models.fresh_net(), device_id=own(device))
    capture(model, models.pictures(21), folder, layers=["mlp"], batch_size=4)
    return gather_state_dict(model)


def test_a_sharded_model_is_captured_and_gathered(device, tmp_path):
    state = on_ranks(capture_under_fsdp, device, tmp_path)[0]
    torch.testing.assert_close(state, models.fresh_net().state_dict())
    assert_holds(Session.open(tmp_path), state)


def fit_with_the_callback(device, folder):
    from explorer.lightning import ExplorerCallback
    from tests.lightning.test_explorer_callback import fit

    return fit(
        folder, ExplorerCallback(layers=["mlp"]), accelerator=device, devices=dist.get_world_size(), strategy="ddp"
    )


def test_the_callback_captures_the_trained_weights(device, tmp_path):
    states = on_ranks(fit_with_the_callback, device, tmp_path)[0]
    assert_holds(Session.open(tmp_path / "explorer"), states[-1])


def total(output):
    return output.square().sum() / 8


def monitor_under_ddp(device):
    """The current GPU is left at 0 on every rank."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    model = nn.parallel.DistributedDataParallel(loops.mlp().to(own(device)))
    data = [batch[rank::ranks].to(own(device)) for batch in loops.batches(3)]
    if rank == ranks - 1:
        data[2][0, 0] = torch.nan
    with pytest.raises(FloatingPointError) as caught, Monitor(model) as monitor:
        loops.train(model, monitor, data, loss=total)
    return monitor.table(), str(caught.value)


def test_the_monitor_sees_the_whole_batch_and_its_guard_stops_every_rank(device):
    expected = loops.mlp_tensors(loops.mlp(), loops.batches(1)[0], total)
    for table, error in on_ranks(monitor_under_ddp, device):
        assert "at iteration 2" in error and "fc1" in error
        for layer, tensor in expected:
            if tensor != "weight_grad":  # DDP averages those.
                loops.assert_describes(loops.row(table, layer, tensor), expected[layer, tensor], rtol=1e-3)


def test_photos_are_shrunk_on_the_models_device(device):
    photos, model = pictures(9, (3, 120, 160)), nn.Sequential(nn.Conv2d(3, 4, 8, 8))
    here, there = (
        Session(model, photos),
        Session(copy.deepcopy(model).to(device), DataLoader(photos, 4, pin_memory=True)),
    )
    for row in range(9):
        assert np.abs(np.asarray(there.thumbnail(row), int) - np.asarray(here.thumbnail(row))).max() <= 2
    assert_rows(there.activations("0"), torch.from_numpy(here.activations("0")), ROUNDING)
