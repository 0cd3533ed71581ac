"""What a comparison adds to the view. All of it is of the two checkpoints that are compared."""

import numpy as np

from explorer.scores.compared import PairStudy, changed_rows, drift
from explorer.sources.compared import pair_of
from explorer.view.kinds.kind import Job, RequestKind, Result, compact
from explorer.view.layer_lists import main_layers

_TRAITS, _MOST_MOVED = 4, 48


def _study(job: Job) -> PairStudy:
    pair = pair_of(job.study.source)
    assert pair is not None
    return PairStudy(pair)


def _changes(job: Job) -> Result:
    """The `Changes` of static/panels/changes.js."""
    study = _study(job)
    table = study.changes_without_note(study.pair.default_layers, job.progress)
    judged = changed_rows.is_judged(study.pair)
    groups = [
        {
            "change": change,
            "rows": compact(rows.index if judged else rows.index[:_MOST_MOVED]),
            "traits": study.describe(str(change))["description"][:_TRAITS].tolist() if judged else [],
        }
        for change, rows in table.groupby("change", sort=False)
    ]
    accuracy = study.accuracy().reset_index() if judged else None
    columns = ["split", "label", "difference", "low", "high", "fixed", "broken"]
    lines = [] if accuracy is None else accuracy.filter(columns).to_dict("records")
    return {"summary": study.summary(), "judged": judged, "groups": groups, "accuracy": lines}


def _neighbors_lost(job: Job) -> Result:
    study = _study(job)
    lost = study.neighbors_lost(study.pair.default_layers, job.progress)
    return {"values": lost, "range": [0, changed_rows.NEIGHBORS]}


def _between_models(job: Job) -> Result:
    study = _study(job)
    layers = [main_layers(side) for side in study.pair.sides]
    tables = [study.similarity(layers, job.progress, debiased=debiased) for debiased in (False, True)]
    both = [{"values": table.to_numpy(np.float32), "note": table.attrs["note"]} for table in tables]
    return {"layers": layers, "plain": both[0], "debiased": both[1]}


def _drift(job: Job) -> Result:
    pair = _study(job).pair
    table = job.run_model(lambda _: drift.table(pair, job.progress))
    ours = table.add_suffix("_moved").to_dict("index")
    theirs = {pair.same_layers[str(name)]: scores for name, scores in ours.items()}
    return {"sides": [ours, theirs], "first": table.attrs["first_to_differ"], "note": table.attrs["note"]}


CHANGES = RequestKind("changes", "Listing the changes", _changes, "panel", depends_on=())
NEIGHBORS_LOST = RequestKind("neighbors_lost", "Comparing neighbors", _neighbors_lost, "color", (), bytes_per_row=0.6)
BETWEEN_MODELS = RequestKind("between_models", "Comparing the models' layers", _between_models, "panel", depends_on=())
DRIFT = RequestKind("drift", "Measuring how far the layers moved", _drift, depends_on=())
