"""What sets some rows apart from others. static/data/traits.js does the same, and one test holds the two equal."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from explorer.base.errors import DataError
from explorer.data.column_types import Coded, Measured, typed
from explorer.data.outcomes import is_change, mistakes
from explorer.data.samples import Samples
from explorer.edits.applying import EDIT_COLUMNS
from explorer.projection.rows import RowNumbers
from explorer.scores.properties import ADJECTIVES, words_of
from explorer.scores.tables import excluded_note, noted

ERRORS, WORD = "error rate", "word"
_LEAST_EFFECT = 0.25
_LEAST_Z, _LEAST_Z_OF_A_WORD = 3.5, 4.0
_MOST_VALUES, _MOST_WORDS = 3, 6
_MOST_TEXTS = 3000


@dataclass(frozen=True)
class Trait:
    property: str
    value: str
    """The category or the word. For a number, which way it differs, such as "dim"."""
    these: float
    rest: float
    """Both are shares, or means."""
    effect: float
    """Cohen's h for shares, and his d for means."""
    phrase: str
    """A few words for it, as part of a name."""
    description: str


def own_columns(samples: Samples) -> dict[str, Coded | Measured]:
    """The metadata and the tags. A comparison's `change` is an outcome, and explains nothing."""
    columns = {name: samples.table[name] for name in samples.metadata_columns if name not in EDIT_COLUMNS}
    return {name: typed(column) for name, column in columns.items() if not is_change(column)}


class Describer:
    def __init__(self, samples: Samples, properties: Mapping[str, Coded | Measured]) -> None:
        table = samples.table
        self.columns: dict[str, Coded | Measured] = {}
        self.class_column = next((name for name in ("label", "prediction") if name in table), None)
        if self.class_column is not None:
            codes = samples.label_codes if self.class_column == "label" else samples.prediction_codes
            if codes is not None:
                self.columns[self.class_column] = Coded(list(samples.class_names), codes)
            elif table[self.class_column].dtype.kind == "f":
                self.columns[self.class_column] = Measured(table[self.class_column].to_numpy(float))
        if samples.split_totals:
            self.columns["split"] = typed(table["split"])
        self.metadata = own_columns(samples)
        self.properties = {name: column for name, column in properties.items() if name not in table}
        """A metadata column hides the property that has its name."""
        self.columns |= {**self.metadata, **self.properties}
        if "loss" in table and samples.task == "regression":
            self.columns["loss"] = Measured(table["loss"].to_numpy(float))
        self.wrong = mistakes(samples)
        texts = table["text"].tolist() if "text" in table else None
        self._words = None if texts is None else functools.cache(lambda row: frozenset(words_of(texts[row])))

    def traits(self, rows: RowNumbers, others: RowNumbers) -> list[Trait]:
        """Those that are too large to be chance, the largest first. Both lists of rows are sorted."""
        if not len(rows) or not len(others):
            return []
        found = [*self._errors(rows, others), *self.words(rows, others)]
        for name, column in self.columns.items():
            found += (self._values if isinstance(column, Coded) else self._mean)(name, column, rows, others)  # type: ignore[arg-type]
        return sorted(found, key=lambda trait: -round(abs(trait.effect), 4))

    def words(self, rows: RowNumbers, others: RowNumbers) -> list[Trait]:
        """The words that at least twice as large a share of these rows have."""
        if self._words is None:
            return []
        ours, theirs = (each[:: math.ceil(len(each) / _MOST_TEXTS)].tolist() for each in (rows, others))
        counts = [Counter(word for row in each for word in self._words(row)) for each in (ours, theirs)]
        found = []
        for word, count in counts[0].items():
            these, rest = count / len(ours), counts[1][word] / len(theirs)
            effect = _cohens_h(these, rest)
            if count > 1 and these >= 2 * rest and _is_clear(effect, len(ours), len(theirs), _LEAST_Z_OF_A_WORD):
                found.append(Trait(WORD, word, these, rest, effect, word, f"“{word}”: {_shares(these, rest)}"))
        return sorted(found, key=lambda trait: (-round(trait.effect, 4), trait.value))[:_MOST_WORDS]

    def _errors(self, rows: RowNumbers, others: RowNumbers) -> Iterator[Trait]:
        if self.wrong is None:
            return
        ours, theirs = (each[each >= 0] for each in (self.wrong[rows], self.wrong[others]))
        if len(ours) and len(theirs):
            these, rest = float(ours.mean()), float(theirs.mean())
            if _is_clear(effect := _cohens_h(these, rest), len(ours), len(theirs)):
                way = "often wrong" if effect > 0 else "seldom wrong"
                yield Trait(ERRORS, way, these, rest, effect, way, f"wrong: {_shares(these, rest)}")

    def _values(self, name: str, column: Coded, rows: RowNumbers, others: RowNumbers) -> Iterator[Trait]:
        present, counts = np.unique(column.codes[rows], return_counts=True)
        shares = counts / len(rows)
        rests = np.bincount(column.codes[others] + 1, minlength=present[-1] + 2)[present + 1] / len(others)
        effects = 2 * (np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(rests)))
        bare = name in (self.class_column, "split") or name in self.properties
        for at in np.argsort(-effects, kind="stable")[:_MOST_VALUES]:
            if counts[at] > 1 and effects[at] > 0 and _is_clear(effects[at], len(rows), len(others)):
                value = column.names[present[at]] if present[at] >= 0 else "missing"
                phrase = value if bare and present[at] >= 0 and not value.isdigit() else f"{name} {value}"
                figures = float(shares[at]), float(rests[at]), float(effects[at])
                yield Trait(name, value, *figures, phrase, f"{phrase}: {_shares(*figures[:2])}")

    def _mean(self, name: str, column: Measured, rows: RowNumbers, others: RowNumbers) -> Iterator[Trait]:
        ours, theirs = (each[np.isfinite(each)].astype(float) for each in (column.values[rows], column.values[others]))
        if len(ours) < 2 or len(theirs) < 2:
            return
        these, rest = float(ours.mean()), float(theirs.mean())
        spread = math.sqrt((ours.var() * len(ours) + theirs.var() * len(theirs)) / (len(ours) + len(theirs) - 2))
        # Two groups that are each constant differ as clearly as can be.
        effect = (these - rest) / max(spread, abs(these - rest) / 10, 0 if column.dates else 1e-6 * abs(rest), 1e-300)
        if _is_clear(effect, len(ours), len(theirs)):
            ways = (
                ADJECTIVES[name] if name in self.properties else ("early", "late") if column.dates else ("low", "high")
            )
            way = ways[effect > 0]
            phrase, label = (way, f"{name} ") if name in self.properties else (f"{way} {name}", "")
            means = (
                pd.Timestamp(m, unit="ms").date() if column.dates else f"{float(f'{m:.3g}'):g}" for m in (these, rest)
            )
            yield Trait(name, way, these, rest, effect, phrase, "{}: {}{}, against {}".format(phrase, label, *means))


def _cohens_h(these: float, rest: float) -> float:
    return 2 * (math.asin(math.sqrt(these)) - math.asin(math.sqrt(rest)))


def _is_clear(effect: float, ours: int, theirs: int, least_z: float = _LEAST_Z) -> bool:
    return bool(abs(effect) >= max(_LEAST_EFFECT, least_z * math.sqrt(1 / ours + 1 / theirs)))


def _shares(these: float, rest: float) -> str:
    return f"{these:.0%}, against {rest:.0%}"


def table(describer: Describer, samples: Samples, rows: RowNumbers) -> pd.DataFrame:
    counted = np.flatnonzero(~samples.excluded)
    ours, others = np.intersect1d(rows, counted), np.setdiff1d(counted, rows)
    if not len(ours) or not len(others):
        raise DataError(
            "describe compares some rows with the rest, so it needs at least one of each that is not excluded."
        )
    found = describer.traits(ours, others)
    nothing = None if found else f"Nothing that is measured here clearly sets these {len(ours):,} rows apart."
    return noted(traits_table(found), [nothing, excluded_note(samples)])


def traits_table(found: list[Trait]) -> pd.DataFrame:
    columns = ["description", "effect", "property", "value", "these", "rest"]
    return pd.DataFrame([vars(trait) for trait in found], columns=columns)
