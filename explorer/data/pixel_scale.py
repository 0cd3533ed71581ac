"""From a picture to an array like the data's own, where the data has arrays and no transform to tell how."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from explorer.data.labels import as_array
from explorer.data.thumbnails import Normalization, ThumbnailMaker, as_images

_FEWEST_LEVELS = 32


@dataclass(frozen=True)
class PixelScale:
    """The inverse of what thumbnails do."""

    maker: ThumbnailMaker
    like: Any
    exact: bool
    """Whether the data's values are many, and all are 8-bit pixels on this scale, which no wrong scale would give."""

    @classmethod
    def fit(cls, examples: Sequence[Any], normalization: Normalization | None) -> "PixelScale | None":
        """None if the examples are no pictures, or are more than one."""
        arrays = [as_array(example) for example in examples]
        images = [as_images(array[None]) for array in arrays]
        if any(image is None or image.size != array.size for image, array in zip(images, arrays, strict=True)):
            return None
        maker = ThumbnailMaker.fit(arrays, normalization)
        values = np.concatenate([image.reshape(-1, image.shape[3]) for image in images if image is not None])
        values = values[:: -(-len(values) // 100_000)]
        levels = (values - maker.black) * (255 / (maker.white - maker.black))
        exact = np.abs(levels - levels.round()).max() < 0.02 and len(np.unique(levels.round())) >= _FEWEST_LEVELS
        if arrays[0].ndim == 1 and len(np.unique(values)) > 3 * 256:  # Features that happen to number a square.
            return None
        return cls(maker, examples[0], bool(exact))

    @property
    def note(self) -> str:
        ends = self.maker.black, self.maker.white
        black, white = (", ".join(f"{value:.3g}" for value in dict.fromkeys(end.tolist())) for end in ends)
        how = f"The data set has no transform that can be used, so black was scaled to {black} and white to {white}"
        if self.exact:
            return f"{how}. That reproduces the data's own items."
        return f"{how}. That is a guess from the data's range: pass preprocess= to the session if it is wrong."

    def array(self, picture: Image.Image) -> Any:
        """Of the examples' shape and type. The picture is stretched to their size, if it has another."""
        like = as_array(self.like)
        places = as_images(np.arange(like.size, dtype=np.float32).reshape(1, *like.shape))
        assert places is not None
        _, height, width, channels = places.shape
        pixels = np.asarray(picture.convert("L" if channels == 1 else "RGB").resize((width, height)), np.float32)
        black, white = self.maker.black, self.maker.white
        values = np.empty(like.size, np.float32)
        values[places[0].astype(np.intp)] = black + pixels.reshape(height, width, channels) / 255 * (white - black)
        item = (values if like.dtype.kind == "f" else values.round()).astype(like.dtype).reshape(like.shape)
        return torch.from_numpy(item).to(self.like.dtype) if isinstance(self.like, Tensor) else item
