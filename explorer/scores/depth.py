"""Prediction depth (Baldock et al. 2021): how far into the network a row travels before its prediction is settled."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from explorer.base.progress import Progress
from explorer.data.samples import Samples
from explorer.projection.rows import Floats
from explorer.scores import votes
from explorer.scores.applicability import require
from explorer.scores.memos import remember
from explorer.scores.spaces import OpenLayer, OpenLayers
from explorer.scores.votes import Codes
from explorer.store import Arrays


def prediction_depth(votes_by_layer: Iterable[Codes], predictions: Codes) -> NDArray[np.float32]:
    """The position of the first layer from which every vote equals the prediction.

    It is the number of layers where even the last one disagrees, and NaN where a vote or the prediction is missing.
    """
    depth = np.zeros(len(predictions), np.float32)
    known = predictions >= 0
    for position, voted in enumerate(votes_by_layer):
        depth[voted != predictions] = position + 1
        known &= voted >= 0
    depth[~known] = np.nan
    return depth


def votes_in(layer: OpenLayer, samples: Samples, progress: Progress) -> Codes:
    """What each row's neighbors vote. A neighbor without a label votes for its prediction."""
    classes, excluded = votes.voter_classes(samples), samples.excluded

    def compute() -> Arrays:
        neighbors = layer.graph_without(excluded, votes.VOTERS, progress).indices
        return {"votes": votes.vote(neighbors[:, : votes.voter_count(classes[(classes >= 0) & ~excluded])], classes)}

    return remember(layer.memo, "votes", (classes, excluded) if excluded.any() else (classes,), compute)["votes"]


def by_row(open_layers: OpenLayers, samples: Samples, layers: Sequence[str], progress: Progress) -> Floats:
    """Each row's depth in `layers`, which are in running order."""
    require("prediction_depth", samples)
    assert samples.prediction_codes is not None
    opened = open_layers.each(layers, "Voting in", progress)
    return prediction_depth((votes_in(layer, samples, report) for layer, report in opened), samples.prediction_codes)
