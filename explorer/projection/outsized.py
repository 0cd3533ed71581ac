"""Finding the few tokens whose norm is so large that they alone would decide a map.

Transformers keep such tokens: a language model's first, and some background patches in a vision transformer.
"""

import numpy as np
from numpy.typing import NDArray

from explorer.projection.rows import Floats, row_blocks

TIMES = 5
_MOST_IN_THE_GAP = 0.25


def outsized_rows(points: Floats, finite: NDArray[np.bool_], most: float) -> NDArray[np.bool_]:
    """The rows of over `TIMES` the usual norm, if they are no more than the share `most` of all.

    A gap must part them from the others, since in a sparse layer the norms merely vary widely.
    """
    norms = np.zeros(len(points))
    for span in row_blocks(*points.shape):
        norms[span] = np.sqrt(np.einsum("ij,ij->i", points[span], points[span], dtype=np.float64))
    norms[~finite] = 0
    for share in (0.5, 0.9, 0.99) if norms.any() else ():
        limit = TIMES * np.quantile(norms[norms > 0], share, method="higher")
        found = norms > limit
        in_gap = np.count_nonzero(norms > limit / 2) - found.sum()
        if found.sum() <= most * finite.sum() and (share == 0.99 or in_gap <= _MOST_IN_THE_GAP * found.sum()):
            return found
    return np.zeros(len(points), bool)


def outsized_note(count: int) -> str:
    if not count:
        return ""
    return f"Set aside, since they would flatten the map: {count:,} with over {TIMES} times the usual norm."
