"""The user's edits. The browser lays them over the unedited table, so an edit does not send that again."""

from typing import Any

import numpy as np

from explorer.data.samples import Samples
from explorer.edits import Edits, with_columns
from explorer.edits.classes_and_tags import MOST_TAGS
from explorer.sources.edited import EditedSource, WithColumns, edits_of
from explorer.view import columns, palette
from explorer.view.kinds.kind import CHECKPOINT, Job, RequestKind, Result


def before_edits(source: Any) -> Samples:
    """The samples with the user's own columns, but without tags, new labels or exclusions."""
    if isinstance(source, WithColumns):
        return with_columns(before_edits(source.inner), source.columns)
    if isinstance(source, EditedSource):
        return with_columns(source.inner.samples, source.edits.columns)
    samples: Samples = source.samples
    return samples


def describe_edits(edits: Edits) -> Result:
    """The `StoredEdits` of static/types.d.ts, with an entry for each line of the file."""
    contents, samples = edits.contents, edits.keys.samples
    more = edits.state(samples).more_classes if len(samples.table) < samples.total else {}
    values, names = (*samples.class_values, *more), (*samples.class_names, *more.values())
    return {
        "rows": edits.rows(contents).astype(np.int32),
        "actions": [line["action"] for line in contents.lines.values()],
        "values": [line["value"] for line in contents.lines.values()],
        "classes": vars(columns.class_categories(names, values, np.empty(0, np.int32), samples.label_codes)),
        "classValues": [str(value).strip() for value in values],
        "choices": len(samples.class_values),
        "whyNotRelabel": edits.why_not_relabel,
        "outcomeColors": palette.RIGHT_AND_WRONG,
        "mostTags": MOST_TAGS,
    }


def _edits(job: Job) -> Result:
    edits = edits_of(job.study.source)
    return {} if edits is None else describe_edits(edits)


def _losses(job: Job) -> Result:
    """The relabelled rows' losses, each with the class that it holds for."""
    samples, codes = job.study.source.samples, before_edits(job.study.source).label_codes
    if samples.label_codes is None or samples.prediction_codes is None:
        return {}
    rows = np.flatnonzero(samples.label_codes != (-1 if codes is None else codes)).astype(np.int32)
    losses = samples.table["loss"].to_numpy(np.float32, na_value=np.nan)[rows]
    return {"rows": rows, "codes": samples.label_codes[rows].astype(np.int32), "losses": losses}


EDITS = RequestKind("edits", "Reading the edits", _edits, depends_on=())
LOSSES = RequestKind("losses", "Reading the predictions", _losses, depends_on=CHECKPOINT)
