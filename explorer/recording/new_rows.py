"""Running the model on new inputs, each alone, and reading its outputs as those of the data's rows are read."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError, LayerError
from explorer.data.batch import Batch
from explorer.data.class_order import ClassOrder
from explorer.data.predictions import Outputs, predict
from explorer.data.samples import Samples, label_column
from explorer.modules.layers import Pool
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.checks.checking import CheckedRecorder, widths_differ
from explorer.recording.layer_recorder import SCORES, LayerRecorder
from explorer.recording.runner import Runner

_KNOWN_OUTPUTS = 256


def record_alone(
    plan: CapturePlan, runner: Runner, batches: Iterable[Batch], layers: Sequence[str], pool: Pool, also: Sequence[str]
) -> dict[str, NDArray[np.float32]]:
    """The rows of `layers`, of those in `also` that give one, and under `SCORES` the model's outputs if it has some.

    Use it inside `runner.evaluating()`.
    """
    names = plan.in_order([*layers, *also])
    checked = CheckedRecorder(LayerRecorder(plan, runner, names, pool, stop_early=plan.outputs is None))
    found: dict[str, list[NDArray[np.float32]]] = {name: [] for name in (*names, SCORES)}
    count = 0
    for batch in batches:
        # The batch's number and items seed a model that samples, and must not depend on the other inputs.
        batch = dataclasses.replace(batch, number=0, items=np.zeros_like(batch.items))
        for row in range(len(batch)):
            try:
                recording = checked.record_alone(batch, row)
            except DataError as error:
                cause = error
                while cause.__cause__ is not None:
                    cause = cause.__cause__  # type: ignore[assignment]
                why = str(cause).strip().partition("\n")[0]
                raise DataError(
                    f"the model failed on input {count} ({type(cause).__name__}: {why}). "
                    "Give it in the form of the data's items."
                ) from error
            count += 1
            for name in layers:
                if name in recording.failures:
                    raise LayerError(f"input {count - 1}: {recording.failures[name]}")
                if found[name] and (width := recording.rows[name].shape[1]) != found[name][0].shape[1]:
                    raise widths_differ(name, found[name][0].shape[1], width)
            for name, rows in recording.rows.items():
                found[name].append(rows)
    if not count:
        raise DataError("there are no inputs to place. Pass at least one.")
    whole = {name: rows for name, rows in found.items() if len(rows) == count and len({r.shape for r in rows}) == 1}
    return {name: np.concatenate(rows) for name, rows in whole.items()}


def predictions_table(
    scores: NDArray[np.float32] | None, count: int, samples: Samples, known: Outputs | None, order: ClassOrder
) -> pd.DataFrame:
    """The columns that `samples` has for predictions. Outputs `known` from the data tell logits from probabilities."""
    columns: dict[str, Any] = {}
    if samples.task is not None and scores is not None and known is not None and known.shape[1] == scores.shape[1]:
        outputs = np.vstack([scores, known[:_KNOWN_OUTPUTS]]) if isinstance(known, np.ndarray) else scores
        # Text labels are coded by output already.
        by_text = any(isinstance(value, str) for value in samples.class_values)
        found = predict(outputs, None, samples.task, ClassOrder(None) if by_text else order)
        for name, classes in (("prediction", samples.class_values), ("prediction_name", samples.class_names)):
            if name in samples.table:
                columns[name] = label_column(samples.task, found.values[:count], classes)
        if found.confidence is not None:
            columns["confidence"] = found.confidence[:count]
    return pd.DataFrame(columns, pd.RangeIndex(count, name="input"))
