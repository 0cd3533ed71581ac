"""From a file's lines, as programs and people write them, to checked edits of this session's splits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from explorer.base.errors import DataError
from explorer.base.notes import Note
from explorer.base.wording import counted, did_you_mean, some
from explorer.data.file_names import base_name
from explorer.edits.classes_and_tags import check_tag_count, checked_tag, why_not_relabel
from explorer.edits.csv_format import COLUMNS, VERSION, Line, whole_number
from explorer.edits.row_keys import RowKeys
from explorer.edits.same_data import OtherData, check_split, same_file, same_text

ACTIONS = ("tag", "relabel", "keep", "exclude")


class EditSlot(NamedTuple):
    """What a line decides. No two lines have the same."""

    split: str
    item: int
    about: str
    """"label", "exclude" or "tag"."""
    tag: str = ""


def slot_of(line: Line) -> EditSlot:
    about = "label" if line["action"] in ("relabel", "keep") else line["action"]
    return EditSlot(line["split"], int(line["item"]), about, line["value"] if about == "tag" else "")


@dataclass(frozen=True)
class EditLines:
    """The edits in force. Splits go by their names in the file."""

    lines: Mapping[EditSlot, Line] = field(default_factory=dict)
    header: tuple[str, ...] = COLUMNS
    names: Mapping[str, str] = field(default_factory=dict)
    """What the file calls each of the session's splits that it has lines for."""
    checks: Mapping[str, str] = field(default_factory=dict)
    """Each split's `data_check`."""

    def written(self) -> list[Line]:
        """The lines, with each split's check on its first."""
        waiting = dict(self.checks)
        return [
            {**line, "data_check": waiting.pop(slot.split)} if slot.split in waiting else line
            for slot, line in self.lines.items()
        ]


def match(numbered: Mapping[int, Line], header: list[str], keys: RowKeys, where: str) -> tuple[EditLines, list[Note]]:
    """Lines of other splits, and of items that are not among the rows, are kept."""
    lines = {number: dict(line) for number, line in numbered.items()}
    groups: dict[str, dict[int, dict[str, str]]] = {}
    finder = _ItemFinder(keys, {line["split"] for line in lines.values() if line["split_size"]})
    for number, line in lines.items():
        try:
            _tidy(line)
            finder.complete(line)
        except DataError as error:
            raise DataError(f"{where}, line {number}: {error}") from None
        groups.setdefault(line["split"], {})[number] = line

    names, notes = _pair_splits(groups, keys, where)
    checks = {line["split"]: line["data_check"] for line in lines.values() if line["data_check"]}
    for split, name in names.items():
        _fill_in(groups[name], keys, split, where)

    numbers: dict[EditSlot, int] = {}
    for number, line in lines.items():
        line["data_check"] = ""
        first = numbers.setdefault(slot_of(line), number)
        if (line["action"], line["value"]) != (lines[first]["action"], lines[first]["value"]):
            raise DataError(
                f"{where}: lines {first} and {number} give item {line['item']} different labels. Delete one of them."
            )
        for name in header[len(COLUMNS) :]:  # A repeated line may have a remark of its own.
            lines[first][name] = "; ".join(filter(None, dict.fromkeys([lines[first][name], line[name]])))
    check_tag_count(len({slot.tag for slot in numbers if slot.tag}))
    return EditLines({slot: lines[number] for slot, number in numbers.items()}, tuple(header), names, checks), notes


def _tidy(line: dict[str, str]) -> None:
    version = whole_number(line["version"] or "1")
    if version is None or version > VERSION:
        raise DataError(
            f"the format version is {line['version']}, and this explorer reads up to version {VERSION}. "
            "Upgrade to a newer layer-explorer to open it."
        )
    action = line["action"] = line["action"].lower()
    if action not in ACTIONS:
        raise DataError(
            f"{action!r} is not an action.{did_you_mean(action, ACTIONS)} Write {some(ACTIONS)}, or delete the line."
        )
    if action == "tag":
        line["value"] = checked_tag(line["value"])
    elif action != "relabel":
        line["value"] = line["value_name"] = ""
    if line["item"]:
        if (item := whole_number(line["item"])) is None:
            raise DataError(f"the item is {line['item']!r}. Write its number in the data set, from 0.")
        line["item"] = str(item)
    if (size := whole_number(line["split_size"])) is not None:
        line["split_size"] = str(size)
    line["version"] = str(version)


class _ItemFinder:
    """Completes a line written by hand. `written` are the splits that the file's other lines name."""

    def __init__(self, keys: RowKeys, written: set[str]) -> None:
        self._keys, self._written = keys, written
        self._rows: dict[str, list[int]] = {}

    def complete(self, line: dict[str, str]) -> None:
        keys = self._keys
        if not line["split"] and not line["split_size"] and len(keys.splits) == 1 and len(self._written) <= 1:
            line["split"] = next(iter(self._written), keys.splits[0])
        if line["item"] and (line["split"] or line["split_size"] or keys.splits == [""]):
            return
        rows = self._rows_named(line)
        if len(rows) != 1:
            named = line["path"] or line["id"]
            found = f", and {counted(len(rows), 'row')} of this session match {named!r}" if named else ""
            raise DataError(f"it has no {'split' if line['item'] else 'item'}{found}. Fill that in.")
        line["item"] = str(keys.items[rows[0]])
        line["split"] = line["split"] or keys.splits[keys.samples.split_codes[rows[0]]]

    def _rows_named(self, line: Line) -> list[int]:
        keys = self._keys
        name, column = ("path", keys.paths) if line["path"] else ("id", keys.ids)
        if not line[name] or column is None:
            return []
        if not self._rows:
            for row, value in (*enumerate(keys.paths or ()), *enumerate(keys.ids or ())):
                self._rows.setdefault(base_name(value), []).append(row)
        split = keys.splits.index(line["split"]) if line["split"] in keys.splits else None
        codes = keys.samples.split_codes
        return [
            row
            for row in dict.fromkeys(self._rows.get(base_name(line[name]), ()))
            if _ends_alike(line[name], column[row]) and split in (None, codes[row])
        ]


def _ends_alike(first: str, second: str) -> bool:
    short, long = sorted((f"/{path}".replace("\\", "/") for path in (first, second)), key=len)
    return long.endswith(short)


def _pair_splits(
    groups: Mapping[str, Mapping[int, Line]], keys: RowKeys, where: str
) -> tuple[dict[str, str], list[Note]]:
    """By name. A split of another name, as when val is opened alone, is taken if it passes the checks."""
    names, notes, strays = {}, [], {}

    def doubt_about(name: str, split: str) -> str | None:
        rows = keys.find(split, [int(line["item"]) for line in groups[name].values()])
        return check_split(groups[name], rows, keys, split)

    for name in sorted(groups, key=lambda name: name not in keys.splits):
        sized = any(line["split_size"] for line in groups[name].values())
        free = [split for split in keys.splits if split not in groups and split not in names]
        if name not in keys.splits and not sized and keys.splits != [""]:
            raise DataError(
                f"{where}, line {min(groups[name])}: there is no split {name!r}. "
                f"The splits are {some(map(repr, keys.splits))}."
            )
        fitting, reasons = {}, []
        for split in [name] if name in keys.splits else free if sized else []:
            try:
                fitting[split] = doubt_about(name, split)
            except OtherData as why:
                if name == split:
                    raise _other_data(where, name, str(why)) from None
                reasons.append(str(why))
        if name not in keys.splits and len(groups) + len(keys.splits) > 2:
            fitting = {split: doubt for split, doubt in fitting.items() if doubt is None}
        if len(fitting) != 1:
            unpaired = "this session has no such split" if name else "its lines name no split, and fit none of these"
            strays[name] = reasons[0] if len(reasons) == len(keys.splits) == 1 else unpaired
            continue
        ((split, doubt),) = fitting.items()
        names[split] = name
        if doubt:
            notes.append(Note(f"Make sure that {where} was made for this data{_of(name)}: {doubt}.", warning=True))
    if strays and (not names or "" in strays):
        name = "" if "" in strays else next(iter(strays))
        raise _other_data(where, name, strays[name])
    notes += [
        Note(f"{where} also has {counted(len(groups[name]), 'edit')} for another split, {name!r}. They stay in it.")
        for name in strays
    ]
    return names, notes


def _of(split: str) -> str:
    return f" (split {split!r})" if split else ""


def _other_data(where: str, split: str, why: str) -> DataError:
    return DataError(
        f"{where} was made for other data{_of(split)}: {why}. Pass the same data in the same order, or give edits= a "
        "new file. If you are sure that the items are the same, empty the columns that say otherwise: split_size, "
        "path, id, original_label or data_check."
    )


def _fill_in(lines: Mapping[int, dict[str, str]], keys: RowKeys, split: str, where: str) -> None:
    """Settle each new label, and restore the cells that a person left out or a spreadsheet rounded."""
    rows = keys.find(split, [int(line["item"]) for line in lines.values()])
    incomplete = []
    for (number, line), row in zip(lines.items(), rows.tolist(), strict=True):
        try:
            if int(line["item"]) >= keys.sizes[split]:
                raise DataError(f"there is no item {line['item']}. They go from 0 to {keys.sizes[split] - 1}.")
            if line["action"] == "relabel":
                line["value"] = _new_label(line, keys)
                line["value_name"] = keys.class_names.get(line["value"], line["value_name"])
        except DataError as error:
            raise DataError(f"{where}, line {number}: {error}") from None
        if keys.classes.are_numbers and (was := whole_number(line["original_label"])) is not None:
            line["original_label"] = str(was)
        if row >= 0 and not line["split_size"]:
            incomplete.append((line, row))
        if row >= 0 and keys.ids and same_text(line["id"], keys.ids[row]):
            line["id"] = keys.ids[row]
        if row >= 0 and keys.paths and "?" in line["path"] and same_file(line["path"], keys.paths[row]):
            line["path"] = keys.paths[row]
    whole = keys.lines(np.array([row for _, row in incomplete], np.intp))
    for (line, _), cells in zip(incomplete, whole, strict=True):
        line.update({name: cell for name, cell in cells.items() if name != "split" and not line[name]})


def _new_label(line: Line, keys: RowKeys) -> str:
    samples, classes, value, name = keys.samples, keys.classes, line["value"], line["value_name"]
    if reason := why_not_relabel(samples):
        raise DataError(reason)
    if not value:
        return classes.find(name)
    if classes.are_numbers and (number := whole_number(value)) is not None and not classes.named(value):
        value = str(number)
    meant = [value] if value in classes.texts else []
    if not meant or not name:
        meant = list(dict.fromkeys([*meant, *classes.named(value)]))
    meant = meant or [text for text in classes.texts if same_text(value, text)]
    if len(meant) > 1:
        raise DataError(f"{value!r} could be any of the classes {some(meant)}. Fill in both value and value_name.")
    if meant and name and classes.named(name) and meant[0] not in classes.named(name):
        raise DataError(f"the value is {value!r}, but value_name is another class, {name!r}. Empty the wrong one.")
    if meant:
        return meant[0]
    # Without a model to count the classes, a sample shows only those that it happens to hold.
    unseen = samples.task is None and len(samples.table) < samples.total and line["split_size"]
    if not unseen or (classes.are_numbers and not value.isdecimal()):
        raise classes.unknown(value)
    return value
