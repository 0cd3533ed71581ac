"""What each unit (column) of a layer does over the rows: where it lies, how far it moves, and whether it is dead."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from explorer.projection.rows import Floats, RowNumbers, row_blocks

# A constant comes out a few roundings apart in batches of different sizes.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Units:
    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]
    dead: NDArray[np.bool_]
    """Whether the unit has the same value in every row."""


def measure_units(points: Floats, rows: RowNumbers) -> Units:
    """The units' statistics over these rows, which must be finite and at least one."""
    # Sums about the first row, in float64, lose nothing to a large offset and cannot overflow.
    origin = points[rows[0]].astype(np.float64)
    total, squares = np.zeros_like(origin), np.zeros_like(origin)
    low, high = origin.copy(), origin.copy()
    for span in row_blocks(len(rows), points.shape[1]):
        block = points[rows[span]]
        np.minimum(low, block.min(axis=0), out=low)
        np.maximum(high, block.max(axis=0), out=high)
        offsets = block - origin
        total += offsets.sum(axis=0)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    shift = total / len(rows)
    deviation = np.sqrt(np.maximum(squares / len(rows) - shift**2, 0))
    return Units(origin + shift, deviation, high - low <= _ROUNDING * np.maximum(np.abs(low), np.abs(high)))
