"""Telling a table file's format, and turning its bytes into text."""

import dataclasses
import re
import zipfile
from pathlib import Path

import chardet
import pandas as pd

from explorer.base.errors import DataError
from explorer.base.notes import Note
from explorer.data.tables.delimited import read_delimited
from explorer.data.tables.json_lines import read_json_lines
from explorer.data.tables.table import Table
from explorer.data.tables.workbook import read_workbook

FORMATS = "CSV, TSV, JSON Lines, .xlsx or Parquet"
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')


def read_table(path: Path, size: int) -> Table:
    """`size` is the number of rows to expect. It settles what the file leaves open, and is not enforced."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
            return Table(pd.read_parquet(path))
        if start == b"PK\x03\x04" and zipfile.is_zipfile(path):
            return read_workbook(path, size)
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or re.match(rb"\x1f\x8b|\x80[\x02-\x05]", start):
            raise DataError(
                f"{path} is an old, locked or damaged workbook, an archive or a pickle. Save it as {FORMATS}."
            )
        text, notes = _decode(path.read_bytes(), path)
        is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or _JSON_START.match(text)
        table = read_json_lines(text, path) if is_json else read_delimited(text, path, size)
        return dataclasses.replace(table, notes=(*notes, *table.notes))
    except OSError as error:
        raise DataError(f"cannot read the metadata {path}: {error.strerror or error}. Check the path.") from error
    except UnicodeError as error:
        raise DataError(f"cannot read the metadata {path}: {error}. Save it again in UTF-8.") from error
    except ValueError as error:
        raise DataError(f"cannot read the metadata {path}: {error}. Save it again as {FORMATS}.") from error


def read_cells(content: bytes, path: Path) -> Table:
    """A CSV file's cells, all as text. The frame's index is each row's position in the file."""
    text, notes = _decode(content, path)
    return dataclasses.replace(read_delimited(text, path, 0, typed=False), notes=tuple(notes))


def _decode(content: bytes, path: Path) -> tuple[str, list[Note]]:
    content = content.removesuffix(b"\x1a")  # DOS's end-of-file mark.
    encoding = chardet.detect(
        content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1, prefer_superset=True
    )["encoding"]
    if encoding is None:
        raise DataError(f"{path} is not text, or is full of control characters. Save it as {FORMATS}, without them.")
    text = content.decode(encoding).lstrip("\ufeff")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if encoding.lower().startswith("utf") or text.isascii():
        return text, []
    line = next(line for line in text.split("\n") if not line.isascii())
    word = re.findall(r"\w{0,20}[^\0-\x7f]\w{0,20}", line)
    # A few accented letters fit several code pages, and only the user can tell which words are right.
    said = f"{path.name} is not in UTF-8 and was read as {encoding}, which gives {word[0]!r}."
    return text, [Note(f"{said} If that is wrong, save the file in UTF-8.", warning=True)]
