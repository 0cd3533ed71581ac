"""CSV and TSV: finding the delimiter, and whether quotes are text. Arrow or pandas does the parsing."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from explorer.base.errors import DataError
from explorer.data.tables.extent import HEAD_ROWS, as_columns, count_filled, find_header, table_from_cells
from explorer.data.tables.table import Table

_DELIMITERS = "\t;,|"
_HEAD_LENGTH = 500_000
_DECIMAL_COMMA = re.compile(r"[+-]?[\d. ]*,\d+(e[+-]?\d+)?", re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?<![^\t\n]) *"((?:[^"]++|"")*+)" *(?![^\t\n])')


def read_delimited(text: str, path: Path, size: int, *, typed: bool = True) -> Table:
    text = text.replace("\0", "")  # Fixed-width exports pad with these, and pandas would end the cell there.
    delimiters = _DELIMITERS
    if hint := re.match(r'"?sep=(.)"?\n?', text):
        delimiters, text = hint[1], "\n" + text[hint.end() :]
    elif path.suffix.lower() == ".tsv" and not re.match(r".*[;,|]", text) and text.rstrip().count("\n") == size:
        delimiters = "\t"  # Else a column of sentences could be cut at its commas.
    literal = (delimiters == "\t" or "\t" in text[:_HEAD_LENGTH]) and _quotes_are_text(text, size)
    heads = {mark: _head(text, mark, literal=literal and mark == "\t") for mark in delimiters}
    delimiter = max(heads, key=lambda mark: _fit(heads[mark], mark))
    head = heads[delimiter]
    if not any(map(count_filled, head)):
        raise DataError(f"{path} is empty. It needs a header and a line for each item.")
    header, literal = find_header(head), literal and delimiter == "\t"
    columns = _parse_regular(text, delimiter, len(head[header]), literal=literal) or _parse_ragged(
        text, delimiter, max(map(len, head)), path, literal=literal
    )
    return table_from_cells(columns, header, len(head[header]), size, str(path), delimiter, text, typed=typed)


def _parse_regular(text: str, delimiter: str, width: int, *, literal: bool) -> list[pa.Array] | None:
    """Arrow is several times as fast as pandas, but needs rows of one length and no space before a quote."""
    if not literal and (text.count('"') % 2 or ' "' in text):
        return None
    content, names = text.encode(), [str(at) for at in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=False if literal else '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    return [column.combine_chunks() for column in table.columns]


def _parse_ragged(text: str, delimiter: str, width: int, path: Path, *, literal: bool) -> list[pa.Array]:
    try:
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=delimiter,
            header=None,
            names=range(width + 1),  # One to spare, for a stray delimiter further down.
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        )
    except pd.errors.ParserError as error:
        raise DataError(
            f"{path}: {str(error).rpartition('error: ')[2].strip()}. "
            "Put quotes around values that hold the separator, and write a quote inside them twice."
        ) from None
    return as_columns(cells)


def _head(text: str, delimiter: str, *, literal: bool) -> list[list[str]]:
    """The first rows. Unlike pandas, the csv module tells how many cells each has."""
    end = text.find("\n", _HEAD_LENGTH) + 1 or len(text)
    lines, rows = io.StringIO(text[:end]), list[list[str]]()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quotechar=None if literal else '"')
    with contextlib.suppress(csv.Error):  # It stops at a very long cell, and the rows before that one will do.
        rows.extend(itertools.islice(reader, HEAD_ROWS))
    return rows


def _fit(head: list[list[str]], delimiter: str) -> tuple[bool, int]:
    """The best delimiter gives the most rows the same number of cells."""
    filled = [cells for cells in head if count_filled(cells)]
    width, count = Counter(map(len, filled)).most_common(1)[0] if filled else (0, 0)
    first = next((cells for cells in filled if len(cells) == width), [])
    # In one column of decimal commas, the first line with two cells is a number and not a header.
    cuts = width > 1 and not (len(filled[0]) == 1 and _DECIMAL_COMMA.fullmatch(delimiter.join(first).strip()))
    return cuts, count if cuts else width == 1


def _quotes_are_text(text: str, size: int) -> bool:
    """Whether tab-separated text was written without quoting, as corpora and TensorBoard's files are."""
    if '"' not in text:
        return False
    parts = _QUOTED_CELL.split(text)
    between, quoted = parts[::2], parts[1::2]
    if any('"' in part for part in between):
        return True  # A writer that quotes would have quoted these cells too.
    lines = [line for line in text.split("\n") if line]
    if any("\n" in cell or "\t" in cell for cell in quoted):
        # Either a cell has line breaks, or two lone quotes happen to enclose some rows.
        tabs = {line.count("\t") for line in lines}
        return len(tabs) == 1 and (tabs != {0} or len(lines) == size + 1)
    # A writer that quotes cells with no need to, quotes a whole column.
    needless = any(re.fullmatch(r'[^\s",;][^",;]*', cell) for cell in quoted)
    return needless and '"' not in lines[0] and len(quoted) < len(lines) - 1
