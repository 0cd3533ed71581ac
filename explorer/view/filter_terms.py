"""Cuts the filter box's text into terms, as static/data/filter_terms.js does."""

import re
from dataclasses import dataclass

_CLOSED = r""""(?:[^"\\]|\\.)*"|'[^']*'(?![^\s,:=<>!])"""
_VALUE = rf"""{_CLOSED}|".*|[^\s,]+"""
_COMMA = r"""\s*,(?:\s+(?=\S)(?![^\s":=<>!,]+\s*[:=<>!]))?"""
"""A list goes on after a comma and a space, unless another term starts there."""
_NAMED = rf"""({_CLOSED}|[^\s":=<>!]+)\s*(<=|>=|!=|==|[:=<>])\s*((?:{_COMMA}|{_VALUE})*)"""
_TERM = re.compile(rf"""(-(?=\S))?(?:{_NAMED}|({_CLOSED}|".*|\S+))""", re.DOTALL)


@dataclass(frozen=True)
class Value:
    text: str
    quoted: bool


@dataclass(frozen=True)
class Term:
    text: str
    negated: bool
    column: str | None
    """None for a bare word."""
    operator: str
    values: list[Value]


def terms_of(text: str) -> list[Term]:
    terms = []
    for match in _TERM.finditer(text):
        minus, column, operator, listed, word = match.groups()
        values = [_value(each) for each in ([word] if word else re.findall(_VALUE, listed, re.DOTALL))]
        negated, plain = bool(minus) != (operator == "!="), "=" if operator in ("!=", "==") else operator or ":"
        terms.append(Term(match[0].strip(), negated, column and _value(column).text, plain, values))
    return terms


def _value(text: str) -> Value:
    if text.startswith('"'):
        return Value(re.sub(r'^"|\\(.)|"$', r"\1", text), quoted=True)
    quoted = len(text) > 1 and text[0] == text[-1] == "'"
    return Value(text[1:-1] if quoted else text, quoted)
