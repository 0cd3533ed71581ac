"""Procrustes alignment, so that a cluster stays near where it was when the picture changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError


def align(coordinates: NDArray[Any], reference: NDArray[Any]) -> NDArray[np.float32]:
    """Move, turn, mirror and scale `coordinates` onto `reference`, row for row. The picture's shape is kept.

    Rows that are NaN in either take no part in the fit. The result has the reference's spread: the least-squares scale
    would shrink a layout that resembles its reference little, and a chain of layers would dwindle to a dot.
    """
    moving, fixed = np.asarray(coordinates, np.float64), np.asarray(reference, np.float64)
    if moving.ndim != 2 or fixed.ndim != 2 or len(moving) != len(fixed):
        raise ProjectionError(
            f"cannot align a layout of shape {moving.shape} with one of shape {fixed.shape}. "
            "Give two layouts of the same rows."
        )
    dimensions = moving.shape[1]
    fixed = np.pad(fixed, [(0, 0), (0, max(0, dimensions - fixed.shape[1]))])[:, :dimensions]
    placed = np.isfinite(moving).all(axis=1)
    shared = placed & np.isfinite(fixed).all(axis=1)
    source, target = moving[shared], fixed[shared]
    if not shared.any() or (source == source[0]).all() or (target == target[0]).all():
        return moving.astype(np.float32)

    source_center, target_center = source.mean(axis=0), target.mean(axis=0)
    source, target = source - source_center, target - target_center
    left, _, right = np.linalg.svd(source.T @ target)
    turn = left @ right * (np.linalg.norm(target) / np.linalg.norm(source))
    aligned = np.full(moving.shape, np.nan, np.float32)
    aligned[placed] = (moving[placed] - source_center) @ turn + target_center
    return aligned
