"""The demo's data: scikit-learn's digits, MNIST, Fashion-MNIST, or a folder of IDX files."""

import os
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from platformdirs import user_cache_path

from explorer.base.errors import DataError
from explorer.demo.idx import LabelledImages, read_splits

_SIDE = 28
_HELD_OUT_SHARE = 0.2
_DOWNLOADS = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
# Fashion-MNIST's files are named as MNIST's are, so only their content tells them apart.
_FASHION_LABEL_CHECKSUMS = (0x2ED6E46A, 0x242BC73F)


@dataclass(frozen=True, eq=False)
class Digits(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    """A data set whose items are a float image of shape (1, height, width), from 0 to 1, and its label."""

    images: NDArray[np.uint8] = field(repr=False)
    """(items, height, width)."""
    labels: NDArray[np.int64] = field(repr=False)
    held_out: NDArray[np.bool_] = field(repr=False)
    """The items that `train` does not learn from."""
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, item: int) -> tuple[torch.Tensor, int]:
        return torch.tensor(self.images[item][None]) / 255, int(self.labels[item])

    def subset(self, items: Any) -> Self:
        """The items that a mask, a slice or an array of indices picks."""
        return replace(self, images=self.images[items], labels=self.labels[items], held_out=self.held_out[items])


def load_digits(data: str | os.PathLike[str] = "digits") -> Digits:
    """Load "digits" (scikit-learn's 1,797, enlarged to 28 x 28), "mnist", "fashion-mnist", or a folder of IDX files.

    The test split is held out. Where there is just one split, a seeded fifth of it is.
    """
    splits = [_bundled()] if data == "digits" else read_splits(_folder(data))
    labels = np.concatenate([split.labels for split in splits])
    if not len(labels):
        raise DataError(f"The IDX files in {data} hold no images. Name another folder.")
    if len(splits) == 2:
        held_out = np.arange(len(labels)) >= len(splits[0].labels)
    else:
        held_out = np.random.default_rng(0).permutation(len(labels)) < _HELD_OUT_SHARE * len(labels)
    classes = tuple(map(str, range(labels.max() + 1)))
    if all(zlib.crc32(split.labels.astype(np.uint8).tobytes()) in _FASHION_LABEL_CHECKSUMS for split in splits):
        from torchvision.datasets import FashionMNIST

        classes = tuple(FashionMNIST.classes)
    return Digits(np.concatenate([split.images for split in splits]), labels, held_out, classes)


def _bundled() -> LabelledImages:
    from sklearn import datasets

    digits = datasets.load_digits()
    small = (digits.images * (255 / 16)).round().astype(np.uint8)
    images = [Image.fromarray(image).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC) for image in small]
    return LabelledImages(np.stack([np.asarray(image) for image in images]), digits.target.astype(np.int64))


def _folder(data: str | os.PathLike[str]) -> Path:
    if isinstance(data, str) and data in _DOWNLOADS:
        return _download(_DOWNLOADS[data])
    path = Path(data).expanduser()
    if path.is_file():
        raise DataError(f"{path} is a file. Name the folder that holds the image and label files: {path.parent}")
    if not path.is_dir():
        raise DataError(
            f"{os.fspath(data)!r} is no folder. Give digits, mnist, fashion-mnist or a folder of IDX files."
        )
    return path


def _download(name: str) -> Path:
    from torchvision import datasets

    try:
        return Path(getattr(datasets, name)(user_cache_path("explorer-datasets"), download=True).raw_folder)
    except (RuntimeError, OSError, EOFError) as error:
        raise DataError(
            f"Cannot download {name}: {str(error).strip()}\n"
            "Check the network, name a folder that holds its IDX files, or use the bundled 'digits'."
        ) from error
