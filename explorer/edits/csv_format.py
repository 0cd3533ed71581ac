"""The edits file as bytes, written so that a spreadsheet changes no value. The exported page writes the same."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from explorer.base.errors import DataError
from explorer.base.notes import Note
from explorer.base.wording import some
from explorer.data.metadata import distinct
from explorer.data.tables import read_cells

VERSION = 1
_TEXTS = ("split", "path", "id", "value", "value_name", "original_label", "original_name")
SHOWN = ("split", "item", "path", "id", "action", "value", "value_name", "original_label", "original_name")
COLUMNS = (*SHOWN, "split_size", "fingerprint", "data_check", "version")

Line = Mapping[str, str]
"""A line's cells by column. Any that are not among `COLUMNS` are the user's, and are written back as they were."""

_MARKED = re.compile(
    r"[\s=+\-@'#]|(true|false|wahr|falsch|vrai|faux|na|n/a|<na>|nan|null|none|inf|infinity)\Z", re.IGNORECASE
)
_PART_OF_NUMBER_OR_DATE = re.compile(r"e|t|z|[ap]m?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}")
_SHORT_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_BINARY = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")


def write_lines(lines: Sequence[Line], header: Sequence[str]) -> bytes:
    """`header` has all of the lines' columns."""
    columns = []
    for name in header:
        cell = functools.cache(_text_cell if name in _TEXTS else _quoted)
        columns.append([_quoted(name), *(cell(line.get(name, "")) for line in lines)])
    text = "".join(f"{','.join(cells)}\r\n" for cells in zip(*columns, strict=True))
    # Excel needs the mark to read UTF-8, and some other readers trip on it.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "replace")


def read_lines(content: bytes, path: Path) -> tuple[dict[int, Line], list[str], Sequence[Note]]:
    """The lines by number, with all of `COLUMNS`; the header to write them under; and notes on the reading."""
    if content.startswith(_BINARY):
        raise DataError(f"{path} is not a CSV file, and edits are kept only in those. Save it as CSV.")
    try:
        table = read_cells(content, path)
    except UnicodeError as error:
        raise DataError(f"cannot read {path}: {error}. Save it again as CSV in UTF-8.") from None
    plain = [re.sub(r"[\s-]+", "_", name.lower()) for name in table.frame]
    names = [ours if ours in COLUMNS else name for ours, name in zip(plain, table.frame, strict=True)]
    if "action" not in names or not {"item", "path", "id"} & set(names):
        raise DataError(
            f"{path} is not a file of edits: its columns are {some(names)}, without `item` and `action`. "
            "Give edits= a file that explorer wrote, or a new name."
        )
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise DataError(f"{path} has two columns called {twice[0]!r}. Rename or delete one.")
    names, blank = distinct(names), dict.fromkeys(COLUMNS, "")
    lines: dict[int, Line] = {}
    for position, cells in zip(table.frame.index, table.frame.to_numpy().tolist(), strict=True):
        line = lines[position + 1] = blank | dict(zip(names, cells, strict=True))
        for name in _TEXTS:
            line[name] = line[name].removeprefix("'").strip()
    return lines, list(dict.fromkeys([*COLUMNS, *names])), table.notes


def whole_number(cell: str) -> int | None:
    """Also as a spreadsheet formats it, with thousands separators or with zeros for decimals."""
    if cell.isdecimal() and len(cell) < 19:
        return int(cell)
    found = re.fullmatch(r"'?(\d{1,18}|[1-9]\d{0,2}(?:[.,'’\s]\d{3}){1,5})(?:[.,]00?)?", cell)
    return int(re.sub(r"\D", "", found[1])) if found else None


def _text_cell(text: str) -> str:
    """An apostrophe, a spreadsheet's own mark for text, goes before what it would run or take for a number or date."""
    like_number = (
        re.search("[0-9]", text)
        and not _SHORT_NUMBER.fullmatch(text)
        and all(_PART_OF_NUMBER_OR_DATE.fullmatch(word.lower()) for word in re.findall("[A-Za-z]+", text))
    )
    return _quoted(f"'{text}" if like_number or _MARKED.match(text) else text)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
