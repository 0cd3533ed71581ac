# ruff: noqa: PTH112, PTH113, PTH118
"""The paths that a user's own Dataset keeps, where a test shows that its items are read from them.

The test swaps some entries of the list in a copy of the data set, and requires that just those items' inputs swap
with them. A list in another order than the items fails it, as does a list of masks.
"""

import contextlib
import copy
import functools
import inspect
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os.path import isdir, isfile, join, realpath  # Unlike pathlib, these take any text and keep its spelling.
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torch.utils.data import Subset

from explorer.base.hashing import digest
from explorer.data.batch_roles import main_input
from explorer.data.file_names import Paths, as_paths, is_file_name
from explorer.data.seeding import seeded
from explorer.modules.trees import replaced

_TESTED_ITEMS = 16
_MOST_TESTED = 256
_MOST_SUBFOLDERS = 64
_EXTENSIONS = (".jpg", ".jpeg", ".JPEG", ".png", ".tif", ".tiff", ".dcm", ".npy", ".pt", ".wav")
_TAKES_ANOTHER_ITEM = re.compile(r"^\s*(except|while)\b|\bself\[|\bself\.__getitem__", re.MULTILINE)
_Sequences = list | tuple | range | np.ndarray | pd.Series | pd.DataFrame


def listed_paths(dataset: Any, paths_of: Callable[[Any], Paths | None]) -> Paths | None:
    """`paths_of` gives those of a data set that this one wraps."""
    if not hasattr(dataset, "__dict__") or (size := len(dataset)) < 2:
        return None
    # One that replaces unreadable items with others may be wrong for any of them, so a sample shows nothing.
    if (may_replace := _may_replace_items(dataset)) and size > _MOST_TESTED:
        return None
    items = np.unique(np.linspace(0, size - 1, size if may_replace else _TESTED_ITEMS).astype(int)).tolist()
    test = _SwapTest(dataset, items, all_distinct=may_replace)
    for attribute, value in list(vars(dataset).items()):
        with contextlib.suppress(Exception):  # The attribute is not what it looked like.
            for listed in _name_lists(attribute, value):
                if paths := test.paths_in_list(listed):
                    return paths
            if _is_dataset(value) and (inner := paths_of(value)) and (paths := test.paths_of_inner(attribute, inner)):
                return paths
    return None


@dataclass(frozen=True)
class _NameList:
    """An attribute that may list the files. `field` is where an entry or a table's row has the name."""

    attribute: str
    entries: Any
    first: Any
    field: Any = None

    def names(self) -> list[Any]:
        if isinstance(self.entries, pd.DataFrame):
            return self.entries.iloc[:, self.field].tolist()
        return list(self.entries) if self.field is None else [entry[self.field] for entry in self.entries]

    def with_names(self, changes: Mapping[int, Any]) -> Any:
        """A copy of the entries with other names in these places."""
        if isinstance(self.entries, pd.DataFrame | pd.Series):
            table = self.entries.copy()
            for at, name in changes.items():
                table.iloc[at if self.field is None else (at, self.field)] = name
            return table
        entries = self.entries.astype(object) if isinstance(self.entries, np.ndarray) else list(self.entries)
        for at, name in changes.items():
            entry = list(entries[at]) if isinstance(entries[at], np.ndarray) else entries[at]
            entries[at] = name if self.field is None else replaced(entry, (self.field,), name)
        return entries


class _SwapTest:
    """Swapping equal inputs shows nothing, so most of these items' must differ, or with `all_distinct` all."""

    def __init__(self, dataset: Any, items: list[int], *, all_distinct: bool) -> None:
        self._dataset, self._items, self._all_distinct = dataset, items, all_distinct
        self._input = functools.cache(lambda item: _input_digest(self._original, item))

    def paths_in_list(self, listed: _NameList) -> Paths | None:
        whole_names = is_file_name(listed.first)
        endings = ("",) if whole_names else _EXTENSIONS
        places = [(f, end) for f in self._folders for end in endings if isfile(join(f, f"{listed.first}{end}"))]
        if not (whole_names or places):
            return None
        names = listed.names()
        order = self._order(len(names), listed.attribute)
        changes = {order[item]: names[order[other]] for item, other in self._partners(order).items()}
        if not self._inputs_swap(listed.attribute, listed.with_names(changes), order):
            return None
        places = [(f, end) for f, end in places if all(isfile(join(f, f"{name}{end}")) for name in changes.values())]
        places = list({realpath(join(f, f"{listed.first}{end}")): (f, end) for f, end in reversed(places)}.values())
        if len(places) > 1:  # Images and masks often share their names. A full path shows which one is the input.
            places = [(f, end) for f, end in places if self._reads_from(f, listed, changes, order)]
        if len(places) != 1 and not whole_names:
            return None
        folder, ending = places[0] if len(places) == 1 else ("", "")
        return as_paths(join(folder, f"{names[at]}{ending}") for at in order)

    def paths_of_inner(self, attribute: str, inner: Paths) -> Paths | None:
        order, swapped = self._order(len(inner), attribute), list(range(len(inner)))
        for item, other in self._partners(order).items():
            swapped[order[item]] = order[other]
        passed = self._inputs_swap(attribute, _Reordered(getattr(self._dataset, attribute), swapped), order)
        return [inner[at] for at in order] if passed else None

    def _order(self, total: int, attribute: str) -> Sequence[int]:
        """Each item's place among the attribute's `total` entries: its own, unless a list of indices decides it."""
        size = len(self._dataset)
        for name, value in vars(self._dataset).items():
            if name != attribute and (indices := _as_indices(value, size, total)):
                partners = self._partners(indices)
                if self._inputs_swap(name, [indices[partners.get(item, item)] for item in range(size)], indices):
                    return indices
        return range(size)

    def _partners(self, order: Sequence[int]) -> dict[int, int]:
        items = list({order[item]: item for item in self._items}.values())
        return dict(zip(items, [*items[1:], items[0]], strict=True))

    def _reads_from(self, folder: str, listed: _NameList, changes: Mapping[int, Any], order: Sequence[int]) -> bool:
        kind: Any = type(listed.first) if isinstance(listed.first, os.PathLike) else str
        full = {at: kind(join(realpath(folder), str(name))) for at, name in changes.items()}
        return self._inputs_swap(listed.attribute, listed.with_names(full), order)

    def _inputs_swap(self, attribute: str, changed: Any, order: Sequence[int]) -> bool:
        swapped, partners = _private_copy(self._dataset), self._partners(order)
        vars(swapped)[attribute] = changed
        try:
            for item, other in partners.items():
                self._input(item)  # Read first as it is, so that a cache which the copies share stays right.
                if self._input(other) != _input_digest(swapped, item):
                    return False
        except Exception:
            return False
        distinct = len(set(map(self._input, partners)))
        return distinct > max(1, len(partners) - 1 if self._all_distinct else len(partners) / 2)

    @functools.cached_property
    def _original(self) -> Any:
        return _private_copy(self._dataset)

    @functools.cached_property
    def _folders(self) -> list[str]:
        """Where names may start from: the working folder, those that the data set names, and their subfolders."""
        named = [os.fspath(v) for v in vars(self._dataset).values() if isinstance(v, str | os.PathLike) and isdir(v)]
        inside = []
        for folder in named:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                inside += sorted(entry.path for entry in entries if entry.is_dir())[:_MOST_SUBFOLDERS]
        return ["", *named, *inside]


class _Reordered(Subset[Any]):
    """It has the data set's own attributes too, which a wrapper may read."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dataset, name)


def _may_replace_items(dataset: Any) -> bool:
    try:
        return _TAKES_ANOTHER_ITEM.search(inspect.getsource(type(dataset).__getitem__)) is not None
    except (OSError, TypeError):
        return False


def _name_lists(attribute: str, value: Any) -> Iterator[_NameList]:
    """Of file names, and of ids that may be file names without their extension."""
    if not isinstance(value, _Sequences) or not len(value):
        return
    first = next(value.itertuples(index=False)) if isinstance(value, pd.DataFrame) else next(iter(value))
    if isinstance(first, Mapping):
        fields = dict(first)
    elif isinstance(first, tuple) or (isinstance(first, list | np.ndarray) and is_file_name(next(iter(first), None))):
        fields = dict(enumerate(first))
    else:
        fields = {None: first}
    for field, name in fields.items():
        if isinstance(name, str | os.PathLike | int | np.integer):
            yield _NameList(attribute, value, name, field)


def _as_indices(value: Any, size: int, total: int) -> list[int] | None:
    if getattr(value, "ndim", 1) != 1 or not (isinstance(value, _Sequences) or hasattr(value, "tolist")):
        return None
    values = (value.tolist() if hasattr(value, "tolist") else value) if len(value) == size else ()
    whole = all(isinstance(at, int | np.integer) and 0 <= at < total for at in values)
    return [int(at) for at in values] if whole else None


def _input_digest(dataset: Any, item: int) -> str:
    with seeded(0), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        part = main_input(dataset[item])
        part = part[0] if isinstance(part, list | tuple) else part
        return digest(np.asarray(part) if isinstance(part, Image.Image) else part)


def _private_copy(dataset: Any) -> Any:
    """Its lists and dicts are its own, so that what it notes while reading does not reach the user's data set."""
    private = object.__new__(type(dataset))
    for name, value in vars(dataset).items():
        vars(private)[name] = copy.copy(value) if isinstance(value, list | dict | set) else value
    return private


def _is_dataset(value: Any) -> bool:
    indexed = all(hasattr(value, name) for name in ("__getitem__", "__len__", "__dict__"))
    return indexed and not (isinstance(value, Mapping | pd.DataFrame) or hasattr(value, "dtype") or callable(value))
