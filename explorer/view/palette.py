"""The colors of points, alike in the view, the static image and the plotly figure."""

import colorsys

import numpy as np
from numpy.typing import NDArray


def _rgb(colors: str) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex(colors), np.uint8).reshape(-1, 3)


CLASSES = _rgb("028af2 ecc818 ac350a 54e4ce 753fb8 fa847d 026e60 b2a7f4 998712 c956af")
"""Found by a search that keeps every pair apart in Oklab, also under protanopia, deuteranopia and tritanopia."""
RIGHT_AND_WRONG = _rgb("8fb8de d9480f")
CHANGES = _rgb("028af2 d9480f ecc818 c3c8cf")
"""Fixed, broken, changed and the same."""
RAMP = _rgb("46327e 3d4e8a 31688e 26828e 1f9e89 35b779 6ece58 b5de2b f5d91e")
"""Viridis, without the ends that vanish on a dark and on a white page."""
MISSING = _rgb("9a9a9a")[0]

_GOLDEN = 0.618_033_988_75
_DISTINCT = 1024


def category_colors(count: int, codes: NDArray[np.int32] | None = None) -> NDArray[np.uint8]:
    """A color for each of `count` categories. Those among `codes` get the most distinct ones."""
    absent = np.ones(count, bool)
    if codes is not None:
        absent[codes[codes >= 0]] = False
    places = np.argsort(np.argsort(absent, kind="stable"))
    more = [
        colorsys.hls_to_rgb(place * _GOLDEN % 1, (0.42, 0.56, 0.7)[place % 3], (0.75, 0.5)[place % 2])
        for place in range(len(CLASSES), min(count, _DISTINCT))
    ]
    colors = np.concatenate([CLASSES, (np.reshape(more, (-1, 3)) * 255).astype(np.uint8)])
    return colors[places % len(colors)]


def css(color: NDArray[np.uint8]) -> str:
    return f"#{color.tobytes().hex()}"
