"""Finding the table among a file's cells: under its titles, and between its comments and empty rows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.data.tables.table import Table
from explorer.data.tables.typed_cells import typed_columns

HEAD_ROWS = 1000
"""How many rows are looked at to find the delimiter and the header."""


def as_columns(cells: pd.DataFrame) -> list[pa.Array]:
    return [pa.array(column.to_numpy(), pa.large_string()) for _, column in cells.items()]


def count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def find_header(head: Sequence[Sequence[str]]) -> int:
    """The position of the first row that is no title, comment or empty row. Some row must have a value."""
    filled = [(at, cells) for at, cells in enumerate(head) if count_filled(cells)]
    width = Counter(len(cells) for _, cells in filled).most_common(1)[0][0]
    used = max(count_filled(cells) for _, cells in filled)

    def is_title(cells: Sequence[str]) -> bool:
        if cells[0].startswith("# ") and (len(cells) != width or width == 1):
            return True
        # A title fills one cell. So does the header over one column and an unnamed index, but not its first.
        alone = count_filled(cells) == 1 and bool(cells[0].strip())
        return used > 1 and (alone or (len(cells) < width and count_filled(cells) < used - 1))

    return next((at for at, cells in filled if not is_title(cells)), filled[-1][0])


def table_from_cells(
    cells: Sequence[pa.Array],
    header: int,
    width: int,
    size: int,
    name: str,
    delimiter: str,
    text: str = "",
    *,
    typed: bool = True,
) -> Table:
    """The table whose header has `width` cells in row `header` of these columns of strings, with its values `typed`.

    The frame's index has each row's position among the cells. `text` is what they were parsed from.
    """
    columns = [pc.utf8_trim_whitespace(column) for column in cells]
    filled = np.array([_mask(pc.not_equal(column, "")) for column in columns])
    rows = np.flatnonzero(filled.any(axis=0))
    rows = rows[rows >= header]
    # In a single column, only a blank line under it marks a title.
    if filled.sum(axis=0).max() == 1 and len(rows) > size + 1 and rows[-size - 1] > rows[-size - 2] + 1:
        rows = rows[-size - 1 :]
    header, rows = int(rows[0]), rows[1:]
    names = [column[header].as_py() for column in columns[:width]]
    overlong = np.asarray(filled[width:].any(axis=0))

    def line(row: int) -> int:
        return row + 1 + int(_line_breaks([column[:row] for column in cells]).sum())

    if len(rows) > size:
        repeats = np.logical_and.reduce([_mask(pc.equal(column, column[header])) for column in columns])
        comments = _mask(pc.starts_with(columns[0], "# ")) & (overlong | ~filled[width - 1] | (width == 1))
        rows = np.setdiff1d(rows, np.flatnonzero(repeats | comments), assume_unique=True)
    elif len(rows) < size:  # An empty row may be an item with no values. Among several columns, a blank line is not.
        every = np.arange(header + 1, len(cells[0]))
        if width > 1 and text:
            breaks = _line_breaks(cells)
            lines, starts = text.split("\n"), np.arange(len(breaks)) + np.cumsum(breaks) - breaks
            every = every[[bool(lines[start]) for start in starts[every]]]
        rows = every if len(every) == size else rows
    if len(wrong := rows[overlong[rows]]):
        raise DataError(
            f"{name}, line {line(int(wrong[0]))}: {np.flatnonzero(filled[:, wrong[0]])[-1] + 1} cells under a header "
            f"of {width}. Name every column, and put quotes around values that hold the separator."
        )
    kept = [at for at in range(width) if names[at] or filled[at, rows].any()]
    titles = [names[at] or f"column {place + 1}" for place, at in enumerate(kept)]
    unbroken = len(rows) and rows[-1] - rows[0] < len(rows)  # Then a slice saves a copy.
    body = [columns[at].slice(rows[0], len(rows)) if unbroken else columns[at].take(rows) for at in kept]
    if not typed:
        frame = pd.DataFrame({at: column.to_pylist() for at, column in enumerate(body)}, rows, dtype=object)
        return Table(frame.set_axis(titles, axis=1), (), line(header))
    frame, notes = typed_columns(titles, body, delimiter, name)
    return Table(frame.set_axis(rows), tuple(notes), line(header))


def _line_breaks(cells: Sequence[pa.Array]) -> NDArray[np.int64]:
    """How many each row has inside its cells."""
    return np.sum([pc.count_substring(column, "\n").to_numpy() for column in cells], axis=0)


def _mask(truth: pa.Array) -> NDArray[np.bool_]:
    return truth.to_numpy(zero_copy_only=False)
