"""Leave-one-out votes of each row's nearest neighbors."""

import numpy as np
from numpy.typing import NDArray

from explorer.data.samples import Samples

Codes = NDArray[np.int32]
"""Classes, numbered from 0, with -1 for a missing one."""

VOTERS = 10


def voter_classes(samples: Samples) -> Codes:
    """What each row votes for: its label, or without one its prediction. There must be one of the two."""
    labels, predictions = samples.label_codes, samples.prediction_codes
    if labels is not None and predictions is not None:
        return np.where(labels >= 0, labels, predictions)
    classes = labels if predictions is None else predictions
    assert classes is not None
    return classes


def class_sizes(classes: Codes) -> NDArray[np.intp]:
    """How many rows share each row's class, itself included. No class may be missing."""
    return np.bincount(classes)[classes]


def voter_count(classes: Codes) -> int:
    """`VOTERS`, or fewer where classes are so small that other classes would outvote a row's own."""
    return int(np.clip(2 * (np.median(class_sizes(classes)) - 1), 1, VOTERS))


def neighbor_classes(neighbors: NDArray[np.int32], classes: Codes) -> Codes:
    """The class of each neighbor, or -1 where there is no neighbor."""
    return np.where(neighbors >= 0, classes[neighbors], -1)


def tally(ballots: Codes, candidates: Codes) -> NDArray[np.int16]:
    """How many of its row's ballots each candidate has. Its cost does not depend on the number of classes."""
    votes = np.zeros(candidates.shape, np.int16)
    for ballot in ballots.T:
        votes += candidates == ballot[:, None]
    votes[candidates < 0] = 0
    return votes


def vote(neighbors: NDArray[np.int32], classes: Codes) -> Codes:
    """The commonest class among each row's neighbors, or -1 if it has none. The nearest breaks a tie."""
    ballots = neighbor_classes(neighbors, classes)
    return ballots[np.arange(len(ballots)), tally(ballots, ballots).argmax(axis=1)]


def knn_accuracy(neighbors: NDArray[np.int32], labels: Codes) -> float:
    """The share of rows whose neighbors vote for their label. A row alone in its class votes but is not scored."""
    scored = class_sizes(labels) > 1
    return float(np.mean((vote(neighbors, labels) == labels)[scored])) if scored.any() else np.nan


def majority_accuracy(labels: Codes) -> float:
    """What `knn_accuracy` comes to where every row is as near as any other, so that all of them vote."""
    sizes = class_sizes(labels)
    return float(sizes.max() / np.sum(sizes > 1)) if sizes.max() > 1 else np.nan
