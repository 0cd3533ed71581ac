"""Reading the very batches that a pass captured, for a few of its rows."""

import itertools
from collections.abc import Iterator, Sequence

from explorer.base.errors import DataError
from explorer.base.hashing import digest
from explorer.data.batch import Batch
from explorer.data.feed import Feed
from explorer.data.indexed import IndexedFeed
from explorer.recording.passes import changed_data, replayed


def captured_batches(feed: Feed, digests: Sequence[str], rows: Sequence[int]) -> Iterator[tuple[int, Batch, int]]:
    """Each of these rising rows, its batch and its place there. Whole batches, since they seed random transforms."""
    if not feed.replayable:
        raise DataError("this data can be read only once, and a heat map needs the item again. Pass list(data).")
    if isinstance(feed, IndexedFeed):
        size = feed.batch_size
        for number, own in itertools.groupby(rows, lambda row: row // size):
            batch = next(feed.batches(number, step=len(digests)))
            if digest(batch.content, batch.texts) != digests[number]:
                raise changed_data(f"the batch from item {batch.items[0]} on differs")
            yield from ((row, batch, row % size) for row in own)
        return
    start = 0
    for batch, _ in replayed(feed, digests):
        yield from ((row, batch, row - start) for row in rows if start <= row < start + len(batch))
        if (start := start + len(batch)) > rows[-1]:
            return
