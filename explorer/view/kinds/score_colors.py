"""The colors that are computed, and not columns of the sample table."""

import numpy as np

from explorer.base.errors import ProjectionError
from explorer.scores import trust
from explorer.scores.memos import remember
from explorer.scores.responses import one_unit
from explorer.store import Arrays
from explorer.view.kinds.kind import CHECKPOINT, PROJECTION, Job, RequestKind, Result

_TRUST_STEPS = 240


def _trust(job: Job) -> Result:
    assert job.settings is not None
    if job.subset is not None:
        raise ProjectionError("trust is measured on a picture of all rows. Go back to all rows to color by it.")
    kept = job.study.trust(job.layer, job.settings, job.pool, job.progress)
    source, metric = job.study.source, job.settings.metric
    coordinates = job.study.space(job.layer, job.pool).layout(job.settings, job.progress).coordinates

    def compute() -> Arrays:
        points = source.activations(job.layer, job.pool)
        return {"score": np.array([trust.trustworthiness(points, coordinates, metric)])}

    score = remember(source.memo(job.layer, job.pool), "trustworthiness", (metric, coordinates), compute)["score"][0]
    return {
        "values": kept,
        "trustworthiness": None if np.isnan(score) else float(score),
        "estimated": bool(np.sum(~np.isnan(kept)) > trust.EXACT_ROWS),
    }


def _trust_as_bytes(result: Result) -> Result:
    kept = result["values"]
    known = kept[~np.isnan(kept)]
    steps = np.nan_to_num(np.round(kept * _TRUST_STEPS), nan=255).astype(np.uint8)
    mean = known.mean() if len(known) else None
    return result | {"values": steps, "divisor": _TRUST_STEPS, "range": [0, 1], "mean": mean}


def _depth(job: Job) -> Result:
    depths = job.study.prediction_depth(job.layers, job.progress)
    return {"values": depths, "range": [0, len(job.layers)], "levels": [*job.layers, "never"]}


def _unit(job: Job) -> Result:
    return {"values": one_unit(job.study.source.activations(job.layer, job.pool), job.layer, job.request.number or 0)}


TRUST = RequestKind("trust", "Measuring trust", _trust, "color", PROJECTION, encode=_trust_as_bytes, bytes_per_row=0.5)
PREDICTION_DEPTH = RequestKind(
    "prediction_depth", "Measuring prediction depth", _depth, "color", CHECKPOINT, "main layers", bytes_per_row=0.5
)
UNIT = RequestKind("unit", "Reading a unit of {layer}", _unit, "color")
"""A color that takes a number, as in "unit:7"."""
