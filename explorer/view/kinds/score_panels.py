"""The scores that the panels and the strip under the plot show."""

import numpy as np
import pandas as pd

from explorer.view.kinds.kind import CHECKPOINT, LAYER, Job, RequestKind, Result, compact

NEIGHBOR_COUNT = 10


def _neighbors(job: Job) -> Result:
    """The neighbors of one row or of all, where a row's own number stands for none."""
    space, row = job.study.space(job.layer, job.pool), job.request.number
    indices = space.graph(NEIGHBOR_COUNT, job.request.metric or "euclidean", job.progress).indices
    rows = np.arange(len(indices)) if row is None else np.array([row])
    nearest = np.where(indices[rows] < 0, rows[:, None], indices[rows])
    return {"rows": compact(nearest), "each": nearest.shape[1]}


def _profile(job: Job) -> Result:
    table = job.study.profile(job.layers, job.progress)
    return {"scores": table.iloc[0].to_dict(), "note": table.attrs["note"]}


def _similarity(job: Job) -> Result:
    table = job.study.similarity(job.layers, job.progress)
    return {"layers": list(table.index), "values": table.to_numpy(np.float32), "note": table.attrs["note"]}


def _ranking(table: pd.DataFrame, score: str = "score") -> Result:
    """The whole of it, since the browser filters it. Rounded scores in order take next to no room in a file."""
    scores = table[score].round(4).to_numpy(np.float32)
    return {"rows": compact(table.index), "scores": scores, "note": table.attrs["note"]}


def _suspects(job: Job) -> Result:
    return suspects_ranking(job, job.study.suspects(job.layer, job.progress))


def suspects_ranking(job: Job, table: pd.DataFrame) -> Result:
    codes = {value: code for code, value in enumerate(job.study.source.samples.class_values)}
    suggested = compact([codes[value] for value in table["suggested_label"]])
    return _ranking(table) | {"suggested": suggested, "doubted": (table["score"] > 0.5).sum()}


def _outliers(job: Job) -> Result:
    return _ranking(job.study.outliers(job.layer, job.progress))


def _duplicates(job: Job) -> Result:
    table = job.study.duplicates(job.layer, job.progress)
    return _ranking(table, "relative_distance") | {"partners": compact(table["duplicate_of"])}


def _leaks(job: Job) -> Result:
    """The browser works out the accuracies itself, for the rows in its scope."""
    table = job.study.leaks(job.progress)
    pairs = {"partners": compact(table["copy_of"]), "sure": table["sure"].sum(), "note": table.attrs["caveat"]}
    return _ranking(table) | pairs


NEIGHBORS = RequestKind("neighbors", "Finding neighbors in {layer}", _neighbors)
PROFILE = RequestKind("profile", "Scoring {layer}", _profile, depends_on=LAYER)
SIMILARITY = RequestKind("similarity", "Comparing the layers", _similarity, "panel", CHECKPOINT, "compared layers")
SUSPECTS = RequestKind("suspects", "Ranking suspects in {layer}", _suspects, "finding", LAYER, bytes_per_row=3)
OUTLIERS = RequestKind("outliers", "Ranking outliers in {layer}", _outliers, "finding", LAYER, bytes_per_row=3)
DUPLICATES = RequestKind("duplicates", "Ranking duplicates in {layer}", _duplicates, "finding", LAYER, bytes_per_row=5)
LEAKS = RequestKind("leaks", "Looking for leaks", _leaks, "finding", depends_on=(), bytes_per_row=0.1)
