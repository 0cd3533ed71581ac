"""Reading the very batches that a pass captured, for a few of its rows."""

import itertools
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from explorer.base.errors import DataError
from explorer.base.hashing import digest
from explorer.data.batch import Batch
from explorer.data.feed import Feed
from explorer.data.indexed import IndexedFeed
from explorer.recording.passes import changed_data, replayed


def captured_batches(feed: Feed, digests: Sequence[str], rows: Sequence[int]) -> Iterator[tuple[int, Batch, int]]:
    """Each of these rising rows, its batch and its place there."""
    if not feed.replayable:
        raise DataError("this data can be read only once, and a heat map needs the item again. Pass list(data).")
    for batch, first, places in batches_with(feed, digests, rows):
        yield from ((first + place, batch, place) for place in places)


def batches_with(
    feed: Feed, digests: Sequence[str] | None, rows: Sequence[int]
) -> Iterator[tuple[Batch, int, list[int]]]:
    """The batches that hold these rising rows, each with its first row and their places in it.

    They are read whole, since they seed random transforms, and checked against any `digests`.
    """
    if not rows:
        return
    if isinstance(feed, IndexedFeed):
        size = feed.batch_size
        places = {number: [row % size for row in own] for number, own in itertools.groupby(rows, lambda r: r // size)}
        for batch in feed.numbered(list(places)):
            if digests is not None and digest(batch.content, batch.texts) != digests[batch.number]:
                raise changed_data(f"the batch from item {batch.items[0]} on differs")
            yield batch, batch.number * size, places[batch.number]
        return
    start = 0
    for batch in feed.batches() if digests is None else (batch for batch, _ in replayed(feed, digests)):
        end = start + len(batch)
        if own := rows[bisect_left(rows, start) : bisect_left(rows, end)]:
            yield batch, start, [row - start for row in own]
        if (start := end) > rows[-1]:
            return
