"""What every kind of data becomes: numbered batches in data set order, the same on every pass."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.data.batch import Batch
from explorer.modules.trees import first_tensor

SAMPLE_SIZE = 32


class Feed(Protocol):
    origin: Any
    """The user's objects behind the batches, for hashing and for finding class names and transforms."""
    source: Any
    """The `Columns` or `Items` that are indexed. None for a stream."""
    total: int | None
    """Items in the whole data set. None for a stream that does not know them."""
    rows: int | None
    """Items that a pass gives. None where `total` is."""
    items: NDArray[np.int64] | None
    """Their numbers in the data set."""
    replayable: bool
    """False where the data can be read only once."""
    ordered: bool
    """False for a one-time stream that is known to shuffle, whose positions are not the data set's."""

    @property
    def batch_size(self) -> int: ...

    @property
    def augmented(self) -> bool | None:
        """Whether the items change with the random seed, as far as the sample shows. None for a stream."""

    def batches(self, start: int = 0, step: int = 1) -> Iterator[Batch]:
        """Batch `start` and every `step`-th after it."""

    def sample(self) -> list[Batch]:
        """A few dozen items, from across the data where it can be indexed."""

    def probes(self) -> list[Batch]:
        """Two small batches: the same items in another order and number, or two single items at a batch size of 1.

        There is only one if the data cannot be cut.
        """

    def ragged(self) -> bool:
        """Whether items differ in length, as far as the sample shows."""


def probe_rows(available: int, batch_size: int) -> tuple[list[int], list[int]]:
    """Which of the available items go in the two probes. The second adds a repeat, so that both are padded alike."""
    if batch_size == 1:
        return [0], [available - 1]
    first = [row % min(available, batch_size) for row in range(4 if batch_size > 4 else 2)]
    return first, [*first[::-1], 0]


def choose(count: int, limit: int | None) -> NDArray[np.int64]:
    """A seeded random sample of the positions, such that a larger sample holds a smaller one."""
    if limit is None or limit >= count:
        return np.arange(count)
    return np.sort(np.argpartition(sample_generator().random(count), limit - 1)[:limit])


def sample_generator() -> np.random.Generator:
    return np.random.default_rng(0)


def default_batch_size(item: Any) -> int:
    tensor = first_tensor(item)
    if tensor is None or tensor.dtype in (torch.int64, torch.int32):
        return 32  # Text costs far more than its token ids suggest.
    return 256 if tensor.numel() <= 4096 else 64 if tensor.numel() <= 50_000 else 16


def empty() -> DataError:
    return DataError("the data is empty. Check the data set, its sampler, and that a generator is not used up.")
