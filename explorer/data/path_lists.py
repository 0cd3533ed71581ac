"""The paths that a user's own Dataset keeps, where a test shows that its items are read from them.

The test swaps some entries of the list in a copy of the data set, and requires that just those items' inputs swap
with them. A list in another order than the items fails it, as does a list of masks.
"""

import copy
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torch.utils.data import Subset

from explorer.base.hashing import digest
from explorer.data.batch_roles import main_input
from explorer.data.file_names import Paths, as_paths, is_file_name
from explorer.data.seeding import seeded

_TESTED_ITEMS = 16
_MOST_SUBFOLDERS = 64


@dataclass(frozen=True)
class _FileList:
    """An attribute with an entry for each item. `field` is where an entry or a table's row has the file's name."""

    attribute: str
    entries: Any
    field: Any = None

    def names(self) -> list[Any]:
        if isinstance(self.entries, pd.DataFrame):
            return self.entries.iloc[:, self.field].tolist()
        return list(self.entries) if self.field is None else [entry[self.field] for entry in self.entries]

    def with_names(self, changes: Mapping[int, Any]) -> Any:
        """A copy of the entries in which these items have other file names."""
        if isinstance(self.entries, pd.DataFrame | pd.Series):
            table = self.entries.copy()
            for item, name in changes.items():
                table.iloc[item if self.field is None else (item, self.field)] = name
            return table
        entries = self.entries.astype(object) if isinstance(self.entries, np.ndarray) else list(self.entries)
        for item, name in changes.items():
            entries[item] = name if self.field is None else _with_field(entries[item], self.field, name)
        return entries


def listed_paths(dataset: Any, paths_of: Callable[[Any], Paths | None]) -> Paths | None:
    """`paths_of` gives those of a data set that this one wraps."""
    if not hasattr(dataset, "__dict__") or (size := len(dataset)) < 2:
        return None
    items = np.unique(np.linspace(0, size - 1, _TESTED_ITEMS).astype(int)).tolist()
    partners = dict(zip(items, [*items[1:], items[0]], strict=True))
    for attribute, value in list(vars(dataset).items()):
        try:
            for listed in _file_lists(attribute, value, size):
                if paths := _tested_list(dataset, listed, partners):
                    return paths
            if (
                _is_dataset(value)
                and (inner := paths_of(value))
                and (paths := _tested_wrapper(dataset, attribute, inner, partners))
            ):
                return paths
        except Exception:  # The attribute is not what it looked like.
            continue
    return None


def _file_lists(attribute: str, value: Any, size: int) -> Iterator[_FileList]:
    if not isinstance(value, list | tuple | np.ndarray | pd.Series | pd.DataFrame) or len(value) != size:
        return
    first = value.iloc[0] if hasattr(value, "iloc") else value[0]
    if is_file_name(first):
        yield _FileList(attribute, value)
    elif isinstance(first, Mapping | list | tuple | pd.Series) or getattr(first, "dtype", np.dtype(int)).kind in "OU":
        for field, name in first.items() if isinstance(first, Mapping) else enumerate(first):
            if is_file_name(name):
                yield _FileList(attribute, value, field)


def _tested_list(dataset: Any, listed: _FileList, partners: dict[int, int]) -> Paths | None:
    names = listed.names()
    changes = {item: names[other] for item, other in partners.items()}
    if not _inputs_swap(dataset, listed.attribute, listed.with_names(changes), partners):
        return None
    folders = [f for f in _folders(dataset) if all(Path(f, names[item]).is_file() for item in partners)]
    folders = list({Path(folder, names[0]).resolve(): folder for folder in reversed(folders)}.values())
    if len(folders) > 1:  # Images and masks often share their names. A full path shows which one is the input.
        kind = type(names[0])
        full = {f: {item: kind(Path(f, name).absolute()) for item, name in changes.items()} for f in folders}
        folders = [f for f in folders if _inputs_swap(dataset, listed.attribute, listed.with_names(full[f]), partners)]
    folder = folders[0] if len(folders) == 1 else ""
    return [name and os.path.join(folder, name) for name in as_paths(names)]  # noqa: PTH118 - It keeps the spelling.


def _tested_wrapper(dataset: Any, attribute: str, inner: Paths, partners: dict[int, int]) -> Paths | None:
    """The wrapper takes the inner items in their order, or by a list of indices."""
    size = len(dataset)
    for name, value in vars(dataset).items():
        if (
            getattr(value, "ndim", 1) == 1
            and hasattr(value, "__len__")
            and (indices := _indices(value, size, len(inner)))
        ):
            swapped = [indices[partners.get(item, item)] for item in range(size)]
            if _inputs_swap(dataset, name, swapped, partners) and _follows(
                dataset, attribute, indices, inner, partners
            ):
                return [inner[at] for at in indices]
    return inner if len(inner) == size and _follows(dataset, attribute, list(range(size)), inner, partners) else None


def _follows(dataset: Any, attribute: str, indices: list[int], inner: Paths, partners: dict[int, int]) -> bool:
    order = list(range(len(inner)))
    for item, other in partners.items():
        order[indices[item]] = indices[other]
    return _inputs_swap(dataset, attribute, _Reordered(getattr(dataset, attribute), order), partners)


class _Reordered(Subset[Any]):
    """It has the data set's own attributes too, which a wrapper may read."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dataset, name)


def _indices(value: Any, size: int, total: int) -> list[int] | None:
    if isinstance(value, str | Mapping) or _is_dataset(value) or len(value) != size:
        return None
    values = value.tolist() if hasattr(value, "tolist") else list(value)
    whole = all(isinstance(at, int | np.integer) and 0 <= at < total for at in values)
    return [int(at) for at in values] if whole else None


def _inputs_swap(dataset: Any, attribute: str, changed: Any, partners: dict[int, int]) -> bool:
    original, swapped = _private_copy(dataset), _private_copy(dataset)
    vars(swapped)[attribute] = changed
    inputs: dict[int, str] = {}
    try:
        for item, other in partners.items():
            # Read first as they are, so that a cache which the copies share never gets another item's input.
            inputs |= {at: _input_digest(original, at) for at in (item, other) if at not in inputs}
            if _input_digest(swapped, item) != inputs[other]:
                return False
    except Exception:
        return False
    return len(set(inputs.values())) > len(inputs) / 2


def _input_digest(dataset: Any, item: int) -> str:
    with seeded(0), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fetched = dataset[item]
        part = main_input(fetched)
        part = part[0] if isinstance(part, list | tuple) else part
        return digest(np.asarray(part) if isinstance(part, Image.Image) else part)


def _private_copy(dataset: Any) -> Any:
    """Its lists and dicts are its own, so that what it notes while reading does not reach the user's data set."""
    private = object.__new__(type(dataset))
    for name, value in vars(dataset).items():
        vars(private)[name] = copy.copy(value) if isinstance(value, list | dict | set) else value
    return private


def _folders(dataset: Any) -> list[str]:
    """Where the names may start from: the working folder, those that the data set names, and their subfolders."""
    named = [os.fspath(v) for v in vars(dataset).values() if isinstance(v, str | os.PathLike) and os.path.isdir(v)]  # noqa: PTH112
    inside = []
    for folder in named:
        with os.scandir(folder) as entries:
            inside += sorted(entry.path for entry in entries if entry.is_dir())[:_MOST_SUBFOLDERS]
    return ["", *named, *inside]


def _is_dataset(value: Any) -> bool:
    return all(hasattr(value, name) for name in ("__getitem__", "__len__", "__dict__")) and not (
        hasattr(value, "dtype") or isinstance(value, Mapping | pd.DataFrame) or hasattr(value, "forward")
    )


def _with_field(entry: Any, field: Any, name: Any) -> Any:
    if isinstance(entry, Mapping):
        return {**entry, field: name}
    values = [name if at == field else value for at, value in enumerate(entry)]
    return type(entry)(*values) if hasattr(entry, "_fields") else tuple(values) if isinstance(entry, tuple) else values
