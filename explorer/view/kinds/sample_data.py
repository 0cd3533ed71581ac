"""The sample table and the thumbnails."""

import numpy as np

from explorer.data.samples import Samples
from explorer.view import columns
from explorer.view.atlas import pictures_of
from explorer.view.kinds.edited_rows import before_edits
from explorer.view.kinds.kind import CHECKPOINT, Job, RequestKind, Result, compact


def _samples(job: Job) -> Result:
    samples = before_edits(job.study.source)
    items = samples.table["item"].to_numpy(float)
    return {
        "columns": [(name, vars(columns.data_column(samples, name))) for name in columns.data_names(samples)],
        "items": None if np.array_equal(items, np.arange(len(items))) else items,
        "places": _places(samples),
        "excluded": None if samples.excluded_rows is None else samples.excluded.astype(np.uint8),
    }


def _places(samples: Samples) -> Result | None:
    """The `Places` of static/types.d.ts."""
    if (items := samples.tokens) is None:
        return None
    table = samples.table
    cells = None if items.grid is None else compact(table["grid_y"] * items.grid[1] + table["grid_x"])
    spans = None if items.spans is None else compact(items.spans)
    return {"owners": compact(items.owners), "cells": cells, "sentences": items.sentences, "spans": spans}


def _predictions(job: Job) -> Result:
    samples = before_edits(job.study.source)
    names = columns.predicted_names(samples)
    return {"columns": [(name, vars(columns.predicted_column(samples, name))) for name in names]}


def _thumbnails(job: Job) -> Result:
    thumbnails, pages = pictures_of(job.study.source), []
    assert job.atlas is not None
    assert thumbnails is not None
    for page in job.atlas.pages_of(job.request.number or 0):
        job.progress("Packing thumbnails", page / job.atlas.pages)
        pages.append(job.atlas.encode(thumbnails, page))
    return {"pages": pages}


SAMPLES = RequestKind("samples", "Reading the samples", _samples, depends_on=())
PREDICTIONS = RequestKind("predictions", "Reading the predictions", _predictions, depends_on=CHECKPOINT)
THUMBNAILS = RequestKind("thumbnails", "Sending thumbnails", _thumbnails, depends_on=())
