"""Which of an item's values belong to one place of its heat map: a pixel, a token or a feature."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from explorer.data.thumbnails import as_images


@dataclass(frozen=True)
class Places:
    """An item's values, read in their order as (before, *shape, after). A picture's channels are one of those two."""

    before: int
    shape: tuple[int, ...]
    after: int

    @classmethod
    def of(cls, item: Tensor) -> "Places":
        """The pixels of what a thumbnail would draw as a picture, or else each value."""
        count = item.numel()
        # Each value is its own number, so the picture tells where it took its pixels from.
        picture = as_images(np.arange(count, dtype=np.float32).reshape(1, *item.shape))
        if picture is None or min(picture.shape[1:3]) < 2:
            return cls(1, (count,), 1)
        height, width = picture.shape[1:3]
        after = round(float(picture[0, 0, 1, 0] - picture[0, 0, 0, 0]))
        return cls(count // (height * width * after), (height, width), after)

    def split(self, item: Tensor) -> Tensor:
        """(before, places, after)."""
        return item.reshape(self.before, math.prod(self.shape), self.after)

    def total(self, values: Tensor) -> Tensor:
        """The sum at each place."""
        return self.split(values).sum((0, 2)).reshape(self.shape)

    def spread(self, by_place: Tensor, item: Tensor) -> Tensor:
        """A tensor of the item's shape, with each place's value in all of its channels."""
        return by_place.reshape(1, -1, 1).expand(self.before, -1, self.after).reshape(item.shape)
