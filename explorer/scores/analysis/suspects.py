"""Labels that a row's neighbors and the model speak against."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from explorer.scores.analysis.blocks import Codes
from explorer.scores.analysis.votes import ballots_of, class_sizes, tally


@dataclass(frozen=True)
class Opinion:
    """What the model makes of each row. A prediction of -1 or a probability of NaN is no opinion."""

    predictions: Codes
    confidence: NDArray[np.float64]
    label_probability: NDArray[np.float64]


@dataclass(frozen=True)
class Suspicion:
    score: NDArray[np.float64]
    """From 0 to 1, and above one half where another class has more support than the label."""
    suggested: Codes
    """The class with the most support, which is the label unless another has more."""
    agreement: NDArray[np.float64]
    """The share of the neighbors that have the row's label."""


def suspicion(neighbors: NDArray[np.int32], labels: Codes, opinion: Opinion | None = None) -> Suspicion:
    """Score each row by how far its best rival class leads its label. No label may be missing.

    A class's support is the mean of its share of the neighbors and the model's probability for it. Unlike the label's
    own support, the lead also orders the many rows with which no neighbor agrees.
    """
    k = neighbors.shape[1]
    everyone = ballots_of(neighbors, labels)
    # A class of three can fill only two places, so the strangers in the others say nothing against it.
    ballots = np.where(np.arange(k) < class_sizes(labels)[:, None] - 1, everyone, -1)

    candidates = np.column_stack([labels, ballots] if opinion is None else [labels, ballots, opinion.predictions])
    is_label = candidates == labels[:, None]
    support = tally(ballots, candidates) / k
    if opinion is not None:
        heard = (opinion.predictions >= 0) & np.isfinite(opinion.confidence + opinion.label_probability)
        belief = np.where(candidates == opinion.predictions[:, None], opinion.confidence[:, None], 0)
        belief = np.where(is_label, opinion.label_probability[:, None], belief)
        support[heard] = (support[heard] + belief[heard]) / 2

    lead = np.where(is_label, 0, support).max(axis=1) - support[:, 0]
    return Suspicion(
        score=np.clip((1 + lead) / 2, 0, 1),
        suggested=candidates[np.arange(len(labels)), support.argmax(axis=1)],
        agreement=np.sum(everyone == labels[:, None], axis=1) / np.maximum(1, np.sum(neighbors >= 0, axis=1)),
    )
