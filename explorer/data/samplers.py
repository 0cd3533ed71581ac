"""Which items a sampler stands for, and whether a stream's order can be trusted."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils import data as torch_data

from explorer.base.errors import DataError
from explorer.data.seeding import seeded

_DRAWS = 30


def batch_sampler_of(loader: torch_data.DataLoader[Any]) -> Any:
    """The user's own, inside any that shares it out among ranks. None if the data set makes the batches."""
    sampler: Any = loader.batch_sampler
    while hasattr(sampler, "batch_sampler"):
        sampler = sampler.batch_sampler
    return sampler


def loader_items(loader: torch_data.DataLoader[Any]) -> NDArray[np.int64]:
    """The items that a loader over an indexed data set can give."""
    sampler = batch_sampler_of(loader)
    return sampled_items(loader.sampler if sampler is None else sampler, len(loader.dataset))  # type: ignore[arg-type]


def sampled_items(sampler: Any, size: int) -> NDArray[np.int64]:
    """The items that a sampler can give, each once, in data set order."""
    if isinstance(sampler, torch_data.BatchSampler) and type(sampler).__iter__ is torch_data.BatchSampler.__iter__:
        return sampled_items(sampler.sampler, size)
    if isinstance(sampler, torch_data.DistributedSampler):
        inner = getattr(sampler.dataset, "_sampler", None)  # Lightning wraps the user's sampler in one.
        return np.arange(size) if inner is None else sampled_items(inner, size)
    if isinstance(sampler, torch_data.WeightedRandomSampler) or hasattr(sampler, "num_replicas"):
        return np.arange(size)
    if isinstance(sampler, torch_data.RandomSampler | torch_data.SequentialSampler):
        return np.arange(min(size, len(sampler.data_source)))
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        return np.unique(_draw(sampler.indices, size, 0))
    # One epoch of a random sampler may leave items out, so draw until no more turn up.
    found, quiet = np.unique(first := _draw(sampler, size, 0)), 0
    for seed in range(1, _DRAWS):
        drawn = _draw(sampler, size, seed)
        more = np.union1d(found, drawn)
        if len(more) > len(found) and len(np.unique(drawn)) < len(drawn):
            break  # It draws with replacement, as a weighted sampler does.
        found, quiet = more, quiet + 1 if len(more) == len(found) else 0
        if quiet == 4 or np.array_equal(drawn, first):
            return found
    return np.arange(size)


def shuffling_sampler(stream: Any) -> Any:
    """The sampler behind a wrapper, an iterator or a generator, if it is not a sequential one."""
    frame = getattr(stream, "gi_frame", None)
    for part in (stream, *(frame.f_locals if frame else getattr(stream, "__dict__", {})).values()):
        if isinstance(part, torch_data.DataLoader | Iterator) or part is stream:
            dataset = getattr(part, "dataset", getattr(part, "_dataset", None))
            sampler = getattr(part, "_index_sampler", getattr(part, "sampler", None))
            sampler = getattr(sampler, "sampler", sampler)
            reorders = isinstance(sampler, torch_data.Sampler) and not isinstance(sampler, torch_data.SequentialSampler)
            if reorders and not isinstance(dataset, torch_data.IterableDataset):
                return sampler
    return None


def _draw(sampler: Any, size: int, seed: int) -> NDArray[np.int64]:
    with seeded(seed):
        flat = itertools.chain.from_iterable(np.asarray(entry).reshape(-1).tolist() for entry in sampler)
        drawn = np.array(list(itertools.islice(flat, 20 * size + 1)))  # Some samplers never end.
    if len(drawn) and drawn.dtype.kind not in "iu":
        raise DataError(f"the loader's sampler gives keys like {drawn[0]}, not item numbers. Pass iter(loader).")
    return np.where(drawn < 0, drawn + size, drawn).astype(np.int64)
