"""Data that can only be iterated: iterable data sets, lists of batches, generators."""

import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from explorer.base.errors import DataError, ExplorerError
from explorer.data.batch import Batch, Collate, copy_item
from explorer.data.collating import collate, collate_and_keep, is_batch, keeps_order
from explorer.data.feed import default_batch_size, empty, probe_rows, sample_generator
from explorer.data.seeding import seeded
from explorer.data.texts import texts_of_items
from explorer.modules.trees import batch_axes, count_rows, describe, first_tensor, leaves, own_copy, shape_of

_PEEK = 3
_MOST = 200_000
_END = object()


class StreamFeed:
    """`batched` says whether the elements are batches: for certain if `sure`, else where their shape leaves it open.

    With `collate_lists`, each element is a list of items, of which that function makes a batch.
    Items are numbered by position, unless `items`, `rows` and `total` are set to say which of a data set's they are.
    """

    source: Any = None
    total: int | None = None
    rows: int | None = None
    items: Any = None
    augmented = None

    def __init__(
        self,
        stream: Iterable[Any],
        batch_size: int | None,
        *,
        batched: bool,
        sure: bool = False,
        ordered: bool = True,
        collate_lists: Collate | None = None,
    ) -> None:
        self._stream, self._collate_lists = stream, collate_lists
        self.origin: Any = stream if collate_lists is None else (stream, collate_lists)
        self._asked_size, self._batched, self._sure = batch_size, batched, sure
        self.ordered = ordered
        self.replayable = not isinstance(stream, Iterator)

    @property
    def batch_size(self) -> int:
        return len(self._first_batches[0][0])

    def batches(self, start: int = 0, step: int = 1) -> Iterator[Batch]:
        first, rest = self._first_batches
        # Only the first pass goes on from the peek. Later ones start over, and the hashes show if that worked.
        self.__dict__["_first_batches"] = first, None
        whole = self._read() if rest is None else itertools.chain(first, rest)
        return itertools.islice(whole, start, None, step)

    def sample(self) -> list[Batch]:
        return self._first_batches[0]

    def probes(self) -> list[Batch]:
        first = self.sample()[0]
        if len(first) == 1:
            return [first, *[batch for batch in self.sample()[1:] if len(batch) == 1][-1:]]
        cuts = [first.part(rows) for rows in probe_rows(len(first), len(first))]
        return [cut for cut in cuts if cut.content is not None] or [first]

    def ragged(self) -> bool:
        tensors = [(first_tensor(batch.content), len(batch)) for batch in self.sample()]
        return len({tensor.numel() / size for tensor, size in tensors if tensor is not None}) > 1

    @functools.cached_property
    def _first_batches(self) -> tuple[list[Batch], Iterator[Batch] | None]:
        rest = self._read()
        first = list(itertools.islice(rest, _PEEK))
        if not first:
            raise empty()
        return first, rest

    def _read(self) -> Iterator[Batch]:
        read, number = 0, 0
        try:
            for whole in self._read_batches():
                size = self._asked_size if self._asked_size and whole.divisible else len(whole)
                for start in range(0, len(whole), size):
                    part = whole.part(range(start, min(start + size, len(whole))))
                    places = np.arange(read, read + len(part))
                    items = places if self.items is None else self.items.take(places, mode="clip")
                    yield dataclasses.replace(part, number=number, items=items)
                    read, number = read + len(part), number + 1
            if self.rows not in (None, read):
                raise DataError(
                    f"the data set gave {read:,} rows for the sampler's {self.rows:,} items, so they cannot be "
                    "matched. Give one row for each index, or pass iter(loader)."
                )
        except ExplorerError:
            raise
        except Exception as error:
            raise DataError(
                f"the data failed in batch {number}, at or after item {read} ({type(error).__name__}: {error}). "
                "Mend or skip that item."
            ) from error

    def _read_batches(self) -> Iterator[Batch]:
        with seeded(0):
            elements: Iterator[Any] = iter(self._stream)
            if (first := next(elements, _END)) is _END:
                return
            function = self._collate_lists or collate
            reorders = self._collate_lists is not None and _reorders(first, function)
        elements = itertools.chain([first], elements)
        if reorders:
            elements = ([item] for items in elements for item in items)
        batched = self._batched if self._sure or is_batch(first) is None else is_batch(first)
        size = 1 if batched else self._asked_size or default_batch_size(own_copy(first))
        axes: list[int | None] = []
        for number in itertools.count():
            with seeded(number + 1):
                if not (chunk := list(itertools.islice(elements, size))):
                    return
                items = chunk[0] if self._collate_lists else None if batched else chunk
                texts = texts_of_items(items) if items else None
                content, kept = (own_copy(chunk[0]), None) if items is None else collate_and_keep(list(items), function)
            count = 1 if reorders else count_rows(content) if batched else len(chunk)
            if count is None and items is None:
                raise DataError(f"cannot tell how many items a batch of {describe(content)} holds. Pass a Dataset.")
            if items is not None and count not in (None, len(items)):
                texts = kept = None  # The collate function drops or joins items.
            if count != 0:
                count = count or len(items or ())
                axes = batch_axes(content, count, axes)
                yield Batch(number, np.arange(count), content, texts, kept, function, axes)


class SampledFeed(StreamFeed):
    """A seeded sample of a stream, drawn in one reading and then kept in memory."""

    def __init__(self, stream: StreamFeed, limit: int) -> None:
        draw, total = sample_generator(), 0
        kept: list[tuple[Batch, Any]] = []
        held = 0
        ends = isinstance(getattr(stream._stream, "dataset", stream._stream), Sized)
        most = math.inf if ends else max(_MOST, 100 * limit)
        for batch in stream.batches():
            if total >= most:
                warnings.warn(
                    f"limit= drew from the first {total:,} items only, since this stream may never end.", stacklevel=2
                )
                break
            kept.append((batch, draw.random(len(batch))))
            total, held = total + len(batch), held + len(batch)
            if held > 2 * limit:
                kept, held = _lowest(kept, limit), limit
        self._kept = [dataclasses.replace(batch, number=at) for at, (batch, _) in enumerate(_lowest(kept, limit))]
        self.origin = stream.origin if stream.replayable else None
        self.items = np.concatenate([batch.items for batch in self._kept])
        self.ordered = stream.ordered
        self.total, self.rows, self.replayable = stream.total or total, min(total, limit), True

    def _read(self) -> Iterator[Batch]:
        return iter(self._kept)


def _lowest(kept: list[tuple[Batch, Any]], limit: int) -> list[tuple[Batch, Any]]:
    """Keep the `limit` rows whose random numbers are lowest."""
    bar = np.sort(np.concatenate([drawn for _, drawn in kept]))[:limit][-1]
    fewer = []
    for batch, drawn in kept:
        rows = np.flatnonzero(drawn <= bar).tolist()
        if rows:
            if (cut := batch.part(rows)).content is None:
                raise DataError(f"limit= cannot cut batches of {describe(batch.content)}. Pass a Dataset instead.")
            fewer.append((cut, drawn[rows]))
    return fewer


def _reorders(items: Any, function: Collate) -> bool:
    """Whether the function gives a row for each item, but moves or mixes them."""
    ahead, behind = (own_copy(function([copy_item(item) for item in part])) for part in (items, items[::-1]))
    one_each = any(len(items) in shape_of(leaf) for leaf in leaves(ahead))
    return one_each and not keeps_order(ahead, behind, len(items))
