"""Whether each prediction is right, and what became of it from one model to another."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.data.samples import Samples

CHANGE = pd.CategoricalDtype(["fixed", "broken", "changed", "same"])


def mistakes(samples: Samples) -> NDArray[np.int32] | None:
    """1 where the prediction is wrong, 0 where it is right and -1 where either is missing. None without classes."""
    if samples.task not in ("multiclass", "multilabel") or samples.label_kind != samples.task:
        return None
    labels, predictions = samples.label_codes, samples.prediction_codes
    if labels is not None and predictions is not None:
        return np.where((labels < 0) | (predictions < 0), -1, labels != predictions).astype(np.int32)
    pair = samples.table[["label", "prediction"]]
    return np.where(pair.isna().any(axis=1), -1, pair["label"] != pair["prediction"]).astype(np.int32)


def changes(first: Samples, second: Samples) -> "pd.Categorical[str] | None":
    """For two that share their classes and labels. Missing where excluded. None unless both predict classes."""
    if first.task not in ("multiclass", "multilabel") or first.task != second.task:
        return None
    if first.prediction_codes is not None:
        differs = first.prediction_codes != second.prediction_codes
    else:
        differs = first.table["prediction"].to_numpy() != second.table["prediction"].to_numpy()
    # A prediction that has become NaN is no longer right.
    was, now = (
        np.zeros(len(differs), bool) if (own := mistakes(each)) is None else own == 0 for each in (first, second)
    )
    codes = np.select([first.excluded, now & ~was, was & ~now, differs], [-1, 0, 1, 2], 3)
    return pd.Categorical.from_codes(codes, dtype=CHANGE)


def is_change(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and column.dtype == CHANGE
