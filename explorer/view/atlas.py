"""Thumbnails as pages of tiles, so that the browser shows any row's picture without asking the kernel."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from explorer.data.thumbnails import was_reduced
from explorer.sources.source import Source

# A page this small decodes well within a frame, so a hover never needs all of them in memory.
_PAGE_SIDE = 448
# Too many pixels to keep decoded mean a decode for each hover. A file takes large pages anyway, which pack tighter.
_SMALL_PAGE_SIDE, _KEPT_PIXELS = 160, 16_000_000
MOST_SENT_AHEAD = 1_000_000_000
"""In bytes before compression, which makes them five to ten times fewer."""
_PART_BYTES = 16 << 20
_LOSSLESS_BYTES = {"live": 16 << 20, "file": 2 << 20}
_LOSSLESS_TILE = 16 * 16
_ENCODINGS: dict[str, dict[str, Any]] = {
    "png": {"compress_level": 4},
    # JPEG encodes ten times faster, and WebP takes half the room.
    "jpeg": {"quality": 88},
    "webp": {"quality": 75, "method": 2},
}


@dataclass(frozen=True)
class Atlas:
    """Tiles fill a page row by row. Pages travel in parts, so that a large set arrives bit by bit."""

    width: int
    height: int
    across: int
    per_page: int
    pages: int
    per_part: int
    format: str
    reduced: bool
    """Whether the data's own pictures may be larger than the tiles."""
    on_demand: bool
    """Whether the browser asks the kernel for each page that it needs. Then there are no parts."""

    @classmethod
    def of(cls, thumbnails: NDArray[np.uint8], *, for_file: bool) -> "Atlas":
        rows, height, width, channels = thumbnails.shape
        side = _PAGE_SIDE if for_file or rows * height * width <= _KEPT_PIXELS else _SMALL_PAGE_SIDE
        across = max(1, side // width)
        per_page = across * max(1, side // height)
        per_part = max(1, _PART_BYTES // (per_page * height * width * channels))
        # In a tiny tile each pixel is shown as a large square, and so would be each error.
        lossless = (
            thumbnails.size <= _LOSSLESS_BYTES["file" if for_file else "live"] or height * width <= _LOSSLESS_TILE
        )
        format = "png" if lossless else "webp" if for_file else "jpeg"
        pages = math.ceil(rows / per_page)
        on_demand = not for_file and thumbnails.size > MOST_SENT_AHEAD
        return cls(width, height, across, per_page, pages, per_part, format, was_reduced((height, width)), on_demand)

    @property
    def parts(self) -> int:
        return 0 if self.on_demand else math.ceil(self.pages / self.per_part)

    def pages_of(self, part: int) -> range:
        return range(part * self.per_part, min(self.pages, (part + 1) * self.per_part))

    def encode(self, thumbnails: NDArray[np.uint8], page: int) -> bytes:
        tiles = thumbnails[page * self.per_page : (page + 1) * self.per_page]
        down = math.ceil(len(tiles) / self.across)
        grid = np.zeros((down * self.across, *tiles.shape[1:]), np.uint8)
        grid[: len(tiles)] = tiles
        sheet = grid.reshape(down, self.across, self.height, self.width, -1).swapaxes(1, 2)
        sheet = sheet.reshape(down * self.height, self.across * self.width, -1)
        file = io.BytesIO()
        image = Image.fromarray(sheet[..., 0] if sheet.shape[2] == 1 else sheet)
        image.save(file, self.format, **_ENCODINGS[self.format])
        return file.getvalue()


def pictures_of(source: Source) -> NDArray[np.uint8] | None:
    """What the atlas holds: a picture for each row, or for each item if the rows are its tokens or patches."""
    return source.thumbnails if (items := source.samples.tokens) is None else items.pictures
