"""A finished picture, and the words that go with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from explorer.base.wording import some

LayoutPreview = Callable[[NDArray[np.float32]], None]
"""Called with the coordinates so far, as a layout forms."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each row is drawn."""

    coordinates: NDArray[np.float32]
    """(rows, 2 or 3), with NaN for the rows left out."""
    left_out: NDArray[np.intp]
    """The rows that hold NaN or infinity."""
    explained_variance: NDArray[np.float64] | None
    """For PCA, each axis's share of the whole variance."""
    note: str
    """What the reader must know to read this picture rightly, as sentences. Usually empty."""


def left_out_note(rows: NDArray[np.intp]) -> str:
    """Name the rows that have no place in the picture."""
    if len(rows) == 0:
        return ""
    if len(rows) == 1:
        return f"Row {rows[0]} holds NaN or infinity and is left out."
    return f"{len(rows):,} rows hold NaN or infinity and are left out: {some(rows, 10)}."


def copies_note(rows: int, distinct: int, metric: str) -> str:
    """Say so when one dot stands for several rows often enough to matter."""
    alike = "point the same way" if metric == "cosine" else "are identical"
    if rows == 1:
        return "There is only one row."
    if distinct == 1:
        return f"All {rows:,} rows {alike}, so they share one spot."
    if distinct <= 0.99 * rows:
        return f"The {rows:,} rows take {distinct:,} spots, since rows that {alike} share one."
    return ""
