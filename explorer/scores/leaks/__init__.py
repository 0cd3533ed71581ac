"""Items of a later split that are copies of earlier ones. The inputs are compared, so no model can hide a copy.

Each kind of input has a module whose `match` finds a few candidates for each item and measures their distances. An
item is a copy if one is far nearer than the others, which show how near a mere look-alike gets.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError
from explorer.base.hashing import digest
from explorer.base.progress import Progress
from explorer.base.wording import counted
from explorer.data.samples import Samples
from explorer.data.thumbnails import are_charts
from explorer.modules.layers import INPUT
from explorer.projection.isolated import ReportShare
from explorer.projection.rows import Floats, RowNumbers
from explorer.scores.applicability import require
from explorer.scores.leaks import picture_copies, text_copies, vector_copies
from explorer.scores.leaks.nearest_pairs import Candidates
from explorer.scores.memos import remember
from explorer.scores.tables import described_pairs, noted
from explorer.sources.source import Source
from explorer.store import Arrays

Match = Callable[[Any, Any, ReportShare], tuple[Candidates, Floats]]

SURE = 0.7
LISTED = 0.45
_FARTHEST_REFERENCE = 0.85
"""So no pair is sure whose distance is over 0.26, however unlike all others are."""
_STAGE = "Looking for leaks"


def reads_input_layer(source: Source) -> bool:
    """Whether the items are neither pictures nor texts, so that `table` needs the layer `(input)` captured."""
    return "text" not in source.samples.table if source.thumbnails is None else are_charts(source.thumbnails)


def table(source: Source, progress: Progress) -> pd.DataFrame:
    samples = source.samples
    require("leaks", samples)
    items, match = _inputs(source)
    memo, inputs, splits = source.memo(source.default_layer), digest(items), samples.split_codes

    def search(hidden: NDArray[np.bool_]) -> Arrays:
        key = (inputs, splits, hidden) if hidden.any() else (inputs, splits)
        return remember(memo, "leaks", key, lambda: find(items, splits, hidden, match, partial(progress, _STAGE)))

    excluded = samples.excluded
    found = search(np.zeros_like(excluded))
    # A row whose original is excluded may have another. No other exclusion is worth a new search.
    if (excluded[found["partners"]] & ~excluded[found["rows"]]).any():
        found = search(excluded & (splits < splits[-1]))
    kept = ~excluded[found["rows"]]
    rows, partners, scores = (found[name][kept] for name in ("rows", "partners", "scores"))
    # A long text is kept cut and a large input pooled, so equal ones count only if the model makes the same of them.
    compared = "texts" if match is text_copies.match else f"rows in {INPUT}" if reads_input_layer(source) else None
    unseen = (scores == 1) & _differ_in_model(source, rows, partners) if compared else np.zeros(len(rows), bool)
    scores[unseen] = LISTED

    order = np.argsort(-scores, kind="stable")
    rows, partners, scores = rows[order], partners[order], scores[order]
    frame = described_pairs(samples, rows, partners, copy_of=partners, score=scores, sure=scores >= SURE)
    summary = _summary(samples, rows[scores >= SURE])
    doubted = f"{counted(int(unseen.sum()), 'pair')} with equal {compared}"
    caveat = f"{doubted} differ in the model, so more is read than is shown." if unseen.any() else ""
    return noted(frame, [*_sentences(summary), caveat], accuracy=summary, caveat=caveat)


def find(
    items: NDArray[Any], splits: NDArray[np.integer[Any]], hidden: NDArray[np.bool_], match: Match, report: ReportShare
) -> Arrays:
    """The rows that may be copies, the earlier row of each, and its score.

    `splits` rises with the rows. No row is taken for a copy of a `hidden` one.
    """
    shown = np.flatnonzero(~hidden)
    hashes = [xxhash.xxh3_64_intdigest(_as_bytes(items[row])) for row in shown]
    _, places, groups = np.unique(np.array(hashes, np.uint64), return_index=True, return_inverse=True)
    firsts, partners, scores = shown[places], np.arange(len(items)), np.zeros(len(items))
    partners[shown] = firsts[groups]
    starts = [*(np.flatnonzero(np.diff(splits)) + 1).tolist(), len(items)]
    for start, end in pairwise(starts):
        # Equal earlier rows are searched once, or they would be taken for look-alikes of each other.
        distinct = np.sort(firsts[firsts < start])
        if not len(distinct):
            continue
        share = (start - starts[0]) / (len(items) - starts[0]), (end - start) / (len(items) - starts[0])
        earlier = items[:start] if len(distinct) == start else items[distinct]
        found, distances = match(earlier, items[start:end], lambda done, at=share: report(at[0] + at[1] * done))  # type: ignore[misc]
        best, score = _score(found, distances)
        equal = partners[start:end] < start
        partners[start:end] = np.where(equal, partners[start:end], distinct[best])
        scores[start:end] = np.where(equal, 1, np.minimum(score, 0.999))
    rows = np.flatnonzero(scores >= LISTED)
    return {"rows": rows, "partners": partners[rows], "scores": scores[rows]}


def _score(found: Candidates, distances: Floats) -> tuple[RowNumbers, NDArray[np.float64]]:
    """Each row's nearest candidate, and one minus its distance over the median distance of the others."""
    distances = np.where(found < 0, np.nan, distances)
    order = np.argsort(distances, 1)
    distances = np.take_along_axis(distances, order, 1)
    reference = pd.DataFrame(distances[:, 1:]).median(axis=1)
    # Several near copies of one item would hide each other, so the reference is at least half of a usual one.
    reference = reference.clip(reference.median() / 2, _FARTHEST_REFERENCE).fillna(_FARTHEST_REFERENCE / 2)
    scores = np.nan_to_num(1 - distances[:, 0] / np.maximum(reference.to_numpy(float), 1e-6))
    return np.take_along_axis(found, order[:, :1], 1)[:, 0], scores


def _as_bytes(item: Any) -> bytes:
    return item.encode(errors="replace") if isinstance(item, str) else bytes(item.tobytes())


def _inputs(source: Source) -> tuple[NDArray[Any], Match]:
    if reads_input_layer(source):
        if INPUT not in source.captured():
            raise ProjectionError(
                f"The search for leaks compares the inputs, and the layer {INPUT} is not captured. Add it to layers=."
            )
        return source.activations(INPUT), vector_copies.match
    if (thumbnails := source.thumbnails) is None:
        return source.samples.table["text"].to_numpy(object), text_copies.match
    is_large = min(thumbnails.shape[1:3]) >= picture_copies.LEAST_SIDE
    return thumbnails, picture_copies.match if is_large else vector_copies.match


def _differ_in_model(source: Source, rows: RowNumbers, partners: RowNumbers) -> NDArray[np.bool_]:
    points = source.activations(source.default_layer)
    spread = np.linalg.norm(np.nanstd(points[:: max(1, len(points) // 500)], axis=0))
    gaps = np.array([np.linalg.norm(points[row] - points[other]) for row, other in zip(rows, partners, strict=True)])
    return gaps > 0.1 * spread


def _summary(samples: Samples, sure: RowNumbers) -> dict[str, dict[str, float]]:
    """For each later split: its `rows`, the `leaks` among them, its `accuracy`, and that `without_leaks`."""
    labels, predictions = samples.label_codes, samples.prediction_codes
    right = pd.Series(np.nan, range(len(samples.table)))
    if labels is not None and predictions is not None:
        right = pd.Series(labels == predictions, dtype=float).where((labels >= 0) & (predictions >= 0))
    leaked, summary = np.isin(right.index, sure), {}
    for code, name in list(enumerate(samples.split_totals))[1:]:
        own = (samples.split_codes == code) & ~samples.excluded
        counts = {"rows": int(own.sum()), "leaks": int((own & leaked).sum())}
        summary[name] = counts | {"accuracy": right[own].mean(), "without_leaks": right[own & ~leaked].mean()}
    return summary


def _sentences(summary: dict[str, dict[str, float]]) -> list[str]:
    sentences = []
    for name, split in summary.items():
        rows = f"of the {split['rows']:,} rows of {name}"
        if not split["leaks"]:
            sentences.append(f"None {rows} is surely a copy from an earlier split.")
            continue
        sentences.append(
            f"{split['leaks']:,} {rows} {'is' if split['leaks'] == 1 else 'are'} surely copied from an earlier split."
        )
        if not np.isnan(split["without_leaks"]):
            sentences.append(f"Its accuracy is {split['accuracy']:.1%}, and {split['without_leaks']:.1%} without them.")
    return sentences
