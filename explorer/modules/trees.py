"""Batches and module outputs are trees of tuples, dicts and dataclasses. These functions walk them."""

import copy
import dataclasses
import itertools
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from explorer.base.wording import dtype_name
from explorer.modules.large_tensors import room_for

Path = tuple[Any, ...]
"""The keys and positions that lead to a leaf."""
_LEAVES, _SEQUENCES = (Tensor, PackedSequence), (list, tuple)
_IN_A_COLUMN = (str, int, float, np.generic, Image.Image, type(None))


def leaves(tree: Any) -> Iterator[Any]:
    branches = _branches(tree)
    if branches is None:
        yield tree
    else:
        for branch in branches.values():
            yield from leaves(branch)


def leaves_by_path(tree: Any, path: Path = ()) -> dict[Path, Any]:
    branches = _branches(tree)
    if branches is None:
        return {path: tree}
    return {at: leaf for key, branch in branches.items() for at, leaf in leaves_by_path(branch, (*path, key)).items()}


def leaf_at(tree: Any, path: Path) -> Any:
    """None if the tree has no such place."""
    for key in path:
        tree = (_branches(tree) or {}).get(key)
    return tree


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same kind with each leaf changed."""
    branches = _branches(tree)
    if branches is None:
        return change(tree)
    return _rebuilt(tree, {key: map_leaves(change, branch) for key, branch in branches.items()})


def replaced(tree: Any, path: Path, value: Any) -> Any:
    """A copy with `value` at `path`, which may lead into any list, tuple or mapping."""
    if not path:
        return value
    parts = dict(tree.items() if isinstance(tree, Mapping) else enumerate(tree))
    return _rebuilt(tree, parts | {path[0]: replaced(parts[path[0]], path[1:], value)})


def _rebuilt(tree: Any, changed: dict[Any, Any]) -> Any:
    if isinstance(tree, list | tuple):
        return type(tree)(*changed.values()) if hasattr(tree, "_fields") else type(tree)(changed.values())
    if isinstance(tree, Mapping):
        return _rebuilt_mapping(tree, changed)
    rebuilt = copy.copy(tree)
    for name, branch in changed.items():
        object.__setattr__(rebuilt, name, branch)
    return rebuilt


def _rebuilt_mapping(tree: Mapping[Any, Any], changed: dict[Any, Any]) -> Any:
    """One of the same class if a copy can be given entries of its own, and else a plain dict."""
    entries, attributes = dict(tree.items()), vars(tree) if type(tree).__dictoffset__ else {}

    def holds_entries(store: Any) -> bool:
        return isinstance(store, dict) and all(key in store and store[key] is entries[key] for key in entries)

    stores = {name: own for name, own in attributes.items() if isinstance(own, dict)}
    can_be_copied = isinstance(tree, dict | UserDict) or any(map(holds_entries, (attributes, *stores.values())))
    if not (can_be_copied and isinstance(tree, MutableMapping)):
        return changed
    rebuilt = copy.copy(tree)
    if attributes:
        # The copy would share its dicts with the user's own, and keep old entries that are attributes too.
        mirrored = {key: changed[key] for key in entries if key in attributes and attributes[key] is entries[key]}
        vars(rebuilt).update({name: copy.copy(own) for name, own in stores.items()} | mirrored)
    for key, branch in changed.items():
        rebuilt[key] = branch
    return rebuilt


def fields(tree: Any) -> dict[Any, Any]:
    """The top level of a tree, by position or by name. A lone leaf is at position 0."""
    branches = _branches(tree)
    return {0: tree} if branches is None else branches


def first_tensor(tree: Any) -> Tensor | None:
    return next((leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)), None)


def named_tensors(tree: Any, path: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor whose values can be read, with the way to it as code, such as `[0]['image']`."""
    if isinstance(tree, PackedSequence):
        tree, path = tree.data, f"{path}.data"
    if isinstance(tree, Tensor) and is_readable(tree):
        yield path, tree
    for key, branch in (_branches(tree) or {}).items():
        yield from named_tensors(
            branch, f"{path}[{key!r}]" if isinstance(tree, Mapping | Sequence) else f"{path}.{key}"
        )


def tensors(tree: Any) -> list[Tensor]:
    """The tensors whose values can be read, in order."""
    return [tensor for _, tensor in named_tensors(tree)]


def first_input(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    if args and isinstance(args[0], Tensor):
        return args[0] if is_readable(args[0]) else None
    return next(iter(tensors((args, kwargs))), None)


def is_readable(tensor: Tensor) -> bool:
    """False for what has no plain array of values: empty, sparse, nested, quantized and meta tensors, and vmap's."""
    return (
        tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and tensor.numel() > 0
    )


def to_device(batch: Any, device: torch.device, *, copy: bool = False) -> Any:
    def move(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            fresh = copy and device.type == "cpu" and is_readable(leaf) and leaf.is_contiguous()
            if fresh and (room := room_for(leaf, leaf.shape)) is not None:
                return room.copy_(leaf)
            doubles = device.type == "mps" and leaf.dtype == torch.float64  # MPS has none.
            return (leaf.float() if doubles else leaf).to(device, copy=copy)
        return leaf.to(device) if callable(getattr(leaf, "to", None)) else leaf

    return map_leaves(move, batch)


def own_copy(batch: Any) -> Any:
    """The batch in tensors of our own, so that a model that works in place cannot change the user's data."""

    def clone(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
            return torch.from_numpy(np.array(leaf, dtype=leaf.dtype.newbyteorder("="), order="C"))
        return leaf.detach().clone() if isinstance(leaf, Tensor) else leaf

    return map_leaves(clone, batch)


def count_rows(batch: Any) -> int | None:
    """How many items a batch holds. A flat column, such as the labels, tells even where sequences come first."""
    shapes = [shape for leaf in leaves(batch) if (shape := shape_of(leaf))]
    flat = [shape[0] for shape in shapes if len(shape) == 1 and shape[0] in (*shapes[0][:2], len(shapes[0]) == 1)]
    return flat[0] if flat else shapes[0][0] if shapes else None


def batch_axes(batch: Any, size: int, earlier: Sequence[int | None] = ()) -> list[int | None]:
    """Each leaf's axis of `size` items. Where several fit, as when sequences come first, `earlier` batches decide."""
    fitting = ([axis for axis, length in enumerate(shape_of(leaf)) if length == size] for leaf in leaves(batch))
    known = itertools.chain(earlier, itertools.repeat(None))
    return [axis if axis in axes else next(iter(axes), None) for axes, axis in zip(fitting, known, strict=False)]


def take_rows(batch: Any, rows: Sequence[int], axes: Sequence[int | None]) -> Any:
    """These rows of a batch with those `batch_axes`, or None if it has parts that cannot be cut."""
    remaining = iter(axes)

    def cut(leaf: Any) -> Any:
        if (axis := next(remaining)) is None:
            return leaf
        if isinstance(leaf, Tensor):
            return leaf.index_select(axis, torch.tensor(list(rows), dtype=torch.long, device=leaf.device))
        return leaf.take(list(rows), axis) if isinstance(leaf, np.ndarray) else [leaf[row] for row in rows]

    whole = (isinstance(leaf, Tensor | np.ndarray | list | tuple | str | int | float | None) for leaf in leaves(batch))
    return map_leaves(cut, batch) if all(whole) else None


def shape_of(leaf: Any) -> tuple[int, ...]:
    if isinstance(leaf, Tensor | np.ndarray):
        return tuple(leaf.shape)
    return (len(leaf),) if isinstance(leaf, list | tuple) and not isinstance(leaf, PackedSequence) else ()


def describe(tree: Any) -> str:
    """A tree's outline, for error messages."""
    branches = _branches(tree)
    if branches is None:
        if isinstance(tree, Tensor | np.ndarray):
            return f"{dtype_name(tree.dtype)}{list(tree.shape)}"
        return type(tree).__name__
    shown = list(branches.items())[:8]
    if isinstance(tree, list | tuple):
        return f"({', '.join(describe(branch) for _, branch in shown)})"
    return f"{{{', '.join(f'{key}: {describe(branch)}' for key, branch in shown)}}}"


def _branches(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, _LEAVES):
        return None
    if type(tree) is not tuple and isinstance(tree, Mapping):
        return dict(tree.items())
    if isinstance(tree, _SEQUENCES):
        # A list of strings or numbers is one column of a batch.
        column = all(isinstance(entry, _IN_A_COLUMN) for entry in tree)
        return None if column else dict(enumerate(tree))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name, None) for field in dataclasses.fields(tree)}
    return None
