"""A layer's units, each with what it responds to, and one of them as a color."""

import numpy as np

from explorer.base.errors import LayerError
from explorer.scores import responses, votes
from explorer.scores.spaces import sample
from explorer.scores.units import measure_units
from explorer.sources.channel_rows import channel_pool, unit_values
from explorer.sources.row_maps import has_map
from explorer.view.kinds.kind import LAYER, Job, RequestKind, Result, compact

_ROWS, _CLASSES = 6, 3


def _units(job: Job) -> Result:
    """The `Units` of static/panels/units.js."""
    source, samples = job.study.source, job.study.source.samples
    values, pool = unit_values(source, job.layer), channel_pool(source, job.layer)
    rows = np.intersect1d(job.rows("scope"), np.flatnonzero(job.study.space(job.layer, pool).finite))
    if not len(rows):
        raise LayerError(f"none of these rows has finite values in {job.layer!r}. Widen the filter.")
    strongest = responses.strongest(values, rows, _ROWS)
    classes = np.full(len(values), -1, np.int32) if job.study.why_not("history") else votes.voter_classes(samples)
    preferred, correlations = responses.preferences(values, rows, classes, _CLASSES)
    chosen = np.isin(rows, job.rows("chosen")) if "chosen" in job.options else np.zeros(len(rows), bool)
    units = measure_units(values, sample(rows))
    return {
        "count": values.shape[1],
        "channels": pool is not None,
        "fires": has_map(source, job.layer),
        "rows": compact(strongest),
        "classes": compact(preferred),
        "correlations": correlations.round(2),
        "spread": np.where(units.dead, 0, units.deviation).astype(np.float32),
        "areas": responses.separation(values, rows[chosen], rows[~chosen]) if 0 < chosen.sum() < len(rows) else None,
    }


def _channel(job: Job) -> Result:
    return {"values": responses.one_unit(unit_values(job.study.source, job.layer), job.layer, job.request.number or 0)}


UNITS = RequestKind("units", "Ranking the units of {layer}", _units, depends_on=LAYER, reads="its channels")
CHANNEL = RequestKind("channel", "Reading a channel of {layer}", _channel, depends_on=LAYER, reads="its channels")
"""A color that takes a number, as in "channel:7"."""
