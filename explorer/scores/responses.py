"""What each unit of a layer responds to: its strongest rows, the classes that it prefers, and a chosen set of rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from explorer.base.errors import DataError, LayerError
from explorer.base.integers import is_whole
from explorer.data.samples import Samples
from explorer.projection.rows import Floats, RowNumbers, row_blocks
from explorer.scores.spaces import sample
from explorer.scores.tables import described, excluded_note, items_last, noted
from explorer.scores.units import measure_units
from explorer.scores.votes import Codes

_RANKED_ROWS = 2000
_CELLS_AT_ONCE = 1 << 22


def strongest(values: Floats, rows: RowNumbers, k: int) -> RowNumbers:
    """(units, k): the rows among these finite ones where each unit is highest. The earlier row wins a tie."""
    best = np.empty((values.shape[1], 0), np.intp)
    highest = np.empty(best.shape, np.float32)
    for span in row_blocks(len(rows), values.shape[1]):
        block = np.array(values[rows[span]].T, order="C")
        units, found = np.arange(len(block)), []
        for _ in range(min(k, block.shape[1])):
            places = block.argmax(axis=1)
            found.append((rows[span][places], block[units, places]))
            block[units, places] = -np.inf
        best = np.column_stack([best, *(each for each, _ in found)])
        highest = np.column_stack([highest, *(each for _, each in found)])
        order = np.argsort(-highest, axis=1, kind="stable")[:, :k]
        best, highest = np.take_along_axis(best, order, 1), np.take_along_axis(highest, order, 1)
    return best


def preferences(values: Floats, rows: RowNumbers, classes: Codes, k: int) -> tuple[Codes, Floats]:
    """(units, k) classes, and each unit's correlation with being of that class, the highest first.

    Unlike a ratio of class means, that is low for a unit that fires on one row alone, and needs no zero.
    """
    rows = sample(rows[classes[rows] >= 0])
    present, codes, sizes = np.unique(classes[rows], return_inverse=True, return_counts=True)
    k = min(k, len(present)) if len(present) > 1 else 0
    preferred, correlations = np.empty((values.shape[1], k), np.int32), np.empty((values.shape[1], k), np.float32)
    if not k:
        return preferred, correlations
    units, members = measure_units(values, rows), sparse.csr_array((1 / sizes[codes], (codes, np.arange(len(rows)))))
    odds = np.sqrt(sizes / (len(rows) - sizes))
    for some in row_blocks(values.shape[1], len(rows), _CELLS_AT_ONCE):
        leads = (members @ (values[rows, some] - units.mean[some])).T
        found = leads * odds / np.where(units.dead[some], np.inf, units.deviation[some])[:, None]
        order = np.argsort(-found, axis=1, kind="stable")[:, :k]
        preferred[some], correlations[some] = present[order], np.take_along_axis(found, order, 1)
    return preferred, correlations


def separation(values: Floats, chosen: RowNumbers, others: RowNumbers) -> Floats:
    """Each unit's area under the ROC curve: the chance that it is higher on a chosen row than on another."""
    from scipy.stats import mannwhitneyu

    ours, theirs = sample(chosen, _RANKED_ROWS), sample(others, _RANKED_ROWS)
    wins = [
        mannwhitneyu(values[ours, some], values[theirs, some], method="asymptotic").statistic
        for some in row_blocks(values.shape[1], len(ours) + len(theirs), _CELLS_AT_ONCE)
    ]
    return np.asarray(np.concatenate(wins) / (len(ours) * len(theirs)), np.float32)


def one_unit(values: Floats, layer: str, unit: Any) -> NDArray[np.float32]:
    if not is_whole(unit) or not 0 <= unit < values.shape[1]:
        raise LayerError(f"{layer!r} has no unit {unit!r}. Choose one from 0 to {values.shape[1] - 1}.")
    return np.array(values[:, int(unit)])


def top_rows(values: Floats, samples: Samples, layer: str, unit: Any, k: Any) -> pd.DataFrame:
    column = one_unit(values, layer, unit)
    if not is_whole(k) or k < 1:
        raise DataError(f"k={k!r} is no number of rows. Give a whole number, 1 or more.")
    rows = np.flatnonzero(np.isfinite(column) & ~samples.excluded)
    is_flat = len(rows) > 1 and np.ptp(column[rows]) == 0
    rows = rows[np.argsort(-column[rows], kind="stable")[: int(k)]]
    shown = "label", "label_name", "prediction", "prediction_name", "text"
    frame = described(samples, rows, *shown, activation=column[rows])
    flat = "The unit has the same value on every row, so these are only the first." if is_flat else None
    return noted(items_last(frame), [flat, excluded_note(samples)], layer=layer)
