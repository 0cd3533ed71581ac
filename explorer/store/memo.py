"""Where layouts, graphs and scores are kept once they are computed."""

import contextlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import StoreError
from explorer.base.hashing import digest
from explorer.store.cache import Cache
from explorer.store.record import Damaged

Arrays: TypeAlias = Mapping[str, NDArray[Any]]


class CacheMemo:
    """Results computed from one layer's rows, kept under those rows' hash, so that none can be stale. Thread-safe."""

    def __init__(self, cache: Cache, rows_digest: str) -> None:
        self._cache = cache
        self.digest = rows_digest

    def get(self, key: str) -> Arrays | None:
        """What `put` was given, or None if it was never stored, was evicted or is damaged."""
        record = self._cache.get(self._name(key))
        try:
            return None if record is None else {name: record.read_array(name) for name in record.files}
        except Damaged:
            return None

    def put(self, key: str, arrays: Arrays) -> None:
        """Keep plain (not object) arrays. A full disk loses the result and raises nothing."""
        with contextlib.suppress(StoreError, OSError):
            self._cache.reserve_small(sum(np.asarray(array).nbytes for array in arrays.values()))
            with self._cache.staging() as staging:
                for name, array in arrays.items():
                    staging.append(name, np.asarray(array))
                self._cache.publish(staging, self._name(key), {"key": key}, {name: name for name in arrays})

    def stored_keys(self) -> list[str]:
        records = (self._cache.get(name) for name in self._cache.keys(f"{self.digest}-"))
        return sorted(record.facts["key"] for record in records if record is not None)

    def _name(self, key: str) -> str:
        return f"{self.digest}-{digest(key)}"
