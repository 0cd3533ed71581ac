"""Coloring by the user's own values, which become one more column of the samples for that view alone."""

import itertools
from typing import Any, cast

import pandas as pd

from explorer.data.row_choice import by_row
from explorer.scores import Study
from explorer.sources.edited import WithColumns
from explorer.sources.source import Source
from explorer.view.kinds import KINDS

_RESERVED = ("row", "item", "label", "prediction", "confidence", "loss", "correct", "text", "path", "none")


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
    return Study(cast(Source, WithColumns(source, {name: by_row(color, table, "color=").rename(name)}))), name


def given_values(study: Study) -> pd.Series | None:
    source: object = study.source
    return next(iter(source.columns.values())) if isinstance(source, WithColumns) else None


def plain_source(study: Study) -> Source:
    source: object = study.source
    return source.inner if isinstance(source, WithColumns) else study.source
