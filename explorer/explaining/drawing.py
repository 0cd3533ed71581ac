"""How a heat map's values are shown: over a picture, or as shaded pieces of text."""

import base64
import io
from collections.abc import Sequence
from html import escape

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

Floats = NDArray[np.float32]

FOR, AGAINST = (255, 86, 20), (30, 130, 255)
SMALL_SIDE = 64
"""Up to this size, single pixels of a picture mean something."""
_SMOOTHING = 1 / 28
_SHOWN_SIDE = 224
_SHOWN_FEATURES = 12


def scaled(maps: Sequence[Floats]) -> list[Floats]:
    """From -1 to 1, on one scale. Gradients flicker from one pixel to the next, so a picture's map is smoothed."""
    maps = [gaussian_filter(values, min(values.shape) * _SMOOTHING) if values.ndim == 2 else values for values in maps]
    top = max(float(np.abs(values).max(initial=0)) for values in maps)
    return [values / np.float32(top or 1) for values in maps]


def overlay(picture: Image.Image, strengths: Floats) -> Image.Image:
    """A photo must stay recognizable under its broad map, and a digit's few hot pixels must stand out."""
    grey, size = np.asarray(picture.convert("L"), np.float32)[..., None], np.abs(strengths)[..., None]
    large = max(picture.size) > SMALL_SIDE
    grey, weight = (0.8 * grey, 0.6 * size**1.5) if large else (0.5 * grey + 20, np.minimum(1.5 * size, 0.9))
    color = np.where(strengths[..., None] > 0, FOR, AGAINST)
    return Image.fromarray((grey * (1 - weight) + color * weight).astype(np.uint8))


def pieces(values: Floats, strengths: Floats, tokens: Sequence[str] | None) -> list[tuple[str, float]]:
    """The tokens with their strengths, or else a line for each of the weightiest features."""
    if tokens is not None:
        return list(zip(tokens, strengths.tolist(), strict=True))
    weightiest = np.argsort(-np.abs(strengths), kind="stable")[:_SHOWN_FEATURES]
    return [(f"feature {at}: {values[at]:+.3g}\n", float(strengths[at])) for at in weightiest]


def shaded(text: str, strength: float) -> str:
    red, green, blue = FOR if strength > 0 else AGAINST
    return f'<span style="background:rgba({red},{green},{blue},{0.8 * abs(strength):.2f})">{escape(text)}</span>'


def image_tag(image: Image.Image) -> str:
    scale = _SHOWN_SIDE / max(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    image.resize((width, height), Image.Resampling.NEAREST if scale > 1 else None).save(file := io.BytesIO(), "PNG")
    encoded = base64.b64encode(file.getvalue()).decode()
    return f'<img style="margin-right:4px" alt="" src="data:image/png;base64,{encoded}">'
