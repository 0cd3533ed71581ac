"""The rows that pass the filter box, for `view.visible`, which must answer with no browser and while it is busy.

static/data/filter.js has the same functions, and one test holds both to pandas.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.view.columns import Categories, Column, Numbers
from explorer.view.filter_terms import Term, Value, terms_of

Mask = NDArray[np.bool_]
Table = Mapping[str, Column]

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+|%)?", re.IGNORECASE | re.ASCII)
_DATE = re.compile(r"\d{4}(-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?)?)?)?", re.ASCII)
_RANGE = re.compile(r"([-\d][-\d.:T]*)?\.\.[-\d.:T]*")
_OUTCOMES = (("right", "true", "yes", "1"), ("wrong", "false", "no", "0"))
_EQUAL = (":", "=")


class _Senseless(Exception):
    """Why a term is left out."""


def apply_filter(text: str, columns: Table, items: NDArray[Any]) -> tuple[Mask, str]:
    """Which rows pass, and the sentences on any terms that were left out."""
    table = {"row": Numbers(np.arange(len(items), dtype=float)), **columns, "item": Numbers(items.astype(float))}
    passing, problems = np.ones(len(items), bool), []
    for term in terms_of(text):
        try:
            passing &= _term_mask(term, table) if term.values else True
        except _Senseless as why:
            problems.append(f"The filter ignores {term.text}. {why}")
    return passing, " ".join(problems)


def _term_mask(term: Term, table: Table) -> Mask:
    if term.column is None:
        label = table.get("label")
        if term.negated and isinstance(label, Categories) and (negative := _named(label, term.text)) is not None:
            return negative  # A class such as -1.
        return _word_mask(term.values[0], table) != term.negated
    if term.column not in table:
        raise _Senseless(f"There is no column “{term.column}”. Use {', '.join(table)}.")
    if len(term.values) > 1 and term.operator not in _EQUAL:
        raise _Senseless("Compare with one value, without commas.")
    return _any([_value_mask(term.column, term.operator, value, table) for value in term.values], table) != term.negated


def _word_mask(word: Value, table: Table) -> Mask:
    label, correct, lower = table.get("label"), _outcome(table), word.text.lower()
    if isinstance(label, Categories) and (of_class := _named(label, word.text)) is not None:
        return of_class
    if not word.quoted and correct is not None and lower in correct.names:
        return correct.codes == correct.names.index(lower)
    if not word.quoted and re.fullmatch(r"or|not|and|\|+|&+", lower):
        raise _Senseless("All terms must hold. Write label:3,5 for either, - for not, and quotes to find a word.")
    texts = [column for column in table.values() if isinstance(column, Categories) and column is not correct]
    return _any([_containing(column, word.text) for column in texts], table)


def _value_mask(name: str, operator: str, value: Value, table: Table) -> Mask | None:
    column, text, equal = table[name], value.text, operator in _EQUAL
    searched = operator == ":" and name in ("text", "path")
    quantities = None if searched else _quantities(column)
    by_name = equal and not searched and not (quantities and quantities.dates)
    if by_name and isinstance(column, Categories) and (found := _named(column, text)) is not None:
        return found
    if not value.quoted and equal and text == "missing":
        return np.isnan(column.values) if isinstance(column, Numbers) else column.codes < 0
    if not value.quoted and text in table and not searched:
        return _columns_mask(operator, column, table[text])
    if not value.quoted and not searched and re.search("[=<>]|^!", text):
        raise _Senseless("Write one of : = != < <= > >= in each term.")
    if isinstance(column, Numbers):
        return _quantity_mask(operator, text, column)
    if equal and column is _outcome(table):
        if not (codes := [code for code, words in enumerate(_OUTCOMES) if text.lower() in words]):
            raise _Senseless("Write correct:right or correct:wrong.")
        return column.codes == codes[0]
    ranged = not equal or (not searched and _RANGE.fullmatch(text))
    if quantities and (ranged or not column.originals or _NUMBER.fullmatch(text)):
        return _quantity_mask(operator, text, quantities)
    if ranged:
        raise _Senseless(f"“{name}” holds neither numbers nor dates.")
    return _containing(column, text) if operator == ":" else None


def _columns_mask(operator: str, one: Column, other: Column) -> Mask:
    if isinstance(one, Categories) and isinstance(other, Categories) and operator in _EQUAL:

        def texts(column: Categories, beside: Categories) -> NDArray[Any]:
            names = column.originals if not beside.originals and _quantities(beside) else None
            return np.array([*(names or column.names), None], object)[column.codes]

        return (one.codes >= 0) & (texts(one, other) == texts(other, one))
    left, right = _quantities(one), _quantities(other)
    if left is None or right is None or left.dates != right.dates:
        raise _Senseless("Those columns cannot be compared.")
    return _compare(operator, left.values, right.values, right.values)


def _quantity_mask(operator: str, text: str, column: Numbers) -> Mask:
    low, high = text.split("..", 1) if ".." in text and operator in _EQUAL else (text, text)
    first = _span(low, column)[0] if low or not text else -np.inf
    return _compare(operator, column.values, first, _span(high, column)[1] if high else np.inf)


def _compare(operator: str, values: NDArray[Any], first: Any, last: Any) -> Mask:
    ordered = {"<": values < first, "<=": values <= last, ">": values > last, ">=": values >= first}
    return ordered.get(operator, ordered[">="] & ordered["<="])


def _span(text: str, column: Numbers) -> tuple[Any, Any]:
    """The first and the last value that the text stands for. A date is the whole day, month or year."""
    if not column.dates and _NUMBER.fullmatch(text):
        with np.errstate(over="ignore"):
            return (column.values.dtype.type(float(text.replace("%", "e-2"))),) * 2
    if not column.dates or (date := _date(text)) is None:
        raise _Senseless(f"“{text}” is not a {'date like 2024-10-01' if column.dates else 'number'}.")
    return _milliseconds(date), _milliseconds(date) if len(text) > 10 else _milliseconds(date + 1) - 1


def _date(text: str) -> np.datetime64 | None:
    try:
        return np.datetime64(text.removesuffix("Z")) if _DATE.fullmatch(text) else None
    except ValueError:
        return None


def _milliseconds(date: Any) -> float:
    return float(date.astype("datetime64[ms]").astype(np.int64))


def _quantities(column: Column) -> Numbers | None:
    """The column as numbers or dates, if all its categories can be read so."""
    if isinstance(column, Numbers):
        return column
    texts = column.originals or column.names
    numeric = all(_NUMBER.fullmatch(text) and "%" not in text and abs(float(text)) < 2**53 for text in texts)
    if not numeric and not all(len(text) >= 10 and _date(text) is not None for text in texts):
        return None
    by_code = [float(text) if numeric else _milliseconds(_date(text)) for text in texts]
    return Numbers(np.array([*by_code, np.nan])[column.codes], dates=not numeric)


def _categories_where(column: Categories, matches: Callable[[str], bool], *, or_value: bool = False) -> Mask | None:
    """The rows of the categories whose name or member matches, or None if there is no such category."""
    kept = [
        matches(name)
        or bool(column.members and any(map(matches, column.members[code])))
        or bool(or_value and column.originals and matches(column.originals[code]))
        for code, name in enumerate(column.names)
    ]
    return np.array([*kept, False])[column.codes] if any(kept) else None


def _named(column: Categories, text: str) -> Mask | None:
    if (exact := _categories_where(column, lambda name: name == text)) is not None:
        return exact
    return _categories_where(column, lambda name: name.lower() == text.lower(), or_value=True)


def _containing(column: Categories, text: str) -> Mask | None:
    return _categories_where(column, lambda name: text.lower() in name.lower())


def _outcome(table: Table) -> Categories | None:
    column = table.get("correct")
    return column if isinstance(column, Categories) and column.names == ["right", "wrong"] else None


def _any(masks: list[Mask | None], table: Table) -> Mask:
    rows = table["row"]
    assert isinstance(rows, Numbers)
    return np.logical_or.reduce([np.zeros(len(rows.values), bool), *(mask for mask in masks if mask is not None)])
