"""Where the view's new input lies in a layout, with its prediction and its nearest rows."""

import io

import numpy as np

from explorer.base.progress import Cancelled
from explorer.data.new_inputs import InputResults
from explorer.projection import Space
from explorer.projection.placing import as_mix_of_rows
from explorer.view.kinds.kind import PROJECTION, Job, RequestKind, Result
from explorer.view.kinds.score_panels import NEIGHBOR_COUNT
from explorer.view.new_input import MARKER as NAME
from explorer.view.new_input import Markers

_KEPT_SUBSETS = 4


def _marker(job: Job) -> Result:
    markers = job.markers
    results = _results(job, markers)
    space, rows = job.study.space(job.layer, job.pool), None
    if job.subset is not None:
        rows = np.intersect1d(job.subset, np.flatnonzero(space.finite))
        key = job.study.source.memo(job.layer, job.pool).digest, job.request.subset or ""
        if key not in markers.subsets:
            kept = dict(list(markers.subsets.items())[1 - _KEPT_SUBSETS :])
            markers.subsets = kept | {key: Space(job.study.source.activations(job.layer, job.pool)[rows])}
        space = markers.subsets[key]

    settings, file = job.request.settings, io.BytesIO()
    placed = space.place(results.rows[job.layer], settings, job.progress)
    if results.picture is not None:
        results.picture.save(file, "png")
    found = results.predictions.to_dict("list")
    prediction = found.get("prediction_name", found.get("prediction", [None]))[0]
    facts = {
        "prediction": None if prediction is None else _as_text(prediction),
        "confidence": found.get("confidence", [None])[0],
        "picture": file.getvalue(),
        "notes": list(results.notes),
    }
    if np.isnan(placed.coordinates).any():
        return facts | {"anchors": None, "neighbors": []}
    # The browser has the layout turned and scaled, and a mix of rows is the same place in any such frame.
    anchors, weights = as_mix_of_rows(placed.coordinates[0], space.layout(settings).coordinates)
    neighbors = placed.neighbors[0, :NEIGHBOR_COUNT]
    return facts | {
        "anchors": (anchors if rows is None else rows[anchors]).tolist(),
        "weights": weights.tolist(),
        "neighbors": (neighbors if rows is None else rows[neighbors]).tolist(),
        "distance": placed.distance[0],
        "far": placed.far[0],
    }


def _results(job: Job, markers: Markers) -> InputResults:
    """One run of the model gives all the layers that are captured."""
    given, key = markers.input, (job.request.checkpoint, job.request.pool)
    if given is None or given.sent["number"] != job.request.number:
        raise Cancelled
    if key not in given.results or job.layer not in given.results[key].rows:
        value, others = given.read(), job.study.source.captured(job.pool)
        given.results[key] = job.run_model(lambda source: source.run([value], [job.layer], job.pool, others))
    return given.results[key]


def _as_text(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_as_text, value)) or "none"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


MARKER = RequestKind(NAME, "Placing the new input", _marker, depends_on=PROJECTION)
"""Its number is the input's."""
