"""Hashes made from a walk."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import xxhash

from explorer.base.hashing.walk import Budget, Hashed, Walk


def digest(*values: Any, hashed: Hashed | None = None) -> str:
    """A hash of the values' content that is the same in every process. Saved results are named by it."""
    return _hash(Walk(values, hashed=hashed).parts)


@dataclass(frozen=True)
class Fingerprint:
    """What an object holds, less what merely using it changes: counters, logs and handles opened on first use."""

    parts: dict[str, str]
    unhashable: dict[str, str]

    @classmethod
    def between(cls, before: Walk, after: Walk) -> Self:
        """From walks before and after a use."""
        changed = {path for path, text in before.parts.items() if after.parts.get(path, text) != text}
        # A container that grew is dropped with all that it holds.
        parts = {
            path: text for path, text in before.parts.items() if path in after.parts and not _within(path, changed)
        }
        return cls(parts, {path: kind for path, kind in before.unhashable.items() if not _within(path, changed)})

    @property
    def digest(self) -> str:
        return _hash(self.parts)


def has_branches(function: Any) -> bool:
    """Whether a function might do for some inputs what it does not for others, or write behind autograd's back."""
    walk = Walk(function, budget=Budget(objects=10_000, nbytes=1 << 26))
    return walk.branches or bool(walk.unhashable) or not walk.names.isdisjoint(("data", "numpy"))


def _within(path: str, folders: Collection[str]) -> bool:
    while folders and path:
        if path in folders:
            return True
        path = path.rpartition("/")[0]
    return False


def _hash(parts: dict[str, str]) -> str:
    state = xxhash.xxh3_128()
    for path, text in parts.items():
        state.update(f"{path}={text};".encode(errors="backslashreplace"))
    return state.hexdigest()
