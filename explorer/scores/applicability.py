"""Why a score does not apply to some labels or some model, in sentences for the user."""

from collections.abc import Callable

import numpy as np

from explorer.base.errors import ProjectionError
from explorer.data.samples import Samples
from explorer.sources.compared import Pair


def _without_classes(samples: Samples) -> str | None:
    if samples.label_kind == "multilabel":
        return "it needs one class a row, and these rows are multi-label. Pass labels= with one class for each row."
    if samples.label_kind == "regression":
        return "it needs classes, and these labels are continuous. Bin them, and pass the bins as labels=."
    if samples.label_codes is None or not (samples.label_codes >= 0).any():
        return "it needs labels, and these rows have none. Pass them as labels=."
    if samples.excluded[samples.label_codes >= 0].all():
        return "every labelled row is excluded. Take some back with session.include(rows)."
    return None


def _without_two_classes(samples: Samples) -> str | None:
    if (reason := _without_classes(samples)) or (codes := samples.counted_codes) is None:
        return reason
    sizes = np.bincount(codes[codes >= 0])
    if np.count_nonzero(sizes) == 1:
        return "every labelled row is of the same class. Give it rows of at least two classes."
    if sizes.max() == 1:
        return "no two rows share a label. Give it more rows, or pass their classes as labels=."
    return None


def _without_predictions(samples: Samples) -> str | None:
    if samples.task in ("multilabel", "regression"):
        return f"it needs a model that predicts one class a row, and this task is {samples.task!r}."
    if samples.prediction_codes is None:
        return f"it needs the model's predictions, and there are none. {samples.note}".strip()
    if not (samples.prediction_codes >= 0).any():
        return "the model's output is NaN or infinite for every row. Try an earlier checkpoint."
    return None


def _without_evidence(samples: Samples) -> str | None:
    if samples.tokens is not None and not samples.tokens.own_labels:
        return "these labels are of whole items. Search in the session of the items."
    return _without_two_classes(samples) if _without_predictions(samples) else _without_classes(samples)


def _without_right_and_wrong(samples: Samples) -> str | None:
    return _without_classes(samples) or _without_predictions(samples)


def _without_voters(samples: Samples) -> str | None:
    return _without_predictions(samples) and _without_classes(samples)


def _without_splits(samples: Samples) -> str | None:
    if samples.tokens is not None:
        return "it compares whole items. Search in the session of the items."
    if len(samples.split_totals) < 2:
        return "it needs two splits. Pass the data as {'train': ..., 'val': ...}, or for one set see duplicates()."
    return None


_NEEDS: dict[str, tuple[str, Callable[[Samples], str | None]]] = {
    "knn_accuracy": ("Accuracy by layer", _without_two_classes),
    "probe_accuracy": ("Accuracy by layer", _without_two_classes),
    "suspects": ("The search for wrong labels", _without_evidence),
    "confusion": ("The confusion matrix", _without_right_and_wrong),
    "accuracy": ("Accuracy by class", _without_right_and_wrong),
    "leaks": ("The search for leaks", _without_splits),
    "prediction_depth": ("Prediction depth", _without_predictions),
    "history": ("A row's history", _without_voters),
    "run_suspects": ("The search for wrong labels", _without_evidence),
    "learned_at": ("When a row was learned", _without_right_and_wrong),
    "times_forgotten": ("How often a row was forgotten", _without_right_and_wrong),
}
"""The scores that need more than activations. Any other applies to all rows."""
_OVER_A_RUN = ("run_suspects", "learned_at", "times_forgotten")
_OF_TWO_MODELS = ("changes", "neighbors_lost", "drift", "between_models")


def why_not(name: str, samples: Samples, checkpoints: int | None = None) -> str | None:
    if name in _OVER_A_RUN and checkpoints is not None and checkpoints < 2:
        return "Judging by a run needs at least two checkpoints. Pass checkpoint= a list, a glob or a run folder."
    if name not in _NEEDS:
        return None
    title, check = _NEEDS[name]
    reason = check(samples)
    return reason and f"{title} does not apply: {reason}"


def why_not_compared(name: str, pair: Pair | None) -> str | None:
    """What needs two models, and what makes no sense of them."""
    if pair is None:
        return f"{name} is of two models. Use session.compare(other)." if name in _OF_TWO_MODELS else None
    if name in (*_OVER_A_RUN, "history"):
        return "This follows one model through its training. See it in that model's own session."
    if name == "drift" and not pair.same_layers:
        return "How far layers moved needs one architecture, and these two share too few layers. See similarity()."
    return None


def require(name: str, samples: Samples) -> None:
    if reason := why_not(name, samples):
        raise ProjectionError(reason)
