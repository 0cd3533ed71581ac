"""Excel's .xlsx files, read by openpyxl. Macros and formulas are never run."""

import dataclasses
import datetime
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from explorer.base.errors import DataError
from explorer.base.notes import Note
from explorer.base.wording import some
from explorer.data.tables.extent import HEAD_ROWS, as_columns, find_header, table_from_cells
from explorer.data.tables.table import Table


def read_workbook(path: Path, size: int) -> Table:
    """The one visible sheet with values or, of several, the one with `size` rows."""
    sheets = {name: rows for name, rows in _sheets(path).items() if any(any(map(_text, row)) for row in rows)}
    if not sheets:
        raise DataError(f"{path} is empty. It needs a header and a row for each item.")
    if len(sheets) == 1:
        return _table(next(iter(sheets.values())), size, str(path))
    tables = {name: _table(rows, size, f"{path}, sheet {name!r}") for name, rows in sheets.items()}
    fitting = [name for name, table in tables.items() if len(table.frame) == size]
    if len(fitting) != 1:
        raise DataError(
            f"{path} has the sheets {some(map(repr, sheets))}, and {len(fitting) or 'none'} of them have a row for "
            "each item. Pass the one that you mean, as pd.read_excel(path, sheet_name=...)."
        )
    table = tables[fitting[0]]
    note = Note(f"The metadata is sheet {fitting[0]!r} of {path.name}, the only one with a row for each item.")
    return dataclasses.replace(table, notes=(note, *table.notes))


def _sheets(path: Path) -> dict[str, list[list[Any]]]:
    import openpyxl  # It takes long to import.

    def load(*, results: bool) -> Any:
        try:
            with path.open("rb") as file, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Of styles and extensions that it would lose on saving.
                return openpyxl.load_workbook(file, data_only=results, keep_links=False)
        except Exception as error:
            raise DataError(
                f"{path} is another kind of archive, or a damaged workbook ({error}). Save it again as .xlsx or CSV."
            ) from None

    book = load(results=False)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    formulas = [cell for sheet in visible for row in sheet.rows for cell in row if cell.data_type == "f"]
    book = load(results=True) if formulas else book
    for formula in formulas:
        result = book[formula.parent.title][formula.coordinate]
        if result.value is None and result.data_type == "n":
            raise DataError(
                f"{path}, cell {formula.coordinate}: the formula's result was not saved. "
                "Open the file in a spreadsheet program, and save it again."
            )
    return {sheet.title: _rows(book[sheet.title]) for sheet in visible}


def _rows(sheet: Any) -> list[list[Any]]:
    """A cell that is merged over several rows holds for each of them."""
    rows = [list(row) for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True)]
    for merged in sheet.merged_cells.ranges:
        if merged.min_col == merged.max_col:
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows


def _table(rows: list[list[Any]], size: int, name: str) -> Table:
    values = pd.DataFrame(rows, dtype=object)
    cells = values.map(_text).astype(object)
    cells = cells.loc[:, (cells != "").any()]
    head = [_without_empty_end(row) for row in cells[:HEAD_ROWS].to_numpy().tolist()]
    if not any(head):
        raise DataError(f"{name} has nothing in its first {HEAD_ROWS:,} rows. Move the table to the top.")
    header = find_header(head)
    table = table_from_cells(as_columns(cells), header, cells.shape[1], size, name, ",")
    body = table.frame.index
    kept = [at for at in cells if cells.loc[header, at] or (cells.loc[body, at] != "").any()]
    for place, at in enumerate(kept):
        present = values.loc[body, at].dropna()
        if len(present) and all(isinstance(value, datetime.date) for value in present):
            table.frame.isetitem(place, pd.to_datetime(values.loc[body, at]))
    return table


def _text(value: Any) -> str:
    """Cells go through the rules for text, since sheets often hold numbers as text and mark gaps with words."""
    return "" if value is None else str(value).strip()


def _without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]
