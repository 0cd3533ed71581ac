"""What the checkpoints of a run say together: a row's history, when it was learned, and the suspects."""

import numpy as np

from explorer.scores import training_run
from explorer.view.kinds.kind import CHECKPOINT, Job, RequestKind, Result, compact
from explorer.view.kinds.score_panels import suspects_ranking


def _history(job: Job) -> Result:
    """One checkpoint's column of the grid, for one row or for all: a line for each layer, and then the prediction.

    A class is its code plus 1, and 0 is none.
    """
    return {"layers": job.layers, "votes": compact(job.study.votes(job.layers, job.request.number, job.progress) + 1)}


def _learning(job: Job) -> training_run.Learning:
    return training_run.learning([study.source.samples for study in job.run])


def _learned_at(job: Job) -> Result:
    names = [study.source.checkpoint for study in job.run]
    return {"values": _learning(job).learned_at, "range": [0, len(names)], "levels": [*names, "never"]}


def _times_forgotten(job: Job) -> Result:
    times = _learning(job).times_forgotten
    return {"values": times, "range": [0, np.nanmax(times, initial=1)]}


def _suspects(job: Job) -> Result:
    return suspects_ranking(job, job.study.suspects_over(job.run, job.layer, job.progress))


HISTORY = RequestKind("history", "Asking the neighbors", _history, depends_on=CHECKPOINT, reads="compared layers")
LEARNED_AT = RequestKind("learned_at", "Reading the run", _learned_at, "color", (), "run", bytes_per_row=0.5)
TIMES_FORGOTTEN = RequestKind(
    "times_forgotten", "Reading the run", _times_forgotten, "color", (), "run", bytes_per_row=0.3
)
RUN_SUSPECTS = RequestKind("run_suspects", "Ranking suspects over the run", _suspects, None, ("layer",), "run")
