"""Keeping a result under everything that it depends on."""

from collections.abc import Callable
from dataclasses import dataclass

from explorer.base.hashing import digest
from explorer.store import Arrays, Memo

VERSION = 1
"""Raise it when a score's formula or stored arrays change."""


def remember(memo: Memo, name: str, inputs: tuple[object, ...], compute: Callable[[], Arrays]) -> Arrays:
    """`compute`'s result, which depends on nothing but the memo's rows and `inputs`."""
    key = f"{name}-{VERSION}-{digest(*inputs)}"
    arrays = memo.get(key)
    if arrays is None:
        arrays = compute()
        memo.put(key, arrays)
    return arrays


@dataclass(frozen=True)
class SubsetMemo:
    """A corner of a layer's memo, for what is computed from some of its rows."""

    whole: Memo
    subset: str

    @property
    def digest(self) -> str:
        return digest(self.whole.digest, self.subset)

    def get(self, key: str) -> Arrays | None:
        return self.whole.get(f"rows-{self.subset}-{key}")

    def put(self, key: str, arrays: Arrays) -> None:
        self.whole.put(f"rows-{self.subset}-{key}", arrays)
