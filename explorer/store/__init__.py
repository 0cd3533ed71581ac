"""Folders of plain arrays under a versioned manifest: the cache and saved sessions. See docs/saving.md."""

from explorer.store.cache import Cache
from explorer.store.memo import Arrays, CacheMemo
from explorer.store.record import Damaged, Record, copy_record, is_record
from explorer.store.save_folder import check_target, is_part, new_part, saving_in, series_parts
from explorer.store.staging import Staging, cannot_write

__all__ = [
    "Arrays",
    "Cache",
    "CacheMemo",
    "Damaged",
    "Record",
    "Staging",
    "cannot_write",
    "check_target",
    "copy_record",
    "is_part",
    "is_record",
    "new_part",
    "saving_in",
    "series_parts",
]
