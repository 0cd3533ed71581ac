"""A user's data set with the edits applied, once it has been shown to be the data that they were made for."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from torch.utils.data import DataLoader, Dataset, IterableDataset

from explorer.base.errors import DataError
from explorer.base.wording import did_you_mean, some
from explorer.data.class_order import plain_name
from explorer.data.hints import find_class_names
from explorer.data.indexed import Columns, IndexedFeed, Items
from explorer.data.item_paths import find_files
from explorer.data.kinds import open_feed
from explorer.data.labels import by_label
from explorer.data.samplers import loader_items
from explorer.data.seeding import seeded
from explorer.data.splits import as_splits
from explorer.edits.csv_format import Line
from explorer.edits.editor import Edits
from explorer.edits.label_places import in_form_of, part_at, parts, plain, read_class
from explorer.edits.row_keys import RowKeys
from explorer.edits.same_data import OtherData, same_file
from explorer.modules.trees import Path, map_leaves, replaced

_CHECKED_ITEMS = 64
_LABEL_KEYS = ("label", "labels", "target", "targets", "y", 1)


@dataclass(frozen=True)
class LabelPlaces:
    values: Sequence[Path] = ()
    names: Sequence[Path] = ()
    """Where the items also have their class's name."""
    renumbered: Mapping[str, str] = field(default_factory=dict)
    """The session's class for each of the data set's, where it lacks some and so numbers the rest differently."""


class CorrectedDataset(Dataset[Any]):
    """`indices` has each item's number in `dataset`. `labels` has the new class and its name by that number."""

    def __init__(
        self, dataset: Any, indices: Sequence[int], labels: Mapping[int, tuple[Any, str]], places: LabelPlaces
    ) -> None:
        self.dataset, self.indices, self._labels, self._places = dataset, indices, labels, places
        self.classes: list[str] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        number, places = self.indices[operator.index(index)], self._places
        item = self.dataset[number]
        for place in places.values:
            old = part_at(item, place)
            if number in self._labels:
                item = replaced(item, place, in_form_of(old, self._labels[number][0]))
            elif places.renumbered and (new := places.renumbered.get(read_class(old, signs=False) or "")):
                item = replaced(item, place, in_form_of(old, int(new)))
        for place in places.names if number in self._labels else ():
            item = replaced(item, place, self._labels[number][1])
        return item

    def __repr__(self) -> str:
        return f"<CorrectedDataset: {len(self):,} of {len(self.dataset):,} items, {len(self._labels):,} relabelled>"


@dataclass(frozen=True)
class _ItemsOfColumns:
    columns: Columns

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, index: int) -> Any:
        return map_leaves(lambda column: column[index], self.columns.tree)


def correct(data: Any, edits: Edits, split: str | None) -> CorrectedDataset:
    keys, contents = edits.keys, edits.contents
    if split is not None and split not in keys.samples.split_totals:
        known = f"The splits are {some(map(repr, keys.splits))}" if keys.splits != [""] else "This session has none"
        raise DataError(f"there is no split {split!r}.{did_you_mean(str(split), keys.splits)} {known}.")
    if (named := as_splits(data)) is not None:
        if split not in named:
            raise DataError("corrected takes one data set, and this holds several. Pass one, as in data['train'].")
        data = named[split]
    dataset = _indexable(data)

    fitting, reasons = {}, {}
    for name in keys.splits if split is None else [split]:
        lines = [line for slot, line in contents.lines.items() if slot.split == contents.names.get(name)]
        try:
            fitting[name] = lines, _recognize(dataset, keys, name, lines)
        except OtherData as why:
            reasons[name] = f"for {name!r}, {why}" if name else str(why)
    if not fitting:
        raise DataError(
            f"this is not the data that the edits were made for: {'; '.join(reasons.values())}. "
            "Pass the session's own items, all of them and in the same order. Their transforms may differ."
        )
    if len(fitting) > 1:
        raise DataError(f"this data set could be any of the splits {some(map(repr, fitting))}. Pass split=.")

    ((lines, places),) = fitting.values()
    numbers = keys.classes.are_numbers
    excluded = {int(line["item"]) for line in lines if line["action"] == "exclude"}
    labels = {
        int(line["item"]): (int(line["value"]) if numbers else line["value"], line["value_name"] or line["value"])
        for line in lines
        if line["action"] == "relabel" and int(line["item"]) not in excluded
    }
    # What a loader's sampler leaves out is usually the validation set.
    items = loader_items(data).tolist() if isinstance(data, DataLoader) else range(len(dataset))
    corrected = CorrectedDataset(dataset, [at for at in items if at not in excluded], labels, places)
    if keys.class_names and keys.samples.class_values == tuple(range(len(keys.samples.class_values))):
        corrected.classes = list(keys.samples.class_names)
    return corrected


def _indexable(data: Any) -> Any:
    data = data.dataset if isinstance(data, DataLoader) else data
    if isinstance(data, Dataset) and not isinstance(data, IterableDataset) and hasattr(data, "__len__"):
        return data
    if (source := open_feed(data).source) is None:
        raise DataError("corrected needs items that can be indexed, and this is a stream. Pass a Dataset or a list.")
    return _ItemsOfColumns(source) if isinstance(source, Columns) else source.dataset


def _recognize(dataset: Any, keys: RowKeys, split: str, lines: Sequence[Line]) -> LabelPlaces:
    """Raises `OtherData` unless the length, the files and the labels of some items are the split's."""
    if len(dataset) != keys.sizes[split]:
        raise OtherData(f"it has {len(dataset):,} items, not {keys.sizes[split]:,}")
    rows = keys.rows_in(split)
    if keys.paths and (files := find_files(IndexedFeed(Items(dataset), None, None), None)):
        for row, path in zip(rows.tolist(), files.paths.loc[keys.items[rows]], strict=True):
            if isinstance(path, str) and keys.paths[row] and not same_file(keys.paths[row], path):
                raise OtherData(f"its item {keys.items[row]} is the file {path!r}, not {keys.paths[row]!r}")

    samples = keys.samples
    relabelled = [line for line in lines if line["action"] == "relabel"]
    if samples.label_kind is None and not relabelled:
        return LabelPlaces()
    rows = np.random.default_rng(0).permutation(rows)
    one_a_class = {keys.labels[row]: row for row in rows.tolist()}
    rows = np.array([*rows[:_CHECKED_ITEMS], *list(one_a_class.values())[: 16 * _CHECKED_ITEMS]])
    if samples.label_kind in ("multilabel", "regression"):
        labels = dict(zip(keys.items[rows].tolist(), samples.table["label"].iloc[rows], strict=True))
        _check_other_labels(_read(dataset, list(labels)), labels, sets=samples.label_kind == "multilabel")
        return LabelPlaces()
    noted = [line for line in (*relabelled[:_CHECKED_ITEMS], *lines[:_CHECKED_ITEMS]) if line["original_label"]]
    classes = {int(line["item"]): line["original_label"] for line in noted}
    classes |= {int(keys.items[row]): keys.labels[row] for row in rows}
    return _find_labels(_read(dataset, list(classes)), classes, keys, _renumbering(dataset, keys), bool(relabelled))


def _read(dataset: Any, items: Sequence[int]) -> dict[Path, dict[int, Any]]:
    """The parts that all of these items have, by item."""
    found: dict[Path, dict[int, Any]] = {}
    with seeded(0):
        for item in items:
            try:
                fetched = dataset[item]
            except Exception as error:
                raise DataError(f"item {item} of the data set failed to load ({error!r}). Mend it.") from error
            for place, part in parts(fetched):
                found.setdefault(place, {})[item] = part
    return {place: by_item for place, by_item in found.items() if len(by_item) == len(items)}


def _renumbering(dataset: Any, keys: RowKeys) -> dict[str, str]:
    ours = {plain_name(text): text for text in keys.classes.texts if text not in keys.class_names}
    ours |= {plain_name(name): text for text, name in keys.class_names.items()}
    names = by_label(find_class_names(dataset) or ())
    mapping = {str(label): ours.get(plain_name(name), "") for label, name in names.items()}
    moved = {label: text for label, text in mapping.items() if label != text}
    return moved if all(text.isdecimal() for text in mapping.values()) else {}


def _find_labels(
    found: Mapping[Path, Mapping[int, Any]],
    labels: Mapping[int, str],
    keys: RowKeys,
    renumbered: Mapping[str, str],
    needed: bool,
) -> LabelPlaces:
    signs = -1 in keys.samples.class_values
    read = {place: {item: read_class(part, signs=signs) for item, part in by.items()} for place, by in found.items()}
    names = {item: keys.class_names.get(label, label) for item, label in labels.items()}
    named = [place for place, classes in read.items() if classes == names != labels]
    for mapping in (renumbered, {}):
        same = [
            place
            for place, classes in read.items()
            if all(mapping.get(classes[item] or "", classes[item]) == label for item, label in labels.items())
        ]
        usual = [place for place in same if place and place[-1] in _LABEL_KEYS]
        if len(same) > 1 and not usual and needed:
            raise DataError(f"the items have their label in several places: {some(same)}. Call the right one 'label'.")
        if same:
            return LabelPlaces(usual or same, named, mapping)
    if named:
        return LabelPlaces((), named)
    like_labels = [place for place, classes in read.items() if place and place[-1] in _LABEL_KEYS]
    for place in like_labels:
        item = next(item for item, label in labels.items() if read[place][item] != label)
        raise OtherData(
            f"its item {item} has the label {plain(found[place][item])!r:.40}, not {labels[item] or 'none'}"
        )
    if needed or any(None not in classes.values() and _are_numbers(found[place]) for place, classes in read.items()):
        raise OtherData("no part of its items holds the session's labels, so give them as in (inputs, labels)")
    return LabelPlaces()


def _are_numbers(by_item: Mapping[int, Any]) -> bool:
    return all(isinstance(plain(part), int) for part in by_item.values())


def _check_other_labels(found: Mapping[Path, Mapping[int, Any]], labels: Mapping[int, Any], *, sets: bool) -> None:
    """Multi-label and continuous labels are never changed, but they tell whether the items are the same."""

    def same(part: Any, label: Any) -> bool:
        if not isinstance(label, tuple) and pd.isna(label):
            return True
        values, wanted = np.atleast_1d(plain(part)), np.atleast_1d(label)
        numeric = values.dtype.kind in "biuf"
        if sets:
            return set(label) == set(values.tolist()) or (numeric and set(label) == set(np.flatnonzero(values > 0.5)))
        return numeric and values.shape == wanted.shape and np.allclose(values, wanted, 1e-3, equal_nan=True)

    if any(place and place[-1] in _LABEL_KEYS for place in found) and not any(
        all(same(by_item[item], label) for item, label in labels.items()) for by_item in found.values()
    ):
        raise OtherData("its items have other labels")
