"""How often each label meets each prediction."""

from typing import TYPE_CHECKING

import numpy as np

from explorer.scores.analysis.blocks import Codes

if TYPE_CHECKING:
    from scipy.sparse import csc_array


def confusion(labels: Codes, predictions: Codes) -> "tuple[Codes, csc_array]":
    """The classes that occur, and their counts with a row a label and a column a prediction."""
    from scipy.sparse import csc_array

    known = (labels >= 0) & (predictions >= 0)
    classes, places = np.unique(np.concatenate([labels[known], predictions[known]]), return_inverse=True)
    ones = np.ones(np.count_nonzero(known), np.int64)
    return classes, csc_array((ones, tuple(places.reshape(2, -1))), shape=(len(classes), len(classes)))
