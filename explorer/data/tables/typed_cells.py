"""Columns of text as numbers or truth values, where every cell is one. All else stays text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from explorer.base.errors import DataError
from explorer.base.notes import Note

_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
_MISSING = pa.array(["", "na", "n/a", "nan", "null", "none", "-", "—", "–", *_ERRORS], pa.large_string())
_TO_ASCII = str.maketrans("０１２３４５６７８９．，\u2212\u2019\u00a0\u202f", "0123456789.,-'  ")
_NUMBER = {
    mark: rf"(?i)^[+-]?(((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf(inity)?)$"
    for mark, other in (".,", ",.")
}
_IDENTIFIER = r"^(0\d|[+-]?\d{19,}$)"  # These keep their leading zeros and all their digits.
_LIST_OF_NUMBERS = r"^\d+(,(0|[1-9]\d*))?$"
_PRINTED_NUMBER = r"^(-?(\d+\.?\d*(e[+-]?\d+)?|inf)|nan|None|)$"
_FIRST_LOOK = 50
_EXACT_WHOLE = 2**53


@dataclass(frozen=True)
class _Numerals:
    """A column in which every value is a number under each of the decimal `marks`. Missing values are null."""

    cells: pa.Array
    marks: str

    def example(self) -> str | None:
        """A value that has a point or a comma."""
        found = self.cells.filter(pc.or_(pc.match_substring(self.cells, "."), pc.match_substring(self.cells, ",")))
        return found[0].as_py() if len(found) else None

    def may_be_lists(self) -> bool:
        """Whether each decimal comma could as well part two whole numbers, as in a list of tags."""
        return self.marks == "," and _all_match(self.cells, _LIST_OF_NUMBERS)

    def are_lists(self) -> bool:
        """Numbers are written with a fixed count of decimals or with no trailing zero, so never as 1,2 and 1,10."""
        if not self.may_be_lists() or not _any_match(self.cells, r",\d+0$"):
            return False
        return len(pc.unique(pc.utf8_length(pc.replace_substring_regex(self.cells.drop_null(), r"^\d+", "")))) > 1


def typed_columns(
    names: Sequence[str], columns: Sequence[pa.Array], delimiter: str, file: str
) -> tuple[pd.DataFrame, list[Note]]:
    """The delimiter and the other columns say whether 1.250 and 1,250 are fractions or thousands."""
    numerals = {at: found for at, column in enumerate(columns) if (found := _numerals(column))}
    has_points = any(found.marks == "." for found in numerals.values())
    commas = {at: found for at, found in numerals.items() if found.marks == ","}
    notes = []
    if delimiter != ";" and all(found.may_be_lists() for found in commas.values()):
        for at, found in list(commas.items()):
            lists = has_points or found.are_lists()
            if lists or delimiter == ",":
                del numerals[at], commas[at]
            if not lists and delimiter == ",":
                said = f"{file}, column {names[at]!r}: {found.example()!r} could be a number or a list, and stays text."
                notes.append(Note(f"{said} If it is a number, write it with a decimal point.", warning=True))
    sure_commas = delimiter == ";" or not all(found.may_be_lists() for found in commas.values())

    def decimal_mark(at: int) -> str:
        marks = numerals[at].marks
        if len(marks) == 1 or (example := numerals[at].example()) is None:
            return marks[0]
        if commas and sure_commas and not has_points:
            return ","
        if not commas and (has_points or delimiter == "," or (delimiter != ";" and "." in example)):
            return "."
        raise DataError(
            f"{file}, column {names[at]!r}: {example!r} could be a fraction or thousands. "
            "Write the numbers without thousands separators, or read the file with pandas and pass the DataFrame."
        )

    values = {
        at: _numbers(numerals[at].cells, decimal_mark(at)) if at in numerals else _truth_or_text(column)
        for at, column in enumerate(columns)
    }
    return pd.DataFrame(values).set_axis(list(names), axis=1), notes


def printed_values(cells: Sequence[str]) -> Any:
    """A column that Python printed: numbers have a decimal point and no grouping, and text keeps its spaces."""
    column = pa.array(cells, pa.large_string())
    if _all_match(column, _PRINTED_NUMBER) and (found := _numerals(column)):
        return _numbers(found.cells, ".")
    return pc.if_else(pc.equal(column, ""), None, column).to_pandas()


def whole_numbers(numbers: pa.Array) -> Any:
    """Integers with gaps become floats, as in pandas, unless a float would round them."""
    if numbers.null_count and max(abs(end or 0) for end in pc.min_max(numbers).as_py().values()) >= _EXACT_WHOLE:
        return numbers.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    return numbers.to_pandas()


def _numerals(cells: pa.Array) -> _Numerals | None:
    marks = ".,"
    if len(cells) > _FIRST_LOOK and len(first := _without_missing(cells[:_FIRST_LOOK]).drop_null()):
        if (found := _numerals(first)) is None:
            return None
        marks = found.marks
    cells = _without_missing(cells)
    if cells.null_count == len(cells):
        return None
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pa.array([cell and cell.translate(_TO_ASCII) for cell in cells.to_pylist()], cells.type)
    if _any_match(cells, _IDENTIFIER):
        return None
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        marks = "".join(mark for mark in marks if _all_match(cells, _NUMBER[mark]))
    return _Numerals(cells, marks) if marks else None


def _numbers(cells: pa.Array, mark: str) -> Any:
    for old, new in (("," if mark == "." else ".", ""), (" ", ""), ("'", ""), ("+", ""), (",", ".")):
        if old.encode() in cells.buffers()[2].to_pybytes():
            cells = pc.replace_substring(cells, old, new)
    if _all_match(cells[:_FIRST_LOOK], r"^-?\d+$") and _all_match(cells, r"^-?\d{1,18}$"):
        return whole_numbers(cells.cast(pa.int64()))
    return cells.cast(pa.float64()).to_pandas()


def _truth_or_text(cells: pa.Array) -> Any:
    if all(_all_match(_without_missing(part), "(?i)^(true|false)$") for part in (cells[:_FIRST_LOOK], cells)):
        truth = pc.equal(pc.ascii_lower(_without_missing(cells)), "true")
        if truth.null_count < len(truth):
            return truth.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get if truth.null_count else None)
    return pc.if_else(pc.equal(cells, ""), None, cells).to_pandas()


def _without_missing(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), _MISSING), None, cells)


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
