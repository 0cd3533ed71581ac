"""How far texts are from being copies: by the pieces of five characters that they share, found through MinHash."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import spans
from explorer.projection.isolated import ReportShare
from explorer.projection.rows import Floats
from explorer.scores.leaks.nearest_pairs import Candidates, best_distinct

_PIECE = 5
_BANDS, _HASHES_A_BAND = 24, 3
"""Texts meet if they agree in all hashes of any band: 997 times in 1,000 at a Jaccard similarity of 0.6."""
_MET_A_BAND = 3
_BLOCK = 512


def match(earlier: Sequence[str], later: Sequence[str], report: ReportShare) -> tuple[Candidates, Floats]:
    """Candidates, and one minus the Jaccard similarity of each."""
    ours = _signatures(earlier, lambda done: report(0.6 * done))
    theirs = _signatures(later, lambda done: report(0.6 + 0.2 * done))
    met = []
    for band in spans(ours.shape[1], _HASHES_A_BAND):
        # Texts of one template fill a bucket. Sorting by the other hashes too brings the most alike together in it.
        keys, wanted = (_sort_keys(np.roll(each, -band.start, 1)) for each in (ours, theirs))
        order = np.argsort(keys)
        places = np.searchsorted(keys[order], wanted)[:, None] + np.arange(_MET_A_BAND) - _MET_A_BAND // 2
        met.append(order[np.clip(places, 0, len(order) - 1)])
    rows = np.hstack(met)
    found, distances = [], []
    for span in spans(len(later), _BLOCK):
        report(0.8 + 0.2 * span.start / len(later))
        found.append(best_distinct(rows[span], (ours[rows[span]] != theirs[span, None]).mean(2)))
        for text, others in zip(later[span], found[-1], strict=True):
            own = _pieces(text)
            distances.append([1 - _jaccard(own, _pieces(earlier[other])) for other in others])
    return np.concatenate(found), np.array(distances, np.float32)


def _pieces(text: str) -> NDArray[np.uint32]:
    """Hashes of the text's pieces. Case, accents' encoding, spacing and punctuation do not count."""
    words = re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())
    plain = f" {' '.join(words) or text} ".ljust(_PIECE)
    points = np.frombuffer(plain.encode("utf-32-le", "replace"), np.uint32)
    return np.unique(np.convolve(points, np.uint32(0x9E3779B1) ** np.arange(1, _PIECE + 1, dtype=np.uint32), "valid"))


def _jaccard(ours: NDArray[np.uint32], theirs: NDArray[np.uint32]) -> float:
    shared = len(np.intersect1d(ours, theirs, assume_unique=True))
    return shared / (len(ours) + len(theirs) - shared)


def _signatures(texts: Sequence[str], report: ReportShare) -> NDArray[np.uint32]:
    """For each of many hash functions, the least hash of each text's pieces."""
    factors = np.random.default_rng(0).integers(1 << 32, size=_BANDS * _HASHES_A_BAND, dtype=np.uint32) | np.uint32(1)
    signatures = np.empty((len(texts), len(factors)), np.uint32)
    for span in spans(len(texts), _BLOCK):
        report(span.start / len(texts))
        pieces = [_pieces(text) for text in texts[span]]
        hashes, starts = np.concatenate(pieces), np.cumsum([0, *map(len, pieces[:-1])])
        hashes ^= hashes >> 15
        for column, factor in enumerate(factors):
            signatures[span, column] = np.minimum.reduceat(hashes * factor, starts)
    return signatures


def _sort_keys(signatures: NDArray[np.uint32]) -> NDArray[Any]:
    leading = np.ascontiguousarray(signatures[:, : 4 * _HASHES_A_BAND])
    return leading.view(f"S{leading.shape[1] * leading.itemsize}")[:, 0]
