"""Labels that a row's neighbors and the model speak against."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError
from explorer.base.progress import Progress
from explorer.base.wording import counted
from explorer.data.samples import Samples, label_column
from explorer.projection.rows import RowNumbers
from explorer.scores.applicability import require
from explorer.scores.memos import remember
from explorer.scores.spaces import OpenLayer
from explorer.scores.tables import described, excluded_note, noted, ranked, rows_note
from explorer.scores.units import measure_units
from explorer.scores.votes import VOTERS, Codes, class_sizes, neighbor_classes, tally, voter_count
from explorer.store import Arrays


class ModelScores(NamedTuple):
    """The model's output for each row. A row with a prediction of -1 or a probability of NaN has none."""

    predictions: Codes
    confidence: NDArray[np.float64]
    label_probability: NDArray[np.float64]


@dataclass(frozen=True)
class Suspicion:
    score: NDArray[np.float64]
    """From 0 to 1, and above one half where another class has more support than the label."""
    suggested: Codes
    """The class with the most support, which is the label unless another has more."""
    agreement: NDArray[np.float64]
    """The share of the neighbors that have the row's label."""


def telling(ballots: Codes, labels: Codes) -> Codes:
    """A class of three can fill only two places, so the other classes in the rest say nothing against it."""
    return np.where(np.arange(ballots.shape[1]) < class_sizes(labels)[:, None] - 1, ballots, -1)


def suspicion(neighbors: NDArray[np.int32], labels: Codes, model: ModelScores | None = None) -> Suspicion:
    """Score each row by how far its best rival class leads its label. No label may be missing.

    A class's support is the mean of its share of the neighbors and the model's probability for it. Unlike the label's
    own support, the lead also orders the many rows with which no neighbor agrees.
    """
    k = neighbors.shape[1]
    everyone = neighbor_classes(neighbors, labels)
    ballots = telling(everyone, labels)

    candidates = np.column_stack([labels, ballots] if model is None else [labels, ballots, model.predictions])
    is_label = candidates == labels[:, None]
    support = tally(ballots, candidates) / k
    if model is not None:
        known = (model.predictions >= 0) & np.isfinite(model.confidence + model.label_probability)
        probability = np.where(candidates == model.predictions[:, None], model.confidence[:, None], 0)
        probability = np.where(is_label, model.label_probability[:, None], probability)
        support[known] = (support[known] + probability[known]) / 2

    lead = np.where(is_label, 0, support).max(axis=1) - support[:, 0]
    return Suspicion(
        score=np.clip((1 + lead) / 2, 0, 1),
        suggested=candidates[np.arange(len(labels)), support.argmax(axis=1)],
        agreement=np.sum(everyone == labels[:, None], axis=1) / np.maximum(1, np.sum(neighbors >= 0, axis=1)),
    )


def judged(layer: OpenLayer, samples: Samples) -> RowNumbers:
    assert samples.label_codes is not None
    return np.flatnonzero(layer.space.finite & (samples.label_codes >= 0) & ~samples.excluded)


def tells_rows_apart(layer: OpenLayer, rows: RowNumbers) -> bool:
    return len(rows) > 1 and not measure_units(layer.points, rows).dead.all()


def table(layer: OpenLayer, samples: Samples, progress: Progress) -> pd.DataFrame:
    """Every labelled, finite row that is not excluded, the likeliest wrong label first."""
    require("suspects", samples)
    assert samples.label_codes is not None
    rows = judged(layer, samples)
    labels, model = samples.label_codes[rows], model_scores(samples, rows)

    def compute() -> Arrays:
        if not tells_rows_apart(layer, rows):
            raise ProjectionError(
                f"no two labelled rows have different, finite values in {layer.name!r}, so their neighbors say nothing "
                "about their labels. Choose another layer."
            )
        graph = layer.graph(rows, VOTERS, progress)
        return vars(suspicion(graph.indices[:, : voter_count(labels)], labels, model))

    return listed(remember(layer.memo, "suspects", (rows, labels, *(model or ())), compute), rows, samples, layer)


def listed(
    found: Arrays,
    rows: RowNumbers,
    samples: Samples,
    layer: OpenLayer,
    more: Arrays | None = None,
    remarks: Sequence[str | None] = (),
) -> pd.DataFrame:
    """The table of a `Suspicion`, with `more` columns."""
    assert samples.label_codes is not None
    labels, model = samples.label_codes[rows], model_scores(samples, rows)
    frame = described(samples, rows, "label", "label_name", score=found["score"])
    frame["suggested_label"] = label_column("multiclass", found["suggested"], samples.class_values).array
    if "label_name" in frame:
        frame["suggested_name"] = label_column("multiclass", found["suggested"], samples.class_names).array
    frame["neighbor_agreement"] = found["agreement"]
    if model:
        frame["prediction"] = samples.table["prediction"].iloc[rows].array
        frame["label_probability"] = model.label_probability
    notes = [
        *remarks,
        None if model else "There are no predictions, so only the neighbors are asked.",
        rows_note(np.flatnonzero(samples.label_codes < 0), "Left out for want of a label"),
        excluded_note(samples),
        layer.left_out_note,
        rows_note(rows[class_sizes(labels) == 1], "Alone in their class, so that no neighbor could agree"),
    ]
    return noted(ranked(frame.assign(**(more or {}))), notes, layer=layer.name)


def cleared(table: pd.DataFrame, explained: NDArray[np.bool_]) -> pd.DataFrame:
    """Without doubt on the `explained` rows, where the model has learned a shortcut for their class."""
    rows = table.index[explained[table.index] & (table["score"] > 0.5)]
    if rows.empty:
        return table
    table.loc[rows, "score"] /= 2
    for suggested, own in ("suggested_label", "label"), ("suggested_name", "label_name"):
        if suggested in table:
            table.loc[rows, suggested] = table.loc[rows, own]
    note = f"Not doubted: {counted(len(rows), 'row')} of a class that the model knows by a shortcut. See the findings."
    return noted(ranked(table.sort_index()), [note, table.attrs["note"]], layer=table.attrs["layer"])


def model_scores(samples: Samples, rows: RowNumbers) -> ModelScores | None:
    if samples.prediction_codes is None:
        return None
    confidence, loss = (samples.table[name].to_numpy(float, na_value=np.nan)[rows] for name in ("confidence", "loss"))
    return ModelScores(samples.prediction_codes[rows], confidence, np.exp(-loss))
