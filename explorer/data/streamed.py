"""Data that can only be iterated: iterable data sets, lists of batches, generators."""

import functools
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from explorer.data.collating import collate, is_batch
from explorer.data.feed import Batch, default_batch_size, empty, lots, probe_rows
from explorer.data.seeding import seeded
from explorer.data.texts import texts_of_items
from explorer.data.tree import count_rows, describe, first_tensor, own_copy, take_rows
from explorer.errors import DataError, ExplorerError

_PEEK = 3
_MOST = 200_000
_END = object()


class StreamFeed:
    """`batched` says whether the elements are batches: for certain if `sure`, else where their shape leaves it open."""

    total: int | None = None
    rows: int | None = None

    def __init__(
        self, stream: Iterable[Any], batch_size: int | None, *, batched: bool, sure: bool = False, ordered: bool = True
    ) -> None:
        self.origin: Any = stream
        self._asked_size, self._batched, self._sure = batch_size, batched, sure
        self.ordered = ordered
        self.replayable = not isinstance(stream, Iterator)

    @property
    def batch_size(self) -> int:
        return len(self._opening[0][0])

    def batches(self, start: int = 0, step: int = 1) -> Iterator[Batch]:
        first, rest = self._opening
        # Only the first pass goes on from the peek. Later ones start over, and the hashes show if that worked.
        self.__dict__["_opening"] = first, None
        whole = self._read() if rest is None else itertools.chain(map(_copy, first), rest)
        return itertools.islice(whole, start, None, step)

    def sample(self) -> list[Batch]:
        return self._opening[0]

    def probes(self) -> list[Batch]:
        first = self.sample()[0]
        cuts = [_cut(first, rows) for rows in probe_rows(len(first), len(first))]
        return [cut for cut in cuts if cut is not None] or [_copy(first)]

    def ragged(self) -> bool:
        tensors = [(first_tensor(batch.content), len(batch)) for batch in self.sample()]
        return len({tensor.numel() / size for tensor, size in tensors if tensor is not None}) > 1

    def pads(self) -> bool:
        return False

    def unbatch(self) -> bool:
        return all(len(batch) == 1 for batch in self.sample())

    @functools.cached_property
    def _opening(self) -> tuple[list[Batch], Iterator[Batch] | None]:
        rest = self._read()
        first = list(itertools.islice(rest, _PEEK))
        if not first:
            raise empty()
        return first, rest

    def _read(self) -> Iterator[Batch]:
        read, number = 0, 0
        try:
            with seeded(0):
                elements = iter(self.origin)
                if (first := next(elements, _END)) is _END:
                    return
            elements = itertools.chain([first], elements)
            batched = self._batched if self._sure or is_batch(first) is None else is_batch(first)
            size = 1 if batched else self._asked_size or default_batch_size(own_copy(first))
            for number in itertools.count():
                with seeded(number + 1):
                    chunk = list(itertools.islice(elements, size))
                if not chunk:
                    return
                content = own_copy(chunk[0]) if batched else collate(chunk)
                count = count_rows(content) if batched else len(chunk)
                if count is None:
                    raise DataError(f"cannot tell how many items a batch of {describe(content)} holds. Pass a Dataset.")
                if count == 0:
                    continue
                yield Batch(number, np.arange(read, read + count), content, None if batched else texts_of_items(chunk))
                read += count
        except ExplorerError:
            raise
        except Exception as error:
            raise DataError(
                f"the data failed in batch {number}, at or after item {read} ({type(error).__name__}: {error}). "
                "Mend or skip that item."
            ) from error


class SampledFeed(StreamFeed):
    """A seeded sample of a stream, drawn in one reading and then kept in memory."""

    def __init__(self, stream: StreamFeed, limit: int) -> None:
        draw, total = lots(), 0
        kept: list[tuple[Batch, Any]] = []
        held = 0
        most = (
            math.inf if isinstance(getattr(stream.origin, "dataset", stream.origin), Sized) else max(_MOST, 100 * limit)
        )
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
        self._kept = [Batch(at, b.items, b.content, b.texts) for at, (b, _) in enumerate(_lowest(kept, limit))]
        self.origin = self._kept, stream.origin if stream.replayable else None
        self.ordered = stream.ordered
        self.total, self.rows, self.replayable = total, min(total, limit), True

    def _read(self) -> Iterator[Batch]:
        return map(_copy, self._kept)


def _lowest(kept: list[tuple[Batch, Any]], limit: int) -> list[tuple[Batch, Any]]:
    """Keep the rows that drew the `limit` lowest lots."""
    bar = np.sort(np.concatenate([drawn for _, drawn in kept]))[:limit][-1]
    fewer = []
    for batch, drawn in kept:
        rows = np.flatnonzero(drawn <= bar).tolist()
        if rows:
            cut = batch if len(rows) == len(batch) else _cut(batch, rows)
            if cut is None:
                raise DataError(f"limit= cannot cut batches of {describe(batch.content)}. Pass a Dataset instead.")
            fewer.append((cut, drawn[rows]))
    return fewer


def _cut(batch: Batch, rows: list[int]) -> Batch | None:
    content = take_rows(batch.content, rows, len(batch))
    texts = batch.texts and [batch.texts[row] for row in rows]
    return None if content is None else Batch(batch.number, batch.items[rows], content, texts)


def _copy(batch: Batch) -> Batch:
    return Batch(batch.number, batch.items, own_copy(batch.content), batch.texts)
