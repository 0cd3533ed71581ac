"""JSON Lines, and JSON files that list records."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from explorer.base.errors import DataError
from explorer.data.tables.table import Table
from explorer.data.tables.typed_cells import whole_numbers

_SPACE = re.compile(r"\s*")
_ADVICE = 'Write an object for each item, one to a line, such as {"file_name": "a.png", "size": 3}.'


def read_json_lines(text: str, path: Path) -> Table:
    """pandas and Arrow would turn some strings into dates and numbers, and round long integers."""
    records, decode, at = [], json.JSONDecoder().raw_decode, 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decode(text, at)
        except json.JSONDecodeError as error:
            raise DataError(f"{path}, line {error.lineno} is not JSON ({error.msg}). {_ADVICE}") from None
        found = value if isinstance(value, list) else [value]
        if not all(isinstance(record, dict) for record in found):
            line = text.count("\n", 0, at) + 1
            raise DataError(f"{path}, line {line} holds {text[at:end][:40]}, which is no object. {_ADVICE}")
        records += found
        at = end
    if not records:
        raise DataError(f"{path} is empty. {_ADVICE}")
    return Table(from_records(records))


def from_records(records: Sequence[Mapping[Any, Any]]) -> pd.DataFrame:
    names = dict.fromkeys(name for record in records for name in record)
    columns = {name: _column([record.get(name) for record in records]) for name in names}
    return pd.DataFrame(columns, range(len(records)))


def _column(values: list[Any]) -> Any:
    if pd.api.types.infer_dtype(values) != "integer":
        return pd.Series(values)
    try:
        return whole_numbers(pa.array(values, pa.int64(), from_pandas=True))
    except OverflowError:
        return pd.Series([None if value is None else str(value) for value in values])
