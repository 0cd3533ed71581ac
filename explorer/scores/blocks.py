"""Reading some rows of a layer, which may be larger than memory, a block at a time."""

import numpy as np
from numpy.typing import NDArray

from explorer.base import threads

RowNumbers = NDArray[np.intp]
Codes = NDArray[np.int32]
"""Classes, numbered from 0, with -1 for a missing one."""

BLOCK_VALUES = 1 << 18
"""Few enough that a block's float64 copy stays in the processor's cache."""


def row_blocks(count: int, width: int, values: int = BLOCK_VALUES) -> list[slice]:
    """Slices that cover `count` rows of `width` values, with about `values` in each."""
    return threads.spans(count, values // max(1, width))
