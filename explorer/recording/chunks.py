"""What a pass makes of each batch."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.data.batch import Batch
from explorer.data.hints import find_tokenizer
from explorer.data.labels import as_array
from explorer.data.predictions import label_outputs
from explorer.data.reader import DetailReader, RowDetails
from explorer.data.wide_scores import WIDEST_KEPT, summarize_scores
from explorer.modules.layers import Pool
from explorer.modules.trees import fields
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.checks.checking import CheckedRecorder
from explorer.recording.layer_recorder import SCORES, LayerRecorder, Recording
from explorer.recording.runner import Runner

_NO_DETAILS = RowDetails(None, None, None)


@dataclass(frozen=True)
class Chunk:
    """All that a pass keeps of one batch. It can be pickled."""

    items: NDArray[np.int64]
    recording: Recording
    details: RowDetails
    scores: NDArray[Any] | None = None
    """The model's outputs, or for a wide head the figures of `WideScores`."""
    width: int | None = None

    @property
    def bytes_per_row(self) -> int:
        arrays = (*self.recording.rows.values(), self.scores, self.details.thumbnails)
        return sum(array[0].nbytes for array in arrays if array is not None)


class ChunkMaker:
    """Use it inside `runner.evaluating()`. The layers in `unchecked` are not compared with items run alone.

    `later` has the layers and the pooling of a later pass, which reads no labels, thumbnails or scores.
    """

    def __init__(
        self,
        plan: CapturePlan,
        runner: Runner,
        later: tuple[Sequence[str], Pool] | None = None,
        unchecked: Sequence[str] = (),
    ) -> None:
        options = plan.options
        self.layers, pool = later or (plan.main, options.pool)
        runner.calling = plan.calling
        # Without scores to keep, a language model is spared its head. FSDP must see each forward pass to its end.
        stop_early = bool(later) or (plan.outputs is None and not runner.sharded)
        self._recorder = LayerRecorder(plan, runner, self.layers, pool, stop_early=stop_early)
        self._checked = CheckedRecorder(self._recorder, unchecked)
        self._reader: DetailReader | None = None
        self._device, self.is_first = runner.device, not later
        if later:
            return

        def label_entry(batch: Batch) -> Any:
            return fields(runner.transferred(batch).content)[plan.label_key]

        entry = None if plan.label_key is None else label_entry
        tokenizer = options.tokenizer or find_tokenizer(plan.feed.origin, options.forward)
        self._reader = DetailReader(
            plan.feed, entry, plan.survey.used, options.labels, options.images, tokenizer, runner.texts_in
        )
        self._order = plan.class_annotations().class_order
        self._labels = options.labels

    def read_details(self, batch: Batch) -> RowDetails:
        return _NO_DETAILS if self._reader is None else self._reader.read(batch)

    def make(self, batch: Batch, *, trial: bool = False) -> Chunk:
        """A `trial` is not checked, and also has a few unpooled values of each layer."""
        details = self.read_details(batch)
        recording = self._recorder.record(batch, sampled=True) if trial else self._checked.record(batch)
        return self._chunk(batch, recording, details)

    def begin(self, batch: Batch, meanwhile: Callable[[], None]) -> Callable[[], Chunk]:
        """As `make`, but what needs neither the model nor the user's code is left to the result, for another thread.

        `meanwhile` is called once the model has been started, and before its rows are awaited.
        """
        reader = self._reader
        details, pictures = (reader.read_words(batch), reader.pictures(batch)) if reader else (_NO_DETAILS, None)
        fetched: dict[str, NDArray[Any]] = {}
        small = reader.paint_on(self._device, pictures) if reader else None
        self._recorder.with_next_batch(meanwhile, {} if small is None else {"thumbnails": small}, fetched)
        recording = self._checked.record(batch)

        def finish() -> Chunk:
            thumbnails = fetched["thumbnails"] if fetched else reader.paint(pictures) if reader else None
            return self._chunk(batch, recording, dataclasses.replace(details, thumbnails=thumbnails))

        return finish

    def labels_of(self, items: NDArray[np.int64], details: RowDetails) -> NDArray[Any] | None:
        """From the user's array, whose length is checked at the end, or else from the batch."""
        return details.labels if self._given_labels is None else self._given_labels.take(items, 0, mode="clip")

    @cached_property
    def _given_labels(self) -> NDArray[Any] | None:
        return None if self._labels is None or callable(self._labels) else as_array(self._labels)

    def _chunk(self, batch: Batch, recording: Recording, details: RowDetails) -> Chunk:
        if (scores := recording.rows.pop(SCORES, None)) is None:
            return Chunk(batch.items, recording, details)
        if (width := scores.shape[1]) <= WIDEST_KEPT:
            return Chunk(batch.items, recording, details, scores, width)
        labels = self.labels_of(batch.items, details)
        figures = summarize_scores(scores, label_outputs(labels, len(batch), width, self._order))
        return Chunk(batch.items, recording, details, figures, width)


def is_wide(plan: CapturePlan) -> bool:
    return (plan.outputs or 0) > WIDEST_KEPT
