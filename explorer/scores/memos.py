"""Keeping a result under everything that it depends on."""

from collections.abc import Callable

from explorer.base.hashing import digest
from explorer.store import Arrays, CacheMemo

VERSION = 1
"""Raise it when a score's formula or stored arrays change."""


def remember(memo: CacheMemo, name: str, inputs: tuple[object, ...], compute: Callable[[], Arrays]) -> Arrays:
    """`compute`'s result, which depends on nothing but the memo's rows and `inputs`."""
    key = f"{name}-{VERSION}-{digest(*inputs)}"
    arrays = memo.get(key)
    if arrays is None:
        arrays = compute()
        memo.put(key, arrays)
    return arrays
