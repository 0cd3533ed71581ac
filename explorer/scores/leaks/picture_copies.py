"""How far pictures are from being copies, where noise, compression, resizing and a small shift do not count."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from explorer.base.threads import spans
from explorer.projection.isolated import ReportShare
from explorer.projection.rows import Floats
from explorer.scores.leaks.nearest_pairs import Candidates, nearest

Pixels = NDArray[np.uint8]

LEAST_SIDE = 8
_SIDE = 32
"""Pictures are compared at no more than this size."""
_SHIFT = 3
"""The largest shift at that size, in pixels."""
_GRID = 6
_BLUR = 0.7
_BLOCK = 128


def match(earlier: Pixels, later: Pixels, report: ReportShare) -> tuple[Candidates, Floats]:
    """Candidates, and for each the share of the later picture's detail that it does not explain, as a root."""
    reach = min(_SHIFT, min(_small_size(later)) // 9)
    shifts = np.arange(-reach, reach + 1)
    index = np.concatenate([_sketch(earlier[span], reach, shifts[[reach]])[:, 0] for span in spans(len(earlier), 1024)])
    queries = np.concatenate(
        [_sketch(later[span], reach, shifts).astype(np.float16) for span in spans(len(later), 1024)]
    )
    found = nearest(index, queries, lambda done: report(done / 2))
    distances = np.empty(found.shape, np.float32)
    for span in spans(len(later), _BLOCK):
        report((1 + span.start / len(later)) / 2)
        others = _reduce(earlier[found[span].ravel()])
        distances[span] = _unexplained(
            _reduce(later[span]), others.reshape(*found[span].shape, *others.shape[1:]), reach
        )
    return found, distances


def _small_size(pictures: Pixels) -> list[int]:
    scale = min(1, _SIDE / np.sqrt(pictures.shape[1] * pictures.shape[2]))
    return [max(1, round(side * scale)) for side in pictures.shape[1:3]]


def _blurring(centers: NDArray[np.floating], width: float, side: int, pixels: int) -> Floats:
    """A matrix that takes Gaussian means of a line of `pixels`. Places and widths count the line as `side` long."""
    places = (np.arange(pixels) + 0.5) * side / pixels
    weights = np.exp(-0.5 * ((centers[:, None] - places) / width) ** 2)
    weights[weights < 1e-6] = 0  # Denormal numbers would slow the products a hundredfold.
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _sketch(pictures: Pixels, reach: int, shifts: NDArray[np.integer]) -> Floats:
    """(rows, shifts², features): a coarse grid over the middle of each picture, as a unit vector, at every shift."""
    matrices = []
    for side, pixels in zip(_small_size(pictures), pictures.shape[1:3], strict=True):
        step = (side - 2 * reach) / _GRID
        centers = reach + step * (np.arange(_GRID) + 0.5) + shifts[:, None]
        matrices.append(_blurring(centers.ravel(), max(step / 3, _BLUR), side, pixels))
    grids = matrices[0] @ pictures.mean(3, dtype=np.float32) @ matrices[1].T
    grids = grids.reshape(-1, len(shifts), _GRID, len(shifts), _GRID).transpose(0, 1, 3, 2, 4)
    return _unit(grids.reshape(len(pictures), len(shifts) ** 2, _GRID**2))


def _reduce(pictures: Pixels) -> Floats:
    """(rows, channels, height, width), small and a little blurred."""
    down, across = (
        _blurring(np.arange(side) + 0.5, _BLUR, side, pixels)
        for side, pixels in zip(_small_size(pictures), pictures.shape[1:3], strict=True)
    )
    return np.asarray(down @ np.ascontiguousarray(pictures.transpose(0, 3, 1, 2), np.float32) @ across.T)


def _unexplained(pictures: Floats, others: Floats, reach: int) -> Floats:
    """Fit each picture's middle from each of its `others` at the best shift, and measure what is left.

    The other's slopes stand for a shift by part of a pixel, and its curvatures for a change of sharpness.
    """
    count, each = others.shape[:2]
    margin = reach + 1  # The blur carries what a shift brought in one pixel further.
    middle = pictures[:, :, margin:-margin, margin:-margin]
    size = middle.shape[2:]
    target = _unit(_detail(middle).reshape(count, -1))

    windows = sliding_window_view(_detail(others)[..., 1:-1, 1:-1], size, (3, 4))
    products = np.einsum("nkcyxhw,nchw->nkyx", windows, target.reshape(middle.shape))
    sums, squares = np.einsum("nkcyxhw->nkcyx", windows), np.einsum("nkcyxhw,nkcyxhw->nkyx", windows, windows)
    fit = products / np.sqrt(np.maximum(squares - (sums**2).sum(2) / (size[0] * size[1]), 1e-3))
    y, x = np.divmod(fit.reshape(count, each, -1).argmax(2), 2 * reach + 1)

    around = sliding_window_view(others, (size[0] + 2, size[1] + 2), (3, 4))[
        np.arange(count)[:, None], np.arange(each), :, y, x
    ]
    at = around[..., 1:-1, 1:-1]
    up, down, left, right = around[..., :-2, 1:-1], around[..., 2:, 1:-1], around[..., 1:-1, :-2], around[..., 1:-1, 2:]
    terms = [at, down - up, right - left, up + down + left + right - 4 * at]
    basis = _unit(_detail(np.stack(terms, 2)).reshape(count, each, len(terms), -1)).astype(np.float64)
    along = basis @ target[:, None, :, None]
    weights = np.linalg.solve(basis @ basis.swapaxes(2, 3) + 1e-7 * np.eye(len(terms)), along)
    explained = np.where(along[:, :, 0, 0] > 0, (weights * along).sum((2, 3)), 0)
    return np.asarray(np.sqrt(np.maximum(1 - explained, 0)), np.float32)


def _detail(pictures: Floats) -> Floats:
    """Without each channel's mean, or all pictures of one strong color would explain each other."""
    return np.asarray(pictures - pictures.mean((-2, -1), keepdims=True))


def _unit(vectors: Floats) -> Floats:
    """Centered and of length 1, so that brightness and contrast do not count. A blank picture becomes zeros."""
    centered = vectors - vectors.mean(-1, keepdims=True)
    lengths = np.linalg.norm(centered, axis=-1, keepdims=True)
    return np.asarray(centered / np.where(lengths > 0.05, lengths, np.inf), np.float32)
