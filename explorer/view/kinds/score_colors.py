"""The colors that are computed, and not columns of the sample table."""

import numpy as np

from explorer.base.errors import LayerError, ProjectionError
from explorer.view.kinds.kind import CHECKPOINT, PROJECTION, Job, RequestKind, Result

_TRUST_STEPS = 240


def _trust(job: Job) -> Result:
    assert job.settings is not None
    if job.subset is not None:
        raise ProjectionError("trust is measured on a picture of all rows. Go back to all rows to color by it.")
    return {"values": job.study.trust(job.layer, job.settings, job.pool, job.progress)}


def _trust_as_bytes(result: Result) -> Result:
    trust = result["values"]
    known = trust[~np.isnan(trust)]
    steps = np.nan_to_num(np.round(trust * _TRUST_STEPS), nan=255).astype(np.uint8)
    return {"values": steps, "divisor": _TRUST_STEPS, "range": [0, 1], "mean": known.mean() if len(known) else None}


def _depth(job: Job) -> Result:
    depths = job.study.prediction_depth(job.layers, job.progress)
    return {"values": depths, "range": [0, len(job.layers)], "levels": [*job.layers, "never"]}


def _unit(job: Job) -> Result:
    points, unit = job.study.source.activations(job.layer, job.pool), job.request.number or 0
    if unit >= points.shape[1]:
        raise LayerError(f"{job.layer!r} has no unit {unit}. Choose one from 0 to {points.shape[1] - 1}.")
    return {"values": np.array(points[:, unit])}


TRUST = RequestKind("trust", "Measuring trust", _trust, "color", PROJECTION, encode=_trust_as_bytes, bytes_per_row=0.5)
PREDICTION_DEPTH = RequestKind(
    "prediction_depth", "Measuring prediction depth", _depth, "color", CHECKPOINT, "main layers", bytes_per_row=0.5
)
UNIT = RequestKind("unit", "Reading a unit of {layer}", _unit, "color")
"""The one color that takes a number, as in "unit:7"."""
