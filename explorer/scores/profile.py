"""The table of scores by layer."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from explorer.base.progress import Progress
from explorer.data.samples import Samples
from explorer.projection.rows import RowNumbers
from explorer.scores import dimension, probe, votes
from explorer.scores.applicability import why_not
from explorer.scores.memos import remember
from explorer.scores.spaces import OpenLayer, OpenLayers, sample, stage
from explorer.scores.tables import about, excluded_note, noted, sample_note, unusable_remark
from explorer.scores.units import measure_units
from explorer.scores.votes import Codes
from explorer.store import Arrays

SCORES = ["knn_accuracy", "probe_accuracy", "intrinsic_dimension", "dead_units"]


def table(open_layers: OpenLayers, samples: Samples, layers: Sequence[str], progress: Progress) -> pd.DataFrame:
    """Each layer is cached alone. A score that does not apply is NaN, and the note says why."""
    included = np.flatnonzero(~samples.excluded)
    rows, total = sample(included), len(included)
    reason = why_not("knn_accuracy", samples)
    codes = samples.counted_codes
    labels = np.full(len(samples.table), -1, np.int32) if reason or codes is None else codes
    labelled = sample(np.flatnonzero(labels >= 0))

    records = []
    for layer, report in open_layers.each(layers, "Profiling", progress):
        found = remember(
            layer.memo, "profile", (rows, labelled, labels), partial(_measure, layer, rows, labelled, labels, report)
        )
        records.append([*found["scores"], layer.points.shape[1], found["rows"].item()])

    frame = pd.DataFrame(records, pd.Index(layers, name="layer"), [*SCORES, "features", "rows"])
    frame = frame.astype(dict.fromkeys(SCORES, float) | {"features": int, "rows": int})
    notes = [
        sample_note(len(rows), total),
        excluded_note(samples),
        reason,
        *([] if reason else _label_notes(frame, labels[labelled], int(np.sum(labels[included] < 0)))),
        None if reason else _shared_item_note(samples),
        about(layers, frame["rows"] < len(rows), unusable_remark(samples)),
        about(layers, frame["dead_units"] == 1, "every row is the same."),
        about(
            layers, frame["intrinsic_dimension"].isna(), "the rows are too few or too evenly spaced for a dimension."
        ),
    ]
    return noted(frame, notes, rows=len(rows), total_rows=total, sampled=len(rows) < total)


def _label_notes(frame: pd.DataFrame, labels: Codes, missing: int) -> list[str | None]:
    limit = probe.feature_limit(labels)
    alone = int(np.sum(votes.class_sizes(labels) == 1))
    return [
        f"The accuracies are over {len(labels):,} rows that have a label." if missing else None,
        f"Classes with a single row ({alone:,}) are not scored." if alone else None,
        about(list(frame.index), frame["features"] > limit, f"the probe sees {limit:,} random sums of the features."),
    ]


def _shared_item_note(samples: Samples) -> str | None:
    if samples.tokens is None or samples.tokens.owners[-1] + 1 == len(samples.table):
        return None
    return f"A row may be judged by {samples.tokens.noun} of its own item, which flatters the accuracies."


def _measure(layer: OpenLayer, rows: RowNumbers, labelled: RowNumbers, labels: Codes, progress: Progress) -> Arrays:
    finite = layer.space.finite
    rows, labelled = rows[finite[rows]], labelled[finite[labelled]]
    classes = labels[labelled]
    searching, searching_again, probing = (stage(progress, "", *part) for part in ((0, 2), (1, 2, 0), (1, 2)))
    knn_accuracy = probe_accuracy = intrinsic_dimension = np.nan
    dead_units = measure_units(layer.points, rows).dead.mean() if len(rows) > 1 else np.nan
    has_classes = len(np.unique(classes)) > 1

    if dead_units == 1:
        intrinsic_dimension = 0
        knn_accuracy = votes.majority_accuracy(classes) if has_classes else np.nan
    elif len(rows) > 1:
        graph = layer.graph(rows, votes.VOTERS, searching)
        intrinsic_dimension = dimension.of_layer(layer, rows, graph, searching_again)
        if has_classes:
            if not np.array_equal(labelled, rows):
                graph = layer.graph(labelled, votes.VOTERS, searching_again)
            knn_accuracy = votes.knn_accuracy(graph.indices[:, : votes.voter_count(classes)], classes)
    if has_classes:
        probe_accuracy = probe.probe_accuracy(layer.points, labelled, classes, probing)
    scores = [knn_accuracy, probe_accuracy, intrinsic_dimension, dead_units]
    return {"scores": np.array(scores, float), "rows": np.array([len(rows)])}
