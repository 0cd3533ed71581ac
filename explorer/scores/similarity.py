"""Linear CKA (Kornblith et al. 2019) between layers, a tile at a time.

With centered columns, CKA(X, Y) is ‖YᵀX‖² / (‖XᵀX‖ ‖YᵀY‖), and ‖YᵀX‖² equals the inner product of XXᵀ and YYᵀ. Both are
sums over tiles, so neither a whole layer nor a rows-by-rows matrix is ever held. The first form is cheaper for narrow
layers and the second for wide ones. The debiased form uses the unbiased HSIC of Song et al. (2012), which needs only
each row's squared length besides.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.progress import Progress, silent
from explorer.data.samples import Samples
from explorer.projection.rows import Floats, RowNumbers, finite_rows, row_blocks
from explorer.scores.memos import remember
from explorer.scores.spaces import OpenLayer, sample
from explorer.scores.tables import about, excluded_note, noted, sample_note, unusable_remark
from explorer.scores.units import measure_units
from explorer.store import Arrays

TILE_VALUES = 1 << 24
_STAGE = "Comparing layers"


class _Centered:
    """A layer's live units, centered and scaled to unit length so that no product overflows."""

    def __init__(self, points: Floats, rows: RowNumbers) -> None:
        units = measure_units(points, rows)
        length = np.linalg.norm(units.deviation[~units.dead]) * np.sqrt(len(rows))
        self._points, self._rows, self._mean = points, rows, units.mean
        self._scale = np.where(units.dead, 0, 1 / (length or 1))
        self.width = points.shape[1]

    def tile(self, rows: slice, columns: slice) -> Floats:
        chosen, mean, scale = self._rows[rows], self._mean[columns], self._scale[columns]
        tile = np.empty((len(chosen), len(mean)), np.float32)
        for span in row_blocks(*tile.shape):
            np.multiply(self._points[chosen[span], columns] - mean, scale, out=tile[span], casting="same_kind")
        return tile

    def squared_lengths(self) -> NDArray[np.float64]:
        tiles = (self.tile(span, slice(None)) for span in row_blocks(len(self._rows), self.width))
        return np.concatenate([np.einsum("ij,ij->i", tile, tile) for tile in tiles], dtype=np.float64)


def linear_cka(
    layers: Sequence[Floats], rows: RowNumbers, finite: Sequence[NDArray[np.bool_]], progress: Progress = silent
) -> NDArray[np.float64]:
    """The plain and the debiased CKA between every two layers, over those of `rows` that are `finite` in both.

    NaN for a constant layer.
    """
    groups: dict[bytes, list[int]] = {}
    for position, mask in enumerate(finite):
        groups.setdefault(mask.tobytes(), []).append(position)

    cka = np.full((2, len(layers), len(layers)), np.nan)
    for first, second in combinations_with_replacement(groups.values(), 2):
        shared = rows[finite[first[0]] & finite[second[0]]]
        if len(shared) < 2:
            continue
        members = first if first is second else first + second
        both = _cka([_Centered(layers[position], shared) for position in members], len(shared), progress)
        for own, found in zip(cka, both, strict=True):
            own[np.ix_(first, second)] = found[: len(first), -len(second) :]
            own[np.ix_(second, first)] = found[-len(second) :, : len(first)]
    return cka


def _cka(layers: list[_Centered], count: int, progress: Progress) -> list[NDArray[np.float64]]:
    width = sum(layer.width for layer in layers)
    # Writing a Gram matrix and reading it back costs about as much as 100 more features would.
    by_columns = width**2 <= count * (width + len(layers) * (100 + len(layers)))
    products = (_by_columns if by_columns else _by_rows)(layers, count, progress)
    unbiased = np.full_like(products, np.nan)
    if count > 3:
        squares = np.array([layer.squared_lengths() for layer in layers])
        totals = np.outer(squares.sum(1), squares.sum(1))
        unbiased = products - count / (count - 2) * (squares @ squares.T) + totals / ((count - 1) * (count - 2))
    return [np.clip(_normalized(products), 0, 1), np.clip(_normalized(unbiased), -1, 1)]


def _normalized(products: NDArray[np.float64]) -> NDArray[np.float64]:
    lengths = np.sqrt(np.where(np.diag(products) > 0, np.diag(products), np.nan))
    return products / np.outer(lengths, lengths)


def _by_columns(layers: list[_Centered], count: int, progress: Progress) -> NDArray[np.float64]:
    everything = slice(0, count)
    tiles = [
        (place, span) for place, layer in enumerate(layers) for span in row_blocks(layer.width, count, TILE_VALUES)
    ]
    products = np.zeros((len(layers), len(layers)))
    for start, (i, columns) in enumerate(tiles):
        x = layers[i].tile(everything, columns)
        for step, (j, other_columns) in enumerate(tiles[start:]):
            progress(_STAGE, 1 - (1 - start / len(tiles)) ** 2)
            cross = x.T @ (layers[j].tile(everything, other_columns) if step else x)
            square = np.square(cross, out=cross).sum(dtype=np.float64)
            products[i, j] += square
            if step:
                products[j, i] += square
    return products


def _by_rows(layers: list[_Centered], count: int, progress: Progress) -> NDArray[np.float64]:
    side = max(1, int(np.sqrt(TILE_VALUES / len(layers))))
    pairs = list(combinations_with_replacement(row_blocks(count, 1, side), 2))
    products = np.zeros((len(layers), len(layers)))
    for done, (top, left) in enumerate(pairs):
        progress(_STAGE, done / len(pairs))
        grams = np.zeros((len(layers), top.stop - top.start, left.stop - left.start), np.float32)
        for gram, layer in zip(grams, layers, strict=True):
            for columns in row_blocks(layer.width, side, TILE_VALUES // 4):
                x = layer.tile(top, columns)
                gram += x @ (x if top == left else layer.tile(left, columns)).T
        flat = grams.reshape(len(layers), -1)
        for span in row_blocks(flat.shape[1], len(layers), TILE_VALUES // 8):
            part = flat[:, span].astype(np.float64)
            products += (1 if top == left else 2) * (part @ part.T)
    return products


def table(opened: Sequence[OpenLayer], samples: Samples, progress: Progress, *, debiased: bool = False) -> pd.DataFrame:
    layers, points, memos = ([getattr(layer, part) for layer in opened] for part in ("name", "points", "memo"))
    included = np.flatnonzero(~samples.excluded)
    rows, total = sample(included), len(included)

    def compute() -> Arrays:
        finite = [finite_rows(layer.points, rows) & ~layer.space.outsized[rows] for layer in opened]
        return {"cka": linear_cka(points, rows, finite, progress), "rows": np.sum(finite, axis=1)}

    found = remember(memos[0], "similarities", (rows, *(memo.digest for memo in memos)), compute)
    wide = [layer.shape[1] > len(rows) and not debiased for layer in points]
    notes = [
        sample_note(len(rows), total),
        excluded_note(samples),
        about(layers, found["rows"] < len(rows), unusable_remark(samples)),
        about(layers, np.isnan(np.diag(found["cka"][0])), "no two rows differ, so there is nothing to compare."),
        about(layers, wide, "features outnumber rows, which makes unrelated layers look alike."),
    ]
    frame = pd.DataFrame(np.array(found["cka"][int(debiased)]), pd.Index(layers, name="layer"), layers)
    return noted(frame, notes, rows=len(rows), total_rows=total, sampled=len(rows) < total)
