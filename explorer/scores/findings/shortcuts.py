"""Classes whose training rows differ from their other rows, so that the model may know them by something else."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from explorer.base.wording import some
from explorer.projection.rows import Floats, RowNumbers
from explorer.scores.findings.evidence import SHOWN, Evidence, Finding, more_often, typical
from explorer.scores.properties import pictures_of
from explorer.scores.spaces import sample
from explorer.scores.traits import ERRORS, WORD

_LEAST_ROWS = 15
_MOST_ROWS = 400
_APART = 0.8
"""The area under the ROC curve at which a class's splits lie apart."""
_LEAST_Z = 5.5
_CHANCE = 0.001
_HARD, _VERY_HARD = 0.1, 0.4
"""By how much a class's accuracy falls; and by how much more than that of the other classes."""
_EXPLAINS = 0.25
_LEAST_EFFECT = 0.8
_MOST_EXAMINED, _MOST_SEPARATE = 20, 2
_PLACES = [
    ["top left corner", "top", "top right corner"],
    ["left", "middle", "right"],
    ["bottom left corner", "bottom", "bottom right corner"],
]


@dataclass(frozen=True)
class Shortcut:
    code: int
    trained: RowNumbers
    held_out: RowNumbers
    accuracies: tuple[float, float] | None
    """In training and after it, if the fall is too large to be chance."""
    area: float
    layer: str
    difference: str
    """What differs in the inputs, or nothing."""

    @property
    def fall(self) -> float:
        return self.accuracies[0] - self.accuracies[1] if self.accuracies else 0


def search(evidence: Evidence) -> list[Shortcut]:
    """Any model that overfits has a hardest class, so a fall in accuracy counts only with a difference, or if huge."""
    labels, wrong = evidence.samples.counted_codes, evidence.describer.wrong
    if labels is None or evidence.training is None or not evidence.hidden:
        return []
    classes = {}
    for code in np.flatnonzero(np.bincount(labels[(labels >= 0) & ~evidence.trained]) >= _LEAST_ROWS).tolist():
        rows = np.flatnonzero(labels == code)
        if (trained := evidence.trained[rows]).sum() >= _LEAST_ROWS:
            classes[code] = rows[trained], rows[~trained]
    falls = {code: _accuracies(wrong, *rows, len(classes)) for code, rows in classes.items()}
    drops = {code: (pair[0] - pair[1]) for code, (pair, _) in falls.items()}
    areas = {}
    for place, (code, sides) in enumerate(classes.items()):
        evidence.progress("Comparing the splits", place / len(classes))
        areas[code] = [_separation(layer.points, *sides) for layer in evidence.hidden]
    # In the last layer, training itself draws a class's training rows away from its others.
    apart = {code for code, each in areas.items() if max(each[:-1] or each) >= _APART}
    doubted = sorted((code for code in classes if code in apart or falls[code][1]), key=lambda code: -drops[code])
    found = []
    for place, code in enumerate(doubted):
        (accuracies, is_hard), others = falls[code], [drop for other, drop in drops.items() if other != code]
        difference = _difference(evidence, *classes[code]) if place < _MOST_EXAMINED else ""
        if code in apart or difference or (others and drops[code] - np.median(others) >= _VERY_HARD):
            best = int(np.argmax(np.minimum(areas[code], 0.9)[::-1]))
            layer, area = evidence.hidden[-1 - best].name, areas[code][-1 - best]
            found.append(Shortcut(code, *classes[code], accuracies if is_hard else None, area, layer, difference))
    return found


def explained(shortcuts: list[Shortcut], count: int) -> NDArray[np.bool_]:
    """The rows where a shortcut, and not a wrong label, is the likely reason that the model disagrees."""
    mask = np.zeros(count, bool)
    for shortcut in shortcuts:
        mask[shortcut.held_out] = shortcut.fall >= _EXPLAINS
    return mask


def _accuracies(
    wrong: NDArray[np.int32] | None, trained: RowNumbers, held_out: RowNumbers, classes: int
) -> tuple[tuple[float, float], bool]:
    before, after = (np.zeros(0) if wrong is None else wrong[rows][wrong[rows] >= 0] for rows in (trained, held_out))
    if not len(before) or not len(after):
        return (0, 0), False
    chance = more_often(int(after.sum()), len(after), int(before.sum()), len(before))
    pair = 1 - float(before.mean()), 1 - float(after.mean())
    return pair, chance < _CHANCE / classes and pair[0] - pair[1] >= _HARD


def _separation(points: Floats, trained: RowNumbers, held_out: RowNumbers) -> float:
    """How well a linear discriminant tells the two apart on rows that it was not fitted to. 0.5 if chance may do it."""
    ours, theirs = (points[sample(rows, _MOST_ROWS)].astype(float) for rows in (trained, held_out))
    wins = pairs = 0.0
    for half in (0, 1):
        a, b = ours[half::2], theirs[half::2]
        spread = np.atleast_2d(np.cov(np.vstack([a - a.mean(0), b - b.mean(0)]).T))
        # Few rows need a stronger pull toward independent directions.
        pull = len(spread) / (len(a) + len(b)) * np.diag(spread) + 1e-6 * spread.trace() + 1e-12
        axis = np.linalg.solve(spread + np.diag(pull), a.mean(0) - b.mean(0))
        signs = np.sign((ours[1 - half :: 2] @ axis)[:, None] - theirs[1 - half :: 2] @ axis)
        wins, pairs = wins + signs.sum(), pairs + signs.size
    area = 0.5 + wins / pairs / 2
    error = np.sqrt((len(ours) + len(theirs) + 1) / (12 * len(ours) * len(theirs)))
    return float(area) if area - 0.5 >= _LEAST_Z * error else 0.5


def _difference(evidence: Evidence, trained: RowNumbers, held_out: RowNumbers) -> str:
    """A clause on what the training rows have that the others do not."""
    least = max(_LEAST_EFFECT, _LEAST_Z * np.sqrt(sum(1 / min(len(rows), _MOST_ROWS) for rows in (trained, held_out))))
    pictures = pictures_of(evidence.source)
    sides = [] if pictures is None else [pictures[sample(rows, _MOST_ROWS)] for rows in (trained, held_out)]
    if sides and (region := _region(sides[0], sides[1], least)):
        return region
    traits = [each for each in evidence.describer.traits(trained, held_out) if each.property not in ("split", ERRORS)]
    if words := [each for each in traits if each.property == WORD and each.effect >= least]:
        listed = " and ".join(f"“{each.value}”" for each in words[:2])
        return f"{words[0].these:.0%} of its texts have {listed}, against {words[0].rest:.0%}"
    return next((f"it is {each.description}" for each in traits if abs(each.effect) >= least), "")


def _region(ours: NDArray[np.uint8], theirs: NDArray[np.uint8], least_effect: float) -> str:
    gaps = ours.mean(0, np.float32) - theirs.mean(0, np.float32)
    # Without the floor, a border that is always black would differ hugely by a trace of grey.
    effects = gaps / np.sqrt((ours.var(0, np.float32) + theirs.var(0, np.float32)) / 2 + 8**2)
    sizes = np.abs(effects).max(axis=2)
    differing = sizes >= 0.6 * sizes.max()
    if sizes.max() < least_effect or differing.mean() > 0.25:
        return ""
    spots = (np.argwhere(differing) + 0.5) / sizes.shape
    change = gaps[differing].mean(axis=0)
    way = "of another color" if np.ptp(change) > abs(change.mean()) else "brighter" if change.mean() > 0 else "darker"
    if spots.std(axis=0).min() > 0.2:
        return f"its {'border is' if np.abs(spots - 0.5).max(axis=1).mean() > 0.4 else 'pictures are in places'} {way}"
    down, across = (3 * np.median(spots, axis=0)).astype(int)
    return f"the {_PLACES[down][across]} is {way}"


def findings(evidence: Evidence, shortcuts: list[Shortcut]) -> list[Finding]:
    """One for each class, or one for all of them if there are many, as where the splits differ throughout."""
    groups = [[each] for each in shortcuts] if len(shortcuts) <= _MOST_SEPARATE else [shortcuts]
    return [_finding(evidence, group) for group in groups]


def _finding(evidence: Evidence, group: list[Shortcut]) -> Finding:
    first, train = group[0], evidence.training
    names = [evidence.samples.class_names[each.code] for each in group]
    later = evidence.splits_of(first.held_out)
    subject = f"Class {names[0]}" if names[0].isdigit() else names[0]
    if first.accuracies:
        said = f"{subject} is {first.accuracies[0]:.0%} right in {train} and {first.accuracies[1]:.0%} in {later}"
    else:
        said = f"{subject} lies apart in {train} and {later} (AUC {first.area:.2f} in {first.layer})"
    if first.difference:
        said += f": in {train}, {first.difference}"
    elif first.accuracies and first.area >= _APART:
        said += f", and its splits lie apart in {first.layer}"
    said += f"; the splits also differ for {some(names[1:], 4)}." if group[1:] else "."
    rows = np.sort(np.concatenate([part for each in group for part in (each.trained, each.held_out)]))
    return Finding(
        "shortcut",
        said,
        "See whether the mean heat map points at it. If so, remove it or give it to every class, and train again.",
        first.layer,
        rows.tolist(),
        [*typical(first.trained, SHOWN // 2), *typical(first.held_out, SHOWN // 2)],
        sum(len(each.held_out) * max(each.fall, _HARD) for each in group),
        {"classes": names, "accuracy": first.accuracies, "auc": first.area, "difference": first.difference},
    )
