"""The scores that the panels and the strip under the plot show."""

import numpy as np
import pandas as pd

from explorer.view.kinds.kind import CHECKPOINT, LAYER, Job, RequestKind, Result

NEIGHBOR_COUNT = 10
_RANKED_ROWS = 200


def _neighbors(job: Job) -> Result:
    """The neighbors of one row or of all, where a row's own number stands for none."""
    space, row = job.study.space(job.layer, job.pool), job.request.number
    indices = space.graph(NEIGHBOR_COUNT, job.request.metric or "euclidean", job.progress).indices
    rows = np.arange(len(indices)) if row is None else np.array([row])
    nearest = np.where(indices[rows] < 0, rows[:, None], indices[rows])
    return {"rows": nearest.astype(np.uint16 if len(indices) <= 2**16 else np.int32), "each": nearest.shape[1]}


def _profile(job: Job) -> Result:
    table = job.study.profile(job.layers, job.progress)
    return {"scores": table.iloc[0].to_dict(), "note": table.attrs["note"]}


def _similarity(job: Job) -> Result:
    table = job.study.similarity(job.layers, job.progress)
    return {"layers": list(table.index), "values": table.to_numpy(np.float32), "note": table.attrs["note"]}


def _ranking(table: pd.DataFrame, score: str = "score") -> Result:
    top = table.head(_RANKED_ROWS)
    return {"rows": top.index.to_numpy(np.int32), "scores": top[score].to_numpy(np.float32), "note": top.attrs["note"]}


def _suspects(job: Job) -> Result:
    table = job.study.suspects(job.layer, job.progress)
    codes = {value: code for code, value in enumerate(job.study.source.samples.class_values)}
    suggested = [codes[value] for value in table["suggested_label"].head(_RANKED_ROWS)]
    return _ranking(table) | {"suggested": np.array(suggested, np.int32)}


def _outliers(job: Job) -> Result:
    return _ranking(job.study.outliers(job.layer, job.progress))


def _duplicates(job: Job) -> Result:
    table = job.study.duplicates(job.layer, job.progress)
    partners = table["duplicate_of"].head(_RANKED_ROWS).to_numpy(np.int32)
    return _ranking(table, "relative_distance") | {"partners": partners}


NEIGHBORS = RequestKind("neighbors", "Finding neighbors in {layer}", _neighbors)
PROFILE = RequestKind("profile", "Scoring {layer}", _profile, depends_on=LAYER)
SIMILARITY = RequestKind("similarity", "Comparing the layers", _similarity, "panel", CHECKPOINT, "compared layers")
SUSPECTS = RequestKind("suspects", "Ranking suspects in {layer}", _suspects, "panel", LAYER)
OUTLIERS = RequestKind("outliers", "Ranking outliers in {layer}", _outliers, "panel", LAYER)
DUPLICATES = RequestKind("duplicates", "Ranking duplicates in {layer}", _duplicates, "panel", LAYER)
