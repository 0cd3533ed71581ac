"""Small pictures of the inputs: images with their normalization undone, and bar charts of other vectors."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from explorer.base.errors import DataError
from explorer.data.labels import as_array

Normalization = tuple[Sequence[float], Sequence[float]]
"""The mean and the standard deviation of each channel."""

_AREA = 80 * 80
_BARS = 32
_INK, _GROUND = 235, 30
_USUAL: tuple[Normalization, ...] = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),  # CLIP
    ((0.5,), (0.5,)),
)


@dataclass(frozen=True)
class ThumbnailMaker:
    """Draws every batch on one scale and at one size, both chosen from a sample of the data."""

    shape: tuple[int, int, int]
    black: NDArray[np.float32]
    white: NDArray[np.float32]
    bars: bool = False

    @classmethod
    def fit(cls, sample: Any, normalization: Normalization | None = None) -> "ThumbnailMaker":
        groups = _groups(sample)
        images = [as_images(group) for group in groups]
        if images[0] is None:
            values = np.concatenate([_finite(_bars(group)) for group in groups])
            low, high = min(0.0, values.min()), max(0.0, values.max())
            return cls(
                (_BARS, _BARS, 1),
                np.full(1, low, np.float32),
                np.full(1, high if high > low else 1, np.float32),
                bars=True,
            )
        found = [group for group in images if group is not None]
        channels = max(group.shape[3] for group in found)
        height, width = found[0].shape[1:3]
        scale = min(1.0, math.sqrt(_AREA / (height * width)))
        black, white = _scale([np.broadcast_to(g, (*g.shape[:3], channels)) for g in found], normalization)
        return cls((max(1, round(height * scale)), max(1, round(width * scale)), channels), black, white)

    def paint(self, batch: Any) -> NDArray[np.uint8]:
        """(rows, height, width, channels)."""
        return np.concatenate([self._chart(g) if self.bars else self._picture(g) for g in _groups(batch)])

    def full_size(self, picture: Any) -> Image.Image:
        """One picture on the thumbnails' scale, at its own size."""
        return to_image(self._pixels(_one_picture(picture)[None])[0])

    def original(self, picture: Any, thumbnail: NDArray[np.uint8]) -> Image.Image | None:
        """The picture at its own size, or None if it is not the one that the thumbnail was made of."""
        again = self.paint([picture])[0]
        same = again.shape == thumbnail.shape and np.abs(again.astype(int) - thumbnail).max() <= 2
        return self.full_size(picture) if same else None

    def _picture(self, group: NDArray[Any]) -> NDArray[np.uint8]:
        pixels = self._pixels(group)
        return pixels if pixels.shape[1:] == self.shape else np.stack([self._fit_tile(image) for image in pixels])

    def _pixels(self, group: NDArray[Any]) -> NDArray[np.uint8]:
        images = as_images(group)
        if images is None:
            raise DataError(f"an item of shape {group.shape[1:]} is no image, unlike the others. Pass images=.")
        if images.shape[3] > self.shape[2]:
            images = images.mean(3, keepdims=True)
        levels = (images - self.black) * (255 / (self.white - self.black)) + np.float32(0.5)
        pixels: NDArray[np.uint8] = np.fmin(np.fmax(levels, 0, out=levels), 255, out=levels).astype(np.uint8)
        return pixels

    def size_in_tile(self, size: Sequence[int]) -> tuple[int, int]:
        """The height and width that a picture of this size is drawn at."""
        height, width, _ = self.shape
        scale = min(height / (size[0] - 0.5), width / (size[1] - 0.5))
        tall, wide = (min(side, max(1, round(own * scale))) for side, own in zip((height, width), size, strict=False))
        only_rounding = abs(tall - height) <= 1 and width - wide <= max(1, width / height)
        return (height, width) if only_rounding else (tall, wide)

    def _fit_tile(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        (height, width, channels), (tall, wide) = self.shape, self.size_in_tile(pixels.shape)
        small = to_image(pixels).resize((wide, tall), Image.Resampling.BILINEAR)
        tile = np.zeros(self.shape, np.uint8)
        top, left = (height - tall) // 2, (width - wide) // 2
        tile[top : top + tall, left : left + wide] = np.asarray(small).reshape(tall, wide, channels)
        return tile

    def _chart(self, group: NDArray[Any]) -> NDArray[np.uint8]:
        span = (self.white - self.black) / (_BARS - 1)
        tops = np.round((np.nan_to_num(_bars(group)) - self.black) / span)[:, None, :]
        zero = np.round(-self.black / span)
        heights = np.arange(_BARS)[::-1, None]
        inked = (heights >= np.minimum(tops, zero)) & (heights <= np.maximum(tops, zero))
        return np.where(inked, _INK, _GROUND).astype(np.uint8)[..., None]


def was_reduced(shape: Sequence[int]) -> bool:
    """Whether thumbnails of this height and width are as large as any get, so that their originals may be larger."""
    return (shape[0] + 0.5) * (shape[1] + 0.5) >= _AREA


def are_charts(thumbnails: NDArray[np.uint8]) -> bool:
    """Whether these are bar charts of vectors, and not pictures."""
    return thumbnails.shape[1:] == (_BARS, _BARS, 1) and bool(np.isin(thumbnails[:64], (_INK, _GROUND)).all())


def to_image(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(np.array(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def text_card(text: str) -> Image.Image:
    """A picture for a row that has none."""
    card = Image.new("L", (240, 120), 255)
    ImageDraw.Draw(card).multiline_text((6, 6), textwrap.fill(text, 40, max_lines=7, placeholder=" ..."), fill=0)
    return card


def _groups(batch: Any) -> list[NDArray[Any]]:
    """A batch as one array, or as an array for each picture where it is a list, whose sizes may differ."""
    if not isinstance(batch, list | tuple) and getattr(batch, "dtype", None) != np.dtype(object):
        return [as_array(batch)]
    return [_one_picture(item)[None] for item in batch]


def _one_picture(item: Any) -> NDArray[Any]:
    if isinstance(item, Image.Image):
        return np.asarray(item if item.mode in ("L", "RGB", "F", "I", "I;16") else item.convert("RGB"))
    return as_array(item) if hasattr(item, "shape") else np.asarray(item)


def as_images(group: NDArray[Any]) -> NDArray[Any] | None:
    """(rows, height, width, 1 or 3), or None if the items are not pictures."""
    if group.dtype.kind not in "biuf":
        raise DataError(f"cannot draw values of type {group.dtype}. Pass images= an array of pictures.")
    while group.ndim > 4:  # Clips, volumes and crops show their middle slice.
        axis = 2 if group.shape[1] in (1, 3) else 1
        group = group.take(group.shape[axis] // 2, axis)
    if group.ndim == 3 and 1 in group.shape[1:]:
        group = group.reshape(len(group), -1)
    if group.ndim == 2:
        for channels in (1, 3):
            side = math.isqrt(group.shape[1] // channels)
            if side >= (8 if channels == 1 else 28) and channels * side * side == group.shape[1]:
                group = group.reshape(-1, channels, side, side)
                break
    if group.ndim == 3:
        group = group[:, None]
    if group.ndim != 4:
        return None
    first, last = group.shape[1], group.shape[3]
    if first in (1, 3) or last not in (1, 3, 4) or first == last:
        group = group.transpose(0, 2, 3, 1)
    group = group[..., :3] if group.shape[3] in (3, 4) else group[..., :1]
    return group if group.dtype == np.uint8 else group.astype(np.float32, copy=False)


def _bars(group: NDArray[Any]) -> NDArray[np.float32]:
    values = group.reshape(len(group), -1).astype(np.float32)
    return values[:, np.arange(_BARS) * values.shape[1] // _BARS]


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    kept = values[np.isfinite(values)]
    return kept if kept.size else np.zeros(1, np.float32)


def _scale(groups: list[NDArray[Any]], stated: Normalization | None) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The values that stand for black and white in each channel."""
    channels = groups[0].shape[3]
    values = [np.concatenate([_finite(group[..., channel]) for group in groups]) for channel in range(channels)]
    low, high = np.array([(v.min(), v.max()) for v in values], np.float32).T

    def ends(normalization: Normalization) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None:
        mean, deviation = (np.asarray(part, np.float32).reshape(-1) for part in normalization)
        if not {len(mean), len(deviation)} <= {1, channels}:
            return None
        black, white = (np.broadcast_to((end - mean) / deviation, channels) for end in (0, 1))
        slack = (white - black) * 0.02
        return (black, white) if (low >= black - slack).all() and (high <= white + slack).all() else None

    if known := (stated and ends(stated)) or (groups[0].dtype != np.uint8 and ends(((0,), (1,)))):
        return known
    if low.min() >= 0:
        top = 255 if 64 < high.max() <= 255 or (channels == 3 and groups[0].dtype == np.uint8) else max(high.max(), 1)
        return np.zeros(channels, np.float32), np.full(channels, top, np.float32)
    if channels == 3 and (usual := [found for normalization in _USUAL if (found := ends(normalization))]):
        black, white = min(usual, key=lambda pair: float(abs(pair[0] - low).min() + abs(pair[1] - high).min()))
        if ((high - low) / (white - black)).max() > 0.6:
            return black, white
    return low, np.where(high > low, high, low + 1)
