"""The difference between two models' accuracies on the same rows, with its paired interval."""

import numpy as np
import pandas as pd

from explorer.base.errors import ProjectionError
from explorer.data.outcomes import mistakes
from explorer.scores.accuracy import TOTAL
from explorer.scores.compared.changed_rows import is_judged
from explorer.scores.tables import excluded_note, noted
from explorer.sources.compared import Pair

_Z = 1.959964
_METHOD = "low and high bound the difference with 95% confidence, over the draw of the items and not of the training."


def why_not(pair: Pair) -> str | None:
    if is_judged(pair):
        return None
    notes = " ".join(dict.fromkeys(side.samples.note for side in pair.sides))
    return f"A difference in accuracy needs labels, and two models that predict classes. {notes}".strip()


def table(pair: Pair) -> pd.DataFrame:
    """By split, if there are any, and by class. The interval is Bonett and Price's (2012), which holds for few rows."""
    if reason := why_not(pair):
        raise ProjectionError(reason)
    samples = pair.sides[0].samples
    was, now = (np.asarray(mistakes(side.samples)) == 0 for side in pair.sides)
    rows = pd.DataFrame({"rows": 1, "was": was, "now": now, "fixed": now & ~was, "broken": was & ~now})
    keys = pd.DataFrame(
        {"split": samples.split_codes, "label": -1 if samples.label_codes is None else samples.label_codes}
    )
    counted = (samples.table["label"].notna() & ~samples.excluded).to_numpy()
    # Each row also counts in the totals, which have the code -1.
    totals = [keys.assign(label=-1), *([keys] if samples.label_codes is not None else [])]
    totals += [keys.assign(split=-1, label=-1)] if samples.split_totals else []
    sums = pd.concat([pd.concat([own, rows], axis=1)[counted] for own in totals]).groupby(["split", "label"]).sum()

    fixed, broken = ((sums[name] + 1) / (sums["rows"] + 2) for name in ("fixed", "broken"))
    margin = _Z * np.sqrt((fixed + broken - (fixed - broken) ** 2) / (sums["rows"] + 2))
    frame = pd.DataFrame(
        {
            f"accuracy_{pair.names[0]}": sums["was"] / sums["rows"],
            f"accuracy_{pair.names[1]}": sums["now"] / sums["rows"],
            "difference": (sums["fixed"] - sums["broken"]) / sums["rows"],
            "low": (fixed - broken - margin).clip(lower=-1),
            "high": (fixed - broken + margin).clip(upper=1),
        }
    ).join(sums[["fixed", "broken", "rows"]])
    splits, classes = [*samples.split_totals, TOTAL], [*samples.class_names, TOTAL]
    frame.index = pd.MultiIndex.from_tuples([(splits[s], classes[c]) for s, c in sums.index], names=["split", "label"])
    return noted(frame if samples.split_totals else frame.droplevel("split"), [_METHOD, excluded_note(samples)])


def sentence(frame: pd.DataFrame) -> str:
    """Of each split, since the training rows would flatter a total."""
    totals = frame[frame.index.get_level_values("label") == TOTAL]
    by_split = frame.index.nlevels > 1
    return " ".join(
        f"Accuracy{f' on {key[0]}' if by_split else ''} went from {was:.1%} to {now:.1%}: "
        f"{100 * difference:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})."
        for key, was, now, difference, low, high, *_ in totals.iloc[int(by_split) :].itertuples()
    )
