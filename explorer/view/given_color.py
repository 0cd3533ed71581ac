"""Coloring by the user's own values, which become one more column of the samples for that view alone."""

import dataclasses
import itertools
from typing import Any, cast

import pandas as pd

from explorer.base.errors import DataError
from explorer.base.progress import Progress
from explorer.data.metadata import read_metadata
from explorer.scores import Study
from explorer.sources.source import Source
from explorer.view.kinds import KINDS

_RESERVED = ("row", "item", "label", "prediction", "confidence", "loss", "correct", "text", "path", "none")


class _WithColumn:
    """A `Source` that is `inner` in all but its samples."""

    def __init__(self, inner: Source, column: pd.Series) -> None:
        self.inner, self.column = inner, column
        samples, name = inner.samples, str(column.name)
        table = samples.table.assign(**{name: column})
        self.samples = dataclasses.replace(samples, table=table, metadata_columns=(*samples.metadata_columns, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def at(self, checkpoint: str, progress: Progress | None = None) -> "_WithColumn":
        return _WithColumn(self.inner.at(checkpoint, progress), self.column)


def is_values(color: Any) -> bool:
    return hasattr(color, "__len__") and not isinstance(color, str)


def with_color(study: Study, color: Any) -> tuple[Study, Any]:
    """The study and the name to color by. Values replace any that were given before, and a name stays as it is."""
    if not is_values(color):
        return study, color
    source = plain_source(study)
    table = source.samples.table
    taken = {*table, *_RESERVED, *(kind.name for kind in KINDS)}
    wanted = color.name if isinstance(color, pd.Series) and isinstance(color.name, str) else "your values"
    names = itertools.chain([wanted], (f"{wanted} ({number})" for number in itertools.count(2)))
    name = next(name for name in names if name not in taken)
    return Study(cast(Source, _WithColumn(source, _by_row(color, table).rename(name)))), name


def given_values(study: Study) -> pd.Series | None:
    source: object = study.source
    return source.column if isinstance(source, _WithColumn) else None


def plain_source(study: Study) -> Source:
    source: object = study.source
    return source.inner if isinstance(source, _WithColumn) else study.source


def _by_row(values: Any, table: pd.DataFrame) -> pd.Series:
    """A Series follows its index, and rows that it lacks have no value."""
    advice = f"Give one value for each of the {len(table):,} rows, or a Series indexed by row."
    if isinstance(values, pd.Series):
        if not values.index.is_unique or not values.index.isin(table.index).all():
            raise DataError(f"the index of color= does not hold row numbers, each once. {advice}")
        values = values.reindex(table.index)
    elif getattr(values, "ndim", 1) != 1 or isinstance(values, dict | set):
        raise DataError(f"color= takes a name or a flat list of values, not this {type(values).__name__}. {advice}")
    elif len(values) != len(table):
        raise DataError(
            f"color= has {len(values):,} values. {advice} Under limit=, take values[session.samples['item']]."
        )
    frame = read_metadata({"color": values}, len(table))
    assert frame is not None
    return frame["color"].set_axis(table.index)
