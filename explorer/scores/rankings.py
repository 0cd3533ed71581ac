"""The tables that rank rows: suspects, outliers and duplicates."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd

from explorer.base.errors import ProjectionError
from explorer.base.progress import Progress
from explorer.data.samples import Samples
from explorer.scores.analysis import spacing, votes
from explorer.scores.analysis.blocks import Codes, Rows
from explorer.scores.analysis.suspects import Opinion, suspicion
from explorer.scores.analysis.units import measure_units
from explorer.scores.memos import remember
from explorer.scores.notes import noted, rows_note
from explorer.scores.spaces import OpenLayer
from explorer.store import Arrays


def suspects(layer: OpenLayer, samples: Samples, progress: Progress) -> pd.DataFrame:
    assert samples.label_codes is not None
    rows = np.flatnonzero(layer.space.finite & (samples.label_codes >= 0))
    labels, opinion = samples.label_codes[rows], _opinion(samples, rows)

    def compute() -> Arrays:
        if len(rows) < 2 or measure_units(layer.points, rows).dead.all():
            raise ProjectionError(
                f"no two labelled rows have different, finite values in {layer.name!r}, so their neighbors say nothing "
                "about their labels. Choose another layer."
            )
        graph = layer.graph(rows, votes.VOTERS, progress)
        return vars(suspicion(graph.indices[:, : votes.voter_count(labels)], labels, opinion))

    found = remember(layer.memo, "suspects", (rows, labels, *(astuple(opinion) if opinion else ())), compute)
    frame = _described(samples, rows, "label", "label_name")
    frame.insert(0, "score", found["score"])
    frame["suggested_label"] = _lookup(samples.class_values, found["suggested"])
    if "label_name" in frame:
        frame["suggested_name"] = _lookup(samples.class_names, found["suggested"])
    frame["neighbor_agreement"] = found["agreement"]
    if opinion:
        frame["prediction"] = samples.table["prediction"].iloc[rows].array
        frame["label_probability"] = opinion.label_probability
    notes = [
        None if opinion else "There are no predictions, so only the neighbors are asked.",
        rows_note(np.flatnonzero(samples.label_codes < 0), "Left out for want of a label"),
        _left_out(layer),
        rows_note(rows[votes.class_sizes(labels) == 1], "Alone in their class, so that no neighbor could agree"),
    ]
    return noted(frame.sort_values("score", ascending=False, kind="stable"), notes, layer=layer.name)


def outliers(layer: OpenLayer, samples: Samples, progress: Progress) -> pd.DataFrame:
    graph = layer.space.graph(spacing.NEIGHBORS, progress=progress)
    distances = spacing.isolation(graph.indices, graph.distances)
    rows = np.flatnonzero(~np.isnan(distances))
    frame = _described(samples, rows, "label", "label_name")
    frame.insert(0, "score", distances[rows] / spacing.usual(distances))
    frame.insert(1, "distance", distances[rows])
    notes = [_left_out(layer), None if distances[rows].any() else f"No two rows differ in {layer.name!r}."]
    return noted(frame.sort_values("score", ascending=False, kind="stable"), notes, layer=layer.name)


def duplicates(layer: OpenLayer, samples: Samples, progress: Progress) -> pd.DataFrame:
    graph = layer.space.graph(spacing.NEIGHBORS, progress=progress)
    rows, partners, distances = spacing.closest_pairs(graph.indices, graph.distances)
    frame = _described(samples, rows, "label")
    frame.insert(0, "duplicate_of", partners)
    frame.insert(1, "distance", distances)
    frame.insert(2, "relative_distance", distances / spacing.usual(graph.distances[:, 0]))
    if "label" in frame:
        frame["other_label"] = samples.table["label"].iloc[partners].array
    return noted(frame, [_left_out(layer)], layer=layer.name)


def _opinion(samples: Samples, rows: Rows) -> Opinion | None:
    if samples.prediction_codes is None:
        return None
    confidence, loss = (samples.table[name].to_numpy(float, na_value=np.nan)[rows] for name in ("confidence", "loss"))
    return Opinion(samples.prediction_codes[rows], confidence, np.exp(-loss))


def _described(samples: Samples, rows: Rows, *columns: str) -> pd.DataFrame:
    """These rows of the sample table, in those of the columns that it has."""
    own = [name for name in columns if name in samples.table and name not in samples.metadata_columns]
    return samples.table[own].iloc[rows].rename_axis("row")


def _lookup(values: Sequence[Any], codes: Codes) -> Any:
    return pd.Series(list(values)).iloc[codes].array


def _left_out(layer: OpenLayer) -> str | None:
    return rows_note(np.flatnonzero(~layer.space.finite), f"Left out for NaN or infinity in {layer.name!r}")
