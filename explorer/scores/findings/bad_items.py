"""Findings from the scores that rank single rows: leaks, and wrong labels."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.progress import silent
from explorer.base.wording import counted
from explorer.projection.placing import nearest_rows
from explorer.scores.findings.evidence import SHOWN, Evidence, Finding
from explorer.scores.spaces import sample
from explorer.scores.votes import VOTERS, class_sizes

_FEW_AGREE = 0.3
_MOST_CHECKED, _MOST_VOTERS = 1000, 10_000
_CHECKED_LAYERS = 4
_MOST_SUPPORT, _LEAST_RIVAL = 0.1, 0.6


def leak_findings(evidence: Evidence, leaks: pd.DataFrame) -> list[Finding]:
    sure = leaks[leaks["sure"]]
    if sure.empty:
        return []
    rows = sure.index.to_numpy()
    name, split = max(leaks.attrs["accuracy"].items(), key=lambda each: each[1]["leaks"])
    copies = "is a copy" if len(rows) == 1 else "are copies"
    said = f"{counted(len(rows), 'row')} of {evidence.splits_of(rows)} {copies} from "
    said += f"{evidence.splits_of(sure['copy_of'].to_numpy())}"
    if not np.isnan(split["without_leaks"]):
        said += f": {name} is {split['accuracy']:.1%} right with them, and {split['without_leaks']:.1%} without"
    pairs = np.column_stack([sure["copy_of"], rows])[: SHOWN // 2].ravel().tolist()
    advice = "Exclude them, so that the accuracy is of items that the model has not seen."
    return [Finding("leak", f"{said}.", advice, evidence.default, rows.tolist(), pairs, len(rows), dict(split))]


def label_findings(evidence: Evidence, suspects: pd.DataFrame, explained: NDArray[np.bool_]) -> list[Finding]:
    """The suspects that earlier layers speak against too.

    A hard item has some of its own class nearby in some layer. One with a wrong label has none in any, even where the
    model has learned that label by heart.
    """
    labels, layers = evidence.samples.label_codes, evidence.hidden[::-1][::2][:_CHECKED_LAYERS]
    assert labels is not None
    voters = np.sort(suspects.index.to_numpy())
    common = voters[class_sizes(labels[voters]) > VOTERS / 2]
    doubted = suspects[(suspects["neighbor_agreement"] <= _FEW_AGREE) | (suspects["score"] > 0.5)]
    rows = doubted.sort_values("neighbor_agreement", kind="stable").index.to_numpy()
    rows = rows[~explained[rows] & np.isin(rows, common)]
    unchecked, rows = max(0, len(rows) - _MOST_CHECKED), rows[:_MOST_CHECKED]
    if not len(rows) or not layers:
        return []
    # A sample of the voters keeps the time flat, but must leave each class enough of them.
    voters, ballots = sample(voters, max(_MOST_VOTERS, 50 * len(evidence.samples.class_values))), []
    for layer in layers:
        near = nearest_rows(layer.points, voters, layer.points[rows], VOTERS + 1, "euclidean", silent)[0]
        others = np.argsort(near == rows[:, None], axis=1, kind="stable")[:, :-1]
        ballots.append(labels[np.take_along_axis(near, others, 1)])
    votes = np.hstack(ballots)
    support = (votes == labels[rows, None]).mean(axis=1)
    rival = np.array([np.unique(each, return_counts=True)[1].max() for each in votes]) / votes.shape[1]
    kept = np.flatnonzero((support <= _MOST_SUPPORT) & (rival >= _LEAST_RIVAL))
    rows = rows[kept[np.argsort(support[kept] - rival[kept], kind="stable")]]
    if not len(rows):
        return []
    where, verb = evidence.splits_of(rows), "is" if len(rows) == 1 else "are"
    said = f"{counted(len(rows), 'label')}{f' in {where}' if where else ''} {verb} the likeliest to be wrong"
    said += f", of {_MOST_CHECKED:,} that were checked" * bool(unchecked)
    said += f": the nearest rows are of another class in {counted(len(layers), 'layer')}."
    advice = "Look at each, and relabel those that are wrong."
    facts: dict[str, object] = {"layers": [layer.name for layer in layers]}
    return [Finding("labels", said, advice, evidence.default, rows.tolist(), rows[:SHOWN].tolist(), len(rows), facts)]
