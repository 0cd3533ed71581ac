"""Data that can be indexed: columns in memory, data sets, and the loaders over them."""

import contextlib
import dataclasses
import functools
import math
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, default_collate, get_worker_info

from explorer.base.errors import DataError
from explorer.base.hashing import Hashed, Walk, array_digest, digest
from explorer.data.batch import Batch, Collate
from explorer.data.collating import collate, collate_and_keep, keeps_order
from explorer.data.feed import SAMPLE_SIZE, choose, default_batch_size, empty, probe_rows
from explorer.data.seeding import seeded
from explorer.data.texts import texts_of_items
from explorer.data.token_padding import pad_if_ragged
from explorer.modules.large_tensors import room_for
from explorer.modules.trees import describe, first_tensor, leaves, map_leaves, own_copy

_PROBE = -1
_READ_AGAIN = 16


@dataclass(frozen=True)
class Columns:
    """Tensors, arrays or lists of one length, alone or in a tuple or a dict."""

    tree: Any
    size: int

    def __len__(self) -> int:
        return self.size

    def load(self, number: int, items: NDArray[np.int64]) -> Batch:
        others = [column for column in leaves(self.tree) if not _is_numeric(column)]
        # Each item is its number, and the entries whose sizes may differ.
        kept = [{"item": item, "entries": [column[item] for column in others]} for item in items.tolist() if others]
        return Batch(number, items, self._cut(items), None, kept or None)

    def collate(self, kept: list[Any]) -> Any:
        return self._cut(np.array([item["item"] for item in kept]))

    def _cut(self, items: NDArray[np.int64]) -> Any:
        def cut(column: Any) -> Any:
            if isinstance(column, Tensor):
                room = room_for(column := column.detach(), (len(items), *column.shape[1:]))
                return torch.index_select(column, 0, torch.from_numpy(items).to(column.device), out=room)
            return own_copy(column[items]) if _is_numeric(column) else collate([column[at] for at in items.tolist()])

        return pad_if_ragged(map_leaves(cut, self.tree))


@dataclass(frozen=True)
class Items:
    """A data set, and the function that makes a batch of its items."""

    dataset: Any
    collate: Collate = collate

    def __len__(self) -> int:
        return len(self.dataset)

    def load(self, number: int, items: NDArray[np.int64]) -> Batch:
        with seeded(number + 1):
            if self.collate is not collate and _fetches_batches(self.dataset):
                with contextlib.suppress(Exception):  # Fetching one by one will name the item.
                    fetched = self.dataset.__getitems__(items.tolist())
                    if isinstance(fetched, list) and len(fetched) == len(items):
                        return self._join(number, items, fetched)
                    return Batch(number, items, own_copy(self.collate(fetched)))
            return self._join(number, items, [self._fetch(item, alone=number == _PROBE) for item in items.tolist()])

    def _fetch(self, item: int, *, alone: bool) -> Any:
        """`alone` seeds by item, so that a probe's items are the same in any order."""
        try:
            with seeded(item) if alone else contextlib.nullcontext():
                fetched = self.dataset[item]
        except Exception as error:
            raise _bad_item(item, f"{type(error).__name__}: {error}") from error
        if fetched is None:  # A collate function that drops it would shift every later row.
            raise _bad_item(item, "the data set gave None")
        return fetched

    def _join(self, number: int, items: NDArray[np.int64], fetched: list[Any]) -> Batch:
        outlines, texts = list(fetched), texts_of_items(fetched)
        try:
            content, kept = collate_and_keep(fetched, self.collate)
        except Exception as error:
            odd = next((at for at, item in enumerate(outlines) if describe(item) != describe(outlines[0])), 0)
            raise DataError(
                f"cannot make a batch of items {items[0]} to {items[-1]} ({type(error).__name__}: {error}). "
                f"Item {items[odd]} is {describe(outlines[odd])}"
                f"{f', and item {items[0]} is {describe(outlines[0])}' if odd else ''}. "
                "Give the items one shape, or pass a DataLoader with a collate_fn."
            ) from error
        return Batch(number, items, content, texts, kept)


class IndexedFeed:
    replayable = True
    ordered = True

    def __init__(
        self,
        source: Columns | Items,
        limit: int | None,
        batch_size: int | None,
        items: NDArray[np.int64] | None = None,
        loader: DataLoader[Any] | None = None,
    ) -> None:
        self.source, self._loader = source, loader
        self.total: int | None = len(source)
        items = np.arange(len(source)) if items is None else items
        self.items: Any = items[choose(len(items), limit)]
        self.rows: int | None = len(self.items)
        if not self.rows:
            raise empty()
        self.origin: tuple[Any, ...] = source, self.items
        if loader is not None and loader.num_workers and loader.worker_init_fn is not None:
            self.origin += (loader.worker_init_fn,)  # It may change what the data set gives.
        self._asked_size = batch_size
        self._sampled_items = self.items[np.unique(np.linspace(0, self.rows - 1, SAMPLE_SIZE).astype(np.int64))]

    @functools.cached_property
    def batch_size(self) -> int:
        if self._collate_reorders:
            return 1
        return self._asked_size or default_batch_size(next(self._load([(_PROBE, self.items[:1])])).content)

    def batches(self, start: int = 0, step: int = 1) -> Iterator[Batch]:
        return self.numbered(range(start, math.ceil(len(self.items) / self.batch_size), step))

    def numbered(self, numbers: Sequence[int]) -> Iterator[Batch]:
        size = self.batch_size
        return self._load([(number, self.items[number * size :][:size]) for number in numbers])

    def sample(self) -> list[Batch]:
        return list(self._small_batches[0])

    def probes(self) -> list[Batch]:
        return list(self._small_batches[1])

    @property
    def augmented(self) -> bool:
        return self._small_batches[2]

    def ragged(self) -> bool:
        shapes = {tensor.shape[1:] for batch in self.sample() if (tensor := first_tensor(batch.content)) is not None}
        return len(shapes) > 1 or self._collate_pads

    @functools.cached_property
    def _small_batches(self) -> tuple[list[Batch], list[Batch], bool]:
        self._refuse_self_changing()
        size, spread = self.batch_size, self._sampled_items
        chunks = [spread[at : at + size] for at in range(0, len(spread), size)]
        varied = np.concatenate([spread[start::8] for start in range(8)])
        varied = np.sort(varied[: min(max(size, 2), 4)])
        probes = [varied[rows] for rows in probe_rows(len(varied), size)]
        again = list(enumerate(chunks[: math.ceil(_READ_AGAIN / size)], SAMPLE_SIZE))  # Under other seeds.
        loaded = list(self._load([*((_PROBE, items) for items in (*chunks, *probes)), *again]))
        pairs = zip(loaded, loaded[-len(again) :], strict=False)
        augmented = any(digest(first.content) != digest(second.content) for first, second in pairs)
        return loaded[: len(chunks)], loaded[len(chunks) : -len(again)], augmented

    @functools.cached_property
    def _collate_pads(self) -> bool:
        kept = [batch for batch in self.sample() if batch.uncollated is not None]
        return len({describe(batch.part([row]).content) for batch in kept for row in range(len(batch))}) > 1

    @functools.cached_property
    def _collate_reorders(self) -> bool:
        """Whether the user's collate function moves or mixes items."""
        source = self.source
        if not isinstance(source, Items) or source.collate in (collate, default_collate) or self._asked_size == 1:
            return False
        ahead, behind = self._load([(_PROBE, self._sampled_items), (_PROBE, self._sampled_items[::-1].copy())])
        return not keeps_order(ahead.content, behind.content, len(self._sampled_items))

    def _refuse_self_changing(self) -> None:
        """The sampled items are read more than once, so reading must not change them. In a worker it cannot last."""
        source, item = self.source, self.items[:1]
        if not isinstance(source, Items) or (self._loader is not None and self._loader.num_workers):
            return
        if digest(source.load(_PROBE, item).content) != digest(source.load(_PROBE, item).content):
            before: Hashed = {}
            Walk(source.dataset, hashed=before)
            source.load(_PROBE, item)
            if any(array.ndim and array_digest(array) != was for array, was in before.values()):
                raise DataError(
                    f"reading item {item[0]} changes the data set's own array, so every reading gives other values. "
                    "Copy the item in __getitem__ before working on it in place, and build the data set again."
                )

    def _load(self, jobs: Sequence[tuple[int, NDArray[np.int64]]]) -> Iterator[Batch]:
        """Load the batches in order, in worker processes if the user's loader has some."""
        loader, source = self._loader, self.source
        if loader is None or not loader.num_workers or not jobs:
            batches = (dataclasses.replace(source.load(*job), collate=source.collate) for job in jobs)
            pins = loader is not None and loader.pin_memory and torch.cuda.is_available()
            yield from map(Batch.pin_memory, batches) if pins else batches
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user's own loader has already warned of too many workers.
            results = iter(
                DataLoader(
                    jobs,  # type: ignore[arg-type]
                    batch_size=None,
                    collate_fn=functools.partial(_load_in_worker, source),
                    num_workers=min(loader.num_workers, len(jobs)),
                    worker_init_fn=functools.partial(_start_worker, loader.dataset, loader.worker_init_fn),
                    multiprocessing_context=loader.multiprocessing_context,
                    timeout=loader.timeout,
                    pin_memory=loader.pin_memory,
                    generator=torch.Generator(),
                )
            )
        try:
            for result in results:
                if isinstance(result, DataError):
                    raise result
                batch, kept = result
                yield dataclasses.replace(batch, uncollated=pickle.loads(kept), collate=source.collate)
        finally:
            del results  # Ends the workers. Left to the garbage collector, each would hold it up for five seconds.


def _start_worker(dataset: Any, users_init: Callable[[int], None] | None, worker: int) -> None:
    """The user's code looks for its data set in `get_worker_info()`, which is frozen and would give the jobs."""
    object.__setattr__(get_worker_info(), "dataset", dataset)
    if users_init is not None:
        users_init(worker)


def _load_in_worker(source: Columns | Items, job: tuple[int, NDArray[np.int64]]) -> Any:
    try:
        batch = source.load(*job)
    except DataError as error:  # Returned, since torch would bury the message in a traceback.
        return error
    # As bytes, since torch would send each item's tensors through a file descriptor of their own.
    return dataclasses.replace(batch, uncollated=None), pickle.dumps(batch.uncollated)


def _is_numeric(column: Any) -> bool:
    return isinstance(column, Tensor) or (isinstance(column, np.ndarray) and column.dtype.kind in "biufc")


def _fetches_batches(dataset: Any) -> bool:
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    return hasattr(dataset, "__getitems__")


def _bad_item(item: int, why: str) -> DataError:
    return DataError(f"item {item} of the data set failed to load ({why}). Mend it, or leave it out with a Subset.")
