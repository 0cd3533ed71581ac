"""A whole run as evidence: when each row was learned, how often it was forgotten, and which labels to doubt."""

import math
from collections.abc import Iterable, Sequence, Sized
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from explorer.base.errors import ProjectionError
from explorer.base.progress import Progress
from explorer.data.samples import Samples
from explorer.projection.rows import Floats
from explorer.scores import suspects
from explorer.scores.applicability import require, why_not
from explorer.scores.spaces import OpenLayer, stage
from explorer.scores.suspects import judged, tells_rows_apart
from explorer.scores.votes import VOTERS, Codes, neighbor_classes, voter_count

MOST_CHECKPOINTS = 12
_EARLY = 1 / 4


def spread(checkpoints: Sequence[str]) -> list[str]:
    """All of a short run, and of a long one an even sample that has the first and the last."""
    places = np.linspace(0, len(checkpoints) - 1, min(len(checkpoints), MOST_CHECKPOINTS))
    return [checkpoints[round(place)] for place in places]


def spread_note(used: Sized, checkpoints: Sequence[str]) -> str | None:
    return f"From {len(used)} of the {len(checkpoints)} checkpoints." if 1 < len(used) < len(checkpoints) else None


class Learning(NamedTuple):
    """By row, with NaN where there is no label."""

    learned_at: Floats
    """The place of the first checkpoint from which the prediction stays right, or their number if the last is wrong."""
    times_forgotten: Floats
    """How often a right prediction was followed by a wrong one (Toneva et al. 2019)."""


def learning(run: Sequence[Samples]) -> Learning:
    labels = run[-1].label_codes
    assert labels is not None
    learned, forgotten = np.zeros((2, len(labels)), np.float32)
    before = np.zeros(len(labels), bool)
    for place, samples in enumerate(run):
        right = np.asarray(samples.prediction_codes == labels)
        learned[~right] = place + 1
        forgotten += before & ~right
        before = right
    learned[labels < 0] = forgotten[labels < 0] = np.nan
    return Learning(learned, forgotten)


def suspicion(ballots: Iterable[Codes], labels: Codes, models: Sequence[suspects.ModelScores]) -> suspects.Suspicion:
    """`ballots` has the classes of each row's neighbors at each checkpoint, and `models` the early checkpoints' scores.

    A model learns a wrong label by heart long before it moves the row among that class's others. So the neighbors
    count all through the run, and the model only at its start.
    """
    rows, shape = np.arange(len(labels)), (len(labels), max([labels.max(), *(m.predictions.max() for m in models)]) + 1)

    def shares(classes: Codes, weights: ArrayLike) -> sparse.csr_array:
        weights, known = np.broadcast_to(weights, classes.shape), classes >= 0
        return sparse.csr_array((np.nan_to_num(weights[known]), (np.nonzero(known)[0], classes[known])), shape)

    neighbors, count = sparse.csr_array(shape), 0
    for everyone in ballots:
        neighbors, count = neighbors + shares(suspects.telling(everyone, labels), 1 / everyone.shape[1]), count + 1
    support = neighbors = neighbors / count
    if models:
        classes = np.column_stack([each for m in models for each in (labels, m.predictions)])
        chances = [each for m in models for each in (m.label_probability, m.confidence * (m.predictions != labels))]
        support = (neighbors + shares(classes, np.column_stack(chances) / len(models))) / 2
    own = support[rows, labels]
    rivals = support - shares(labels[:, None], own[:, None])
    lead = rivals.max(axis=1).toarray().ravel() - own
    # The rivals of a wrong label change over a run, so among the doubted the label's own support ranks better.
    score = np.clip(np.where(lead > 0, 1 - own, (1 + lead) / 2), 0, 1)
    suggested = np.where(lead > 0, rivals.argmax(axis=1), labels).astype(np.int32)
    return suspects.Suspicion(score, suggested, neighbors[rows, labels])


def suspects_table(
    run: Sequence[tuple[str, OpenLayer, Samples]], samples: Samples, checkpoints: Sequence[str], progress: Progress
) -> pd.DataFrame:
    """As `suspects.table`, by these checkpoints in training order. `samples` are those of the session's own."""
    require("suspects", samples)
    assert samples.label_codes is not None
    # A run that has diverged or collapsed at some checkpoint still has the others.
    usable = [(name, layer, at) for name, layer, at in run if tells_rows_apart(layer, judged(layer, samples))]
    finite = np.all([layer.space.finite for _, layer, _ in usable], axis=0)
    rows, last = np.flatnonzero(finite & (samples.label_codes >= 0) & ~samples.excluded), run[-1][1]
    if not usable or len(rows) < 2:
        raise ProjectionError(f"no two labelled rows differ in {last.name!r} over this run. Choose another layer.")
    labels, names = samples.label_codes[rows], [name for name, _, _ in usable]
    graphs = (
        layer.graph(rows, VOTERS, stage(progress, name, place, len(usable)))
        for place, (name, layer, _) in enumerate(usable)
    )
    ballots = (neighbor_classes(graph.indices[:, : voter_count(labels)], labels) for graph in graphs)
    early = [suspects.model_scores(at, rows) for _, _, at in usable[: math.ceil(_EARLY * len(usable))]]
    found = suspicion(ballots, labels, [scores for scores in early if scores is not None])
    more = {}
    if not why_not("learned_at", samples):
        learned, forgotten = (each[rows].astype(int) for each in learning([at for _, _, at in usable]))
        more = {"learned_at": np.array([*names, None], object)[learned], "times_forgotten": forgotten}
    lost = [name for name, _, _ in run if name not in names]
    unusable = f"Left out, since {last.name!r} is constant or not finite there: {', '.join(lost)}." if lost else None
    return suspects.listed(vars(found), rows, samples, last, more, [spread_note(run, checkpoints), unusable])
