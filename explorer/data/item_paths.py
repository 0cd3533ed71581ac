"""The file that each item of a data set comes from. A wrong path is worse than none, so none is guessed."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch.utils.data import ConcatDataset, Subset

from explorer.data.batch import Batch
from explorer.data.feed import Feed
from explorer.data.file_names import Paths, as_paths, base_name, is_file_name
from explorer.data.indexed import Columns, Items
from explorer.data.joining import ItemFiles
from explorer.data.path_lists import listed_paths
from explorer.data.samples import RowData
from explorer.data.user_arrays import image_paths
from explorer.modules.trees import fields

_OTHER_FILES = re.compile(r"mask|label|target|annot|seg|depth|caption|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_INPUT_COLUMNS = ("image", "img", "pixel_values", "audio", "video")
_MOST_WRAPPERS = 8


def find_files(feed: Feed, images: Any, rows: RowData | None = None) -> ItemFiles | None:
    """From the data set, or else from the batches, or else from `images=`. It is found anew for each session.

    `rows` are those of a finished pass, with the paths that came in its batches.
    """
    known = _dataset_paths(feed.source.dataset, _MOST_WRAPPERS) if isinstance(feed.source, Items) else None
    if rows is not None and rows.paths is not None:
        carried = pd.Series(rows.paths, rows.items, object)
        if known is None or _partly_contradicts(carried, known):
            return ItemFiles(carried, rows.items)
    if (known := known or image_paths(images)) is None:
        return None
    items = feed.items if feed.items is not None else np.arange(len(known))
    return ItemFiles(pd.Series(known, dtype=object), items)


def is_in_memory(feed: Feed) -> bool:
    """Whether the user has laid out the rows herself, as tensors or columns, and so knows their order."""
    return isinstance(feed.source, Columns)


def paths_in_batch(batch: Batch) -> Paths | None:
    """The batch's one column of file names, leaving out those that are named for masks and the like."""
    found = _file_columns(batch.content, len(batch))
    return as_paths(found[0]) if len(found) == 1 else None


def _file_columns(tree: Any, size: int) -> list[Sequence[Any]]:
    if isinstance(tree, list | tuple) and len(tree) == size and all(map(is_file_name, tree)):
        return [tree]
    return [
        column
        for key, branch in fields(tree).items()
        if branch is not tree and not _OTHER_FILES.search(str(key))
        for column in _file_columns(branch, size)
    ]


def _partly_contradicts(carried: pd.Series, known: Paths) -> bool:
    """As where a data set gives the next item in place of one that it cannot read."""
    same = [base_name(path) == base_name(known[item]) for item, path in carried.items()]
    return any(same) and not all(same)


def _dataset_paths(dataset: Any, depth: int) -> Paths | None:
    """A class is trusted only if it fetches items as its library does. Any other must pass a test."""
    if depth == 0:
        return None
    if _fetches_like(dataset, Subset):
        inner = _dataset_paths(dataset.dataset, depth - 1)
        return inner and [inner[int(at)] for at in dataset.indices]
    if _fetches_like(dataset, ConcatDataset):
        parts = [_dataset_paths(part, depth - 1) or [None] * len(part) for part in dataset.datasets]
        paths = [path for part in parts for path in part]
    elif _fetches_like(dataset, _loaded("torchvision.datasets", "DatasetFolder")):
        paths = as_paths(path for path, _ in dataset.samples)
    elif _fetches_like(dataset, _loaded("datasets", "Dataset")):
        paths = _hugging_face_paths(dataset)
    elif type(dataset) in (list, tuple):
        paths = _paths_of_items(dataset)
    else:
        return listed_paths(dataset, lambda inner: _dataset_paths(inner, depth - 1))
    return paths if len(paths) == len(dataset) and any(paths) else None


def _paths_of_items(items: Sequence[Any]) -> Paths:
    """Of items that are file names or have just one, which a collate function may open and then drop."""
    paths = []
    for item in items:
        parts = item if isinstance(item, Mapping) else dict(enumerate(item if isinstance(item, tuple) else [item]))
        found = [part for key, part in parts.items() if is_file_name(part) and not _OTHER_FILES.search(str(key))]
        if len(found) != 1:
            return []
        paths += found
    return as_paths(paths)


def _loaded(module: str, name: str) -> Any:
    """A library's class, if the user has imported the library."""
    return getattr(sys.modules.get(module), name, None)


def _fetches_like(dataset: Any, kind: Any) -> bool:
    if not isinstance(kind, type) or not isinstance(dataset, kind):
        return False
    methods = ("__getitem__", "__getitems__")
    return all(getattr(type(dataset), name, None) is getattr(kind, name, None) for name in methods)


def _hugging_face_paths(dataset: Any) -> Paths:
    """Read from the Arrow table, so that no image is decoded and no transform is run."""
    features: Mapping[str, Any] = dataset.features
    plain = dataset.with_format("arrow")
    media = [name for name, kind in features.items() if type(kind).__name__ in ("Image", "Audio", "Video")]
    strings = [name for name, kind in features.items() if getattr(kind, "dtype", None) in ("string", "large_string")]
    named = [name for name in strings if is_file_name(plain.select_columns(name)[:1][name][0].as_py())]
    for names in (media, named):
        inputs = [name for name in names if name in _INPUT_COLUMNS] or [n for n in names if not _OTHER_FILES.search(n)]
        if len(inputs) > 1:
            break
        for name in inputs:
            column = dataset.data.column(name)
            column = column.flatten()[column.type.get_field_index("path")] if name in media else column
            if dataset._indices is not None:  # As after select or shuffle. Slicing the data set would copy its images.
                column = column.take(dataset._indices.column(0))
            if any(paths := as_paths(column.to_pylist())):
                return paths
    return []
