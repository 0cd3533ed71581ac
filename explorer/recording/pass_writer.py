"""Writing a pass's batches to disk as they come, so that memory does not grow with the rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.base.notes import Note
from explorer.data.labels import join_labels
from explorer.data.predictions import Outputs
from explorer.data.samples import RowData
from explorer.data.wide_scores import WIDEST_KEPT, WideScores
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.checks.checking import widths_differ
from explorer.recording.chunks import Chunk
from explorer.recording.layer_recorder import Recording
from explorer.store import Staging


def staged_name(layer: str) -> str:
    return f"layer {layer}"


class LayerCollector:
    """A layer that the user asked for raises its error. One that we chose is dropped, unless none would be left."""

    def __init__(self, staging: Staging, layers: Sequence[str], *, asked: bool) -> None:
        self.layers = list(layers)
        self._notes: dict[str, dict[Note, None]] = {}
        self._staging, self._asked = staging, asked
        self._widths: dict[str, int] = {}

    def check(self, recording: Recording) -> None:
        for name in list(self.layers):
            error = recording.failures.get(name)
            if error is None and (width := recording.rows[name].shape[1]) != self._widths.setdefault(name, width):
                error = widths_differ(name, self._widths[name], width)
            if error is not None:
                self.layers.remove(name)
                if self._asked or not self.layers:
                    raise error

    def notes_on(self, *names: str) -> list[Note]:
        return list(dict.fromkeys(note for name in names for note in self._notes.get(name, ())))

    def add(self, recording: Recording) -> None:
        self.check(recording)
        for name, notes in recording.notes.items():
            self._notes.setdefault(name, {}).update(dict.fromkeys(notes))
        for name in self.layers:
            self._staging.append(staged_name(name), recording.rows[name])


class Collector:
    """Takes a first pass's chunks, in order."""

    def __init__(self, staging: Staging, plan: CapturePlan) -> None:
        self.activations = LayerCollector(staging, plan.main, asked=plan.options.layers is not None)
        self._staging, self._plan = staging, plan
        self._items: list[NDArray[np.int64]] = []
        self._labels: list[NDArray[Any]] = []
        self._texts: list[str] = []
        self._widths: set[int | None] = set()

    def add(self, chunk: Chunk) -> None:
        self.activations.add(chunk.recording)
        self._items.append(chunk.items)
        if chunk.details.thumbnails is not None:
            self._staging.append("thumbnails", chunk.details.thumbnails)
        if chunk.details.labels is not None:
            self._labels.append(chunk.details.labels)
        self._texts += chunk.details.texts or ()
        self._widths.add(chunk.width)
        if chunk.scores is not None and self.width is not None:
            self._staging.append("outputs", chunk.scores)

    @property
    def width(self) -> int | None:
        """The number of scores an item, if all items have as many."""
        return next(iter(self._widths)) if len(self._widths) == 1 else None

    def rows(self, *, outputs: bool = True) -> RowData:
        """End the pass. Labels that the user gave as an array are not in it. With `outputs`, their file is mapped."""
        items = np.concatenate(self._items)
        labels = join_labels(self._labels) if self._labels else None
        if labels is not None and len(labels) != len(items):
            raise DataError(f"only {len(labels):,} of {len(items):,} items came with a label entry. Pass labels=.")
        return RowData(
            items=items,
            total=self._plan.feed.total or len(items),
            labels=labels,
            outputs=as_outputs(self._staging.array("outputs"), self.width) if outputs and self.width else None,
            texts=self._texts if len(self._texts) == len(items) else None,
            note=self._plan.note or ("" if self.width else "the model's output changes size from item to item"),
        )


def as_outputs(stored: NDArray[Any], width: int) -> Outputs:
    return stored if width <= WIDEST_KEPT else WideScores(stored, width)


def bytes_per_row(recording: Recording, *others: NDArray[Any] | None) -> int:
    return sum(array[0].nbytes for array in (*recording.rows.values(), *others) if array is not None)


def room_keeper(reserve: Callable[[int, int], None], row_bytes: int, rows: int | None) -> Callable[[int], None]:
    """Reserve room for all rows now. For a stream, return what does so again as the bytes written grow."""
    reserved = row_bytes * (rows or 1)
    reserve(reserved, 0)

    def keep(written: int) -> None:
        nonlocal reserved
        if rows is None and written > reserved:
            reserve(written, written)
            reserved = written + written // 20

    return keep
