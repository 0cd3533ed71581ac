"""Labels and images that the user gives as arrays over the whole data set."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from explorer.base.errors import DataError
from explorer.data.file_names import Paths, as_paths, is_file_name
from explorer.data.metadata import check_count


def has_entries(values: Any) -> bool:
    """False for a single value, be it a string or an array of no dimensions."""
    return not isinstance(values, str) and hasattr(values, "__len__") and getattr(values, "ndim", 1) != 0


def check_given(option: str, values: Any, size: int | None) -> None:
    """Refuse what is neither a function nor an entry for each of `size` items."""
    if values is None or callable(values):
        return
    if isinstance(values, os.PathLike | dict) or not has_entries(values):
        raise DataError(f"{option}= cannot be a {type(values).__name__}. Pass an array, or a function of a batch.")
    if size is not None:
        check_count(f"{option}=", len(values), size)


def image_paths(images: Any) -> Paths | None:
    """The entries of `images=`, if they are all paths."""
    if images is None or callable(images) or getattr(images, "ndim", 1) != 1 or not len(images):
        return None
    return as_paths(images) if all(map(is_file_name, images)) else None


def take(images: Any, items: NDArray[np.int64]) -> Any:
    """These items' pictures. Paths of image files are opened, and other strings are left as text."""
    if items.max() >= len(images):
        raise DataError(f"images= has {len(images):,} entries, but the data has more items. Give one for each.")
    if hasattr(images, "iloc"):
        images = images.to_numpy()
    if getattr(images, "ndim", 1) > 1:
        return images[items]
    entries = [images[item] for item in items.tolist()]
    if isinstance(images[0], str | os.PathLike) and Path(images[0]).suffix.lower() in Image.registered_extensions():
        return [_open(path) for path in entries]
    return entries


def _open(path: str | os.PathLike[str]) -> Image.Image:
    try:
        with Image.open(path) as image:
            image.thumbnail((320, 320))
            return image.convert("RGB")
    except OSError as error:
        raise DataError(f"cannot open the image {path} ({error}). Check the paths in images=.") from error
