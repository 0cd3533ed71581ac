"""How far rows of numbers, such as a table's, are from being copies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import spans
from explorer.projection.isolated import ReportShare
from explorer.projection.rows import Floats
from explorer.scores.leaks.nearest_pairs import Candidates, nearest

_FEWEST_FEATURES = 16
"""With fewer, some rows lie far nearer each other than the rest by chance, so only equal ones count."""
_SKETCH = 32
_BLOCK = 256


def match(earlier: NDArray[Any], later: NDArray[Any], report: ReportShare) -> tuple[Candidates, Floats]:
    """Candidates, and their distances in units of that between two rows at random, with all features on one scale."""
    sample = _flat(earlier[:: max(1, len(earlier) // 2000)])
    center, spread = sample.mean(0), sample.std(0)
    if (features := np.count_nonzero(spread)) < _FEWEST_FEATURES:
        return np.full((len(later), 1), -1), np.ones((len(later), 1), np.float32)
    scale = np.where(spread > 0, spread, np.median(spread[spread > 0])) * np.float32(np.sqrt(2 * features))
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(center), _SKETCH)))[0].astype(np.float32)
    ours, theirs = (
        np.concatenate([(_flat(rows[span]) - center) / scale @ axes for span in spans(len(rows), _BLOCK)])
        for rows in (earlier, later)
    )
    found = nearest(ours, theirs[:, None], report)
    distances = np.empty(found.shape, np.float32)
    for span in spans(len(later), _BLOCK):
        for place, rows in enumerate(found[span].T):
            distances[span, place] = np.linalg.norm((_flat(earlier[rows]) - _flat(later[span])) / scale, axis=1)
    return found, distances


def _flat(rows: NDArray[Any]) -> Floats:
    return np.nan_to_num(rows.reshape(len(rows), -1).astype(np.float32), posinf=0, neginf=0)
