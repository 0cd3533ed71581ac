"""Prediction depth (Baldock et al. 2021): how far into the network a row travels before its prediction is settled."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from explorer.scores.analysis.blocks import Codes


def prediction_depth(votes_by_layer: Iterable[Codes], predictions: Codes) -> NDArray[np.float32]:
    """The position of the first layer from which every vote equals the prediction.

    It is the number of layers where even the last one disagrees, and NaN where a vote or the prediction is missing.
    """
    depth = np.zeros(len(predictions), np.float32)
    known = predictions >= 0
    for position, votes in enumerate(votes_by_layer):
        depth[votes != predictions] = position + 1
        known &= votes >= 0
    depth[~known] = np.nan
    return depth
