"""Named data sets, such as train and val: telling them from columns, and joining their rows into one table."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from explorer.base.errors import DataError
from explorer.base.hashing import digest
from explorer.base.wording import did_you_mean, some
from explorer.data.class_order import plain_name
from explorer.data.labels import ClassNames, by_label, join_labels
from explorer.data.samples import Annotations, RowData, Samples, free_name, make_samples
from explorer.data.wide_scores import WideScores, as_outputs
from explorer.modules.trees import leaves, shape_of

_USUAL_NAME = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|eval|test|holdout|ood)(?![a-z])", re.IGNORECASE)

Stack = Callable[[Sequence[NDArray[Any]]], NDArray[Any]]
"""Puts arrays end to end, on disk."""


def as_splits(data: Any) -> dict[str, Any] | None:
    """The data sets by name, or None for anything else, such as a dict of columns."""
    if not isinstance(data, Mapping) or not data or not _holds_data_sets(data):
        return None
    splits = {str(name): part for name, part in data.items()}
    if len(splits) < len(data) or any(not name or name != name.strip() for name in splits):
        raise DataError(f"the splits are called {some(map(repr, data))}. Give each a name of its own, like 'train'.")
    return splits


def _holds_data_sets(data: Mapping[Any, Any]) -> bool:
    parts = list(data.values())
    if any(isinstance(part, DataLoader | Dataset | Iterator) or hasattr(part, "column_names") for part in parts):
        return True
    if all(hasattr(part, "shape") and not isinstance(part, pd.DataFrame) for part in parts):
        return False
    if all(_USUAL_NAME.search(str(name)) for name in data):
        return True
    if not all(isinstance(part, tuple | Mapping) and part for part in parts):
        return False
    sizes = [{shape_of(leaf)[:1] for leaf in leaves(part)} for part in parts]
    if any(len(size) > 1 or size == {()} for size in sizes):
        return False
    # A model may take groups of columns too, as in {"query": {"ids": ...}, "answer": {"ids": ...}}.
    return len(set.union(*sizes)) > 1 or all(isinstance(part, tuple) and len(part) <= 2 for part in parts)


def by_split(option: str, given: Any, names: Sequence[str]) -> dict[str, Any] | None:
    """An option's value for each split, which is None for a split that it leaves out. None if it is not by split."""
    if not isinstance(given, Mapping) or (option == "metadata" and not given.keys() & set(names)):
        return None
    for name in given:
        if name not in names:
            raise DataError(
                f"{option}= is given for {name!r}, which is not a split.{did_you_mean(str(name), names)} "
                f"The splits are {some(map(repr, names))}."
            )
    return {name: given.get(name) for name in names}


def join_samples(splits: Mapping[str, tuple[RowData, Annotations]], stack: Stack) -> Samples:
    """One table of all rows. Classes and predictions are read from them together, so a split may lack some classes."""
    parts, notes = (list(each) for each in zip(*splits.values(), strict=True))
    sizes = [len(part.items) for part in parts]
    names, labels = _shared_classes(splits)
    outputs, note = _join_outputs(parts, stack)
    texts = [text for part in parts for text in part.texts or [""] * len(part.items)]
    joined = RowData(
        items=np.arange(sum(sizes)),
        total=sum(part.total for part in parts),
        labels=_join_labels(labels, sizes),
        outputs=outputs,
        texts=texts if any(part.texts for part in parts) else None,
        note=note or ("" if any(each is not None for each in labels.values()) else parts[0].note),
    )
    metadata = _by_row([each.metadata for each in notes], parts)
    if metadata is not None and "split" in metadata:
        metadata = metadata.rename(columns={"split": free_name("split", metadata.columns)})
    paths = _by_row([None if each.paths is None else each.paths.to_frame("path") for each in notes], parts)
    known = None if paths is None else paths["path"].astype(object).where(paths["path"].notna(), None)
    samples = make_samples(joined, dataclasses.replace(notes[0], found_names=names, metadata=metadata, paths=known))

    table = samples.table.assign(item=np.concatenate([part.items for part in parts]))
    table.insert(0, "split", pd.Categorical.from_codes(np.repeat(np.arange(len(sizes)), sizes), pd.Index(list(splits))))
    totals = {name: part.total for name, part in zip(splits, parts, strict=True)}
    return dataclasses.replace(samples, table=table, split_totals=totals, digest=digest(samples.digest, sizes))


def _shared_classes(
    splits: Mapping[str, tuple[RowData, Annotations]],
) -> tuple[ClassNames | None, dict[str, NDArray[Any] | None]]:
    """The data's class names, and each split's labels as numbers of those.

    An ImageFolder numbers the class folders that it has, so one that is missing shifts all later labels of its split.
    """
    labels = {name: rows.labels for name, (rows, _) in splits.items()}
    found = {name: _plain_names(notes.found_names) for name, (_, notes) in splits.items() if notes.found_names}
    if not found:
        return None, labels
    fullest = max(found, key=lambda name: len(found[name]))
    numbers = {title: label for label, title in found[fullest].items()}
    for name, titles in found.items():
        own = labels[name]
        if own is None or titles == found[fullest] or not _holds_numbers(own):
            continue
        strays = [title for title in titles.values() if title not in numbers]
        if not strays and own.ndim == 1:
            labels[name] = _renumbered(own, {label: numbers[title] for label, title in titles.items()})
        elif splits[name][1].class_names is None:
            raise DataError(
                f"the splits {fullest!r} and {name!r} have different classes{f' ({some(strays)})' * bool(strays)}, so "
                f"one label would mean two things. Pass labels={{{name!r}: ...}} in the numbering of {fullest!r}, "
                "with -1 for a class that it lacks. If the numbers do agree, pass class_names=."
            )
    return splits[fullest][1].found_names, labels


def _holds_numbers(labels: NDArray[Any]) -> bool:
    """Numbers are kept as objects where some labels are None, and where rows list their classes."""
    if labels.dtype != object:
        return True
    rows = (row if isinstance(row, list) else [row] for row in labels.tolist())
    return any(isinstance(label, int | float) for row in rows for label in row)


def _renumbered(labels: NDArray[Any], numbers: Mapping[Any, Any]) -> NDArray[Any]:
    def new(label: Any) -> Any:
        return list(map(new, label)) if isinstance(label, list) else numbers.get(label, label)

    changed = new(labels.tolist())
    return np.fromiter(changed, object) if labels.dtype == object else np.array(changed)


def _plain_names(names: ClassNames) -> dict[Any, str]:
    return {label: plain_name(name) for label, name in by_label(names).items()}


def _join_labels(labels: Mapping[str, NDArray[Any] | None], sizes: Sequence[int]) -> NDArray[Any] | None:
    given = {name: each for name, each in labels.items() if each is not None and _label_form(each) is not None}
    if not given:
        return None
    (first, like), *others = given.items()
    for name, each in others:
        if _label_form(each) != _label_form(like) and "lists" not in (_label_form(each), _label_form(like)):
            raise DataError(
                f"the labels of {first!r} are {_label_form(like)}, and those of {name!r} are {_label_form(each)}. "
                "Pass labels= by split, all in one form."
            )
    parts = []
    for name, size in zip(labels, sizes, strict=True):
        if name in given:
            parts.append(given[name].reshape(size) if given[name].size == size else given[name])
        elif like.dtype != object and like.size > len(like):
            parts.append(np.full((size, *like.shape[1:]), np.nan))
        else:
            parts.append(np.full(size, None))
    return join_labels(parts)


def _label_form(labels: NDArray[Any]) -> str | None:
    """None where all are missing."""
    if labels.dtype != object:
        if np.isin(labels, (-1, -100)).all():
            return None
        return "single numbers" if labels.size == len(labels) else f"rows of {labels[0].size} numbers"
    first = next((value for value in labels.tolist() if value not in (None, "")), None)
    if first is None:
        return None
    return "lists" if isinstance(first, list) else "text" if isinstance(first, str) else "single numbers"


def _join_outputs(parts: Sequence[RowData], stack: Stack) -> tuple[Any, str]:
    outputs = [part.outputs for part in parts if part.outputs is not None]
    if len(outputs) < len(parts):
        return None, next(part.note for part in parts if part.outputs is None)
    if len({each.shape[1] for each in outputs}) > 1:
        return None, "the model's output changes size from split to split"
    stored = [each.figures if isinstance(each, WideScores) else each for each in outputs]
    return as_outputs(stack(stored), outputs[0].shape[1]), ""


def _by_row(tables: Sequence[pd.DataFrame | None], parts: Sequence[RowData]) -> pd.DataFrame | None:
    """Tables by item, as one by row. A split has no value in the columns that only others have."""
    if all(table is None for table in tables):
        return None
    picked = [
        pd.DataFrame(index=part.items) if table is None else table.loc[part.items]
        for table, part in zip(tables, parts, strict=True)
    ]
    joined = {}
    for name in dict.fromkeys(name for table in picked for name in table):
        kinds = [table[name].dtype for table in picked if name in table]
        if len(kinds) == len(picked) and len({kind.kind for kind in kinds}) == 1:
            joined[name] = pd.concat([table[name] for table in picked], ignore_index=True)
            continue
        # By way of objects, since pandas would turn whole numbers with a gap into floats, which round a long id.
        values = [value for table in picked for value in (table[name] if name in table else [None] * len(table))]
        column = pd.Series(pd.array(values))
        joined[name] = column.map(str, na_action="ignore") if column.dtype == object else column
    return pd.DataFrame(joined, range(sum(map(len, picked))))
