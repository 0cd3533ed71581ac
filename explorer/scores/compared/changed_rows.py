"""The rows that two models treat differently."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.data.outcomes import CHANGE, mistakes
from explorer.projection.rows import Floats, row_blocks
from explorer.scores.tables import described, items_last, noted
from explorer.scores.traits import ERRORS, Describer, traits_table
from explorer.sources.compared import Pair

NEIGHBORS = 10
_LISTED = list(CHANGE.categories[:3])


def neighbors_lost(before: NDArray[np.int32], after: NDArray[np.int32]) -> Floats:
    """How many of each row's neighbors are its neighbors no longer. NaN if it had none."""
    lost = np.empty(len(before), np.float32)
    for span in row_blocks(len(before), NEIGHBORS**2):
        lost[span] = np.sum((before[span, :, None] != after[span, None, :]).all(2) & (before[span] >= 0), axis=1)
    return np.where((before >= 0).any(1), lost, np.float32("nan"))


def is_judged(pair: Pair) -> bool:
    """Whether predictions are right or wrong."""
    wrong = mistakes(pair.sides[0].samples)
    return pair.change is not None and wrong is not None and bool((wrong >= 0).any())


def counts(pair: Pair) -> str:
    if pair.change is None:
        return "The models do not both predict classes, so rows are ranked by the neighbors that they lost."
    found = pd.Series(pair.change).value_counts()
    if not is_judged(pair):
        return f"{found['changed']:,} of {found.sum():,} predictions changed."
    return f"{found['fixed']:,} fixed, {found['broken']:,} broken, {found['changed']:,} otherwise changed."


def table(pair: Pair, lost: Floats) -> pd.DataFrame:
    """The fixed, the broken and the changed, each by the neighbors lost. Unjudged, losing one is a change."""
    first, rows = pair.sides[0].samples, np.arange(len(lost))
    change = np.full(len(lost), "same", object) if pair.change is None else np.asarray(pair.change, object)
    listed = np.isin(change, _LISTED) if is_judged(pair) else (change == "changed") | (lost > 0)
    kinds = pd.Categorical(np.where(change == "same", "changed", change), _LISTED)
    frame = described(first, rows, "label", "label_name", change=kinds)
    for column in ("prediction", "prediction_name", "confidence", "loss"):
        for name, side in zip(pair.names, pair.sides, strict=True):
            if side.samples.has(column):
                frame[f"{column}_{name}"] = side.samples.table[column]
    frame["neighbors_lost"] = lost
    frame = items_last(frame[listed]).sort_values(["change", "neighbors_lost"], ascending=[True, False], kind="stable")
    return frame.astype({"change": str})


def traits(pair: Pair, describer: Describer, change: str) -> pd.DataFrame:
    """Against the rows that could have changed in this way and did not, so that being hard is no trait."""
    if change not in _LISTED:
        raise DataError(f"no change {change!r}. Choose one of {', '.join(map(repr, _LISTED))}.")
    if pair.change is None:
        raise DataError("the models do not both predict classes. Try session.describe(comparison.changes().head(50)).")
    these, others = np.asarray(pair.change == change), np.asarray(pair.change.notna() & (pair.change != change))
    if change != "changed" and describer.wrong is not None:
        others &= describer.wrong == int(change == "fixed")
    found = [
        trait for trait in describer.traits(np.flatnonzero(these), np.flatnonzero(others)) if trait.property != ERRORS
    ]
    against = {"broken": "that stayed right", "fixed": "that stayed wrong", "changed": "others"}[change]
    said = f"The {these.sum():,} {change} rows, against the {others.sum():,} {against}."
    return noted(
        traits_table(found), [said, None if found else "Nothing that is measured here clearly sets them apart."]
    )
