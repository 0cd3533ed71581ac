"""The share of right predictions, by class and by split."""

import numpy as np
import pandas as pd

from explorer.data.samples import Samples
from explorer.scores.applicability import require
from explorer.scores.tables import excluded_note, noted, rows_note

TOTAL = "(all)"


def table(samples: Samples) -> pd.DataFrame:
    """A row for each class that is some row's label, and a column for each split. NaN where a split lacks the class."""
    require("accuracy", samples)
    labels, predictions = samples.counted_codes, samples.prediction_codes
    assert labels is not None and predictions is not None
    known = (labels >= 0) & (predictions >= 0)
    splits = list(samples.split_totals) or ["accuracy"]
    classes, places = np.unique(labels[known], return_inverse=True)
    cells, shape = places * len(splits) + samples.split_codes[known], (len(classes), len(splits))
    counts = (np.bincount(cells, weights, shape[0] * shape[1]) for weights in (None, (labels == predictions)[known]))
    rows, right = (np.vstack([each.reshape(shape), each.reshape(shape).sum(0)]) for each in counts)
    index = pd.Index([*(samples.class_names[code] for code in classes), TOTAL], name="label")
    frame = pd.DataFrame(right / np.where(rows, rows, np.nan), index, splits)
    lacking = np.flatnonzero(~known & ~samples.excluded)
    return noted(frame, [excluded_note(samples), rows_note(lacking, "Left out for want of a label or a prediction")])
