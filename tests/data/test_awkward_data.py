"""Loaders and data sets whose habits could put a label, a name or a cached row with the wrong item."""

import array
import collections
import itertools
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.utils import data as td
from tqdm import tqdm

from explorer import ExplorerError, Session
from tests.models import Lazy, assert_rows, mlp, vectors

X, Y = vectors(203)
PAIRS = td.TensorDataset(X, Y)


class Balanced(td.Sampler):
    def __iter__(self):
        return iter(torch.randint(203, (203,)).tolist())


class Buckets(td.Sampler):
    def __iter__(self):
        return iter(torch.randperm(203)[:192].view(-1, 16).tolist())


class BatchFetching(td.Dataset):
    def __len__(self):
        return 203

    def __getitems__(self, items):
        return X[items], Y[items]


class ByWorker(td.IterableDataset):
    def __iter__(self):
        worker = td.get_worker_info()
        return (PAIRS[at] for at in range(worker.id, 203, worker.num_workers))


@pytest.mark.parametrize(
    "make",
    [
        lambda: tqdm(td.DataLoader(PAIRS, 16, shuffle=True), disable=True),
        lambda: td.DataLoader(PAIRS, 16, sampler=Balanced()),
        lambda: td.DataLoader(PAIRS, batch_sampler=Buckets()),
        lambda: td.DataLoader(BatchFetching(), 16, shuffle=True, collate_fn=lambda batch: batch),
        lambda: td.DataLoader(ByWorker(), 16, num_workers=2),
        lambda: Lazy(203, lambda at: (X[at], at, Y[at])),
        lambda: Lazy(203, lambda at: (X[at], f"photos/{at}.jpg", Y[at])),
    ],
    ids=["tqdm", "balanced", "buckets", "getitems", "by worker", "index before label", "path before label"],
)
def test_every_item_comes_once_with_its_label(make):
    session = Session(mlp(), make())
    assert_rows(session.activations("2"), mlp()(X))
    assert session.samples["label"].tolist() == Y.tolist()


def test_the_entry_that_the_model_takes_is_not_the_label():
    assert Session(mlp(), (Y, X), forward=lambda model, batch: model(batch[1])).samples["label"].tolist() == Y.tolist()


@pytest.mark.parametrize("extension", ["avi", "gif", "ogg", "h5", "png", "fastq.gz"])
def test_a_file_name_is_not_the_label(extension):
    data = Lazy(6, lambda at: (X[at], f"clips/{at}.{extension}", "ab"[at % 2]))
    assert Session(mlp(), data).samples["label"].tolist() == list("ababab")


def test_a_hidden_shuffle_is_refused_where_it_would_misplace_rows():
    class OnDevice:
        def __init__(self, loader):
            self.loader = loader

        def __iter__(self):
            yield from self.loader

    loader = td.DataLoader(PAIRS, 16, shuffle=True)
    with pytest.raises(ExplorerError, match="data set order"):
        Session(mlp(), OnDevice(loader))
    for stream in (iter(loader), (batch for batch in loader)):
        with pytest.raises(ExplorerError, match="wrong rows"):
            Session(mlp(), stream, metadata={"y": Y})
    assert len(Session(mlp(), iter(loader)).samples) == 203


def test_limit_ends_on_a_stream_that_does_not():
    with pytest.warns(UserWarning, match="may never end"):
        assert len(Session(mlp(), itertools.repeat(X), limit=10).samples) == 10


def test_a_wrapper_that_may_renumber_classes_does_not_borrow_their_names():
    wrapper = Lazy(203, lambda at: (X[at], Y[at]))
    wrapper.dataset = Lazy(0, None)
    wrapper.dataset.classes = list("abcde")
    assert "label_name" not in Session(mlp(), wrapper).samples


FIXES = {}


class Corrected(td.Dataset):
    def __len__(self):
        return 203

    def __getitem__(self, at):
        return X[at], self.label(at)

    def label(self, at):
        return FIXES.get(at, at % 3)


def test_a_label_fixed_through_a_helper_and_a_global_is_not_served_from_the_cache(monkeypatch):
    assert Session(mlp(), Corrected()).samples["label"][3] == 0
    monkeypatch.setitem(FIXES, 3, 2)
    assert Session(mlp(), Corrected()).samples["label"][3] == 2


@pytest.mark.parametrize(
    "hold",
    [
        collections.deque,
        bytearray,
        lambda values: array.array("i", values),
        lambda values: pa.table({"v": values})["v"],
        lambda values: pd.Series(0, index=values).index,
    ],
)
def test_one_changed_entry_of_any_container_is_noticed(hold):
    for fix in (0, 2):
        held = hold([fix if at == 3 else 1 for at in range(203)])
        data = Lazy(203, lambda at, held=held: (X[at], int(str(held[at]))))
        assert Session(mlp(), data).samples["label"][3] == fix


def test_a_changed_file_under_a_data_sets_root_is_noticed(tmp_path):
    class Files(td.Dataset):
        def __init__(self):
            self.root, self.table = str(tmp_path), pd.DataFrame({"file": [f"{at}.npy" for at in range(203)]})
            self.archive = np.load(tmp_path / "extra.npz")

        def __len__(self):
            return 203

        def __getitem__(self, at):
            return np.load(f"{self.root}/{self.table['file'][at]}")

    np.savez(tmp_path / "extra.npz", a=[1])
    for at, row in enumerate(X):
        np.save(tmp_path / f"{at}.npy", row)
    Session(mlp(), Files())
    np.save(tmp_path / "3.npy", X[4])
    assert_rows(Session(mlp(), Files()).activations("2")[3:4], mlp()(X[4:5]))


@pytest.mark.parametrize("opened", [False, True])
def test_a_rewritten_file_that_the_data_set_names_or_holds_open_is_noticed(tmp_path, opened):
    path, x = tmp_path / "x.npz", X.numpy().copy()
    for at, value in enumerate((0, 7)):
        x[3] = value
        np.savez(path, x=x)
        os.utime(path, (at, at))
        held = np.load(path) if opened else str(path)
        data = Lazy(203, lambda at, held=held: (held if opened else np.load(held))["x"][at])
        assert Session(mlp(), data).activations("(input)")[3, 0] == value


def test_a_data_set_that_changes_its_items_by_reading_them_is_refused():
    x = X.clone()
    with pytest.raises(ExplorerError, match="in place"):
        Session(mlp(), Lazy(203, lambda at: x[at].sub_(1)))
