"""Exact medians without sorting, and even samples for tensors that are too large for those."""

import math

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating]

# Up to here a sort is as quick as the calls that would avoid it.
_SORTED = 2**13


def median(values: Values) -> float:
    """The lower of the two middle values, as `torch.median` gives. All must be finite."""
    rank = (len(values) - 1) // 2
    found = _select(values, rank) if len(values) > _SORTED else None
    return float(np.sort(values)[rank] if found is None else found)


def stride(length: int, most: int) -> int:
    """A step that leaves at most `most` values and shares no factor with any dimension, so it meets every unit."""
    step = math.ceil(length / most)
    while math.gcd(step, length) > 1:
        step += 1
    return step


def thin(sample: Values, size: int) -> Values:
    """At most `size` values, at even ranks."""
    if len(sample) <= size:
        return sample
    return np.sort(sample)[((np.arange(size) + 0.5) * len(sample) / size).astype(np.intp)]


def _select(values: Values, rank: int) -> np.floating | None:
    """The value of a rank near the middle, or None if a sample misleads.

    The sample gives a guess, and one comparison the guess's true rank. That tells how far to go and which way, so a
    second comparison can rule out nearly all the values. Those that equal the far edge, or a guess that is common, are
    only counted: a ReLU leaves half of a tensor equal.
    """
    scouts = values[:: stride(len(values), 4 * math.isqrt(len(values)))].copy()
    scouts.sort()
    middle, doubt, density = len(scouts) // 2, math.isqrt(len(scouts)), len(scouts) / len(values)
    # Weights and gradients are mostly centered better than a sample can tell.
    guess = values.dtype.type(0) if scouts[middle - doubt] <= 0 <= scouts[middle + doubt] else scouts[middle]
    first, last = int(scouts.searchsorted(guess)), int(scouts.searchsorted(guess, "right"))
    below = values < guess
    smaller = int(np.count_nonzero(below))
    if smaller <= rank and last - first > 1:
        smaller = int(np.count_nonzero(np.less_equal(values, guess, out=below)))
        if smaller > rank:
            return guess
    if smaller > rank:
        edge = scouts[max(0, first - _reach((smaller - rank) * density))]
        between = values.take(np.greater(below, values <= edge, out=below).nonzero()[0])
        place = rank - smaller + len(between)
        if place < 0:
            return edge if np.count_nonzero(values < edge) <= rank else None
    else:
        edge = scouts[min(last + _reach((rank - smaller) * density), len(scouts) - 1)]
        between = values.take(np.greater(values < edge, below, out=below).nonzero()[0])
        place = rank - smaller
        if place >= len(between):
            return edge if np.count_nonzero(values <= edge) > rank else None
    between.sort()
    return between[place]


def _reach(expected: float) -> int:
    """How many scouts to pass, if `expected` of them should lie between the guess and the median."""
    return int(expected + 3 * math.sqrt(expected)) + 5
