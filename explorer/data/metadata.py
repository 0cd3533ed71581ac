"""Metadata in any form that users give it, as a table with an entry for each item."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from explorer.base.errors import DataError
from explorer.base.notes import Note, announce
from explorer.data.file_names import is_file_name
from explorer.data.joining import TEXT_KINDS, ItemFiles, join_rows, may_name_files
from explorer.data.tables import FORMATS, Table, from_records, read_table

MetadataKey = str | Literal[False] | None
"""The column with the items' file names. None finds it, and False matches by position."""

_STORABLE = ("string", "empty", "integer", "floating", "boolean", "date", "datetime", "time", "mixed-integer-float")
_INDEX = "index"


class MetadataMismatch(DataError):
    """The table cannot be matched by position, though it might be by file name."""


def read_metadata(
    metadata: Any,
    size: int,
    files: ItemFiles | None = None,
    key: MetadataKey = None,
    report: Callable[[list[Note]], None] = announce,
    *,
    shared: bool = False,
) -> pd.DataFrame | None:
    """A table indexed by item: joined on file names if it has them, and else matched to the `size` items by position.

    `report` gets what the user must be told of how it was read. A table that splits have `shared` must be joined.
    """
    check_key(key, metadata)
    if metadata is None:
        return None
    is_file = isinstance(metadata, str | os.PathLike)
    what = str(metadata) if is_file else "metadata"
    if is_file:
        table = read_table(Path(metadata).expanduser(), size)
    else:
        table = Table(_as_frame(metadata, size, files if key is None else None))
    frame, rows, notes = _with_index_as_columns(table.frame, key, files), None, list[Note]()
    if files is not None and key is not False:
        rows, notes = join_rows(frame, what, key, files, size)
    elif key:
        raise MetadataMismatch(
            f"metadata_key={key!r} needs the items' file names, and this data does not show them. "
            "Return each item's path from the data set, or pass images= a list of paths."
        )
    if files is not None and rows is not None:
        frame = frame.iloc[rows].set_axis(files.items)
    elif shared:
        raise MetadataMismatch(
            f"{what} is one table for several splits, and has no file names to join on. "
            "Give each split its own, as in metadata={'train': ..., 'val': ...}."
        )
    elif len(frame) != size:
        raise MetadataMismatch(_wrong_count(what, len(frame), size, table.header_line))
    for name, column in frame.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) not in _STORABLE:
            frame[name] = column.map(str, na_action="ignore")
    report([*table.notes, *notes])
    return frame


def check_key(key: Any, metadata: Any) -> None:
    if not (key is None or key is False or isinstance(key, str)):
        raise DataError(f"metadata_key={key!r} is not a column's name. Pass a string, or False to match by position.")
    if key and metadata is None:
        raise DataError(f"metadata_key={key!r} names a column of metadata=, which is not given. Pass the table too.")


def check_count(what: str, count: int, size: int) -> None:
    if count != size:
        raise DataError(_wrong_count(what, count, size))


def _wrong_count(what: str, count: int, size: int, header_line: int | None = None) -> str:
    if header_line is not None and count == size - 1:
        return (
            f"{what} has {count:,} rows under its first line, but the data set has {size:,} items. "
            "Add the missing row, or a header line with the columns' names if it has none."
        )
    if header_line is not None and count > size:
        return (
            f"{what} has {count:,} rows under its header (line {header_line}), but the data set has {size:,} "
            "items. Remove any row of units or totals, and keep one row for each item, in the data set's order."
        )
    return (
        f"{what} has {count:,} rows, but the data set has {size:,} items. "
        "Give one for each item of the whole data set, in its order, also under limit= or a sampler. "
        "For a Subset, give only its own, as in table.iloc[subset.indices]."
    )


def _as_frame(metadata: Any, size: int, files: ItemFiles | None) -> pd.DataFrame:
    """`files` are given where it is yet to be found out whether the table names them."""
    if isinstance(metadata, pd.DataFrame):
        return metadata
    if isinstance(metadata, pd.Series):
        return metadata.to_frame(metadata.name or "metadata")
    if isinstance(metadata, list) and all(isinstance(entry, Mapping) for entry in metadata):
        return from_records(metadata)
    if not isinstance(metadata, Mapping):
        raise DataError(
            f"metadata= cannot be a {type(metadata).__name__}. "
            f"Pass a DataFrame, a dict of columns, or a {FORMATS} file."
        )
    columns = {name: _column(name, values) for name, values in metadata.items()}
    by_file = [name for name, column in columns.items() if _names_files(column.index, files)]
    others = [name for name in columns if name not in by_file]
    if by_file and others and files is not None:
        raise DataError(
            f"metadata[{by_file[0]!r}] is indexed by file name and metadata[{others[0]!r}] is not, so their rows may "
            "be in different orders. Pass one DataFrame, or metadata_key=False if all are in the data set's order."
        )
    if by_file and not others:
        if len(columns) > 1 and not all(column.index.is_unique for column in columns.values()):
            raise DataError("the Series in metadata= repeat some file names. Keep one entry for each file.")
        return pd.DataFrame(columns)
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        for name, column in columns.items():
            check_count(f"metadata[{name!r}]", len(column), size)
    by_position = {name: column.reset_index(drop=True) for name, column in columns.items()}
    return pd.DataFrame(by_position, range(lengths.pop() if lengths else size))


def _column(name: Any, values: Any) -> pd.Series:
    if isinstance(values, str | Mapping) or not hasattr(values, "__len__"):
        raise DataError(f"metadata[{name!r}] is a {type(values).__name__}. Give a list with an entry for each item.")
    if hasattr(values, "detach") or getattr(values, "ndim", 1) > 1:
        values = values.tolist()
    return pd.Series(values)


def _names_files(index: pd.Index, files: ItemFiles | None) -> bool:
    if index.dtype.kind not in TEXT_KINDS:
        return False
    return any(map(is_file_name, index[:5])) or (files is not None and may_name_files(index.to_series(), files))


def _with_index_as_columns(frame: pd.DataFrame, key: MetadataKey, files: ItemFiles | None) -> pd.DataFrame:
    """An index is kept if it has a name, holds file names or is the key. The columns get distinct names."""
    index = frame.index
    if index.nlevels == 1 and index.name is None and (key == _INDEX or _names_files(index, files)):
        frame = frame.rename_axis(_INDEX if key == _INDEX or _INDEX not in frame.columns else "file")
    named = all(name is not None and name not in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=not named)
    return frame.set_axis(distinct([str(name) for name in frame.columns]), axis=1)


def distinct(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        title, copy = name, 1
        while title in taken:
            copy += 1
            title = f"{name} ({copy})"
        taken[title] = None
    return list(taken)
