"""Groups of rows in a layer, with names. They are found on its UMAP, where density tells more than in the layer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from explorer.base.progress import Progress
from explorer.data.column_types import Coded
from explorer.data.samples import Samples
from explorer.projection import Settings
from explorer.projection.rows import Floats, RowNumbers
from explorer.scores.memos import remember
from explorer.scores.spaces import OpenLayer, sample
from explorer.scores.tables import excluded_note, noted
from explorer.scores.traits import ERRORS, WORD, Describer, Trait
from explorer.scores.votes import Codes
from explorer.store import Arrays

_FITTED_ROWS = 4000
_SMALLEST_SHARE = 1 / 60
_PARTS = 4
_LEAST_IN_A_PART = 15
_COMPARED_ROWS = 5000
_IN_A_NAME = 0.8
_IN_A_FINER_NAME = 0.5
_RELATED = {"contrast": "brightness", "size": "brightness", "saturation": "color"}
"""Properties that tend to differ together, of which a name needs only one."""


@dataclass(frozen=True)
class Clusters:
    """The clusters are numbered from the largest. Excluded rows and those that are not finite have -1."""

    coarse: Coded
    fine: Coded
    """Parts of the clusters. One that nothing sets apart within its cluster has that cluster's name."""


def find(layer: OpenLayer, samples: Samples, describer: Describer, progress: Progress) -> Clusters:
    spots = layer.space.layout(Settings.parse("umap"), progress).coordinates
    rows = np.flatnonzero(layer.space.finite & ~samples.excluded)
    groups = remember(layer.memo, "clusters", (rows, spots), lambda: _groups(spots, rows))
    coarse, fine = groups["coarse"], groups["fine"]
    names, finer, compared = [], [], sample(rows, _COMPARED_ROWS)
    for number in range(coarse.max() + 1):
        progress("Naming the clusters", number / (coarse.max() + 1))
        own = sample(np.flatnonzero(coarse == number), _COMPARED_ROWS)
        traits = describer.traits(own, compared[coarse[compared] != number])
        names.append(name_of(describer, own, traits) or f"cluster {number}")
        for part in number * _PARTS + np.arange(_PARTS):
            inside = fine[own] == part
            traits = describer.traits(own[inside], own[~inside])
            finer.append(name_of(describer, own[inside], traits, _IN_A_FINER_NAME) if traits else "")
            finer[-1] = finer[-1] or names[-1]
    counts = pd.Series(names, dtype=object).groupby(names).cumcount()
    names = [f"{name} ({count + 1})" if count else name for name, count in zip(names, counts, strict=True)]
    codes, distinct = pd.factorize(pd.Series(finer, dtype=object))
    return Clusters(Coded(names, coarse), Coded(list(distinct), np.append(codes, -1).astype(np.int32)[fine]))


def _groups(spots: Floats, rows: RowNumbers) -> Arrays:
    from sklearn.cluster import HDBSCAN, KMeans
    from sklearn.neighbors import KNeighborsClassifier

    coarse, fine = np.full((2, len(spots)), -1, np.int32)
    coarse[rows], fitted = 0, sample(rows, _FITTED_ROWS)
    if len(fitted) >= 2 * (least := max(8, round(_SMALLEST_SHARE * len(fitted)))):
        found = HDBSCAN(least, min_samples=min(least, 15), copy=True).fit_predict(spots[fitted])
        if (known := found >= 0).any():  # What lies between the clusters joins the nearest.
            found = KNeighborsClassifier(1).fit(spots[fitted[known]], found[known]).predict(spots[rows])
            coarse[rows] = np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]
    for number in range(coarse.max() + 1):
        own = np.flatnonzero(coarse == number)
        parts = min(_PARTS, len(np.unique(spots[some := sample(own, _FITTED_ROWS)], axis=0)) // _LEAST_IN_A_PART)
        within = KMeans(parts, n_init=1, random_state=0).fit(spots[some]).predict(spots[own]) if parts > 1 else 0
        fine[own] = number * _PARTS + within
    return {"coarse": coarse, "fine": fine}


def name_of(describer: Describer, rows: RowNumbers, traits: list[Trait], least_effect: float = _IN_A_NAME) -> str:
    """The one or two classes that make up most of the rows, and then what else stands out most."""
    parts: list[str] = []
    if isinstance(classes := describer.columns.get(describer.class_column or ""), Coded):
        parts += _main_classes(classes.names, classes.codes[rows])
    said = {describer.class_column, ERRORS, WORD}
    for trait in traits:
        kind = _RELATED.get(trait.property, trait.property)
        if abs(trait.effect) >= least_effect and kind not in said and len(parts) < 3:
            said.add(kind)
            # Faint and dark pictures are both at once, and "dim" is the plainer word.
            plainer = (each for each in traits if each.property == kind and abs(each.effect) >= least_effect)
            parts.append(next(plainer, trait).phrase)
    words = [trait.phrase for trait in traits if trait.property == WORD]
    return ", ".join([*parts[: 2 if words else 3], *words[:3]])


def _main_classes(names: list[str], codes: Codes) -> list[str]:
    present, counts = np.unique(codes[codes >= 0], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:2]
    first, *second = counts[order] / len(codes) if len(order) else [0]
    main = order[:1] if first >= 0.8 or (first >= 0.6 and max(second, default=0) < 0.2) else order
    return [" or ".join(names[code] for code in present[main])] if counts[main].sum() >= 0.6 * len(codes) else []


def table(found: Coded, layer: OpenLayer, samples: Samples, wrong: Codes | None) -> pd.DataFrame:
    members = [np.flatnonzero(found.codes == number) for number in range(len(found.names))]
    right = pd.Series(np.nan if wrong is None else np.where(wrong < 0, np.nan, 1 - wrong), samples.table.index)
    columns = {
        "name": found.names,
        "size": [len(rows) for rows in members],
        "accuracy": [right.iloc[rows].mean() for rows in members],
        "rows": [rows.tolist() for rows in members],
    }
    frame = pd.DataFrame(columns).rename_axis("cluster")
    return noted(frame, [excluded_note(samples), layer.left_out_note], layer=layer.name)
