"""Telling what the user passed as data, and opening it as a feed."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from tqdm import tqdm

from explorer.base.errors import DataError
from explorer.base.integers import is_whole
from explorer.data.collating import is_batch
from explorer.data.feed import Feed, empty
from explorer.data.indexed import Columns, IndexedFeed, Items
from explorer.data.samplers import batch_sampler_of, loader_items, shuffling_sampler
from explorer.data.seeding import seeded
from explorer.data.streamed import SampledFeed, StreamFeed
from explorer.modules.trees import describe, fields, first_tensor, leaves, map_leaves, shape_of

_KINDS = (
    "a tensor, an array, (inputs, labels), a Dataset, a DataLoader, a LightningDataModule or an iterable of batches"
)
_PLAIN_LOADERS = ("torch.", "accelerate.", "lightning", "pytorch_lightning", "torchdata.", "timm.data.loader")
"""Libraries whose loaders give the data set's own batches, at most moved to a device."""


def open_feed(data: Any, *, limit: int | None = None, batch_size: int | None = None) -> Feed:
    for name, value in (("limit", limit), ("batch_size", batch_size)):
        if value is not None and (not is_whole(value) or value < 1):
            raise DataError(f"{name}={value!r} is not a whole number of 1 or more. Leave it out for the default.")
    if isinstance(data, tqdm):
        data = data.iterable
    if isinstance(data, list | tuple | Mapping) and isinstance(next(iter(fields(data).values()), None), DataLoader):
        raise DataError(
            f"the data is a {type(data).__name__} of loaders. "
            "Pass the one that you want to see, or name them as splits: {'train': ..., 'val': ...}."
        )
    if as_data_module(data) is not None:
        data = _loader_of(data)
    feed = _from_loader(data, limit, batch_size) if isinstance(data, DataLoader) else _open(data, limit, batch_size)
    return SampledFeed(feed, limit) if isinstance(feed, StreamFeed) and limit is not None else feed


def as_data_module(data: Any) -> Any:
    """`data` if it makes loaders as a LightningDataModule does, and else None."""
    return data if hasattr(data, "val_dataloader") and hasattr(data, "prepare_data") else None


def _open(data: Any, limit: int | None, batch_size: int | None) -> Feed:
    if data is None or isinstance(data, str | bytes | os.PathLike) or callable(getattr(data, "forward", None)):
        raise DataError(f"the data is {'None' if data is None else f'a {type(data).__name__}'}. Pass {_KINDS}.")
    if type(data) is TensorDataset:
        data = tuple(data.tensors)
    if (columns := _as_columns(data)) is not None:
        return IndexedFeed(columns, limit, batch_size)
    if isinstance(data, list | tuple):
        if not data:
            raise empty()
        if _holds_batches(data):
            return StreamFeed(data, batch_size, batched=True, sure=True)
    if hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, IterableDataset):
        return IndexedFeed(Items(data), limit, batch_size)
    if not isinstance(data, Iterable):
        raise DataError(f"cannot read a {type(data).__name__} as data. Pass {_KINDS}.")
    return _stream(data, batch_size, batched=not isinstance(data, IterableDataset))


def _stream(data: Iterable[Any], batch_size: int | None, *, batched: bool, sure: bool = False) -> Feed:
    sampler = shuffling_sampler(data)
    if sampler is not None and not isinstance(data, Iterator):
        raise DataError(
            f"this {type(data).__name__} makes its own batches under a {type(sampler).__name__}, so its rows cannot "
            "be put in data set order. Build it with shuffle=False, or pass the DataLoader or data set in it."
        )
    return StreamFeed(data, batch_size, batched=batched, sure=sure, ordered=sampler is None)


def _as_columns(data: Any) -> Columns | None:
    arrays = Tensor | np.ndarray | pd.DataFrame | pd.Series
    if isinstance(data, list):  # [inputs, labels], as opposed to a list of two items or batches.
        if len(data) != 2 or not all(isinstance(part, arrays) for part in data) or data[0].ndim == data[1].ndim:
            return None
    elif not isinstance(data, arrays | tuple | Mapping) or (isinstance(data, tuple) and not 0 < len(data) <= 8):
        return None
    if isinstance(data, tuple) and any(isinstance(part, str | int | float) for part in data):
        return None
    if isinstance(data, tuple | Mapping):
        parts = list(data.values() if isinstance(data, Mapping) else data)
        nested = [part for part in parts if isinstance(part, list | tuple) and next(leaves(part), None) is not part]
        size = next((len(part) for part in parts if isinstance(part, arrays) and part.ndim), None)
        if not all(_is_group_of_columns(part, size) for part in nested):
            return _nested_columns(data, [_without_index(part) for part in parts])
    tree = map_leaves(_without_index, data)
    sizes = {shape_of(leaf)[:1] for leaf in leaves(tree)}
    if not sizes:
        raise empty()
    if len(sizes) > 1 or sizes == {()}:
        fault = f"the data's parts do not have one length: {describe(tree)}. Give each an entry for every item."
        splits = " A dict of tensors is columns: for splits, give each as a tuple, like (x,)."
        raise DataError(fault + splits if isinstance(data, Mapping) else fault)
    return Columns(tree, sizes.pop()[0])


def _without_index(column: Any) -> Any:
    """Items are taken by position, and pandas would look them up in its index."""
    return column.to_numpy() if isinstance(column, pd.DataFrame | pd.Series) else column


def _is_group_of_columns(part: list[Any] | tuple[Any, ...], size: int | None) -> bool:
    """As `(a, b)` is in `((a, b), labels)`, where a list of as many tensors as there are labels is one column."""
    columns = all(isinstance(leaf, Tensor | np.ndarray) and leaf.shape[:1] == (size,) for leaf in leaves(part))
    return columns and (isinstance(part, tuple) or len(part) != size)


def _nested_columns(data: Any, parts: list[Any]) -> Columns | None:
    """Columns among which is a list of tensors or of lists, which must not be taken for more columns."""
    if isinstance(data, tuple) and all(isinstance(part, list | tuple) and len(part) <= 3 for part in parts):
        return None  # A tuple of batches or items.
    if len(set(map(len, parts))) > 1:
        raise DataError(f"the data's parts have {[len(part) for part in parts]} entries. Give each one for every item.")
    boxed = [np.fromiter(part, object, len(part)) if isinstance(part, list | tuple) else part for part in parts]
    return Columns(dict(zip(data, boxed, strict=True)) if isinstance(data, Mapping) else tuple(boxed), len(parts[0]))


def _holds_batches(data: list[Any] | tuple[Any, ...]) -> bool:
    verdict = is_batch(data[0])
    if verdict is not None:
        return verdict
    shapes = {tuple(tensor.shape) for element in data if (tensor := first_tensor(element)) is not None}
    if len(shapes) == 1 and len(shape := next(iter(shapes))) == 3 and shape[0] in (1, 3):
        return False  # Pictures.
    raise DataError(
        f"cannot tell whether the list holds items or batches: the first is {describe(data[0])}. "
        "Pass torch.stack(data) or a DataLoader for items, and torch.cat(data) or iter(data) for batches."
    )


def _from_loader(loader: DataLoader[Any], limit: int | None, batch_size: int | None) -> Feed:
    dataset = loader.dataset
    if not type(loader).__iter__.__module__.startswith(_PLAIN_LOADERS):
        return _stream(loader, batch_size, batched=True, sure=True)
    sampler = batch_sampler_of(loader)
    size = batch_size or loader.batch_size or getattr(sampler, "batch_size", None)
    if isinstance(dataset, IterableDataset):
        # The user's collate function runs here, so that it can also be given fewer items.
        own = loader.batch_size is not None and loader.collate_fn is not torch_data.default_collate
        sure, lists = loader.batch_size is not None, loader.collate_fn if own else None
        ordered = _in_order(loader, batch_size=size if sure else None, collate_fn=list if own else loader.collate_fn)
        return StreamFeed(ordered, batch_size, batched=True, sure=sure, collate_lists=lists)
    if sampler is None:
        return _from_unbatched_loader(loader, batch_size)
    source, items = Items(dataset, loader.collate_fn), loader_items(loader)
    if type(dataset) is TensorDataset and loader.collate_fn is torch_data.default_collate:
        return IndexedFeed(Columns(list(dataset.tensors), len(dataset)), limit, size, items)
    return IndexedFeed(source, limit, size, items, loader)


def _from_unbatched_loader(loader: DataLoader[Any], batch_size: int | None) -> Feed:
    """Its data set gives a batch for a list of indices, or for one index an item or a ready-made batch."""
    items, total = loader_items(loader), len(loader.dataset)  # type: ignore[arg-type]
    order: Any = items.tolist()
    if step := getattr(loader.sampler, "batch_size", None):
        step = min(step, batch_size or step)
        order = [order[at : at + step] for at in range(0, len(order), step)]
    ordered = _in_order(loader, batch_size=None, sampler=order, collate_fn=loader.collate_fn)
    feed = StreamFeed(ordered, batch_size, batched=True, sure=bool(step))
    with contextlib.suppress(Exception), seeded(0):  # Reading the feed will say what failed.
        if len(items) < total and (step or is_batch(next(iter(ordered))) is False):
            feed.items, feed.rows, feed.total = items, len(items), total
    return feed


def _in_order(loader: DataLoader[Any], **options: Any) -> DataLoader[Any]:
    """Another loader over the same data set, with its worker set up as the user's are."""
    return DataLoader(
        loader.dataset,
        num_workers=min(1, loader.num_workers),  # Several would interleave a stream, or repeat it.
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        timeout=loader.timeout,
        **options,
    )


def _loader_of(module: Any) -> Any:
    """A LightningDataModule's validation loader, or else its test, predict or train loader."""
    stages = {"val": "fit", "test": "test", "predict": "predict", "train": "fit"}
    for split, stage in stages.items():
        make = getattr(module, f"{split}_dataloader")
        if make.__qualname__.startswith("DataHooks."):
            continue
        with seeded(0):
            try:
                loader = make()  # Setting up twice could draw another random split than training used.
                ready = getattr(loader, "dataset", loader) is not None
            except Exception:
                ready = False
            if not ready:
                try:
                    module.prepare_data()
                    module.setup(stage)
                    loader = make()
                except Exception as error:
                    raise DataError(
                        f"{type(module).__name__}.{split}_dataloader() failed ({type(error).__name__}: {error}). "
                        "Pass a loader instead."
                    ) from error
        several = list(loader.values()) if isinstance(loader, Mapping) else loader if isinstance(loader, list) else []
        if not several or not isinstance(several[0], DataLoader):
            return loader
        if len(several) > 1:
            raise DataError(f"{split}_dataloader() gives {len(several)} loaders. Pass the one that you want to see.")
        return several[0]
    raise DataError(f"{type(module).__name__} defines no data loader. Pass a loader instead.")
