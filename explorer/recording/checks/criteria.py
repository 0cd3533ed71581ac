"""Which batches and items to check, and how near two rows must be."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.data.batch import Batch
from explorer.modules.trees import leaves_by_path, shape_of
from explorer.recording.checks.splitting import Masks
from explorer.recording.survey.axes import alike

_EXACT = 1e-5
"""A difference of this share of a row's norm is rounding, however alike the items are."""
_OF_SPREAD = 0.25
"""Any other must be under this share of the usual distance between items, or it could hide another item's row."""


def rows_to_check(lengths: list[tuple[int, ...]], rows: NDArray[np.float32]) -> list[int]:
    """The longest and the shortest item under each mask, and last the one that is least like the longest."""
    columns = [[sum(each) for each in lengths], *zip(*(each[:2] for each in lengths), strict=False)]
    ends = [int(pick(column)) for column in columns for pick in (np.argmax, np.argmin)]
    with np.errstate(all="ignore"):
        farthest = int(np.nan_to_num(np.abs(rows - rows[ends[0]]).sum(1)).argmax())
    return list(dict.fromkeys([*(row for row in ends if row != farthest or row == ends[0]), farthest]))


def paddings_in(masks: Masks, lengths: list[tuple[int, ...]]) -> dict[Any, int]:
    """A row for each pair of an item's lengths and the greater ones that it is padded to."""
    full = (*(real.shape[1] for real in masks.values()), *max(lengths, key=sum)[len(masks) :])
    return {(own, full): row for row, own in enumerate(lengths) if own != full}


def kind_of(batch: Batch, masks: Masks, lengths: list[tuple[int, ...]]) -> Any:
    """What a fault could depend on. Sizes count by their powers of two, so that there are few kinds."""
    shapes = {path: shape_of(leaf) for path, leaf in leaves_by_path(batch.content).items()}
    outline = [(path, [(size.bit_length(), size == len(batch)) for size in shape]) for path, shape in shapes.items()]
    totals = [sum(each) for each in lengths]
    padding = [
        (site, real.shape[1].bit_length(), bool(real[:, :1].all()), bool(real[:, -1:].all()))
        for site, real in masks.items()
    ]
    return repr((len(batch).bit_length(), outline, (max(totals) - min(totals)).bit_length(), padding))


def rows_agree(found: NDArray[Any], alone: NDArray[Any], batch: NDArray[Any], tolerance: float) -> bool:
    """Whether rows `found` in a `batch` are those of their items `alone`."""
    if not alike(alone, found, tolerance):
        return False
    found, alone, batch = (np.nan_to_num(rows, posinf=0, neginf=0).astype(np.float64) for rows in (found, alone, batch))
    for ours, theirs in zip(found, alone, strict=True):
        gap = np.linalg.norm(ours - theirs)
        if gap > _EXACT * np.linalg.norm(theirs):
            distances = np.linalg.norm(batch - ours, axis=1)
            if (others := distances[distances > 0]).size and gap > _OF_SPREAD * np.median(others):
                return False
    return True
