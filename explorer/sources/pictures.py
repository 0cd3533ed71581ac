"""Rows' pictures at full size: from their files, or else read from the data again. No model runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from PIL import Image

from explorer.base.errors import DataError
from explorer.data.thumbnails import ThumbnailMaker, was_reduced
from explorer.sources.source import Source

_DEEP_MODES = ("I", "I;16", "F")


@dataclass(frozen=True)
class Picture:
    row: int
    image: Image.Image | None
    """None where there is only the thumbnail. Then `note` says why, unless the thumbnail was not reduced."""
    origin: Literal["file", "data"] | None = None
    size: tuple[int, int] | None = None
    """The width and height of the original, which `image` may be reduced from."""
    note: str = ""


def path_of(source: Source, row: int) -> str | None:
    path = source.samples.table["path"].iloc[row] if source.samples.has("path") else None
    return path if isinstance(path, str) else None


def from_files(source: Source, rows: Iterable[int], longest: int) -> Iterator[Picture]:
    """Each row's picture, with no side over `longest`. Thread-safe."""
    for row in rows:
        path = path_of(source, row)
        if path is None or Path(path).suffix.lower() not in Image.registered_extensions():
            yield Picture(row, None)
            continue
        try:
            with Image.open(path) as file:
                size = file.size
                file.draft(None, (longest, longest))
                deep = file.mode in _DEEP_MODES
                image = ThumbnailMaker.fit([file]).full_size(file) if deep else file.convert("RGB")
        except (OSError, ValueError, Image.DecompressionBombError):
            yield Picture(row, None, note="Its file cannot be read here.")
        else:
            image.thumbnail((longest, longest))
            yield Picture(row, image, "file", size)


def data_has_more(source: Source) -> bool:
    """Whether the data's own pictures are larger than the thumbnails."""
    return source.thumbnails is not None and was_reduced(source.thumbnails.shape[1:3])


def from_data(source: Source, rows: Sequence[int], longest: int) -> Iterator[Picture]:
    """The same for rows in rising order, as the data gives them. For the main thread, as `Source.images` is."""
    done = 0
    try:
        for row, image in zip(rows, source.images(rows), strict=True):
            done += 1
            if image is None:
                yield Picture(row, None, note="The data no longer gives the picture that was captured.")
                continue
            size = image.size
            image.thumbnail((longest, longest))
            yield Picture(row, image, "data", size)
    except DataError as error:
        yield from (Picture(row, None, note=str(error)) for row in rows[done:])
