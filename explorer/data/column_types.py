"""Whether a column of a table holds categories or numbers."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_FEW_NUMBERS = 10
_EXACT_WHOLE = 2**53


class Coded(NamedTuple):
    names: list[str]
    codes: NDArray[np.int32]
    """Each row's place in `names`, or -1 where its value is missing."""


class Measured(NamedTuple):
    values: NDArray[np.floating[Any]]
    """NaN where the value is missing."""
    dates: bool = False
    """Whether the values are milliseconds since 1970."""


def typed(series: pd.Series[Any], *, continuous: bool = False) -> Coded | Measured:
    """A few whole numbers are categories, unless the column is `continuous`."""
    # Left to pandas, whole numbers with a gap among them would become floats, which round a long id.
    if series.dtype != object or not any(map(_is_long_id, series)):
        series = series.infer_objects()
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.cat.remove_unused_categories()
        return _categories(series.cat.codes.to_numpy(), series.cat.categories)
    if pd.api.types.is_datetime64_any_dtype(series):
        since = series.dt.tz_localize(None) - pd.Timestamp(0).as_unit("ms")
        return Measured((since.dt.total_seconds() * 1000).round().to_numpy(float), dates=True)
    if series.dtype.kind in "iuf":
        values = series.to_numpy(np.float32 if series.dtype == np.float32 else float, na_value=np.nan)
        known = pd.unique(values[~np.isnan(values)])
        few = not continuous and len(known) <= _FEW_NUMBERS and bool(np.all(known == np.round(known)))
        too_long = series.dtype.kind != "f" and np.abs(known).max(initial=0) >= _EXACT_WHOLE
        if not few and not too_long:
            return Measured(values)
    elif series.dtype == object:
        series = series.map(_text, na_action="ignore")
    return _categories(*pd.factorize(series, sort=True))


def _is_long_id(value: Any) -> bool:
    return isinstance(value, int | np.integer) and abs(int(value)) >= _EXACT_WHOLE


def _categories(codes: NDArray[Any], values: pd.Index[Any] | NDArray[Any]) -> Coded:
    return Coded([_text(value) for value in values], codes.astype(np.int32))


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(f'{part:.6g}' if isinstance(part, float) else str(part) for part in value)})"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**64:
        return str(int(value))
    return str(value).removesuffix(".0") if isinstance(value, np.floating) else str(value)
