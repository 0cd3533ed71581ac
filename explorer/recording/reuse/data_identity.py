"""Whether the data is what a cached pass saw.

Data is the same if its batches are, and the cache has the hash of each. Reading them all again is always enough, and
costs what the rows used cost. It is skipped only if all that the data holds and names has been hashed before.
"""

import uuid
from typing import Any

from explorer.base.hashing import Budget, Fingerprint, Hashed, Walk, digest
from explorer.base.progress import Progress, shown
from explorer.data.feed import Feed
from explorer.recording.passes import ChangedData, replayed
from explorer.recording.reuse.first_pass import FirstPass
from explorer.store import Cache, CacheMemo

_STREAM_ROWS = 100_000
"""What a stream is taken to hold, for the sake of a budget."""


class DataIdentity:
    """`limited` says that `limit=` was given."""

    def __init__(self, feed: Feed, cache: Cache, *, limited: bool) -> None:
        self._feed, self._cache = feed, cache
        self.fingerprint = None if limited or feed.rows != feed.total or not feed.replayable else _fingerprint(feed)
        """Of all that the data holds and names, where that could be hashed."""
        sample = Walk([(batch.content, batch.texts) for batch in feed.sample()])
        self.unhashable = sample.unhashable
        once = None if feed.replayable else uuid.uuid4().hex
        self.key = digest(Fingerprint.between(sample, sample).digest, feed.items, feed.total, feed.batch_size, once)
        """The same for the same data, and different for most other data."""
        self.digests: list[str] | None = None
        """Of the batches that this session's first checkpoint saw."""
        self.read_again = False

    def matches(self, first: FirstPass, progress: Progress | None) -> bool:
        if self.digests is not None:
            return first.digests == self.digests
        # The same batches may come from data with several fingerprints, as after a file beside it is added.
        others, ours = CacheMemo(self._cache, first.record.digest("digests")), self.fingerprint
        if ours is not None and (ours == first.record.facts["data"] or others.get(ours) is not None):
            return True
        self.read_again = True
        try:
            with shown("Comparing the data with the cache", progress) as report:
                for batch, _ in replayed(self._feed, digests := first.digests):
                    report("Comparing the data with the cache", batch.number / len(digests))
        except ChangedData:
            return False
        if ours is not None:
            others.put(ours, {})
        return True


def rows_used(given: Any, feed: Feed) -> Any:
    """The entries of `labels=` or `images=` that a pass reads."""
    if given is None or callable(given) or feed.items is None or feed.rows == feed.total:
        return given
    if hasattr(given, "iloc"):
        return given.iloc[feed.items].to_numpy()
    return given[feed.items] if hasattr(given, "ndim") else [given[item] for item in feed.items.tolist()]


def _fingerprint(feed: Feed) -> str | None:
    """None if the data holds what cannot be hashed, or far more than its rows use, as a small `Subset` does."""
    rows, hashed = feed.rows or _STREAM_ROWS, Hashed()
    budget = Budget(objects=20_000 + 50 * rows, nbytes=(64 + rows) << 20, files=1000 + 4 * rows)
    before = Walk(feed.origin, hashed=hashed, budget=budget, files=True, folders=True)
    if before.unhashable:
        return None
    feed.sample()
    after = Walk(feed.origin, hashed=hashed, budget=budget, files=True, folders=True)
    return None if "" in after.unhashable else digest(Fingerprint.between(before, after).digest, feed.batch_size)
