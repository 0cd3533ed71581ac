"""Metadata in any form that users give it, as a table with an entry for each item of the data set."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from explorer.base.errors import DataError
from explorer.data.delimited import read_delimited

_STORABLE = ("string", "empty", "integer", "floating", "boolean", "date", "datetime", "time", "mixed-integer-float")


def read_metadata(metadata: Any, size: int) -> pd.DataFrame | None:
    """Entries are matched to the data set's `size` items by position."""
    if metadata is None:
        return None
    what = "metadata"
    if isinstance(metadata, str | os.PathLike):
        what, table = str(metadata), _read_file(Path(metadata).expanduser(), size)
    elif isinstance(metadata, pd.Series):
        table = metadata.to_frame(metadata.name or "metadata")
    elif isinstance(metadata, Mapping):
        table = pd.DataFrame({name: _column(name, values, size) for name, values in metadata.items()}, range(size))
    elif isinstance(metadata, pd.DataFrame):
        table = metadata
    elif isinstance(metadata, list) and all(isinstance(entry, Mapping) for entry in metadata):
        table = pd.DataFrame(metadata)
    else:
        raise DataError(
            f"metadata= cannot be a {type(metadata).__name__}. "
            "Pass a DataFrame, a dict of columns, or a CSV, TSV or Parquet file."
        )
    check_count(what, len(table), size)
    named_index = all(name is not None and name not in table.columns for name in table.index.names)
    table = table.reset_index(drop=not named_index)
    table.columns = _distinct([str(name) for name in table.columns])
    for name, column in table.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) not in _STORABLE:
            table[name] = column.map(str, na_action="ignore")
    return table


def check_count(what: str, count: int, size: int) -> None:
    if count != size:
        raise DataError(
            f"{what} has {count:,} rows, but the data set has {size:,} items. "
            "Give one for each item of the whole data set, in its order, also under limit= or a sampler. "
            "For a Subset, give only its own, as in table.iloc[subset.indices]."
        )


def _column(name: Any, values: Any, size: int) -> pd.Series:
    if isinstance(values, str | Mapping) or not hasattr(values, "__len__"):
        raise DataError(f"metadata[{name!r}] is a {type(values).__name__}. Give a list with an entry for each item.")
    check_count(f"metadata[{name!r}]", len(values), size)
    if hasattr(values, "detach") or getattr(values, "ndim", 1) > 1:
        values = values.tolist()
    return pd.Series(values).reset_index(drop=True)


def _read_file(path: Path, size: int) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
            return pd.read_parquet(path)
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or start[:2] == b"\x1f\x8b" or start[:1] == b"\x80":
            raise DataError(f"{path} is a workbook, an archive or a pickle. Save it as CSV, TSV or Parquet.")
        return read_delimited(path, size)
    except OSError as error:
        raise DataError(f"cannot read the metadata {path}: {error.strerror or error}. Check the path.") from error
    except ValueError as error:
        raise DataError(f"cannot read the metadata {path}: {error}. Save it again as CSV, TSV or Parquet.") from error


def _distinct(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        title, copy = name, 1
        while title in taken:
            copy += 1
            title = f"{name} ({copy})"
        taken[title] = None
    return list(taken)
