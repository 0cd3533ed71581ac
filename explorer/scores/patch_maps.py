"""What a layer makes of one picture's patches: their principal components as colors, and their likeness."""

import numpy as np
from numpy.typing import NDArray

from explorer.projection.rows import Floats

_CLIPPED = 0.01


def component_colors(patches: Floats) -> NDArray[np.uint8]:
    """(patches, 3): the first three principal components as red, green and blue, each stretched to the full range."""
    components = _leading(patches - patches.mean(0), 3)
    low, high = np.quantile(components, [_CLIPPED, 1 - _CLIPPED], axis=0)
    # A component that is only rounding must not be stretched into a pattern.
    spans = np.where(high - low > 1e-4 * np.abs(patches).max(), high - low, np.inf)
    return np.round(255 * np.clip((components - low) / spans, 0, 1)).astype(np.uint8)


def likeness_factors(patches: Floats, most: int) -> Floats:
    """Rows whose dot products are the patches' cosine similarities: exactly, unless that takes over `most` columns."""
    units = patches / np.maximum(np.linalg.norm(patches, axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return units if units.shape[1] <= most else _leading(units, most)


def _leading(rows: Floats, count: int) -> Floats:
    """Along their `count` longest axes, by the smaller Gram matrix. Each axis's longer tail is positive."""
    rows64 = rows.astype(np.float64)
    by_rows = len(rows) <= rows.shape[1]
    values, vectors = np.linalg.eigh(rows64 @ rows64.T if by_rows else rows64.T @ rows64)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    found = vectors * np.sqrt(np.maximum(values, 0)) if by_rows else rows64 @ vectors
    found *= np.where(np.sum(found**3, axis=0) < 0, -1, 1)
    return np.pad(found, ((0, 0), (0, count - found.shape[1]))).astype(np.float32)
