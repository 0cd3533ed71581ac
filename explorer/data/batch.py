"""A batch, and the smaller batches that can be made of its items."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from explorer.base.errors import DataError
from explorer.data.seeding import seeded
from explorer.modules.trees import batch_axes, leaves, map_leaves, own_copy, shape_of, take_rows

Collate = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Batch:
    number: int
    items: NDArray[np.int64]
    """Each row's index in the data set."""
    content: Any
    """As the user's loader would give it."""
    texts: Sequence[str] | None = None
    """The items' text, where collating turns it into tokens."""
    uncollated: Sequence[Any] | None = None
    """The items as the data set gave them, where cutting `content` would not give what collating fewer does."""
    collate: Collate | None = None
    axes: Sequence[int | None] = ()
    """Where earlier batches of a stream had their items."""

    def __len__(self) -> int:
        return len(self.items)

    @property
    def divisible(self) -> bool:
        """Whether `part` is sure to give whole items. A tensor with no batch axis may hold them end to end."""
        shapes = [leaf.shape for leaf in leaves(self.content) if isinstance(leaf, Tensor) and leaf.ndim]
        whole = all(len(self) in shape for shape in shapes)
        return self.uncollated is not None or (whole and self._cut([0]) is not None)

    def part(self, rows: Sequence[int]) -> "Batch":
        """The batch of these rows alone, in this order. Collated anew where that is possible, and else cut."""
        if list(rows) == list(range(len(self))):
            return self
        if self.uncollated is None or self.collate is None:
            content = self._cut(rows)
        else:
            with seeded(self.number + 1):
                content = own_copy(self.collate([copy_item(self.uncollated[row]) for row in rows]))
            self._check_order(content, rows)
        texts, kept = (each and [each[row] for row in rows] for each in (self.texts, self.uncollated))
        return Batch(self.number, self.items[list(rows)], content, texts, kept, self.collate, self.axes)

    def pin_memory(self) -> "Batch":
        """What a DataLoader with `pin_memory=True` calls, on a thread of its own."""
        pinned = map_leaves(lambda leaf: leaf.pin_memory() if isinstance(leaf, Tensor) else leaf, self.content)
        return replace(self, content=pinned)

    def item_sizes(self) -> list[tuple[int, ...]]:
        """For each row, the lengths of its item's parts before any padding, as far as they are still known."""
        if self.uncollated is not None:
            return [item_size(item) for item in self.uncollated]
        columns = [leaf for leaf in leaves(self.content) if isinstance(leaf, list | tuple) and len(leaf) == len(self)]
        return [sum((item_size(column[row]) for column in columns), ()) for row in range(len(self))]

    def _cut(self, rows: Sequence[int]) -> Any:
        return take_rows(self.content, rows, batch_axes(self.content, len(self), self.axes))

    def _check_order(self, content: Any, rows: Sequence[int]) -> None:
        """The labels are read from the whole batch, so its rows must be the items that were collated."""
        for whole, part in zip(leaves(self.content), leaves(content), strict=False):
            flat = shape_of(whole) == (len(self),) and shape_of(part) == (len(rows),) and isinstance(whole, Tensor)
            if flat and not whole.is_floating_point() and whole[list(rows)].tolist() != part.tolist():
                raise DataError(
                    f"the collate function reorders or changes the items of the batch that starts at item "
                    f"{self.items[0]}, so its rows would not match them. Pass batch_size=1."
                )


def item_size(item: Any) -> tuple[int, ...]:
    """The lengths of all that an item holds."""
    return tuple(length for part in leaves(item) for length in _lengths(part))


def copy_item(item: Any) -> Any:
    """A copy that a collate function may take apart or change in place."""
    return map_leaves(lambda leaf: leaf.detach().clone() if isinstance(leaf, Tensor) else copy.copy(leaf), item)


def _lengths(part: Any) -> tuple[int, ...]:
    if isinstance(part, str):
        return (len(part),)
    if isinstance(part, Image.Image):
        return part.size
    texts = [len(entry) for entry in part if isinstance(entry, str)] if isinstance(part, list | tuple) else []
    return (*shape_of(part), *([sum(texts)] if texts else []))
