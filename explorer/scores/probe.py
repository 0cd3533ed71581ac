"""A linear probe: logistic regression on standardized features, scored on rows that it has not seen."""

import numpy as np
from numpy.typing import NDArray

from explorer.base.progress import Progress, silent
from explorer.base.threads import ThreadPool, thread_pool
from explorer.projection.rows import Floats, RowNumbers, row_blocks
from explorer.scores.logistic import fit_logistic
from explorer.scores.units import Units, measure_units
from explorer.scores.votes import Codes

MAX_FEATURES = 4096
_MAX_WEIGHTS = 1 << 22
_HELD_OUT = 0.2


def held_out(labels: Codes) -> NDArray[np.bool_]:
    """A seeded fifth of each class, and at least one row of any class that has two."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    quotas = np.where(sizes > 1, np.maximum(1, np.round(_HELD_OUT * sizes)), 0)
    test = np.empty(len(labels), bool)
    test[by_class] = np.arange(len(labels)) < (np.cumsum(sizes) - sizes + quotas)[labels[by_class]]
    return test


def feature_limit(labels: Codes) -> int:
    """The most features that a probe for these classes takes as they are."""
    return min(MAX_FEATURES, _MAX_WEIGHTS // len(np.unique(labels)))


def probe_accuracy(points: Floats, rows: RowNumbers, labels: Codes, progress: Progress = silent) -> float:
    """The probe's accuracy on the held-out part of `rows`, which are finite and have `labels`. NaN if too few."""
    test = held_out(labels)
    if not test.any():
        return np.nan
    codes = np.unique(labels, return_inverse=True)[1]
    units, limit = measure_units(points, rows[~test]), feature_limit(labels)
    with thread_pool(progress) as pool:
        weights = fit_logistic(_features(points, rows[~test], units, limit, pool), codes[~test], pool)
        guesses = (_features(points, rows[test], units, limit, pool) @ weights.T).argmax(axis=1)
    return float(np.mean(guesses == codes[test]))


def _features(points: Floats, rows: RowNumbers, units: Units, limit: int, pool: ThreadPool) -> Floats:
    """Standardized units, and a column of ones. More than `limit` are summed with random signs into that many."""
    width = points.shape[1]
    scale = np.divide(1, units.deviation, out=np.zeros(width), where=~units.dead & (units.deviation > 0))
    if width > limit:
        scale *= np.random.default_rng(0).choice([-1, 1], width)
    features = np.zeros((len(rows), min(width, limit) + 1), np.float32)
    features[:, -1] = 1

    def fill(span: slice) -> None:
        block = points[rows[span]] - units.mean
        block *= scale
        # A held-out row can lie any number of deviations away, more than float32 holds.
        np.clip(block, -1e6, 1e6, out=block)
        for start in range(0, width, limit):
            part = block[:, start : start + limit]
            features[span, : part.shape[1]] += part

    pool.each(fill, row_blocks(len(rows), width))
    return features
