"""Inputs that are not in the data, as users have them, and what the model made of some."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from explorer.base.errors import DataError

InputKind = Literal["picture", "text", "other"]

# Pillow opens some others, such as EPS, by running a program on the file.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM")


class Text(str):
    """A sentence, which is never taken for a file's name."""


@dataclass(frozen=True)
class Drawing:
    strokes: Sequence[Sequence[Sequence[float]]]
    """Each stroke's (x, y) points, from 0 to 1 across and down the pad."""


@dataclass(frozen=True)
class InputResults:
    """What the model made of some new inputs."""

    rows: Mapping[str, NDArray[np.float32]]
    """Each layer's (inputs, features)."""
    predictions: pd.DataFrame
    """By input, with those of `prediction`, `prediction_name` and `confidence` that the sample table has."""
    picture: Image.Image | None
    """The first input as the model was given it, drawn as a thumbnail is."""
    notes: Sequence[str]
    """What was done to the inputs that the data set does not do, and what is doubtful about them."""


def open_picture(file: Any, name: str | None = None) -> Image.Image:
    """From a path, or from a file's bytes."""
    source = io.BytesIO(file) if isinstance(file, bytes) else Path(file).expanduser()
    name = name or ("the bytes" if isinstance(file, bytes) else os.fspath(file))
    try:
        with Image.open(source, formats=_FORMATS) as picture:
            picture.load()
            return picture
    except FileNotFoundError:
        raise DataError(f"there is no file {name!r:.200}. The data is pictures, so text is read as a path.") from None
    except IsADirectoryError:
        raise DataError(f"{name} is a folder. Pass its files, as in sorted(Path(folder).glob('*.png')).") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        why = "" if isinstance(error, Image.UnidentifiedImageError) else f" ({error})"
        raise DataError(f"cannot read {name} as a picture{why}. Give a PNG, JPEG, WebP, GIF, BMP or TIFF.") from None
