"""Whatever form the data has, row i is item i, with its own label."""

import collections
import multiprocessing
import random
from functools import partial

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils import data as td

from explorer import ExplorerError, Session, capture
from explorer.data.kinds import open_feed
from tests.models import ConvNet, Lazy, assert_rows, mlp, pictures, vectors

X, Y = vectors()
Pair = collections.namedtuple("Pair", "x y")


def pairs():
    return Lazy(len(X), lambda at: (X[at], int(Y[at])))


class Stream(td.IterableDataset):
    def __iter__(self):
        return ((x, int(y)) for x, y in zip(X, Y, strict=True))


class Module(lightning.LightningDataModule):
    def setup(self, stage):
        self.held_out = pairs()

    def val_dataloader(self):
        return td.DataLoader(self.held_out, 5)


def sorting_collate(items):
    items.sort(key=lambda item: float(item[0][0]))
    return td.default_collate(items)


def batches():
    return zip(X.split(5), Y.split(5), strict=True)


FORMS = {
    "tensors": lambda: (X, Y),
    "list of two": lambda: [X, Y],
    "float64 arrays": lambda: (X.double().numpy(), Y.numpy()),
    "pandas": lambda: (pd.DataFrame(X.numpy(), index=range(23, 0, -1)), pd.Series(Y.numpy())),
    "labels in a list": lambda: (X, Y.tolist()),
    "nested lists": lambda: (X.tolist(), Y.tolist()),
    "nested lists and a Series": lambda: (X.tolist(), pd.Series(Y.numpy(), index=range(22, -1, -1))),
    "dict of a list and a Series": lambda: {"x": list(X), "label": pd.Series(Y.numpy(), index=range(22, -1, -1))},
    "dict of columns": lambda: {"features": X, "label": Y},
    "TensorDataset": lambda: td.TensorDataset(X, Y),
    "Dataset": pairs,
    "list of items": lambda: [(x, y) for x, y in zip(X, Y, strict=True)],
    "dict items": lambda: Lazy(23, lambda at: {"id": f"n{at}", "image": X[at], "Target": Y[at]}),
    "namedtuple items": lambda: td.DataLoader(Lazy(23, lambda at: Pair(X[at], Y[at])), 4),
    "items with their index": lambda: Lazy(23, lambda at: (X[at], Y[at], at)),
    "shuffle, drop_last": lambda: td.DataLoader(pairs(), 5, shuffle=True, drop_last=True),
    "workers": lambda: td.DataLoader(pairs(), 5, shuffle=True, num_workers=2),
    "distributed": lambda: td.DataLoader(pairs(), 5, sampler=td.DistributedSampler(pairs(), 4, 1)),
    "weighted": lambda: td.DataLoader(pairs(), 5, sampler=td.WeightedRandomSampler(torch.rand(23), 9)),
    "batch sampler": lambda: td.DataLoader(pairs(), batch_sampler=td.BatchSampler(td.RandomSampler(pairs()), 5, True)),
    "listed batches": lambda: td.DataLoader(pairs(), batch_sampler=[list(range(22, 9, -1)), list(range(10))]),
    "data set makes batches": lambda: td.DataLoader(
        td.TensorDataset(X, Y), None, sampler=td.BatchSampler(td.RandomSampler(range(23)), 5, True)
    ),
    "collate that sorts": lambda: td.DataLoader(pairs(), 5, collate_fn=sorting_collate),
    "IterableDataset": Stream,
    "loader of a stream": lambda: td.DataLoader(Stream(), 5, drop_last=True, num_workers=2),
    "list of batches": lambda: list(batches()),
    "generator": batches,
    "LightningDataModule": Module,
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_are_in_data_set_order(form):
    model = mlp()
    session = Session(model, FORMS[form](), metadata={"name": [f"n{at}" for at in range(23)]})
    assert_rows(session.activations("1"), model[:2](X))
    assert session.samples["item"].tolist() == list(range(23))
    assert session.samples["label"].tolist() == Y.tolist()
    assert session.samples["name"].tolist() == [f"n{at}" for at in range(23)]
    if form != "generator":
        assert_rows(session.activations("2:input"), model[:2](X))


@pytest.mark.parametrize("form", ["tensors", "shuffle, drop_last", "IterableDataset", "generator"])
def test_limit_takes_the_same_seeded_sample_of_the_whole_set(form):
    model = mlp()
    session = Session(model, FORMS[form](), limit=4, metadata={"tens": range(0, 230, 10)})
    items = session.samples["item"].tolist()
    assert items == Session(model, X, limit=4).samples["item"].tolist() == sorted(set(items))
    assert len(items) == 4
    assert items[-1] > 11
    assert session.samples["tens"].tolist() == [10 * item for item in items]
    assert_rows(session.activations("2:input"), model[:2](X[items]))


def test_a_subset_sampler_gives_its_items_in_order_with_their_own_metadata():
    model, loader = mlp(), td.DataLoader(pairs(), 2, sampler=td.SubsetRandomSampler([20, 3, 11, 3]))
    session = Session(model, loader, labels=np.arange(23) + 100, metadata={"tens": range(0, 230, 10)})
    assert session.samples[["item", "label", "tens"]].values.tolist() == [[3, 103, 30], [11, 111, 110], [20, 120, 200]]
    assert_rows(session.activations("(output)"), model(X[[3, 11, 20]]))


@pytest.mark.parametrize("options", [{}, {"limit": 3}, {"batch_size": 2}])
@pytest.mark.parametrize("batched", [True, False])
def test_a_subset_sampler_gives_item_numbers_also_where_the_loader_makes_no_batches(tmp_path, batched, options):
    model, chosen = mlp(), [20, 3, 11, 7, 15]
    loader = td.DataLoader(
        td.TensorDataset(X, Y), None, sampler=td.BatchSampler(chosen, 3, False) if batched else chosen
    )
    session = Session(model, loader, metadata={"tens": range(0, 230, 10)}, edits=tmp_path / "edits.csv", **options)
    items = session.samples["item"].tolist()
    assert items == sorted(set(items) & set(chosen))
    assert len(items) == options.get("limit", 5)
    assert session.samples["tens"].tolist() == [10 * item for item in items]
    assert_rows(session.activations("2:input"), model[:2](X[items]))
    session.exclude([0])
    assert session.corrected(loader).indices == sorted(set(chosen) - {items[0]})
    with pytest.raises(ExplorerError, match="whole data set"):
        Session(model, loader, metadata={"item": chosen}, **options)


def test_a_data_set_that_drops_items_from_a_subset_samplers_batches_is_refused():
    data = Lazy(23, lambda at: (X[at][int(20 in at) :], Y[at][int(20 in at) :]))
    loader = td.DataLoader(data, None, sampler=td.BatchSampler(range(2, 23), 3, False))
    with pytest.raises(ExplorerError, match="one row for each"):
        Session(mlp(), loader)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 40), st.integers(1, 9), st.none() | st.integers(1, 50), st.integers(1, 4), st.booleans())
def test_strided_batches_cover_each_item_once(size, batch_size, limit, ranks, streamed):
    values = torch.arange(size)[:, None, None, None] + torch.zeros(1, 2, 2)
    feed = open_feed(list(values.split(batch_size)) if streamed else values, limit=limit, batch_size=batch_size)
    found = sorted((b for rank in range(ranks) for b in feed.batches(rank, ranks)), key=lambda batch: batch.number)
    items = np.concatenate([batch.items for batch in found]).tolist()
    assert items == sorted(set(items)) == torch.cat([batch.content for batch in found])[:, 0, 0, 0].tolist()
    assert len(items) == min(size, limit or size)


@pytest.mark.parametrize("workers", [0, 2])
def test_random_augmentation_keeps_layers_and_thumbnails_in_step(workers):
    model = ConvNet().eval()
    data = Lazy(10, lambda at: torch.rand(1, 8, 8) * random.uniform(0.5, 1) * np.random.uniform(0.5, 1))
    session = Session(model, td.DataLoader(data, 4, num_workers=workers), layers=["fc"])
    seen = torch.from_numpy(session.activations("(input)")).view(10, 1, 8, 8)
    assert_rows(session.activations("fc"), model(seen))
    assert len(seen[:, 0, 0, 0].unique()) == 10
    np.testing.assert_allclose(np.asarray(session.thumbnail(7)), seen[7, 0] * 255, atol=0.51)


def set_scale(worker, start=0):
    td.get_worker_info().dataset.scales[start:] = 10


class Scaled(td.Dataset):
    def __init__(self):
        self.scales = np.ones(200, np.float32)

    def __len__(self):
        return 200

    def __getitem__(self, at):
        return X[np.mod(at, 23)] * torch.from_numpy(self.scales[at, None])


def test_a_worker_init_fn_sets_up_the_users_own_data_set():
    model, loader = mlp(), td.DataLoader(Scaled(), 50, num_workers=1, worker_init_fn=set_scale)
    assert_rows(Session(model, loader).activations("(output)"), model(torch.cat(list(loader))))


def test_a_worker_init_fn_also_sets_up_a_data_set_that_makes_its_own_batches():
    sampler = td.BatchSampler(td.SequentialSampler(range(200)), 50, False)
    model, loader = mlp(), td.DataLoader(Scaled(), None, sampler=sampler, num_workers=1, worker_init_fn=set_scale)
    assert_rows(Session(model, loader).activations("(output)"), model(torch.cat(list(loader))))


def test_another_worker_init_fn_is_not_served_from_the_cache():
    model, data = mlp(), Scaled()
    for start in (1, 2):  # They differ in one item, which a sample of the data lacks.
        loader = td.DataLoader(data, 50, num_workers=1, worker_init_fn=partial(set_scale, start=start))
        assert_rows(Session(model, loader).activations("(output)"), model(torch.cat(list(loader))))


@pytest.mark.parametrize(
    "make",
    [batches, lambda: Lazy(23, lambda at: np.random.default_rng().random(6, np.float32))],
    ids=["once", "unseeded"],
)
def test_data_that_cannot_be_replayed_is_captured_once_and_other_layers_are_refused(make):
    model = mlp()
    session = Session(model, make(), layers=["1", "2"])
    assert_rows(session.activations("2"), model[2](torch.from_numpy(session.activations("1"))))
    with pytest.raises(ExplorerError, match=r"layers=\["):
        session.activations("0")


@pytest.mark.parametrize("workers", [0, 2])
def test_an_item_that_fails_to_load_is_named(workers):
    data = Lazy(200, lambda at: X[0] * (1 // (at - 101)))
    with pytest.raises(ExplorerError, match=r"^item 101 .*ZeroDivisionError"):
        Session(mlp(), td.DataLoader(data, 16, num_workers=workers))


@pytest.mark.parametrize("fault", ["item", "model", "interrupt"])
@pytest.mark.parametrize("to_folder", [False, True])
def test_a_capture_that_fails_leaves_no_workers_behind(fault, to_folder, tmp_path):
    def item(at):
        return X[0] * (1 // (at - 101) if fault == "item" else at)

    def forward(model, batch):
        if (batch == X[0] * 101).all(1).any():
            raise KeyboardInterrupt if fault == "interrupt" else ValueError
        return model(batch)

    before = multiprocessing.active_children()
    start = partial(capture, folder=tmp_path) if to_folder else Session
    with pytest.raises(KeyboardInterrupt if fault == "interrupt" else ExplorerError) as kept:  # As IPython keeps it.
        start(mlp(), td.DataLoader(Lazy(200, item), 16, num_workers=2), forward=forward)
    assert {"run_pass", "_run"} & {entry.name for entry in kept.traceback}
    assert set(multiprocessing.active_children()) <= set(before)


def test_forward_and_functions_read_any_batch():
    model = mlp()
    data = Lazy(
        23, lambda at: {"left": X[at, :3], "right": X[at, 3:], "kind": "abc"[at % 3], "photo": pictures(23)[at]}
    )
    with pytest.raises(ExplorerError, match="forward="):
        Session(model, data)
    session = Session(
        model,
        data,
        forward=lambda model, batch: model(torch.cat([batch["left"], batch["right"]], 1)),
        labels=lambda batch: batch["kind"],
        images=lambda batch: batch["photo"],
    )
    assert_rows(session.activations("(output)"), model(X))
    assert session.samples["label"].tolist() == ["abc"[at % 3] for at in range(23)]
    np.testing.assert_allclose(np.asarray(session.thumbnail(5)), pictures(23)[5, 0] * 255, atol=0.51)


def test_a_mask_in_the_middle_of_a_tuple_reaches_the_model_and_is_no_label():
    class Masked(nn.Linear):
        def forward(self, x, mask=None):
            return super().forward(x if mask is None else x * mask)

    model, mask = Masked(6, 3), X > 0
    session = Session(model, (X, mask, Y))
    assert_rows(session.activations("(output)"), model(X, mask))
    assert session.samples["label"].tolist() == Y.tolist()


def test_two_columns_that_could_be_the_labels_are_not_guessed_between():
    samples = Session(mlp(), (X, Y + 1, Y), forward=lambda model, batch: model(batch[0])).samples
    assert "label" not in samples
    assert "labels=" in samples.attrs["note"]


class OwnLoader(td.DataLoader):
    def __iter__(self):
        yield from super().__iter__()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X[:0], {}, "empty"),
        ([], {}, "empty"),
        (iter(()), {}, "empty"),
        (td.DataLoader(td.Subset(pairs(), [])), {}, "empty"),
        ("digits.csv", {}, "Pass a tensor"),
        ((X, Y[:5]), {}, "one length"),
        (list(X.split(5)), {}, "items or batches"),
        (X, {"limit": 0}, "limit=0"),
        (X, {"labels": Y[:5]}, "labels= has 5 rows"),
        (X, {"images": pictures(5)}, "images= has 5 rows"),
        (X, {"labels": lambda batch: 1}, "one entry for each"),
        (Lazy(9, lambda at: None if at == 4 else X[at]), {}, "item 4"),
        (td.DataLoader(Lazy(9, lambda at: X[at, : 6 - (at == 4)]), 9), {}, r"Item 4 is float32\[5\]"),
        (OwnLoader(pairs(), 4, shuffle=True), {}, "data set order"),
    ],
)
def test_bad_data_names_its_cause(data, options, message):
    with pytest.raises(ExplorerError, match=message):
        Session(mlp(), data, **options)
