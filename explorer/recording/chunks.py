"""What a first pass makes of each batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.hashing import digest
from explorer.data.batch import Batch
from explorer.data.labels import as_array
from explorer.data.predictions import label_outputs
from explorer.data.reader import DetailReader, RowDetails
from explorer.data.wide_scores import WIDEST_KEPT, summarize_scores
from explorer.modules.trees import fields
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.layer_recorder import SCORES, Recording
from explorer.recording.runner import Runner


@dataclass(frozen=True)
class Chunk:
    """All that a first pass keeps of one batch. It can be pickled."""

    items: NDArray[np.int64]
    details: RowDetails
    recording: Recording
    scores: NDArray[Any] | None
    """The model's outputs, or for a wide head the figures of `WideScores`."""
    width: int | None


class ChunkMaker:
    """Use it inside `runner.evaluating()`. The layers in `unchecked` are not compared with items run alone."""

    def __init__(self, plan: CapturePlan, runner: Runner, unchecked: Sequence[str] = ()) -> None:
        options = plan.options
        self._recorder = plan.recorder(runner, plan.main, options.pool)
        self._checked = plan.checked(runner, self._recorder, unchecked)

        def label_entry(batch: Batch) -> Any:
            return fields(runner.transferred(batch).content)[plan.label_key]

        entry = None if plan.label_key is None else label_entry
        self.reader = DetailReader(plan.feed, entry, plan.survey.used, options.labels, options.images, options.forward)
        self._order = plan.class_annotations().class_order
        given = options.labels is not None and not callable(options.labels) and is_wide(plan)
        self._given_labels = as_array(options.labels) if given else None

    def make(self, batch: Batch, *, checked: bool = True) -> Chunk:
        details = self.reader.read(batch)
        recording = (self._checked if checked else self._recorder).record(batch)
        if (scores := recording.rows.pop(SCORES, None)) is None:
            return Chunk(batch.items, details, recording, None, None)
        if (width := scores.shape[1]) <= WIDEST_KEPT:
            return Chunk(batch.items, details, recording, scores, width)
        given = self._given_labels
        labels = details.labels if given is None else given.take(batch.items, 0, mode="clip")  # Counted at the end.
        figures = summarize_scores(scores, label_outputs(labels, len(batch), width, self._order))
        return Chunk(batch.items, details, recording, figures, width)


def is_wide(plan: CapturePlan) -> bool:
    return (plan.outputs or 0) > WIDEST_KEPT


def batch_digest(batch: Batch) -> str:
    return digest(batch.content, batch.texts)
