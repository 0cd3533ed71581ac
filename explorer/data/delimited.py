"""CSV and TSV files as people and spreadsheets really save them.

pandas guesses silently where a file is unclear. Here the number of items settles the guess, or the file is refused.
"""

import codecs
import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from explorer.base.errors import DataError

_DELIMITERS = "\t;,|"
_MISSING = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "-", "—", "–"}
)
_GROUP = "[ '\u2019\u00a0\u202f]"
_POINT = re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}((,|{_GROUP})\d{{3}})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?inf", re.I)
_COMMA = re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}((\.|{_GROUP})\d{{3}})+)(,\d*)?|,\d+)(e[+-]?\d+)?|[+-]?inf", re.I)

Line = tuple[int, list[str]]


def read_delimited(path: Path, size: int) -> pd.DataFrame:
    """The table in the file, which should have `size` rows under its header."""
    text = _decode(path.read_bytes(), path).rstrip("\x1a")
    delimiters = _DELIMITERS
    if hint := re.match(r'"?sep=(.)"?\r*\n?', text):
        delimiters, text = hint[1], text[hint.end() :]
    delimiter, lines = _split(text, delimiters, path)
    header, body = _find_table(lines, size, path)
    columns = [[cells[at].strip() if at < len(cells) else "" for cells in body] for at in range(len(header))]
    named = [(name.strip(), cells) for name, cells in zip(header, columns, strict=True) if name.strip() or any(cells)]
    marks = {mark for _, cells in named if len(found := _decimal_marks(cells)) == 1 for mark in found}
    usual = "." if delimiter == "," and "," not in marks else marks.pop() if len(marks) == 1 else None
    table = pd.DataFrame({at: _typed(cells, usual, name, path) for at, (name, cells) in enumerate(named)})
    table.columns = [name or f"column {at + 1}" for at, (name, _) in enumerate(named)]
    return table


def _decode(content: bytes, path: Path) -> str:
    for mark, encoding in (
        (codecs.BOM_UTF32_LE, "utf-32"),
        (codecs.BOM_UTF16_LE, "utf-16"),
        (codecs.BOM_UTF16_BE, "utf-16"),
    ):
        if content.startswith(mark):
            return content.decode(encoding)
    if content.count(0) > len(content) / 8:
        return content.decode("utf-16-le" if content[1::2].count(0) > content[::2].count(0) else "utf-16-be")
    try:
        return content.decode("utf-8").lstrip("\ufeff")
    except UnicodeDecodeError:
        pass
    # Western text has its accents among plain letters, and there detectors often pick a neighboring code page.
    if not re.search(rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{3}", content):
        return content.decode("cp1252")
    import charset_normalizer

    guess = charset_normalizer.from_bytes(content).best()
    if guess is None:
        raise DataError(f"cannot tell the encoding of {path}. Save it as UTF-8.")
    return str(guess)


def _split(text: str, delimiters: str, path: Path) -> tuple[str, list[Line]]:
    """Cut at the delimiter that gives the most lines the same number of cells, the header among them."""
    text = text.replace("\r\r\n", "\n")
    best: tuple[tuple[int, ...], str, list[Line]] | None = None
    for delimiter in delimiters:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, cells) for cells in reader]
        except csv.Error as error:
            raise DataError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error
        filled = [cells for _, cells in lines if any(map(str.strip, cells))]
        width, count = Counter(map(len, filled)).most_common(1)[0] if filled else (0, 0)
        first = next((cells for cells in filled if len(cells) == width), [])
        # In one column of decimal commas, the first line with two cells is a number and not a header.
        cut = width > 1 and not (len(filled[0]) == 1 and _COMMA.fullmatch(delimiter.join(first).strip()))
        score = (cut, count if cut else width == 1)
        if best is None or score > best[0]:
            best = score, delimiter, lines
    assert best is not None
    return best[1], best[2]


def _find_table(lines: list[Line], size: int, path: Path) -> tuple[list[str], list[list[str]]]:
    filled = [(number, cells) for number, cells in lines if _count(cells)]
    if not filled:
        raise DataError(f"{path} is empty. It needs a header and a line for each item.")
    width = Counter(len(cells) for _, cells in filled).most_common(1)[0][0]
    used = max(_count(cells) for _, cells in filled)
    # A title fills one cell. So does the header over one column and an unnamed index, but not its first.
    titles = 0
    while titles < len(filled) - 1 and (
        _is_title(filled[titles][1], width, used) or _is_comment(filled[titles][1], width)
    ):
        titles += 1
    if used == 1 and len(filled) > size + 1 and filled[-size - 1][0] > filled[-size - 2][0] + 1:
        titles = len(filled) - size - 1  # In a single column, only a blank line under it marks a title.
    (header_line, header), *body = filled[titles:]
    if len(body) > size:
        body = [(number, cells) for number, cells in body if cells != header and not _is_comment(cells, width)]
    elif len(body) < size:  # An empty line may be an item with no values.
        rest = [(number, cells) for number, cells in lines if number > header_line and (cells or width == 1)]
        if len(rest) == size:
            body = rest
    if len(body) == size - 1:
        raise DataError(
            f"{path} has {len(body):,} rows under its first line, but the data set has {size:,} items. "
            "Add the missing row, or a header line with the columns' names if it has none."
        )
    if len(body) > size:
        raise DataError(
            f"{path} has {len(body):,} rows under its header (line {header_line}), but the data set has {size:,} "
            "items. Remove any row of units or totals, and keep one row for each item, in the data set's order."
        )
    for number, cells in body:
        if _count(cells[len(header) :]):
            raise DataError(
                f"{path}, line {number}: {len(cells)} cells under a header of {len(header)}. "
                "Put quotes around values that hold the separator."
            )
    return header, [cells for _, cells in body]


def _count(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_title(cells: list[str], width: int, used: int) -> bool:
    return used > 1 and (
        (_count(cells) == 1 and bool(cells[0].strip())) or (len(cells) < width and _count(cells) < used - 1)
    )


def _is_comment(cells: list[str], width: int) -> bool:
    return cells[0].startswith("# ") and (len(cells) != width or width == 1)


def _values(cells: list[str]) -> set[str]:
    return {cell.replace("\u2212", "-") for cell in set(cells) if cell.lower() not in _MISSING}


def _decimal_marks(cells: list[str]) -> list[str]:
    """The decimal marks under which every value is a number."""
    values = _values(cells)
    if not values or any(re.match(r"0\d|\d{19}", value) for value in values):
        return []  # Identifiers keep their leading zeros and all their digits.
    return [mark for mark, pattern in ((".", _POINT), (",", _COMMA)) if all(map(pattern.fullmatch, values))]


def _typed(cells: list[str], usual: str | None, name: str, path: Path) -> Any:
    marks = _decimal_marks(cells)
    if not marks:
        if {value.lower() for value in _values(cells)} in ({"true"}, {"false"}, {"true", "false"}):
            truth = pd.Series([{"true": True, "false": False}.get(cell.lower()) for cell in cells], dtype="boolean")
            return truth if truth.hasnans else truth.astype(bool)
        return pd.Series([cell or None for cell in cells])
    unclear = next((cell for cell in cells if re.search(r"[.,]", cell)), None) if len(marks) == 2 else None
    if unclear and usual is None:
        raise DataError(
            f"{path}, column {name!r}: {unclear!r} could be a fraction or thousands. "
            "Write the numbers without thousands separators, or read the file with pandas and pass the DataFrame."
        )
    mark = marks[0] if len(marks) == 1 else usual or "."
    grouping = re.compile(rf"{_GROUP}|[{',' if mark == '.' else '.'}]")
    plain = [
        None if c.lower() in _MISSING else grouping.sub("", c).replace(mark, ".").replace("\u2212", "-") for c in cells
    ]
    whole = all(cell is not None and cell.lstrip("+-").isdigit() for cell in plain)
    return pd.Series([float("nan") if cell is None else int(cell) if whole else float(cell) for cell in plain])
