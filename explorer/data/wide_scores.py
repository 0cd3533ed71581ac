"""The few numbers that stand in for a row of scores, where a head has too many classes to keep them all."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

WIDEST_KEPT = 25_000


@dataclass(frozen=True)
class WideScores:
    """`figures` has a row from `summarize_scores` for each item."""

    figures: NDArray[np.float64]
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.figures), self.width

    def read(self, codes: NDArray[np.int32]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each row's best output, and the log-probabilities of that and of the output in `codes`."""
        best, top, log_sum, code, at_code, sums_to_one = self.figures.T
        at_code = np.where((code == codes) & (codes >= 0), at_code, np.nan)
        if sums_to_one.all():
            return best, np.log(np.maximum(top, 1e-45)), np.log(np.maximum(at_code, 1e-45))
        return best, top - log_sum, at_code - log_sum


def as_outputs(stored: NDArray[Any], width: int) -> NDArray[np.float32] | WideScores:
    """What a pass stored of a head with `width` outputs."""
    return stored if width <= WIDEST_KEPT else WideScores(stored, width)


def summarize_scores(scores: NDArray[np.float32], codes: NDArray[np.int32]) -> NDArray[np.float64]:
    """`codes` has the output that each row's label stands for, or -1."""
    top = scores.max(1)
    with np.errstate(all="ignore"):
        log_sum = top + np.log(np.exp(scores - top[:, None]).sum(1, dtype=np.float64))
        sums_to_one = (scores.min(1) >= 0) & (abs(scores.sum(1) - 1) <= 1e-2)
    best = np.where(np.isnan(log_sum), -1, scores.argmax(1))
    return np.stack([best, top, log_sum, codes, scores[np.arange(len(scores)), codes], sums_to_one], 1)
