"""Rows cut to their leading principal axes. That can only shorten a distance, so it proves most pairs too far apart."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import ThreadPool, spans
from explorer.projection.rows import BLOCK, Floats

LEAD = 8
"""How many axes the tree's boxes have."""
PAIR_COST = 16
"""Costs count multiply-adds in a matrix product. Looking at a product's result costs this many more."""
MEASURE_COST = 8
"""Measuring one pair by itself waits on memory, and costs this many for each feature."""
_SAMPLE = 1024
_TRIALS = 32


@dataclass(frozen=True, eq=False)
class Sketch:
    """Centered rows along principal axes."""

    values: Floats
    center: Floats
    gain: float
    """What the centered rows are multiplied by. It is 1 unless most rows are tiny beside the largest."""
    rotated: Floats
    """Along all the axes that were found, and at least `LEAD`."""
    width: int
    """How many axes make the search cheapest. Where the spectrum is flat, that is every feature."""
    slack: Floats
    """Each row's part of a bound on the rounding error in a squared distance taken from the sketch."""

    def of(self, rows: NDArray[np.int32] | slice) -> Floats:
        """These rows' sketches, `width` long."""
        if self.width < len(self.center):
            return self.rotated[rows, : self.width]
        return _centered(self.values[rows], self.center, self.gain)


def make_sketch(values: Floats, k: int, pool: ThreadPool) -> Sketch:
    """Sketch rows for a search of `k` neighbors. `rotated` does not depend on `k`."""
    count, features = values.shape
    random = np.random.default_rng(0)
    sample = values[np.sort(random.permutation(count)[: min(_SAMPLE, max(64, 2**23 // features))])]
    # Unlike the mean, a median stays among the rows when one of them is huge.
    center = np.median(sample[:: -(-len(sample) // 63)], axis=0)
    typical = float(np.median(np.abs(sample - center).max(axis=1)))
    gain = 2.0 ** min(120, -math.frexp(typical)[1]) if typical < 1e-9 else 1.0
    sample = _centered(sample, center, gain)
    trials = sample[:: -(-len(sample) // _TRIALS)].copy()
    axes = _principal_axes(sample, random, pool)

    rotated = np.empty((count, axes.shape[1]), np.float32)
    lengths = np.empty(count, np.float32)
    squares = np.empty((count, len(trials)), np.float32)

    def rotate(span: slice) -> None:
        block = _centered(values[span], center, gain)
        rotated[span], lengths[span] = block @ axes, _squares(block)
        squares[span] = lengths[span, None] - 2 * (block @ trials.T)

    pool.each(rotate, spans(count, max(32, BLOCK // features)))
    radii = np.partition(squares.T, k, axis=1)[:, k] + _squares(trials)
    width = _cheapest_width(rotated, trials @ axes, radii, features, pool)
    if rotated.shape[1] < LEAD:
        rotated = np.pad(rotated, [(0, 0), (0, LEAD - rotated.shape[1])])
    return Sketch(values, center, gain, rotated, width, lengths * (1e-6 * (4 + features**0.5)) + 1e-33)


def _centered(rows: Floats, center: Floats, gain: float) -> Floats:
    if gain == 1:
        return rows - center
    # Clipping, like dropping axes, can only shorten a distance.
    return np.clip(rows - center, -(2**45) / gain, 2**45 / gain) * np.float32(gain)


def _squares(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows)


def _principal_axes(sample: Floats, random: np.random.Generator, pool: ThreadPool) -> Floats:
    """Orthonormal columns, roughly the sample's principal axes. Rougher ones make the search slower, never wrong."""
    from scipy.linalg import qr

    # Long rows are cut down so that no outlier claims the axes, and all are scaled so that no product overflows.
    lengths = np.sqrt(_squares(sample))
    sample /= np.maximum(lengths, 4 * np.median(lengths) or lengths.max() or 1)[:, None]
    sample -= sample.mean(axis=0)
    features = sample.shape[1]
    width = min(features, len(sample), int(np.clip(features // 4, 64, 256)), max(LEAD, 2**21 // features))
    axes = sample.T @ random.standard_normal((len(sample), width), np.float32)
    pool.check()
    axes = qr(axes, mode="economic", check_finite=False)[0]
    pool.check()
    axes = qr(sample.T @ (sample @ axes), mode="economic", check_finite=False)[0]
    pool.check()
    scores = (sample @ axes).astype(np.float64)
    return axes @ np.linalg.eigh(scores.T @ scores).eigenvectors[:, ::-1].astype(np.float32)


def _cheapest_width(rotated: Floats, trials: Floats, radii: Floats, features: int, pool: ThreadPool) -> int:
    """A wider sketch costs more for every pair, and leaves fewer pairs to measure in full. Trial rows tell how many."""
    stride = -(-len(rotated) // 20_000)
    rows = rotated[::stride]
    costs = {features: (features + PAIR_COST) * float(len(rows))}
    bounds = np.zeros((len(rows), len(trials)), np.float32)
    used = 0
    for width in (16, 32, 48, 64, 96, 128, 192, 256):
        if width > rotated.shape[1] or width >= features:
            break
        pool.check()
        more, trial = rows[:, used:width], trials[:, used:width]
        bounds += _squares(more)[:, None] + _squares(trial) - 2 * (more @ trial.T)
        survivors = np.count_nonzero(bounds <= radii) / len(trials)
        costs[width], used = (width + PAIR_COST) * len(rows) + 4 * survivors * MEASURE_COST * features, width
    return min(costs, key=costs.__getitem__)
