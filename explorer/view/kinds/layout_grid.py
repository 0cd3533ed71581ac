"""A projection's coordinates, on the integer grid that the browser draws from."""

import numpy as np
from numpy.typing import NDArray

from explorer.modules.layers import POOLS, RECEIVED
from explorer.projection import Space
from explorer.view.kinds.kind import PROJECTION, Job, RequestKind, Result

_WORDS = {"cls": "first token", "last": "last token", "flatten": "whole"}


def _layout(job: Job) -> Result:
    points = job.study.source.activations(job.layer, job.pool)
    space, rows = job.study.space(job.layer, job.pool), None
    if job.subset is not None:
        # Left to the subset's own Space, a row with NaN would be named by its place in the subset.
        rows = np.intersect1d(job.subset, np.flatnonzero(space.finite))
        space = Space(points[rows])

    def on_grid(coordinates: NDArray[np.float32], *, final: bool) -> Result:
        assert job.aligner is not None
        if rows is not None:
            coordinates, few = np.full((len(points), coordinates.shape[1]), np.nan, np.float32), coordinates
            coordinates[rows] = few
        grid = job.aligner.to_grid(job.request, coordinates, final=final)
        facts = {"dimensions": len(grid), "features": points.shape[1], "pooling": _pooling(job)}
        return {"grid": grid, **facts, "forming": not final}

    show = job.preview
    preview = (lambda coordinates: show(lambda: on_grid(coordinates, final=False))) if show else None
    layout = space.layout(job.request.settings, job.progress, preview)
    variance = None if layout.explained_variance is None else float(layout.explained_variance.sum())
    return on_grid(layout.coordinates, final=True) | {"note": layout.note, "variance": variance}


def _pooling(job: Job) -> str:
    source = job.study.source
    pool = job.pool or source.pool
    if not isinstance(pool, str) or pool not in POOLS:
        return "your function"
    layer = next((layer for layer in source.layers if layer.name == job.layer), None)
    if layer is not None and len(layer.shape) <= 1 and layer.type != RECEIVED[1:]:
        return ""
    return layer.auto_pooling if pool == "auto" and layer is not None and layer.auto_pooling else _WORDS.get(pool, pool)


LAYOUT = RequestKind("layout", "{method} of {layer}", _layout, depends_on=PROJECTION)
