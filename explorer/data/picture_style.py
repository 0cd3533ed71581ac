"""Giving a new picture or a drawing the form that the data's pictures have before they are transformed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from explorer.base.errors import DataError
from explorer.data.new_inputs import Drawing

_MEASURED_SIDE = 128
_DRAWN_SIDE = 256
_PLAIN = 24
"""By how many levels of 255 most of a border may differ from its median, and still be a plain background."""


class PictureStyle:
    """Size, colors and background, measured on some of the data's pictures."""

    def __init__(self, examples: Sequence[Image.Image]) -> None:
        self.size = examples[0].size
        self.one_size = all(example.size == self.size for example in examples)
        self.mode = "RGB" if examples[0].mode == "P" else examples[0].mode
        self._pixels = [_small(example) for example in examples]
        borders = np.concatenate([_border(pixels) for pixels in self._pixels])
        self.background = _plain_color(borders)
        """RGB, or None where the pictures have no one background, as photos do not."""

    def matched(self, picture: Image.Image, *, resize: bool, notes: list[str]) -> Image.Image:
        """Upright, opaque, in the data's mode and, with `resize`, of its size."""
        picture = ImageOps.exif_transpose(picture)
        if picture.mode != self.mode:
            picture = _eight_bits(picture)
        if picture.has_transparency_data and "A" not in self.mode:
            picture = self._opaque(picture.convert("RGBA"), notes)
        own = _plain_color(_border(_small(picture)))
        if own is not None and self.background is not None and abs(own.mean() - self.background.mean()) > 128:
            shades = ("light", "dark") if own.mean() > 127 else ("dark", "light")
            notes.append("A picture has a {} background, and the data's are {}. It may need inverting.".format(*shades))
        if resize and picture.size != self.size:
            notes.append("It was resized to the data's {} × {}.".format(*self.size))
            picture = picture.convert("RGB" if picture.mode in ("P", "1", "CMYK") else picture.mode)
            if own is None or picture.mode not in ("L", "RGB"):
                picture = ImageOps.fit(picture, self.size)
            else:  # Cropping would cut off a part of the one thing that it shows.
                picture = ImageOps.pad(picture.convert("RGB"), self.size, color=_color(own))
        return picture.convert(self.mode)

    def drawn(self, drawing: Drawing) -> Image.Image:
        """The strokes as the data has them: as large, thick and soft, in its ink and place, on its background."""
        strokes = [np.array(stroke, float).reshape(-1, 2) for stroke in drawing.strokes if len(stroke)]
        if not strokes or not all(np.isfinite(stroke).all() for stroke in strokes):
            raise DataError("the drawing is empty. Draw a stroke on the pad.")
        background = np.full(3, 255.0) if self.background is None else self.background
        measures = [found for pixels in self._pixels if (found := _measure_ink(pixels, background)) is not None]
        canvas = np.array(self.size) * _DRAWN_SIDE / max(self.size)
        if self.background is None or not measures:
            ink = np.full(3, 0 if background.mean() > 127 else 255)
            cover = _render([(stroke - 0.5) * canvas.min() + canvas / 2 for stroke in strokes], canvas, 8, 0)
        else:
            (wide, tall, x, y, thickness, softness), ink = np.split(np.median(measures, axis=0), [6])
            widest, tallest = np.quantile(measures, 0.9, axis=0)[:2]
            # Ink that is thicker than this is a filled shape, and no stroke.
            thickness = min(thickness, 0.22) * _DRAWN_SIDE
            room = np.minimum([widest, tallest], max(wide, tall)) * _DRAWN_SIDE - thickness
            points = np.concatenate(strokes)
            extent = np.maximum(np.ptp(points, axis=0), 1e-3)
            scale = np.minimum(room.max() / extent.max(), np.maximum(room, 1) / extent)
            strokes = [(stroke - points.min(axis=0) - extent / 2) * scale + canvas / 2 for stroke in strokes]
            mass = _center_of_mass(np.asarray(_render(strokes, canvas, thickness, 0), float))
            slack = np.maximum(canvas - extent * scale - thickness, 0) / 2
            shift = np.clip(np.array([x, y]) * _DRAWN_SIDE - mass, -slack, slack)
            cover = _render([stroke + shift for stroke in strokes], canvas, thickness, softness * _DRAWN_SIDE)
        inked, plain = (Image.new("RGB", self.size, _color(color)) for color in (ink, background))
        return Image.composite(inked, plain, cover.resize(self.size, Image.Resampling.BOX)).convert(self.mode)

    def _opaque(self, picture: Image.Image, notes: list[str]) -> Image.Image:
        alpha = picture.getchannel("A")
        if np.asarray(alpha).min() == 255:
            return picture.convert("RGB")
        color = np.full(3, 255.0) if self.background is None else self.background
        plain = Image.new("RGB", picture.size, _color(color))
        opaque = Image.composite(picture.convert("RGB"), plain, alpha)
        if np.abs(_small(opaque) - color).max() > 2 * _PLAIN or not np.asarray(alpha).any():
            notes.append(f"Transparent parts became {'white' if self.background is None else 'the background'}.")
            return opaque
        notes.append("The picture's ink has the color of the data's background, so it was given the opposite one.")
        return Image.composite(ImageOps.invert(plain), plain, alpha)


def _eight_bits(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16 bits to white."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    values = np.nan_to_num(np.asarray(picture, np.float32))
    white = next((top for top in (1, 255, 65535) if values.max() <= top), values.max())
    return Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))


def _small(picture: Image.Image) -> NDArray[np.float64]:
    small = _eight_bits(picture).convert("RGB")
    small.thumbnail((_MEASURED_SIDE, _MEASURED_SIDE))
    return np.asarray(small, float)


def _border(pixels: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _plain_color(border: NDArray[np.float64]) -> NDArray[np.float64] | None:
    color: NDArray[np.float64] = np.median(border, axis=0)
    return color if (np.abs(border - color).max(axis=1) <= _PLAIN).mean() > 0.6 else None


def _color(values: Sequence[float] | NDArray[np.float64]) -> tuple[int, ...]:
    return tuple(round(value) for value in values)


def _center_of_mass(ink: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array([(ink.sum(axis) @ (np.arange(ink.shape[1 - axis]) + 0.5)) / ink.sum() for axis in (0, 1)])


def _measure_ink(pixels: NDArray[np.float64], background: NDArray[np.float64]) -> list[float] | None:
    """Width, height, center, stroke thickness and blur, as shares of the longer side, and then the ink's color."""
    ink = np.abs(pixels - background).max(axis=2)
    if ink.max() <= _PLAIN or min(ink.shape) < 2:
        return None
    ink /= ink.max()
    down, across = np.nonzero(ink >= 0.5)
    padded = np.pad(ink, 1)
    steps = np.hypot(np.diff(padded, axis=0)[:, 1:], np.diff(padded, axis=1)[1:])
    # A stroke has two edges, and along each the steps sum to its length.
    thickness = 2 * ink.sum() / steps.sum()
    # An edge blurred by a Gaussian is this steep on average, and a pixel's own width accounts for some of it.
    blur = np.sqrt(max((steps.sum() / np.square(steps).sum()) ** 2 / (4 * np.pi) - 1 / 6, 0))
    sizes = np.array([np.ptp(across) + 1, np.ptp(down) + 1, *_center_of_mass(ink), thickness, blur]) / max(ink.shape)
    return [*sizes, *pixels[np.unravel_index(ink.argmax(), ink.shape)]]


def _render(
    strokes: Sequence[NDArray[np.float64]], canvas: NDArray[np.float64], thickness: float, blur: float
) -> Image.Image:
    cover = Image.new("L", (max(1, round(canvas[0])), max(1, round(canvas[1]))))
    pen = ImageDraw.Draw(cover)
    for stroke in strokes:
        pen.line(stroke.ravel().tolist(), 255, max(1, round(thickness)))
        for point in stroke:
            pen.ellipse([*(point - thickness / 2), *(point + thickness / 2)], 255)
    return cover.filter(ImageFilter.GaussianBlur(float(blur)))
