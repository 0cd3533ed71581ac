"""Reading some rows of a layer, which may be larger than memory, a block at a time."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from explorer.projection import crew

Points: TypeAlias = NDArray[np.float32]
Rows: TypeAlias = NDArray[np.intp]
Codes: TypeAlias = NDArray[np.int32]

BLOCK_VALUES = 1 << 18
"""Few enough that a block's float64 copy stays in the processor's cache."""


def spans(count: int, width: int, values: int = BLOCK_VALUES) -> list[slice]:
    """Slices that cover `count` rows of `width` values, with about `values` in each."""
    return crew.spans(count, values // max(1, width))


def finite_rows(points: Points, rows: Rows) -> NDArray[np.bool_]:
    """Which of these rows hold neither NaN nor infinity."""
    finite = np.empty(len(rows), bool)
    for span in spans(len(rows), points.shape[1]):
        finite[span] = np.isfinite(points[rows[span]]).all(axis=1)
    return finite
