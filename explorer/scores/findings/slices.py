"""Groups of rows on which the model does clearly worse.

Hundreds of groups are tried, and some will look bad by chance. So one half of the rows picks a few, and the other half
must confirm each.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from explorer.projection.rows import RowNumbers
from explorer.scores.clusters import name_of
from explorer.scores.findings.evidence import Evidence, Finding, more_often, typical
from explorer.scores.findings.groups import LEAST_ROWS, Partition, partitions_of
from explorer.scores.spaces import sample
from explorer.scores.votes import Codes

Mask = NDArray[np.bool_]

_TRIED = 5
_CHANCE = 0.01
"""Of reporting any slice where errors are spread at random."""
_COMPARED, _COMPARED_ROWS, _TWINS = 80, 20_000, 5
_LARGEST_CLUSTER = 0.3
"""As a share of the rows. A value of the metadata may be of any size."""
_LEAST_RATIO, _LEAST_GAP = 1.5, 0.05
_SAME_GROUP = 0.5
_SEVERE_GAP = 0.3
"""A smaller gap in accuracy weighs less: any model has its harder classes."""
_WORST_LOSSES = 0.2


def find(evidence: Evidence, explained: Mask) -> list[Finding]:
    """The errors of the `explained` rows have another cause, and are no evidence."""
    from scipy.stats import binomtest

    wrong = _errors(evidence)
    if wrong is None:
        return []
    # A model makes few errors on its training rows, so they would only dilute a slice.
    held_out = ~evidence.trained & (wrong >= 0)
    rows = np.flatnonzero(held_out if held_out.any() else wrong >= 0)
    counted, errors = evidence.counted[rows], wrong[rows] == 1
    open_ = counted & ~explained[rows]
    if errors[open_].sum() < LEAST_ROWS / 2 or len(rows) < 4 * LEAST_ROWS:
        return []
    partitions = list(partitions_of(evidence, rows))
    picking, findings = np.random.default_rng(0).permutation(len(rows)) % 2 == 0, []
    for _ in range(_TRIED):
        if (picked := _pick(partitions, errors, open_ & picking, open_)) is None:
            break
        group, partition = picked[0] & counted, picked[1]
        inside, outside = (errors[open_ & ~picking & side] for side in (group, ~group))
        chance = more_often(int(inside.sum()), len(inside), int(outside.sum()), len(outside))
        if chance < _CHANCE / _TRIED and _is_worse(inside.mean(), outside.mean()):
            # Rows that another finding explains belong to the group too, unless they are what makes it bad.
            alike = open_[group].mean() >= 0.5 and errors[group].mean() < errors[group & open_].mean() + _LEAST_GAP
            own = group if alike else group & open_
            right = ~errors[own & ~picking]
            interval = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
            # The errors of other findings may hide the contrast.
            plain = interval.high < 1 - errors[counted & ~own].mean()
            sides = rows[own], rows[(counted if plain else open_) & ~own]
            findings.append(_finding(evidence, sides, wrong, interval, chance, partition, plain=plain))
        open_ = open_ & ~group
    return findings


def _errors(evidence: Evidence) -> Codes | None:
    """For a regression, the largest losses count as errors."""
    table = evidence.samples.table
    if evidence.samples.task != "regression" or "loss" not in table:
        return evidence.describer.wrong
    losses = table["loss"].to_numpy(float)
    judged = table["loss"][~evidence.trained].dropna()
    worst = (judged if len(judged) else table["loss"]).quantile(1 - _WORST_LOSSES)
    return np.where(np.isnan(losses), -1, losses > worst).astype(np.int32)


def _is_worse(inside: float, outside: float) -> bool:
    return bool(inside >= max(min(_LEAST_RATIO * outside, outside + 0.25), outside + _LEAST_GAP))


def _surprise(hits: NDArray[Any], sizes: NDArray[Any], errors: int, rows: int) -> NDArray[Any]:
    """The log likelihood ratio of each group having an error rate of its own, where that is the higher one."""

    def likelihood(wrong: NDArray[Any] | int, count: NDArray[Any] | int) -> NDArray[Any]:
        rate = wrong / np.maximum(count, 1)
        return np.asarray(xlogy(wrong, rate) + xlogy(count - wrong, 1 - rate))

    ratio = likelihood(hits, sizes) + likelihood(errors - hits, rows - sizes) - likelihood(errors, rows)
    return np.where((hits * rows > errors * sizes) & (sizes >= LEAST_ROWS / 2), ratio, 0)


def _pick(partitions: list[Partition], errors: Mask, used: Mask, among: Mask) -> tuple[Mask, Partition] | None:
    """The most surprising group, merged with its twins into the rows that most of them agree on.

    Errors alone would favor a chance mix of hard rows. A real group comes out much the same in several layers, so a
    group counts by how close its nearest twins are `among` the rows. A value of the metadata is real as it stands.
    """
    count, total, ranked = int(used.sum()), int(errors[used].sum()), []
    for partition in partitions:
        codes = partition.codes[used] + 1
        hits, sizes = np.bincount(codes, errors[used])[1:], np.bincount(codes)[1:].astype(float)
        scores = _surprise(hits, sizes, total, count) * (partition.given | (sizes <= _LARGEST_CLUSTER * count))
        ranked += [(float(scores[code]), partition, int(code)) for code in np.argsort(-scores)[:3] if scores[code] > 0]
    if not (ranked := sorted(ranked, key=lambda each: -each[0])[:_COMPARED]):
        return None
    groups = np.array([partition.codes == code for _, partition, code in ranked])
    compared = groups[:, sample(np.flatnonzero(among), _COMPARED_ROWS)].astype(np.float32)
    shared = compared @ compared.T
    overlaps = shared / np.maximum(shared.diagonal()[:, None] + shared.diagonal() - shared, 1)
    twins = np.sort(overlaps, axis=1)[:, -1 - _TWINS : -1].sum(axis=1) / _TWINS
    closeness = np.where([partition.given for _, partition, _ in ranked], 1, np.maximum(twins, 0.3))
    best = int(np.argmax([score for score, _, _ in ranked] * closeness**1.5))
    if ranked[best][1].given:
        return groups[best], ranked[best][1]
    alike = np.flatnonzero((overlaps[best] >= _SAME_GROUP) | (np.arange(len(ranked)) == best))
    merged = groups[alike].mean(axis=0) >= 0.5
    nearest = max(alike, key=lambda at: (ranked[at][1].layer is not None, -(groups[at] != merged).sum()))
    return merged, ranked[nearest][1]


def _finding(
    evidence: Evidence,
    sides: tuple[RowNumbers, RowNumbers],
    wrong: Codes,
    interval: tuple[float, float],
    chance: float,
    partition: Partition,
    *,
    plain: bool,
) -> Finding:
    (rows, others), (low, high) = sides, interval
    right, elsewhere = 1 - wrong[rows].mean(), 1 - wrong[others].mean()
    traits = [trait for trait in evidence.describer.traits(rows, others) if trait.property != "loss"]
    traits.sort(key=lambda trait: trait.property != partition.column)
    name = name_of(evidence.describer, rows, traits, 0.6)
    name = f"class {name}" if name[:1].isdigit() else name
    splits = evidence.splits_of(rows)
    unnamed = f"that lie together in layer {partition.layer}" if partition.layer else f"(by {partition.column})"
    which = f"{len(rows):,} rows{f' of {splits}' if splits else ''} {f'({name})' if name else unnamed}"
    good = "clear of the largest fifth of losses" if evidence.samples.task == "regression" else "right"
    return Finding(
        "slice",
        f"{which} are {right:.0%} {good} ({low:.0%} to {high:.0%} on rows that did not suggest the group), "
        f"against {elsewhere:.0%} {'elsewhere' if plain else 'of the others that no finding explains'}.",
        "See what they share, and add items like them to the training data.",
        partition.layer or evidence.default,
        rows.tolist(),
        typical(rows[wrong[rows] == 1]),
        len(rows) * float(elsewhere - right) * min(1, (elsewhere - right) / _SEVERE_GAP),
        {"accuracy": right, "elsewhere": elsewhere, "interval": [low, high], "p_value": chance},
    )
