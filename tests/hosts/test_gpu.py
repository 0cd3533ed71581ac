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
from tests.recording.text_models import gpt2, make_texts, make_tokenizer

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


def test_tokens_their_losses_and_the_lens(device):
    model, texts, tokenizer = gpt2(layers=2, initializer_range=0.3), make_texts(9), make_tokenizer()
    tokens = Session(copy.deepcopy(model).to(device), texts, tokenizer=tokenizer, batch_size=4).tokens()
    ids = [torch.tensor([tokenizer(text)["input_ids"]]) for text in texts]
    rows = torch.cat([plain(model, "transformer.h.1", own)[0][0] for own in ids])
    assert_rows(tokens.activations("transformer.h.1"), rows, ROUNDING)
    losses = nn.functional.cross_entropy(model(ids[0]).logits[0, :-1], ids[0][0, 1:], reduction="none").detach()
    assert_allclose(tokens.samples["loss"][1 : len(losses) + 1], losses, rtol=ROUNDING)
    assert_allclose(tokens.logit_lens(0)["next_probability"].iloc[-1], (-losses[0]).exp(), rtol=ROUNDING)


def test_patches_are_the_cells_of_a_feature_map(device):
    model = ConvNet()
    tokens = Session(copy.deepcopy(model).to(device), IMAGES, layers=["conv2"], batch_size=5).tokens()
    assert_rows(tokens.activations("conv2"), plain(model, "conv2", IMAGES)[0].movedim(1, -1).flatten(0, 2), ROUNDING)


def test_two_checkpoints_are_compared(device, tmp_path):
    first = ConvNet().eval()
    second = copy.deepcopy(first)
    second.fc.weight.data *= 3
    second.fc.bias.data *= 3
    paths = {"before": tmp_path / "before.pt", "after": tmp_path / "after.pt"}
    for model, path in zip((first, second), paths.values(), strict=True):
        torch.save(model.state_dict(), path)
    session = Session(ConvNet(), IMAGES, checkpoint=paths, layers=["conv2", "fc"], device=device)
    drift = session.at("before").compare(session.at("after")).drift()
    assert_allclose(drift.loc[["conv2", "fc"], ["activations", "weights"]], [[0, 0], [2, 2]], atol=ROUNDING)


def test_a_heat_map_and_a_new_input(device):
    """On a black ground, a linear model's map is each pixel times its weight."""
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), IMAGES * (IMAGES > 0.7)
    session = Session(copy.deepcopy(model).to(device), (images, torch.arange(len(images)) % 3))
    assert_allclose(session.explain(4, target=2).values, images[4, 0] * model[1].weight.data[2].view(8, 8), atol=1e-5)
    found = session.locate(images[4:5], "1", "pca")
    assert_allclose(found[["x", "y"]], session.project("1", "pca")[4:5], atol=ROUNDING)
