"""Rows that are tokens or patches: which of them a sample has, and where each lies in its item."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.base.integers import is_whole

PLACE_COLUMNS = {"tokens": ("position", "token"), "patches": ("grid_y", "grid_x")}
FEWEST_ITEMS = 32
"""A sample is spread over at least so many items, though it then has only a part of each."""


@dataclass(frozen=True)
class TokenOptions:
    """The options of `Session.tokens`."""

    limit: int | None = 50_000
    where: Any = None
    rows: Sequence[int] | None = None
    layers: Any = None
    grid: Any = None
    labels: Any = None
    class_names: Any = None

    def __post_init__(self) -> None:
        if self.limit is not None and not (is_whole(self.limit) and self.limit > 0):
            raise DataError(f"limit= takes a number of tokens, 1 or more, or None for all, not {self.limit!r}.")
        if self.where is not None:
            words = list(self.where) if isinstance(self.where, list | tuple | set | frozenset) else [self.where]
            if not words or not all(isinstance(word, str) and word.strip() for word in words):
                raise DataError(f'where= takes a word, such as "bank", or a list of words, not {self.where!r:.60}.')
            object.__setattr__(self, "where", tuple(sorted(word.strip() for word in words)))
        if self.grid is not None:
            grid = tuple(self.grid) if isinstance(self.grid, list | tuple) else (self.grid, self.grid)
            if len(grid) != 2 or not all(is_whole(side) and side > 0 for side in grid):
                raise DataError(f"grid= takes the numbers of cells down and across, as (14, 14), not {self.grid!r}.")
            object.__setattr__(self, "grid", tuple(map(int, grid)))


@dataclass(frozen=True)
class TokenItems:
    """The items that the rows lie in, each once. They are in the order of `source_row`."""

    owners: NDArray[np.int32]
    """Each row's place among these items. It never falls."""
    grid: tuple[int, int] | None = None
    """The cells down and across, if the rows are patches."""
    pictures: NDArray[np.uint8] | None = None
    """(items, height, width, 1 or 3). The grid covers the whole of each."""
    sentences: Sequence[str] | None = None
    """Each item's text as the model read it."""
    spans: NDArray[np.int32] | None = None
    """(rows, 2): the characters of its sentence that each token stands for."""
    own_labels: bool = False
    """Whether the labels are the tokens' own, and not their items'."""

    @property
    def noun(self) -> str:
        return "tokens" if self.grid is None else "patches"

    def rows_of(self, owner: int) -> slice:
        return slice(*np.searchsorted(self.owners, [owner, owner + 1]).tolist())


def choose_tokens(counts: NDArray[np.int64], limit: int | None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A seeded sample of items with `counts` tokens: each chosen token's item, and its number there, in order.

    It takes whole items as far as it can, so that a picture can be painted and only those items need be run.
    """
    random = np.random.default_rng(0)
    order = random.permutation(len(counts))
    order = order[counts[order] > 0]
    whole = len(order) if limit is None else int(np.searchsorted(np.cumsum(counts[order]), limit)) + 1
    items = np.sort(order[: max(whole, FEWEST_ITEMS)])
    owners = np.repeat(items, counts[items])
    numbers = np.arange(len(owners)) - np.searchsorted(owners, owners)
    if limit is None or len(owners) <= limit:
        return owners, numbers
    spare = np.flatnonzero(owners == order[whole - 1]) if whole >= len(items) else np.arange(len(owners))
    dropped = random.choice(spare, len(owners) - limit, replace=False)
    return np.delete(owners, dropped), np.delete(numbers, dropped)
