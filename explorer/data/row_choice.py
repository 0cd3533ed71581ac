"""Rows, and values by row, in the forms that users give them."""

from typing import Any

import numpy as np
import pandas as pd

from explorer.base.errors import DataError
from explorer.data.metadata import read_metadata
from explorer.data.samples import Samples


def checked_rows(rows: Any, samples: Samples) -> list[int]:
    """Row numbers, in the order given and once each, from any collection of them, a mask, or a table by row."""
    if rows is None:
        return []
    count, table = len(samples.table), _by_row_number(rows) if isinstance(rows, pd.DataFrame) else None
    advice = f"Give row numbers from 0 to {count - 1}, or a mask with an entry for each row."
    if table is not None:
        rows = table.index
    elif hasattr(rows, "detach"):
        rows = rows.cpu()
    elif _is_mask(rows):
        if rows.index.dtype.kind not in "iu" or not rows.index.isin(range(count)).all():
            raise DataError("a mask follows its index, and this one's is not row numbers. Pass mask.to_numpy().")
        rows = rows.index[rows.to_numpy(bool, na_value=False)]
    try:
        array = np.atleast_1d(np.asarray(rows if hasattr(rows, "__array__") or np.isscalar(rows) else list(rows)))
    except (TypeError, ValueError):
        raise DataError(f"a selection cannot be made of this {type(rows).__name__}. {advice}") from None
    if array.dtype == bool and array.shape == (count,):
        array = np.flatnonzero(array)
    if array.size and (array.ndim != 1 or array.dtype.kind not in "iu"):
        raise DataError(f"a selection cannot be made of {array.dtype} values of shape {array.shape}. {advice}")
    if array.size == count > 2 and np.isin(array, (0, 1)).all():
        raise DataError("these zeros and ones could be row numbers or a mask. For a mask, pass values == 1.")
    if (outside := array[(array < 0) | (array >= count)] if array.size else array).size:
        raise DataError(f"there is no row {outside[0]} to select. {advice}")
    if table is not None:
        _check_same_items(table, samples.items)
    return list(dict.fromkeys(array.ravel().tolist()))


def check_labels_by_row(rows: Any, chosen: list[int], label: Any) -> None:
    """Two columns of one table go together line by line, which following the labels' index would undo."""
    if not isinstance(label, pd.Series) or not isinstance(rows, pd.DataFrame | pd.Series):
        return
    shared = label.index.name == rows.index.name and label.index.equals(rows.index)
    if shared and not _is_mask(rows) and rows.index.unique().tolist() != chosen:
        raise DataError(
            "a Series of labels follows its index, and this table's index is not the rows to relabel. "
            "Pass label.to_numpy() to take the labels line by line."
        )


def _is_mask(rows: Any) -> bool:
    return isinstance(rows, pd.Series) and pd.api.types.infer_dtype(rows) == "boolean"


def _check_same_items(table: pd.DataFrame, own: pd.DataFrame) -> None:
    """Where a table by row names its items, they must be those that `own` has in these rows."""
    if "item" not in table or not pd.api.types.is_numeric_dtype(table["item"]):
        return
    for name in filter(table.__contains__, own.filter(["item", "split"])):
        theirs = table[name].dropna()
        ours = own[name].iloc[theirs.index]
        unequal = theirs.to_numpy() != ours.to_numpy()
        for (row, given), actual in zip(theirs[unequal].items(), ours[unequal], strict=True):
            if actual != str(given):  # A split such as "2024" comes back from a CSV file as a number.
                raise DataError(
                    f"the table has {name} {given!r} in row {row}, and this session has {actual!r}, so it is not "
                    "indexed by this session's row numbers. Call reset_index() before a merge, which keeps them as "
                    "the column `row`, or look them up by `item` in session.samples and pass those numbers."
                )


def _by_row_number(table: pd.DataFrame) -> pd.DataFrame:
    if table.index.name == "row":
        return table
    if "row" in table:
        return table.dropna(subset="row").astype({"row": int}).set_index("row")
    if "rows" in table:  # As `clusters` and `findings` have.
        raise DataError("this table lists groups of rows. Pass a group's row numbers, as in table['rows'].iloc[0].")
    return table


def by_row(values: Any, table: pd.DataFrame, what: str) -> pd.Series:
    """A Series follows its index, and rows that it lacks have no value. `what` names the values in messages."""
    advice = f"Give one value for each of the {len(table):,} rows, or a Series indexed by row."
    if isinstance(values, pd.Series):
        if not values.index.is_unique or not values.index.isin(table.index).all():
            raise DataError(f"the index of {what} does not hold row numbers, each once. {advice}")
        values = values.reindex(table.index)
    elif getattr(values, "ndim", 1) != 1 or isinstance(values, str | dict | set) or not hasattr(values, "__len__"):
        raise DataError(f"{what} takes a flat list of values, not this {type(values).__name__}. {advice}")
    elif len(values) != len(table):
        raise DataError(
            f"{what} has {len(values):,} values. {advice} Under limit=, take values[session.samples['item']]."
        )
    frame = read_metadata({"values": values}, len(table))
    assert frame is not None
    return frame["values"].set_axis(table.index)
