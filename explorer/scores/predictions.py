"""What the model confuses, and which rows it finds hard."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.progress import Progress
from explorer.data.samples import Samples
from explorer.scores.analysis import confusion as counting
from explorer.scores.analysis import depth, votes
from explorer.scores.analysis.blocks import Codes
from explorer.scores.memos import remember
from explorer.scores.notes import noted, rows_note
from explorer.scores.spaces import OpenLayer, Spaces
from explorer.scores.stages import stage
from explorer.store import Arrays

DENSE_CLASSES = 4096


def confusion(samples: Samples) -> pd.DataFrame:
    labels, predictions = samples.label_codes, samples.prediction_codes
    assert labels is not None and predictions is not None
    classes, counts = counting.confusion(labels, predictions)
    values = pd.Index([samples.class_values[code] for code in classes], tupleize_cols=False)
    axes = values.rename("label"), values.rename("prediction")
    if len(classes) > DENSE_CLASSES:
        frame = pd.DataFrame.sparse.from_spmatrix(counts, *axes)
    else:
        frame = pd.DataFrame(counts.toarray(), *axes)
    left_out = np.flatnonzero((labels < 0) | (predictions < 0))
    return noted(frame, [rows_note(left_out, "Left out for want of a label or a prediction")])


def prediction_depth(
    spaces: Spaces, samples: Samples, layers: Sequence[str], progress: Progress
) -> NDArray[np.float32]:
    predictions, labels = samples.prediction_codes, samples.label_codes
    assert predictions is not None
    classes = predictions if labels is None else np.where(labels >= 0, labels, predictions)

    def votes_in(position: int) -> Codes:
        report = stage(progress, f"Voting in {layers[position]}", position, len(layers))
        report("", 0)
        layer = spaces.open(layers[position])
        return remember(layer.memo, "votes", (classes,), partial(_vote, layer, classes, report))["votes"]

    return depth.prediction_depth(map(votes_in, range(len(layers))), predictions)


def _vote(layer: OpenLayer, classes: Codes, progress: Progress) -> Arrays:
    neighbors = layer.space.graph(votes.VOTERS, progress=progress).indices
    return {"votes": votes.vote(neighbors[:, : votes.voter_count(classes[classes >= 0])], classes)}
