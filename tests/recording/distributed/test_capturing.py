"""What `capture` saves, against one plain model that runs the gathered weights."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from explorer import ExplorerError, Session, capture, gather_state_dict
from tests.ranks import run_ranks
from tests.recording.distributed import models
from tests.recording.distributed.models import (
    EVERY_WRAP,
    WRAPS,
    fresh_net,
    needs_fsdp2,
    pictures,
    plain_rows,
    ranks_for,
    train,
)

LAYERS = ["stem.conv", "blocks.1.norm", "pool", "mlp", "prototypes"]


def assert_holds(folder, state, count, layers=LAYERS, net=None, tolerance=1e-5):
    images, labels = pictures(count).tensors
    with Session.open(folder) as session:
        assert session.samples["item"].tolist() == list(range(count))
        assert session.samples["label"].tolist() == labels.tolist()
        for name, rows in plain_rows(state, images, layers, net).items():
            assert_allclose(session.activations(name), rows, rtol=0, atol=tolerance * np.abs(rows).max(), err_msg=name)


def own_buffers(model):
    return [buffer.clone() for buffer in model.buffers()]


def capture_between_steps(wrap, folder):
    undisturbed = gather_state_dict(train(train(WRAPS[wrap](fresh_net()))))
    model = train(WRAPS[wrap](fresh_net()))
    before = own_buffers(model)
    # Each rank names a folder of its own, as it would with no shared file system.
    capture(model, pictures(23), folder / str(dist.get_rank()), layers=LAYERS, pool="flatten", batch_size=5)
    assert_close(own_buffers(model), before, rtol=0, atol=0)
    assert all(module.training for module in model.modules())
    state = gather_state_dict(model)
    assert_close(gather_state_dict(train(model)), undisturbed, rtol=0, atol=0)
    return state, before[0]


@pytest.mark.parametrize("wrap", [wrap for wrap in EVERY_WRAP if wrap.values != ("plain",)])
def test_rows_equal_the_gathered_models_and_training_goes_on_undisturbed(tmp_path, wrap):
    (state, first), (_, second), *_ = run_ranks(capture_between_steps, wrap, tmp_path, ranks=ranks_for(wrap))
    assert not torch.allclose(first, second), "the ranks' BatchNorm statistics should differ"
    assert_holds(tmp_path / "0", state, 23, tolerance=0.03 if "bf16" in wrap else 1e-5)
    assert list(tmp_path.iterdir()) == [tmp_path / "0"]
    total = Session.open(tmp_path / "0").summary().loc["(total)"]
    assert total["params"] == sum(weight.numel() for weight in fresh_net().parameters())


def capture_splits(wrap, folder):
    model = train(WRAPS[wrap](fresh_net()))
    images, labels = pictures(23).tensors
    data = {"train": (images[:16], labels[:16]), "val": DataLoader(list(zip(images[16:], labels[16:], strict=True)), 3)}
    capture(model, data, folder, layers=LAYERS, pool="flatten")
    return gather_state_dict(model)


@needs_fsdp2
def test_splits_are_captured_on_sharded_ranks(tmp_path):
    state, _ = run_ranks(capture_splits, "fsdp2", tmp_path, ranks=2)
    session = Session.open(tmp_path)
    assert session.samples["split"].tolist() == ["train"] * 16 + ["val"] * 7
    assert session.samples["item"].tolist() == [*range(16), *range(7)]
    for name, rows in plain_rows(state, pictures(23).tensors[0], LAYERS, None).items():
        assert_allclose(session.activations(name), rows, rtol=0, atol=1e-5 * np.abs(rows).max(), err_msg=name)


class Counted(torch.utils.data.Dataset):
    def __init__(self, count):
        self.items, self.loaded = pictures(count), set()

    def __len__(self):
        return len(self.items)

    def __getitem__(self, item):
        self.loaded.add(item)
        return self.items[item]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(pictures(10))


def capture_every_kind_of_data(folder):
    model = train(models.fsdp1(fresh_net()))
    ten, counted = pictures(10), Counted(300)
    kinds = {
        "padded by a sampler": DataLoader(ten, 3, sampler=DistributedSampler(ten, shuffle=True), drop_last=True),
        "one batch": DataLoader(ten, 16),
        "workers": DataLoader(torch.utils.data.Subset(ten, range(10)), 4, shuffle=True, num_workers=1),
        "stream": DataLoader(Stream(), 3),
        "generator": (batch for batch in DataLoader(ten, 4)),
        "one item": pictures(1),
        "counted": DataLoader(counted, 50),
    }
    for name, data in kinds.items():
        capture(model, data, folder / name, layers=LAYERS, pool="flatten")
    capture(model, ten, folder / "limit", layers="pool", limit=4, metadata={"tenfold": np.arange(10) * 10})
    named = [(image, label, f"photos/{item}.png") for item, (image, label) in enumerate(ten)]
    table = {"file": [f"{item}.png" for item in range(11, -1, -1)], "number": range(11, -1, -1)}
    capture(model, DataLoader(named, 3), folder / "files", layers="pool", metadata=table, metadata_key="file")
    return gather_state_dict(model), counted.loaded


@pytest.fixture(scope="module")
def three_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    return folder, run_ranks(capture_every_kind_of_data, folder, ranks=3)


@pytest.mark.parametrize("kind", ["padded by a sampler", "one batch", "workers", "stream", "generator", "one item"])
def test_each_item_appears_once_and_in_order(three_ranks, kind):
    folder, ((state, _), *_) = three_ranks
    assert_holds(folder / kind, state, 1 if kind == "one item" else 10)


def test_the_ranks_split_the_loading(three_ranks):
    _, results = three_ranks
    for rank, (_, loaded) in enumerate(results):
        own = {item for item in range(300) if item // 50 % 3 == rank}
        assert own <= loaded
        assert len(loaded - own) <= 32  # The sample that every rank looks at first.


def test_paths_from_every_rank_are_saved_and_joined_on(three_ranks):
    samples = Session.open(three_ranks[0] / "files").samples
    assert samples[["path", "number"]].to_numpy().tolist() == [[f"photos/{item}.png", item] for item in range(10)]


def test_session_options_apply(three_ranks):
    folder, ((state, _), *_) = three_ranks
    session = Session.open(folder / "limit")
    items = session.samples["item"].to_numpy()
    rows = plain_rows(state, pictures(10).tensors[0], ["pool", "prototypes"])
    assert len(items) == 4
    assert_array_equal(session.samples["tenfold"], items * 10)
    assert_array_equal(session.samples["prediction"], rows["prototypes"][items].argmax(1))
    assert_allclose(session.activations("pool"), rows["pool"][items], atol=1e-5)


def capture_through_own_forward(wrap, folder):
    undisturbed = gather_state_dict(train(WRAPS[wrap](fresh_net())))
    model = WRAPS[wrap](fresh_net())  # Never run before, which FSDP is particular about.
    options = {"pool": "flatten", "batch_size": 4}
    capture(model, pictures(9), folder / "method", layers=["mlp"], forward=lambda m, b: m.embed(b[0]), **options)
    capture(model, pictures(9), folder / "call", layers=["(input)", "mlp"], forward=lambda m, b: m(b[0] * 2), **options)
    assert_close(gather_state_dict(train(model)), undisturbed, rtol=0, atol=0)


@pytest.mark.parametrize("wrap", ["vissl", "vissl bf16", pytest.param("fsdp2", marks=needs_fsdp2)])
def test_forward_may_call_any_method_of_a_sharded_model(tmp_path, wrap):
    run_ranks(capture_through_own_forward, wrap, tmp_path)
    images, state = pictures(9).tensors[0], fresh_net().state_dict()
    tolerance = 0.02 if "bf16" in wrap else 1e-5
    assert_holds(tmp_path / "method", state, 9, ["mlp"], tolerance=tolerance)
    called = Session.open(tmp_path / "call")
    assert_allclose(called.activations("(input)"), images.flatten(1) * 2, atol=tolerance)
    assert_allclose(called.activations("mlp"), plain_rows(state, images * 2, ["mlp"])["mlp"], atol=tolerance)


def capture_before_the_step(wrap, folder):
    losses = []
    for disturbed in (False, True):
        model = WRAPS[wrap](fresh_net())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        model(pictures(6).tensors[0]).square().mean().backward()
        if disturbed:
            capture(model, pictures(4), folder, layers=["pool"])
        optimizer.step()
        losses.append(model(pictures(6).tensors[0]).square().mean().item())
    return losses


@pytest.mark.parametrize("wrap", ["fsdp1 grad_op", pytest.param("fsdp2", marks=needs_fsdp2)])
def test_no_stale_whole_weights_outlive_a_capture(tmp_path, wrap):
    undisturbed, disturbed = run_ranks(capture_before_the_step, wrap, tmp_path)[0]
    assert disturbed == undisturbed


def capture_tensor_parallel(folder):
    from torch.distributed.fsdp import fully_shard

    mesh = models.cpu_mesh(data=2, tensor=2)
    model = fully_shard(models.tensor_parallel(models.tensor_parallel_net(), mesh["tensor"]), mesh=mesh["data"])
    counted = Counted(200)
    capture(model, counted, folder / "main", batch_size=50)
    with pytest.raises(ExplorerError, match="only a part of the output of layer '2'"):
        capture(model, counted, folder / "part", layers=["2"])
    return gather_state_dict(model), len(counted.loaded)


@needs_fsdp2
def test_tensor_parallel_ranks_share_batches_and_no_partial_layer_is_saved(tmp_path):
    state, _ = run_ranks(capture_tensor_parallel, tmp_path, ranks=4)[0]
    assert_close(state, dict(models.tensor_parallel_net().state_dict()))
    assert_holds(tmp_path / "main", state, 200, ["3", "4", "5"], models.tensor_parallel_net())
    assert not {"1", "2"} & set(Session.open(tmp_path / "main").layers)


def test_it_needs_no_process_group_and_replaces_a_session_only_if_told(tmp_path):
    capture(fresh_net(), pictures(5), tmp_path)
    with pytest.raises(ExplorerError, match="overwrite=True"):
        capture(fresh_net(), pictures(7), tmp_path)
    assert capture(fresh_net(), pictures(7), tmp_path, layers=LAYERS, pool="flatten", overwrite=True) == tmp_path
    assert_holds(tmp_path, fresh_net().state_dict(), 7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"poll": "mean"}, "Did you mean 'pool'"),
        ({"checkpoint": "last.ckpt"}, "Load the checkpoint into the model first"),
        ({"device": "cuda"}, "runs where it is"),
        ({"folder": "s3://bucket/run"}, "not a local folder"),
        ({"model": "resnet"}, "not a str"),
        ({"model": torch.nn.LazyLinear(3)}, "lazy layers"),
    ],
)
def test_arguments_that_cannot_apply_are_refused(tmp_path, options, message):
    with pytest.raises(ExplorerError, match=message):
        capture(**{"model": fresh_net(), "data": pictures(5), "folder": tmp_path} | options)


def test_torchrun_without_a_process_group_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ExplorerError, match="init_process_group"):
        capture(fresh_net(), pictures(5), tmp_path)


class Reader(torch.nn.Module):
    """Left padding shifts its positions. With `fixed`, it takes one length only."""

    def __init__(self, fixed):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.mix, self.fixed = torch.nn.Embedding(30, 4), torch.nn.Linear(4, 4), fixed

    def forward(self, input_ids, attention_mask):
        return self.mix(self.words(input_ids) * torch.arange(1, 10 if self.fixed else input_ids.shape[1] + 1)[:, None])


TEXTS = [torch.arange(2, 11)[: 9 if 4 <= at < 8 else 2 + at * 5 % 8] + at for at in range(18)]


def pad_left(texts):
    ids = torch.stack([torch.nn.functional.pad(text, (9 - len(text), 0)) for text in texts])
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def capture_padded_text(wrap, folder):
    for fixed in (False, True):
        model = Reader(fixed)
        if wrap == "fsdp1":
            model.words, model.mix = models.FSDP1(model.words), models.FSDP1(model.mix)
            model = models.FSDP1(model)
        else:
            for unit in (model.words, model.mix, model):
                torch.distributed.fsdp.fully_shard(unit, mesh=models.cpu_mesh(data=2))
        capture(model, DataLoader(TEXTS, 4, collate_fn=pad_left), folder / str(fixed), layers=["mix"])
        model(**pad_left(TEXTS)).sum().backward()  # It can still train.


@pytest.mark.parametrize("wrap", ["fsdp1", pytest.param("fsdp2", marks=needs_fsdp2)])
def test_sharded_ranks_stay_in_step_while_each_runs_its_own_items_apart(tmp_path, wrap):
    run_ranks(capture_padded_text, wrap, tmp_path)
    alone = torch.cat([Reader(False)(text[None], None).mean(1) for text in TEXTS]).detach()
    assert_allclose(Session.open(tmp_path / "False").activations("mix"), alone, atol=1e-4)
    real = (batch := pad_left(TEXTS))["attention_mask"][..., None]
    padded = ((Reader(True)(**batch) * real).sum(1) / real.sum(1)).detach()
    assert_allclose(Session.open(tmp_path / "True").activations("mix"), padded, atol=1e-4)
