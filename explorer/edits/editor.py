"""A session's edits: making them, taking them back, and keeping them in step with their file."""

import dataclasses
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.base.notes import Note, announce
from explorer.base.wording import counted
from explorer.data.row_choice import check_labels_by_row, checked_rows
from explorer.data.samples import Samples
from explorer.edits.applying import RowEdits
from explorer.edits.checked_lines import ACTIONS, EditLines, EditSlot, match, slot_of
from explorer.edits.classes_and_tags import Classes, check_tag_count, checked_tag, why_not_relabel
from explorer.edits.csv_format import Line, read_lines, write_lines
from explorer.edits.file import free_path, locked, read_file, write_file
from explorer.edits.row_keys import RowKeys

_REMOVALS = {"untag": "tag", "include": "exclude", "restore": "relabel"}
_Changes = dict[EditSlot, Line | None]
"""The new line in each slot, or None to remove the one there."""


@dataclass(frozen=True)
class _Step:
    description: str
    before: _Changes
    after: _Changes


class Edits:
    """Thread-safe. Each change is made to the file as it is on disk then, and counts only once it is written.

    Without a `path`, the first edit makes a new file. `start` has the edits to begin with if the file does not exist.
    """

    def __init__(self, keys: RowKeys, path: Path | None = None, start: bytes = b"") -> None:
        self.keys, self.path, self.revision = keys, path, 0
        self.columns: dict[str, pd.Series] = {}
        """What `add_column` has added. They are not written to the file."""
        self._on_disk = b"" if path is None else read_file(path)
        self.contents = self._read(self._on_disk, path) if self._on_disk.strip() else self._read(start, None)
        self._steps: list[_Step] = []
        self._touched: set[EditSlot] = set()
        self._observers: list[Callable[[], None]] = []
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self.contents.lines)

    @property
    def last(self) -> str | None:
        """What `undo` would take back."""
        return self._steps[-1].description if self._steps else None

    @property
    def next_path(self) -> Path:
        """Where the next edit would go."""
        return self.path or free_path(Path.cwd())

    @property
    def why_not_relabel(self) -> str | None:
        return why_not_relabel(self.keys.samples)

    def observe(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Call it after each change. Returns a function that ends that."""
        self._observers.append(callback)
        return lambda: self._observers.remove(callback) if callback in self._observers else None

    def apply(self, action: str, rows: Any, value: Any = None, *, replace: bool = False) -> None:
        """The action "restore" drops a new label or a "keep". `replace` first drops those and any exclusion."""
        if action not in (actions := (*ACTIONS, *_REMOVALS)):
            raise DataError(f"{action!r} is not an edit. Choose one of {', '.join(actions)}.")
        chosen = checked_rows(rows, self.keys.samples)
        if action == "relabel":
            check_labels_by_row(rows, chosen, value)
            values = self._labels(chosen, value)
        else:
            values = [checked_tag(value) if action in ("tag", "untag") else ""] * len(chosen)
        lines = self.keys.lines(np.array(chosen, np.intp))
        for line, text in zip(lines, values, strict=True):
            name = self.keys.class_names.get(text, "") if action == "relabel" else ""
            line.update(action=action, value=text, value_name=name)
        with self._lock:
            before, after = self._commit(lambda: self._changes(lines, replace=replace))
            self._steps.append(_Step(f"{action} {counted(len(chosen), 'row')}", before, after))
        self._notify()

    def undo(self) -> str | None:
        """Take back the last step, but for lines that someone else has changed since."""
        with self._lock:
            if not self._steps:
                return None
            step = self._steps[-1]
            self._commit(
                lambda: {
                    slot: step.before[slot]
                    for slot, line in step.after.items()
                    if _decision(self.contents.lines.get(slot)) == _decision(line)
                }
            )
            self._steps.pop()
        self._notify()
        return step.description

    def set_column(self, name: str, values: pd.Series) -> None:
        with self._lock:
            self.columns = {**self.columns, name: values}
            self.revision += 1
        self._notify()

    def reload(self) -> None:
        """Take up what another kernel or a spreadsheet has written."""
        with self._lock:
            changed = self.path is not None and self._follow(self.path)
        if changed:
            self._notify()

    def for_rows(self, keys: RowKeys) -> "Edits":
        """These edits for rows that were captured anew, or a DataError if they are of other data now."""
        with self._lock:
            fresh = Edits(keys, self.path, self.to_csv())
            if not keys.samples.items.equals(self.keys.samples.items):
                fresh._steps = list(self._steps)
                return fresh
            self.keys, self.contents, self._on_disk = keys, fresh.contents, fresh._on_disk
            self.revision += 1
            return self

    def to_csv(self) -> bytes:
        """The file's content, or nothing if there are no edits."""
        contents = self.contents
        return write_lines(contents.written(), contents.header) if contents.lines else b""

    def count_missing(self, other: bytes) -> int:
        """How many lines of another edits file decide something that these edits do not, and never took back."""
        lines = read_lines(other, Path("edits.csv"))[0].values() if other else ()
        return sum(slot not in self.contents.lines and slot not in self._touched for slot in map(slot_of, lines))

    def rows(self, contents: EditLines) -> NDArray[np.intp]:
        """Each line's row, or -1."""
        splits = np.array([slot.split for slot in contents.lines], object)
        items, rows = np.array([slot.item for slot in contents.lines], np.int64), np.full(len(splits), -1, np.intp)
        for split, name in contents.names.items():
            rows[splits == name] = self.keys.find(split, items[splits == name].tolist())
        return rows

    def state(self, samples: Samples) -> RowEdits:
        """The edits by row, in the class codes of these samples."""
        contents, classes, count = self.contents, Classes(samples), len(samples.table)
        labels, codes = np.full(count, -1, np.int32), dict(classes.texts)
        more: dict[int | str, str] = {}
        masks = {action: np.zeros(count, bool) for action in ("keep", "exclude")}
        tags: dict[str, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(count, bool))
        for line, row in zip(contents.lines.values(), self.rows(contents).tolist(), strict=True):
            action, value = line["action"], line["value"]
            if row < 0:
                continue
            if action == "relabel":
                if value not in codes:
                    codes[value] = len(samples.class_values) + len(more)
                    more[int(value) if classes.are_numbers else value] = line["value_name"] or value
                labels[row] = codes[value]
            elif action == "tag":
                tags[value][row] = True
            else:
                masks[action][row] = True
        return RowEdits(labels, masks["keep"], masks["exclude"], dict(tags), more)

    def _notify(self) -> None:
        for callback in list(self._observers):
            callback()

    def _labels(self, rows: Sequence[int], label: Any) -> list[str]:
        if reason := self.why_not_relabel:
            raise DataError(reason)
        if isinstance(label, pd.Series):
            if not label.index.is_unique or not pd.Index(rows).isin(label.index).all():
                raise DataError("a Series of labels follows its index, which lacks some rows. Pass label.to_numpy().")
            label = label.loc[list(rows)]
        label = label.tolist() if hasattr(label, "tolist") else label
        if not isinstance(label, list | tuple | range):
            return [self.keys.classes.find(label)] * len(rows)
        if len(label) != len(rows):
            raise DataError(
                f"there are {counted(len(label), 'label')} for {counted(len(rows), 'different row')}. "
                "Give one label for all, or one for each row."
            )
        return [self.keys.classes.find(each.tolist() if hasattr(each, "tolist") else each) for each in label]

    def _changes(self, lines: Sequence[Line], *, replace: bool) -> _Changes:
        present, changes = self.contents.lines, _Changes()
        for line in lines:
            split, action = self.contents.names.get(line["split"], line["split"]), line["action"]
            slot = slot_of({**line, "split": split, "action": _REMOVALS.get(action, action)})
            if replace:
                changes |= {EditSlot(split, slot.item, "label"): None, EditSlot(split, slot.item, "exclude"): None}
            was = None if slot in changes else present.get(slot)
            if action in _REMOVALS:
                changes[slot] = None
            elif action == "relabel" and line["value"] == line["original_label"]:
                changes[slot] = was if was and was["action"] == "keep" else None
            elif action != "keep" or was is None:
                changes[slot] = {**present.get(slot, {}), **line, "split": split}
        return changes

    def _commit(self, plan: Callable[[], _Changes]) -> tuple[_Changes, _Changes]:
        """Make the changes that `plan` finds in the file as it is now. Returns those lines before and after."""

        def needed() -> _Changes:
            present = self.contents.lines
            return {slot: line for slot, line in plan().items() if _decision(line) != _decision(present.get(slot))}

        if self.path is None and not needed():
            return {}, {}
        with locked(self.path) as path:
            self._follow(path)
            if not (after := needed()):
                return {}, {}
            old, new = self.contents, self._changed(after)
            write_file(path, content := write_lines(new.written(), new.header))
        if self.path is None:
            print(f"Edits are kept in {path}. To have them in a new session, pass edits={path.name!r}.")
        self.path, self._on_disk, self.contents = path, content, new
        self._touched.update(after)
        self.revision += 1
        return {slot: old.lines.get(slot) for slot in after}, after

    def _changed(self, changes: _Changes) -> EditLines:
        old = self.contents
        lines = {slot: line for slot, line in {**old.lines, **changes}.items() if line is not None}
        check_tag_count(len({slot.tag for slot in lines if slot.tag}))
        used = {slot.split for slot in lines}
        names = {split: split for split in self.keys.splits if split in used} | dict(old.names)
        checks = {name: self.keys.data_check(split) for split, name in names.items() if name not in old.checks}
        return dataclasses.replace(old, lines=lines, names=names, checks={**old.checks, **checks})

    def _follow(self, path: Path) -> bool:
        """A file that has vanished takes nothing along: the next edit writes it again."""
        content = read_file(path)
        if content == self._on_disk or not content.strip():
            return False
        contents, notes = self._read(content, path), []
        # As when a spreadsheet saves what it opened earlier, which cannot be told from deleting those lines.
        if lost := (self._touched & self.contents.lines.keys()) - contents.lines.keys():
            write_file(aside := free_path(path.parent, f"{path.stem}-before"), self.to_csv())
            said = f"{path} was changed elsewhere, and has lost {counted(len(lost), 'edit')} that this session made."
            notes.append(Note(f"{said} If that was not meant, {aside.name} has the file as it was.", warning=True))
        self.contents, self._on_disk = contents, content
        self.revision += 1
        announce(notes)
        return True

    def _read(self, content: bytes, path: Path | None) -> EditLines:
        if not content:
            return EditLines()
        lines, header, notes = read_lines(content, path or Path("edits.csv"))
        contents, more = match(lines, header, self.keys, str(path or "the session's table of edits"))
        if path is not None:
            announce([*notes, *more] if self.revision == 0 else notes)
        return contents


def _decision(line: Mapping[str, str] | None) -> tuple[str, str] | None:
    return None if line is None else (line["action"], line["value"])
