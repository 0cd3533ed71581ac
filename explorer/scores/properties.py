"""Simple properties of each item that a person would notice: of a picture's thumbnail, and of a text."""

import re

import numpy as np
from numpy.typing import NDArray

from explorer.base.hashing import digest
from explorer.base.progress import silent
from explorer.base.threads import thread_pool
from explorer.data.column_types import Coded, Measured
from explorer.data.thumbnails import are_charts
from explorer.projection.rows import row_blocks
from explorer.scores.memos import remember
from explorer.sources.source import Source
from explorer.store import Arrays

ADJECTIVES = {
    "brightness": ("dim", "bright"),
    "contrast": ("low-contrast", "high-contrast"),
    "sharpness": ("blurred", "sharp"),
    "size": ("small", "large"),
    "saturation": ("dull", "vivid"),
    "length": ("short", "long"),
}
"""For a low and a high value."""
_HUES = ["red", "yellow", "green", "cyan", "blue", "magenta", "grey"]
_LEAST_TINT = 0.06
_WORD = re.compile(r"\w+")


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def pictures_of(source: Source) -> NDArray[np.uint8] | None:
    """The thumbnails, unless they are charts of vectors."""
    return None if source.thumbnails is None or are_charts(source.thumbnails) else source.thumbnails


def item_properties(source: Source) -> dict[str, Coded | Measured]:
    """No edit changes them."""
    found: dict[str, Coded | Measured] = {}
    table = source.samples.table
    if (pictures := pictures_of(source)) is not None:
        memo = source.memo(source.default_layer)
        for name, values in remember(memo, "properties", (digest(pictures),), lambda: _measure_all(pictures)).items():
            found[name] = Coded(_HUES, values) if name == "color" else Measured(values)
    if "text" in table:
        found["length"] = Measured(table["text"].map(lambda text: len(words_of(text))).to_numpy(np.float32))
    return {name: found[name] for name in (*ADJECTIVES, "color") if name in found}


def _measure_all(pictures: NDArray[np.uint8]) -> Arrays:
    with thread_pool(silent) as pool:
        parts = pool.map(lambda span: measure(pictures[span]), row_blocks(len(pictures), pictures[0].size, 1 << 20))
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if np.isnan(found["size"]).mean() > 0.5:  # Photos have no plain background to tell an object from.
        del found["size"]
    return found


def measure(pictures: NDArray[np.uint8]) -> dict[str, NDArray[np.generic]]:
    """Of (items, height, width, 1 or 3), where black is 0 and white is 1."""
    planes = np.ascontiguousarray(np.moveaxis(pictures, 3, 0))
    grey = planes.sum(axis=0, dtype=np.uint16) / np.float32(255 * len(planes))
    contrast = grey.std(axis=(1, 2))
    steps = sum(np.square(np.diff(grey, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2)) / grey[0].size
    border = np.hstack([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]])
    background = np.median(border, axis=1)
    ink = np.abs(grey - background[:, None, None])
    faintest = np.maximum(0.15 * ink.max(axis=(1, 2)), 0.01)
    plain = (np.abs(border - background[:, None]) <= faintest[:, None] / 3).mean(axis=1) > 0.5
    found = {
        "brightness": grey.mean(axis=(1, 2)),
        "contrast": contrast,
        "sharpness": np.sqrt(steps) / np.maximum(contrast, 1e-3),
        "size": np.where(plain, (ink > faintest[:, None, None]).mean(axis=(1, 2)), np.nan),
    }
    if pictures.shape[3] == 1:
        return {name: values.astype(np.float32).round(3) for name, values in found.items()}
    found["saturation"] = (planes.max(axis=0) - planes.min(axis=0)).sum((1, 2), np.uint32) / (255 * grey[0].size)
    red, green, blue = mean = planes.sum((2, 3), np.uint32) / (255 * grey[0].size)
    hues = np.round(np.arctan2(np.sqrt(3) * (green - blue), 2 * red - green - blue) * 3 / np.pi) % 6
    tinted = np.ptp(mean, axis=0) > _LEAST_TINT * np.maximum(2 * mean.max(axis=0), 0.2)
    numbers = {name: values.astype(np.float32).round(3) for name, values in found.items()}
    return {**numbers, "color": np.where(tinted, hues, 6).astype(np.int32)}
