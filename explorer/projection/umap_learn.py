"""`engine="umap-learn"`: that library as it comes, with its own neighbor search and all of its parameters."""

import math
import warnings
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError
from explorer.projection.isolated import ReportShare, run_isolated
from explorer.projection.layout import LayoutJob, copies_note, lowered_note
from explorer.projection.settings import METRICS, Settings
from explorer.store import Arrays

_STAGE = "umap-learn (its first run compiles for minutes)"


def layout(job: LayoutJob) -> Arrays:
    """What `umap.UMAP(random_state=seed, ...).fit_transform(points)` returns."""
    points, settings = job.points[job.finite], job.settings
    if len(points) < (least := settings.n_components + 2):
        raise ProjectionError(
            f"umap-learn needs at least {least} rows, and this layer has {len(points)}. Use the default engine or PCA."
        )
    if (points == points[0]).all():
        # umap-learn would scatter them into a cloud that looks like a finding.
        return job.result(np.zeros((len(points), settings.n_components)), copies_note(len(points), 1, "euclidean"))
    exponent = math.frexp(max(points.max(), -points.min()))[1]
    if abs(exponent) > 30 and settings.metric in METRICS and "disconnection_distance" not in settings.params:
        # Its distances would overflow, or all be zero. These metrics do not mind the scale.
        points = np.ldexp(points, -exponent)
    try:
        result = run_isolated("umap-learn", _fit, {"points": points}, asdict(settings), partial(job.progress, _STAGE))
    except ProjectionError as error:
        raise ProjectionError(
            f"{str(error).rstrip('.')}. Check the parameters against umap-learn's, or use the default engine."
        ) from None
    coordinates = result["coordinates"]
    if not np.isfinite(coordinates).all():
        lost = np.count_nonzero(~np.isfinite(coordinates).all(axis=1))
        raise ProjectionError(
            f"umap-learn found no place for {lost:,} of {len(points):,} rows, as happens when a row has no neighbor "
            "within disconnection_distance. Raise that distance, or use the default engine."
        )
    return job.result(coordinates, lowered_note("n_neighbors", settings.params["n_neighbors"], len(points) - 1))


def _fit(report: ReportShare, points: NDArray[np.float32], **fields: Any) -> Arrays:
    warnings.simplefilter("ignore")
    import umap

    settings = Settings(**fields)
    params = {name: value for name, value in settings.params.items() if name != "engine"}
    if params.get("transform_mode", "embedding") != "embedding":
        raise ValueError("transform_mode must be 'embedding' to give a picture")
    model = umap.UMAP(n_components=settings.n_components, random_state=settings.seed, **params)
    return {"coordinates": np.asarray(model.fit(np.asarray(points)).embedding_, np.float32)}
