"""A static image of a layout, for wherever the widget cannot be shown."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from explorer.view import palette
from explorer.view.aligner import fit
from explorer.view.columns import Categories, Column

_WIDTH, _HEIGHT, _LEGEND, _MARGIN, _LINE = 760, 480, 170, 36, 20
_OVERSAMPLING = 2
_MOST_NAMES = 20
_INK = "#24292f"


def static_image(coordinates: NDArray[np.float32], column: Column | None, title: str, color: str) -> dict[str, str]:
    """A PNG of the first two axes with a legend, and its title, by MIME type."""
    colors, legend = _paint(column, len(coordinates))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(coordinates[:, 0])))
    points = fit(coordinates[rows, :2])
    room = np.array([_WIDTH - _LEGEND, _HEIGHT]) / 2
    scale = np.min((room - _MARGIN) / np.maximum(np.abs(points).max(axis=0), 1e-6))
    x, y = ((room + points * [scale, -scale]) * _OVERSAMPLING).astype(int).T
    reach = int(np.clip(300 / np.sqrt(len(rows)), 1, 7))
    dot = np.argwhere(np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) <= reach + 0.3) - reach
    pixels = np.full((_HEIGHT * _OVERSAMPLING, _WIDTH * _OVERSAMPLING, 3), 255, np.uint8)
    pixels[y[:, None] + dot[:, 0], x[:, None] + dot[:, 1]] = colors[rows, None]

    image = Image.fromarray(pixels).reduce(_OVERSAMPLING)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    draw.text((12, 8), _line(title, 100), _INK, font)
    left = _WIDTH - _LEGEND
    draw.text((left, _MARGIN - 4), _line(color, 24) if legend else "", _INK, font)
    for place, (name, swatch) in enumerate(legend, 1):
        top = _MARGIN + place * _LINE
        if swatch is not None:
            draw.ellipse((left, top + 3, left + 10, top + 13), palette.css(swatch))
        draw.text((left + 18, top), _line(name, 22), _INK, font)
    file = io.BytesIO()
    image.save(file, "png")
    return {"text/plain": title, "image/png": base64.b64encode(file.getvalue()).decode()}


def _paint(column: Column | None, count: int) -> tuple[NDArray[np.uint8], list[tuple[str, NDArray[np.uint8] | None]]]:
    """Each row's color, and the legend's lines."""
    if column is None:
        return np.tile(palette.CLASSES[0], (count, 1)), []
    legend: list[tuple[str, NDArray[np.uint8] | None]]
    if isinstance(column, Categories):
        codes, table = column.codes, column.colors
        present = np.unique(codes[codes >= 0])
        legend = [(column.names[code], table[code]) for code in present[:_MOST_NAMES]]
        if len(present) > _MOST_NAMES:
            legend[-1] = (f"and {len(present) - _MOST_NAMES + 1:,} more", None)
    else:
        known, table = np.isfinite(column.values), palette.RAMP
        values = column.values[known].astype(float)
        steps = np.unique(np.linspace(values.min(), values.max(), len(table))) if known.any() else np.zeros(0)
        codes = np.full(count, -1, np.int32)
        codes[known] = np.searchsorted((steps[1:] + steps[:-1]) / 2, values)
        names = [str(np.datetime64(int(step), "ms"))[:16] if column.dates else f"{step:.3g}" for step in steps]
        legend = list(zip(names, table, strict=False))[::-1]
    if (codes < 0).any():
        legend.append(("missing", palette.MISSING))
    return np.vstack([table, palette.MISSING])[codes], legend


def _line(text: str, most: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"
