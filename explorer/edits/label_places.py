"""Where an item of a data set holds its label, and putting another there in the same form."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from explorer.modules.trees import Path

_LONGEST_ONE_HOT = 1 << 20


def parts(item: Any, place: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every part that could be a label: a number, a text, None, or a flat array or list."""
    if isinstance(item, Mapping):
        for key, part in item.items():
            yield from parts(part, (*place, key))
    elif isinstance(item, tuple | list) and (not place or not all(isinstance(one, int | float | str) for one in item)):
        for at, part in enumerate(item):
            yield from parts(part, (*place, at))
    elif isinstance(item, torch.Tensor | np.ndarray):
        if item.ndim <= 1 and np.prod(item.shape) <= _LONGEST_ONE_HOT:
            yield place, item
    elif item is None or isinstance(item, int | float | str | np.generic | list | tuple):
        yield place, item


def plain(part: Any) -> Any:
    """As Python's own numbers and lists, with a single value out of its list."""
    value = part.tolist() if hasattr(part, "tolist") else list(part) if isinstance(part, tuple) else part
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def read_class(part: Any, *, signs: bool) -> str | None:
    """The class as text: "" for a missing label, and None for what is no class. With `signs`, -1 is a class."""
    value = plain(part)
    if value is None or isinstance(value, str):
        return (value or "").strip()
    if isinstance(value, list):
        if not all(isinstance(each, int | float) for each in value):
            return None
        shares = np.nan_to_num(np.array(value, float))
        shares[np.isin(shares, (-1, -100))] = 0
        if not shares.any():
            return ""
        return str(shares.argmax()) if shares.min() >= 0 and abs(shares.sum() - 1) <= 1e-2 else None
    if not isinstance(value, int | float):
        return None
    if np.isnan(value) or (value in (-1, -100) and not signs):
        return ""
    return str(int(value)) if float(value).is_integer() else None


def part_at(item: Any, place: Path) -> Any:
    return part_at(item[place[0]], place[1:]) if place else item


def in_form_of(old: Any, label: Any) -> Any:
    """`label` with the type, dtype and shape of `old`. A one-hot row keeps its smoothing."""
    value = plain(old)
    new = _moved_peak(value, int(label)) if isinstance(value, list) else label
    if isinstance(old, torch.Tensor):
        return old.new_tensor(new).reshape(old.shape)
    if isinstance(old, np.ndarray):
        return np.array(new, None if isinstance(new, str) else old.dtype).reshape(old.shape)
    if isinstance(old, list | tuple):
        return type(old)(type(old[0])(each) for each in (new if isinstance(new, list) else [new]))
    if old is None or (isinstance(label, str) and not isinstance(old, str)):
        return label
    return type(old)(label)


def _moved_peak(shares: Sequence[float], position: int) -> list[float]:
    low, high = min(shares), max(shares)
    smoothed = high > low >= 0 and sum(share == low for share in shares) == len(shares) - 1
    low, high = (low, high) if smoothed else (0, 1)
    return [high if at == position else low for at in range(len(shares))]
