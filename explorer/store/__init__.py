"""Folders of plain arrays under a versioned manifest: the cache and saved sessions. See docs/capture.md."""

from explorer.store.cache import Cache, CacheMemo
from explorer.store.record import Damaged, Record, is_record, remove_record
from explorer.store.sizes import format_size
from explorer.store.staging import Staging, is_leftover

__all__ = [
    "Cache",
    "CacheMemo",
    "Damaged",
    "Record",
    "Staging",
    "format_size",
    "is_leftover",
    "is_record",
    "remove_record",
]
