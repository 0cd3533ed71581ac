"""The mean of several rows' heat maps."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from explorer.base.errors import DataError
from explorer.explaining.explanation import Explanation

_WORDS = 40


def mean_of(parts: Sequence[Explanation], target: str) -> Explanation:
    """Pictures are brought to the first one's size. Texts give their weightiest words, each by its mean in a text."""
    first = parts[0]
    notes = Counter(part.note for part in parts if part.note)
    whole = dataclasses.replace(
        first,
        method=" and ".join(dict.fromkeys(part.method for part in parts)),
        target=target,
        rows=tuple(row for part in parts for row in part.rows),
        note=f"{notes.total()} of the maps have a note, such as: {notes.most_common(1)[0][0]}" if notes else "",
    )
    if first.tokens is not None:
        totals: dict[str, float] = defaultdict(float)
        for part in parts:
            for token, value in zip(part.tokens or (), part.values.tolist(), strict=True):
                totals[token.strip()] += value / len(parts)
        weightiest = sorted(filter(None, totals), key=lambda word: -abs(totals[word]))[:_WORDS]
        words = sorted(weightiest, key=lambda word: -totals[word])
        values = np.array([totals[word] for word in words], np.float32)
        return dataclasses.replace(whole, values=values, tokens=tuple(f"{word} " for word in words))
    if first.picture is None:
        if len({part.values.shape for part in parts}) > 1:
            raise DataError("these rows differ in length, so their maps have no mean. Explain one at a time.")
        return dataclasses.replace(whole, values=_mean([part.values for part in parts]))
    size, mode = first.picture.size, first.picture.mode
    pictures = [np.asarray(part.picture.convert(mode).resize(size)) for part in parts if part.picture]
    maps = [np.asarray(Image.fromarray(part.values).resize(size, Image.Resampling.BILINEAR)) for part in parts]
    picture = Image.fromarray(_mean(pictures).round().astype(np.uint8))
    return dataclasses.replace(whole, values=_mean(maps), picture=picture)


def _mean(arrays: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
    return np.asarray(np.mean(arrays, axis=0), np.float32)
