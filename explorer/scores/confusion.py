"""How often each label meets each prediction."""

import numpy as np
import pandas as pd

from explorer.base.errors import DataError
from explorer.base.wording import some
from explorer.data.samples import Samples
from explorer.scores.applicability import require
from explorer.scores.tables import excluded_note, noted, rows_note

DENSE_CLASSES = 4096


def table(samples: Samples, names: bool = False, split: str | None = None) -> pd.DataFrame:
    """Counts, with a row a label and a column a prediction: square, over the class values that occur as either.

    With `names`, the axes hold the classes' names instead. With `split`, only its rows count.
    """
    from scipy.sparse import csc_array

    require("confusion", samples)
    labels, predictions = samples.counted_codes, samples.prediction_codes
    assert labels is not None and predictions is not None
    wanted = np.ones(len(labels), bool) if split is None else samples.split_codes == _split_code(samples, split)
    known = (labels >= 0) & (predictions >= 0) & wanted
    classes, places = np.unique(np.concatenate([labels[known], predictions[known]]), return_inverse=True)
    ones = np.ones(np.count_nonzero(known), np.int64)
    counts = csc_array((ones, tuple(places.reshape(2, -1))), shape=(len(classes), len(classes)))

    titles = samples.class_names if names else samples.class_values
    values = pd.Index([titles[code] for code in classes], tupleize_cols=False)
    axes = values.rename("label"), values.rename("prediction")
    if len(classes) > DENSE_CLASSES:
        frame = pd.DataFrame.sparse.from_spmatrix(counts, *axes)
    else:
        frame = pd.DataFrame(counts.toarray(), *axes)
    lacking = np.flatnonzero(wanted & ~known & ~samples.excluded)
    return noted(frame, [excluded_note(samples), rows_note(lacking, "Left out for want of a label or a prediction")])


def _split_code(samples: Samples, split: str) -> int:
    names = list(samples.split_totals)
    if split not in names:
        raise DataError(f"no split {split!r}. This session has {some(map(repr, names)) or 'none: leave out split='}.")
    return names.index(split)
