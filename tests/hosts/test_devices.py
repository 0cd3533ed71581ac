"""Rules of CUDA, NCCL and MPS, each imitated on a Linux CPU."""

import contextlib
import multiprocessing
import sys
import types

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, IterableDataset

from explorer import ExplorerError, Monitor, Session, load_checkpoint
from explorer.modules.ranks import Ranks
from explorer.projection.neighbors import gpu
from explorer.recording import fetching, layer_recorder, pooling
from explorer.recording.runner import Runner
from tests.checkpoints.imitations import save_deepspeed
from tests.hosts.test_gpu import Recurrent
from tests.models import Lazy, assert_rows, mlp, pictures, vectors
from tests.monitor import loops
from tests.ranks import run_ranks

X, _ = vectors()


def train_to_a_nan():
    model, data = loops.mlp(), loops.batches(2)
    data[1][0, 0] = torch.nan if dist.get_rank() else 0
    with pytest.raises(FloatingPointError) as caught, Monitor(model) as monitor:
        loops.train(model, monitor, data)
    return str(caught.value)


def test_the_monitor_works_in_a_group_whose_backend_torch_chose(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    first, second = run_ranks(train_to_a_nan, backend=None)
    assert first == second and "rank 1" in first


def test_under_nccl_ranks_talk_through_the_models_gpu(monkeypatch):
    current, used = [torch.device("cuda", 0)], []

    @contextlib.contextmanager
    def make_current(device):
        current.append(device)
        yield
        current.pop()

    monkeypatch.setattr(Ranks, "size", 2)
    monkeypatch.setattr(torch.cuda, "device", make_current)
    monkeypatch.setattr(torch, "tensor", lambda values, device: used.append(device) or np.int64(*values))
    monkeypatch.setattr(dist, "all_reduce", lambda *_, group: None)
    monkeypatch.setattr(dist, "all_gather_object", lambda *_, group: used.append(current[-1]))
    nccl = types.SimpleNamespace(_device_types=[torch.device("cuda")])
    weights = [types.SimpleNamespace(device=torch.device(name)) for name in ("cpu", "cuda:3")]
    ranks = Ranks(nccl, types.SimpleNamespace(parameters=lambda: weights))
    ranks.maximum(1), ranks.all_gather("loss")
    assert used == [torch.device("cuda", 3)] * 2


class FullGpu(TorchFunctionMode):
    """A GPU that has room for a probe, but for no weights."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if "cuda" in str(kwargs.get("device")):
            return self
        if func is Tensor.to and "cuda" in str(args[1:]):
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB")
        return func(*args, **kwargs)

    device = torch.device("cuda", 0)

    def cpu(self):
        return self


def test_a_copy_that_does_not_fit_runs_on_the_cpu_unless_the_gpu_was_asked_for(tmp_path, monkeypatch):
    torch.save(mlp(seed=1).state_dict(), path := tmp_path / "model.pt")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with FullGpu():
        with pytest.warns(UserWarning, match="does not fit in the free memory of cuda:0, so it runs on the CPU"):
            session = Session(mlp(), X, checkpoint=path)
        with pytest.raises(ExplorerError, match=r'does not fit in the free memory of cuda:0.*device="cpu"'):
            Session(mlp(), X, checkpoint=path, device="cuda")
    assert_rows(session.activations("2"), mlp(seed=1)(X))


@pytest.mark.parametrize(("room", "expected"), [(2**24, "LLw"), (50, "LwLw")])
def test_a_batch_waits_for_the_gpu_once_unless_its_rows_would_fill_it(room, expected, monkeypatch):
    events = []

    class Waits(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is nn.functional.linear:
                events.append("L")
            elif func in (Tensor.cpu, Tensor.item, Tensor.tolist, Tensor.__bool__) and events[-1:] != ["w"]:
                events.append("w")
            return func(*args, **kwargs or {})

    def watched(self, batch, record=layer_recorder.LayerRecorder.record, **options):
        events.clear()
        with Waits():
            return record(self, batch, **options)

    monkeypatch.setattr(layer_recorder, "_MOST_HELD", room)
    monkeypatch.setattr(layer_recorder, "to_arrays", lambda all: all and [one.numpy() for one in fetching.fetched(all)])
    monkeypatch.setattr(layer_recorder.LayerRecorder, "record", watched)
    model, x = mlp(seed=room), vectors(64)[0]
    assert_rows(Session(model, x, layers=["0", "1", "2"], batch_size=8).activations("0"), model[0](x))
    assert "".join(events) == expected


def test_batches_from_a_loader_that_pins_are_pinned(monkeypatch):
    pinned, run = [], []
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    monkeypatch.setattr(Tensor, "pin_memory", lambda tensor: pinned.append(copy := tensor.clone()) or copy)
    monkeypatch.setattr(
        Runner, "_move", lambda self, batch, move=Runner._move: run.append(batch.content) or move(self, batch)
    )
    loader = DataLoader(Lazy(len(X), X.__getitem__), 4, num_workers=1, pin_memory=True)
    assert_rows(Session(mlp(seed=7), loader).activations("2"), mlp(seed=7)(X))
    arrived = [batch for batch in run if any(batch is each for each in pinned)]
    assert all(any(torch.equal(part, batch) for batch in arrived) for part in X.split(4))


class OnGpu(Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch._pack_padded_sequence and isinstance(args[1], cls):
            raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor, but got 1D cuda:0 Long tensor")
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
        if func is torch.sort:
            return result[0].as_subclass(cls), result[1]
        return result.as_subclass(Tensor) if func is Tensor.cpu else result


def test_lengths_that_were_moved_to_the_gpu_are_packed():
    model, x, lengths = Recurrent(), pictures(7, (6, 3)), torch.tensor([2, 6, 1, 4, 3, 6, 5])

    def forward(model, batch):
        return model(batch[0], batch[1].as_subclass(OnGpu))

    with pytest.raises(RuntimeError, match="CPU int64"):
        forward(model, (x, lengths))
    assert_rows(Session(model, (x, lengths), forward=forward).activations("(output)"), model(x, lengths))


class Stream(IterableDataset):
    def __iter__(self):
        assert type(multiprocessing.current_process()) is Context.Process, "not a worker of the loader's context"
        return iter(X)


class Context(multiprocessing.context.ForkContext):
    class Process(multiprocessing.context.ForkProcess):
        pass


def test_a_streams_worker_starts_as_its_loader_says():
    loader = DataLoader(Stream(), 8, num_workers=1, multiprocessing_context=Context())
    assert_rows(Session(mlp(), loader).activations("2"), mlp()(X))


def test_a_universal_checkpoint_is_named_as_one(tmp_path):
    folder = save_deepspeed(tmp_path / "global_step1_universal", 3, 2)
    for file in folder.glob("*optim_states.pt"):
        file.unlink()
    (folder / "zero/fc.weight").mkdir(parents=True)
    torch.save({"param": torch.ones(2)}, folder / "zero/fc.weight/fp32.pt")
    with pytest.raises(ExplorerError, match="universal checkpoints"):
        load_checkpoint(mlp(), folder)


def test_neighbors_are_never_searched_on_mps(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert gpu.find_device() is None


class OnMps(Tensor):
    device = torch.device("mps")


@pytest.mark.parametrize(("shape", "grid"), [((3, 224, 224), (18, 18)), ((2, 20, 50, 70), (4, 10, 14))])
def test_pooling_a_picture_on_mps_takes_small_matrices(shape, grid, monkeypatch):
    uploaded, values = [], pictures(2, shape)

    def upload(space, grid, device, averaging=pooling._averaging):
        uploaded.append(averaging(space, grid, torch.device("cpu")))
        return uploaded[-1]

    monkeypatch.setattr(pooling, "_averaging", upload)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    pooled = pooling._to_grid(values.as_subclass(OnMps)).as_subclass(Tensor)
    torch.testing.assert_close(pooled, getattr(nn.functional, f"adaptive_avg_pool{len(grid)}d")(values, grid))
    assert 0 < sum(matrix.nbytes for matrix in uploaded) < 100_000
