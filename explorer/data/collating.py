"""Putting items together into a batch, and telling an item from a batch."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import collate as collate_with
from torch.utils.data._utils.collate import default_collate_fn_map

from explorer.base.hashing import digest
from explorer.data.batch import Collate, copy_item, item_size
from explorer.data.token_padding import pad_if_ragged
from explorer.modules.large_tensors import stack
from explorer.modules.trees import leaves, own_copy, shape_of


def collate(items: Sequence[Any]) -> Any:
    """Like torch's default, but a list of numbers is a vector, tokens are padded, and other gaps make a list."""
    first = items[0]
    if isinstance(first, Mapping):
        return pad_if_ragged({key: collate([item[key] for item in items]) for key in first})
    if isinstance(first, tuple | list) and not (isinstance(first, list) and _is_vector(first)):
        columns = [collate(column) for column in zip(*items, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else columns
    if all(isinstance(item, Tensor | np.ndarray) for item in items) and len({item.shape for item in items}) == 1:
        return stack(items) if isinstance(first, Tensor) else own_copy(np.stack(items))
    if all(isinstance(item, int | float | np.number | np.bool_) for item in items):
        return own_copy(np.array(items))
    if all(isinstance(item, list) for item in items) and len(set(map(len, items))) == 1:
        return own_copy(np.array(items))
    return list(items)


def collate_and_keep(items: list[Any], function: Collate) -> tuple[Any, list[Any] | None]:
    """The batch, and its items too unless they are all of one size and simply stacked."""
    if function is default_collate:
        stacker = partial(stack, otherwise=default_collate_fn_map[Tensor])
        return collate_with(items, collate_fn_map=default_collate_fn_map | {Tensor: stacker}), None
    kept = items if function is collate else [copy_item(item) for item in items]
    content = function(items) if function is collate else own_copy(function(items))
    stacked = all(
        isinstance(leaf, Tensor | list | tuple) and shape_of(leaf)[:1] == (len(kept),) != shape_of(leaf)[1:2]
        for leaf in leaves(content)
    )
    return content, None if stacked and len(set(map(item_size, kept))) == 1 else kept


def keeps_order(ahead: Any, behind: Any, size: int) -> bool:
    """Given the same items collated forward and backward: only a function that keeps their order mirrors the two."""

    def mirrored(one: Any, other: Any) -> bool:
        axes = [axis for axis, length in enumerate(shape_of(one)) if length == size]
        if not isinstance(one, Tensor):
            return not axes or digest(one) == digest(other[::-1])
        return not axes or any(digest(one) == digest(other.flip(axis)) for axis in axes)

    ahead, behind = list(leaves(ahead)), list(leaves(behind))
    return len(ahead) == len(behind) and all(map(mirrored, ahead, behind))


def is_batch(element: Any) -> bool | None:
    """Whether one element of a list or a stream is a batch of items. None where its shape could be either."""
    if isinstance(element, list) and element and all(isinstance(entry, str) for entry in element):
        return True
    parts = [leaf for leaf in leaves(element) if leaf is not None]
    shapes = [shape_of(leaf) for leaf in parts if not isinstance(leaf, tuple) or leaf is not element]
    if not shapes or not all(shapes):
        return False  # A lone number or string, such as a label.
    first = shapes[0]
    if len(shapes) > 1 and len({shape[0] for shape in shapes}) > 1:
        return len(first) > 1 and all(first[1] in shape[:2] for shape in shapes)  # Sequences first.
    if all(len(shape) == 1 for shape in shapes):
        return isinstance(parts[0], list | tuple) and isinstance(parts[0][0], str)
    if len(first) == 3 and first[0] in (1, 3):
        return None
    return True if len(first) > 3 or len(shapes) > 1 else None


def _is_vector(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)
