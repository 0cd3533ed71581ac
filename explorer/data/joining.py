"""Finding the column of a table that holds the items' file names, and each item's row in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.base.notes import Note
from explorer.base.wording import counted, did_you_mean, some
from explorer.data.file_names import as_paths, is_file_name
from explorer.data.name_matching import Matches, match_names, stem

TEXT_KINDS = "OU"
"""The `dtype.kind` of a column that may hold text. Strings in Arrow have the second."""

_BY_POSITION = "pass metadata_key=False if the rows are in the data set's order"
_LOOKED_AT = 200


@dataclass(frozen=True)
class ItemFiles:
    paths: pd.Series
    """By item: of the whole data set where that is known, and else of the items in use."""
    items: NDArray[np.int64]
    """The items in use. Only these need a row in the table."""


@dataclass(frozen=True)
class _Candidate:
    """How one column's names fit the items in use."""

    column: str
    names: list[str | None]
    paths: list[str | None]
    matches: Matches
    loosely: bool

    @property
    def missing(self) -> list[int]:
        return [at for at, rows in enumerate(self.matches.rows) if not rows]

    @property
    def repeated(self) -> list[str | None]:
        found = self.matches
        return list(dict.fromkeys(self.names[r[0]] for r in found.rows if r and (len(r) > 1 or r[0] in found.shared)))

    @property
    def rows(self) -> list[int]:
        return [rows[0] for rows in self.matches.rows]

    def agrees_with(self, items: NDArray[np.int64]) -> bool:
        return all(item in rows for item, rows in zip(items.tolist(), self.matches.rows, strict=True))


def join_rows(
    table: pd.DataFrame, what: str, key: str | None, files: ItemFiles, size: int
) -> tuple[list[int] | None, list[Note]]:
    """The table's row for each item in use, or None if no column has their file names, and what to say about it."""
    if key is not None and key not in table:
        known = [str(name) for name in table]
        raise DataError(f"{what} has no column {key!r}.{did_you_mean(key, known)} Its columns are {some(known, 12)}.")
    names = [key] if key is not None else [name for name in table if may_name_files(table[name], files)]
    tried = [_try_column(name, table[name], files) for name in names]
    whole = [found for found in tried if not found.missing and not found.repeated]
    if key is None and any(not found.loosely for found in whole):
        whole = [found for found in whole if not found.loosely]
    # Numbers may be the files' names, or may only count the rows.
    numbered = [found for found in whole if key is None and all(map(_is_number, found.names))]
    if whole := [found for found in whole if found not in numbered]:
        if any(found.rows != whole[0].rows for found in whole):
            raise DataError(
                f"the columns {some(repr(found.column) for found in whole)} of {what} each hold the items' file "
                "names, in different orders. Name the right one with metadata_key=."
            )
        return whole[0].rows, [_joined(whole[0], what), *_stray_first_row(whole[0], what)]
    if key is not None:
        raise _refusal(tried[0], what, files, "")
    for found in numbered:
        if len(table) != size or not found.agrees_with(files.items):
            raise DataError(
                f"the numbers in column {found.column!r} of {what} are also the names of the items' files, in another "
                f"order. Pass metadata_key={found.column!r} to join on them, or {_BY_POSITION}."
            )
    named = [found for found in tried if not all(map(_is_number, found.names))]
    if not named or numbered:
        return None, []
    best = min(named, key=lambda found: len(found.missing))
    if len(table) == size and best.agrees_with(files.items):
        if not best.matches.shared:  # The data set itself has some files more than once.
            return None, []
        doubt = f"column {best.column!r} repeats {some(map(repr, best.repeated))}"
    elif len(table) == size and _has_other_names(best):
        doubt = f"column {best.column!r} holds none of the items' file names, such as {best.paths[0]!r}"
    else:
        raise _refusal(best, what, files, f", or {_BY_POSITION}")
    return None, [Note(f"The metadata is matched by position, since {doubt}. Check its order.", warning=True)]


def unused_file_names(table: pd.DataFrame, *, warning: bool) -> list[Note]:
    """What to say of a table that went by position for want of the items' file names."""
    if (name := next((name for name, column in table.items() if _has_file_names(column)), None)) is None:
        return []
    text = (
        f"The metadata has file names in {name!r}, but the data does not show its files, so the rows are matched by "
        f"position. To join on the names, return each item's path from the data set. Or {_BY_POSITION}."
    )
    return [Note(text, warning)]


def _has_file_names(column: pd.Series) -> bool:
    sample = column.iloc[:: max(1, len(column) // _LOOKED_AT)]
    return 2 * sum(map(is_file_name, sample)) > len(sample)


def may_name_files(column: pd.Series, files: ItemFiles) -> bool:
    """Whether it is mostly file names, or has most of the first items' names without their extensions."""
    stems = {stem(path) for path in as_paths(files.paths.loc[files.items[:_LOOKED_AT]]) if path}
    if column.dtype.kind in "iu":
        return all(map(_is_number, stems)) and bool(pd.Series(map(int, stems)).isin(column).all())
    if column.dtype.kind not in TEXT_KINDS or 2 * column.count() <= len(column):
        return False
    if _has_file_names(column):
        return True
    texts = (value for value in column.tolist() if isinstance(value, str))
    return 2 * len(stems.intersection(map(stem, set(texts)))) >= max(1, len(stems))


def _try_column(name: str, column: pd.Series, files: ItemFiles) -> _Candidate:
    names = as_paths(map(_whole_as_text, column.tolist()))
    every = as_paths(files.paths.tolist())
    used = files.paths.index.get_indexer(files.items).tolist()

    def attempt(*, loosely: bool) -> _Candidate:
        found = match_names(names, every, loosely=loosely)
        matches = Matches([found.rows[at] for at in used], found.shared, found.moved)
        return _Candidate(name, names, [every[at] for at in used], matches, loosely)

    exact = attempt(loosely=False)
    return exact if any(exact.matches.rows) else attempt(loosely=True)


def _has_other_names(found: _Candidate) -> bool:
    """Whether the column is of other files altogether, such as the masks."""
    return {stem(name) for name in found.names if name}.isdisjoint(stem(path) for path in found.paths if path)


def _joined(found: _Candidate, what: str) -> Note:
    text = f"Joined {what} to the items by the file names in {found.column!r}"
    text += ", leaving out extensions and letter case." if found.loosely else "."
    if found.matches.moved:
        text += " Its folder {} is taken to be {}.".format(*found.matches.moved)
    return Note(text)


def _stray_first_row(found: _Candidate, what: str) -> list[Note]:
    """By position, the count of rows would have shown it."""
    if found.loosely or is_file_name(found.names[0]) or 0 in found.rows or not is_file_name(found.names[found.rows[0]]):
        return []
    advice = "If it holds units or more column names, remove it, since it makes numbers read as text."
    return [Note(f"The first row of {what} has no file name. {advice}", warning=True)]


def _refusal(found: _Candidate, what: str, files: ItemFiles, otherwise: str) -> DataError:
    faults, steps = [], []
    if missing := found.missing:
        paths = [found.paths[at] or f"item {files.items[at]} (no file)" for at in missing]
        example = next((name for name in found.names if name), None)
        faults.append(f"has no row for {counted(len(missing), 'item')}: {some(paths)} (its names are like {example!r})")
        steps.append("add the missing rows or leave those items out")
    if repeated := found.repeated:
        faults.append(f"has names that are repeated or that fit several files: {some(map(repr, repeated))}")
        steps.append("keep one row for each file, with enough of its folders to tell it from the others")
    return DataError(
        f"column {found.column!r} of {what} {', and '.join(faults)}. {', and '.join(steps).capitalize()}{otherwise}."
    )


def _is_number(name: str | None) -> bool:
    return name is None or (name.isascii() and name.isdigit() and len(name) < 19)


def _whole_as_text(value: Any) -> Any:
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return str(int(value)) if whole else value
