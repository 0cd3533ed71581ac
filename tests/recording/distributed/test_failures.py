"""An error on one rank ends `capture` on all of them, with its cause."""

import contextlib
import resource
import signal
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close
from torch.utils.data import DataLoader, Dataset, Subset

from explorer import ExplorerError, Session, capture
from explorer.base.errors import DataError, LayerError, StoreError
from explorer.modules.ranks import FatalCaptureError
from tests.ranks import run_ranks
from tests.recording.distributed.models import fresh_net, fsdp1, pictures, train

COUNT, BATCH = 200, 20
BAD_ITEM = 65  # In the second batch of rank 1, and not among those that every rank looks at first.


class Spoiled(Dataset):
    def __init__(self, spoil):
        self.items, self.spoil = pictures(COUNT), spoil

    def __len__(self):
        return COUNT

    def __getitem__(self, item):
        image, label = self.items[item]
        return self.spoil(item, image), label


def unreadable(item, image):
    if item == BAD_ITEM:
        raise OSError("truncated JPEG")
    return image


def marked(item, image):
    return image + 100 * (item == BAD_ITEM)


def noisy(item, image):
    return image + float(np.random.default_rng().random())


def refuse_marked(tensor):
    if tensor.max() > 50:
        raise ArithmeticError("too bright")
    return tensor


@contextlib.contextmanager
def small_disk():
    """Make the kernel refuse this process's writes past a few batches."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def meet_every_failure(folder):
    rank, whole = dist.get_rank(), pictures(COUNT)
    model = train(fsdp1(fresh_net()))
    buffers = [buffer.clone() for buffer in model.buffers()]
    errors = {}

    def attempt(name, data=whole, model=model, **options):
        with pytest.raises(ExplorerError) as caught:
            capture(model, data, folder / name, **{"layers": ["stem.conv"], "batch_size": BATCH} | options)
        errors[name] = caught.type, str(caught.value)

    attempt("bad item", Spoiled(unreadable))
    attempt("bad pool", Spoiled(marked), layers=["(input)"], pool=refuse_marked)
    attempt("bad labels", Spoiled(marked), labels=lambda batch: refuse_marked(batch[0]).flatten(1).argmax(1))
    attempt("short metadata", DataLoader(whole, BATCH).__iter__(), metadata={"weight": [1, 2]})
    with small_disk() if rank == 0 else contextlib.nullcontext():
        attempt("full disk")
    attempt("taken")
    attempt("wrong layer", layers=["stem.cnv"])
    attempt("option on one rank", **({"pool": "median"} if rank else {}))
    attempt("own shards", Subset(whole, range(rank, COUNT, 2)))
    attempt("own lengths", Subset(whole, range(COUNT - rank)))
    attempt("own streams", iter(DataLoader(Subset(whole, range(rank, COUNT, 2)), BATCH)))
    attempt("short stream", iter(DataLoader(Subset(whole, range(COUNT - 110 * rank)), BATCH)))
    attempt("inner module", model=model.module)
    torch.manual_seed(rank)
    attempt("own weights", model=type(model.module)())
    plain = fresh_net()
    plain.stem.register_forward_pre_hook(lambda module, inputs: refuse_marked(*inputs))
    attempt("unsharded forward", Spoiled(marked), model=plain)
    with pytest.raises(ExplorerError, match=r"explorer\.capture"):
        Session(model, whole)

    assert_close([buffer.clone() for buffer in model.buffers()], buffers, rtol=0, atol=0)
    capture(train(model), Spoiled(noisy), folder / "afterward", layers=["pool"])
    return errors


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failures")
    (folder / "taken").mkdir()
    (folder / "taken" / "thesis.tex").touch()
    return folder, run_ranks(meet_every_failure, folder)


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("bad item", DataError, "item 65 of the data set failed to load (OSError: truncated JPEG)"),
        ("bad pool", LayerError, "too bright"),
        ("bad labels", DataError, "too bright"),
        ("short metadata", DataError, "metadata"),
        ("full disk", StoreError, "File too large"),
        ("taken", StoreError, "holds other files"),
        ("wrong layer", LayerError, "Did you mean 'stem.conv'"),
        ("option on one rank", LayerError, "no pooling 'median'"),
        ("own shards", DataError, "first items differ"),
        ("own lengths", DataError, "numbers of rows"),
        ("own streams", DataError, "first items differ"),
        ("short stream", DataError, "part ways at item 100"),
        ("inner module", ExplorerError, "trainer.strategy.model"),
        ("own weights", ExplorerError, "different values at layer 'stem.conv'"),
        ("unsharded forward", DataError, "too bright"),
    ],
)
def test_every_rank_gets_the_cause_and_no_session_is_left(failures, name, kind, cause):
    folder, ranks = failures
    for errors in ranks:
        # The rank that failed may raise a subclass, of which the others get the public class.
        assert next(each for each in errors[name][0].__mro__ if each.__module__ == kind.__module__) is kind
        assert cause in errors[name][1]
    assert [path.name for path in (folder / name).glob("*")] == ["thesis.tex"] * (name == "taken")


def test_the_ranks_can_train_and_capture_afterward_even_with_unseeded_transforms(failures):
    folder, _ = failures
    assert Session.open(folder / "afterward").samples["label"].tolist() == pictures(COUNT).tensors[1].tolist()


def fail_inside_the_model(folder, layer):
    net, group = fresh_net(), dist.new_group(timeout=timedelta(seconds=3))
    brightest = []
    net.register_forward_pre_hook(lambda module, inputs: brightest.append(inputs[0].max()))
    net.get_submodule(layer).register_forward_pre_hook(lambda *_: refuse_marked(brightest[-1]) and None)
    with pytest.raises(FatalCaptureError) as caught:
        capture(fsdp1(net, process_group=group), Spoiled(marked), folder, batch_size=BATCH)
    return str(caught.value)


@pytest.mark.parametrize("layer", ["stem", "prototypes"], ids=["before a collective", "after the last collective"])
def test_an_error_inside_a_sharded_forward_is_fatal_on_all_ranks_with_the_cause(tmp_path, layer):
    for message in run_ranks(fail_inside_the_model, tmp_path, layer):
        assert "on rank 1: the model failed" in message
        assert "too bright" in message
    assert not list(tmp_path.iterdir())


def call_on_one_rank(folder):
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
    if dist.get_rank() == 0:
        with pytest.raises(FatalCaptureError, match="Call it on every rank"):
            capture(fresh_net(), pictures(4), folder)


@pytest.mark.skipif(torch.__version__ < "2.3", reason="needs to shorten the default group's timeout")
def test_a_call_on_one_rank_ends_at_the_default_groups_timeout(tmp_path):
    run_ranks(call_on_one_rank, tmp_path, timeout=60)
