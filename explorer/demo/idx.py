"""Find and read images and labels in the IDX format of MNIST and its relatives."""

import gzip
import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# Unpacking tools write train-images.idx3-ubyte, and a browser's second download is train-images-idx3-ubyte (1).gz.
_NAME = re.compile(
    r"(?P<split>(?!\.).*?)[-._ ]*(?P<kind>image|label)s?(?:[-._ ]*(?:idx\d?|u?byte|int|\(\d+\)|copy|gz))*",
    re.IGNORECASE,
)
# Deep enough for torchvision's ROOT/MNIST/raw/FILE.
_DEPTH = 3


@dataclass(frozen=True)
class LabelledImages:
    """One file of images with its file of labels."""

    images: NDArray[np.uint8]
    labels: NDArray[np.int64]


def read_splits(folder: Path) -> list[LabelledImages]:
    """The one split in a folder, or its training and test splits, in that order."""
    files = _find(folder)
    names = sorted({name for name, _ in files}, key=lambda name: "train" not in name)
    if not names:
        raise DataError(
            f"{folder} holds no IDX files. Expected a pair such as t10k-images-idx3-ubyte and "
            "t10k-labels-idx1-ubyte, gzipped or not."
        )
    if len(names) > 1 and [re.sub("t10k|test", "train", name) for name in names] != [names[0]] * 2:
        raise DataError(
            f"{folder} holds several data sets ({', '.join(names)}). Put one's files in a folder of their own."
        )
    splits = [_read_split(files.get((name, "image"), []), files.get((name, "label"), [])) for name in names]
    if len({split.images.shape[1:] for split in splits}) > 1:
        raise DataError(f"The training and test images in {folder} differ in size. Keep one data set in a folder.")
    return splits


def read_idx(path: Path) -> NDArray[Any]:
    """The array in an IDX file. The content says whether it is gzipped: browsers unpack a file and keep its name."""
    try:
        content = path.read_bytes()
        while content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {error}. Download or copy it again.") from error
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES or not content[3]:
        raise DataError(f"{path} is not an IDX file: it starts with {content[:24]!r}. Download or copy it again.")
    dtype, start = np.dtype(_TYPES[content[2]]), 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4)]
    expected = start + math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise DataError(
            f"{path} holds {len(content):,} bytes, but its header promises {expected:,}. Download or copy it again."
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape)


def _find(folder: Path) -> dict[tuple[str, str], list[Path]]:
    """Paths by split name and kind, from the shallowest level that has any."""
    files: dict[tuple[str, str], list[Path]] = {}
    for depth in range(_DEPTH):
        for path in sorted(folder.glob("*/" * depth + "*")):
            if (match := _NAME.fullmatch(path.name)) and path.is_file():
                split = re.sub("[._ ]", "-", match["split"].lower())
                files.setdefault((split, match["kind"].lower()), []).append(path)
        if files:
            break
    return files


def _read_split(image_files: list[Path], label_files: list[Path]) -> LabelledImages:
    if not image_files or not label_files:
        found, missing = (image_files[0], "labels") if image_files else (label_files[0], "images")
        raise DataError(f"{found} has no file of {missing} to go with it. Copy that file into the same folder.")
    images, labels = _read_copies(image_files), _read_copies(label_files)
    if images.ndim != 3 or images.dtype != np.uint8 or 0 in images.shape[1:]:
        raise DataError(
            f"{image_files[0]} holds {images.dtype.name} of shape {images.shape}. "
            "The demo needs bytes of shape (images, height, width)."
        )
    if labels.ndim == 2 and image_files[0].name.lower().startswith("qmnist"):
        labels = labels[:, 0]  # The other columns say who wrote the digit.
    if labels.ndim != 1 or labels.dtype.kind == "f" or ((labels < 0) | (labels > 9999)).any():
        raise DataError(f"{label_files[0]} does not hold one class number an image. Check that it is the label file.")
    if len(images) != len(labels):
        raise DataError(
            f"{image_files[0]} holds {len(images):,} images, but {label_files[0].name} holds {len(labels):,} labels. "
            "Use the two files of one split."
        )
    if image_files[0].name.lower().startswith("emnist"):
        images = images.transpose(0, 2, 1)  # EMNIST stores its images column by column.
    return LabelledImages(images, labels.astype(np.int64))


def _read_copies(paths: list[Path]) -> NDArray[Any]:
    """The array that all these files hold: torchvision, for one, keeps each file both packed and unpacked."""
    array = read_idx(paths[0])
    for other in paths[1:]:
        if not np.array_equal(array, read_idx(other)):
            raise DataError(f"{paths[0]} and {other} differ. Name a folder that holds only the one you want.")
    return array
