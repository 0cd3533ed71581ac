"""Writing a pass's batches to disk as they come, so that memory does not grow with the rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.data.labels import join_labels
from explorer.data.samples import Rows
from explorer.errors import DataError, LayerError
from explorer.recording.recorder import Recording
from explorer.sources.plan import Chunk, Plan
from explorer.store import Staging


def staged_name(layer: str) -> str:
    return f"layer {layer}"


class LayerCollector:
    """A layer that the user asked for raises its error. One that we chose is dropped, unless none would be left."""

    def __init__(self, staging: Staging, layers: Sequence[str], *, asked: bool) -> None:
        self.layers = list(layers)
        self._staging, self._asked = staging, asked
        self._widths: dict[str, int] = {}

    def check(self, recording: Recording) -> None:
        for name in list(self.layers):
            error = recording.failures.get(name)
            if error is None and (width := recording.rows[name].shape[1]) != self._widths.setdefault(name, width):
                error = LayerError(
                    f"layer {name!r} gives {self._widths[name]:,} features for some items and {width:,} for others, "
                    'since their sizes differ. Pass pool="mean".'
                )
            if error is not None:
                self.layers.remove(name)
                if self._asked or not self.layers:
                    raise error

    def add(self, recording: Recording) -> None:
        self.check(recording)
        for name in self.layers:
            self._staging.append(staged_name(name), recording.rows[name])


class Collector:
    """Takes a first pass's chunks, in order."""

    def __init__(self, staging: Staging, plan: Plan) -> None:
        self.activations = LayerCollector(staging, plan.main, asked=plan.options.layers is not None)
        self.digests: list[str] = []
        self._staging, self._plan = staging, plan
        self._labels: list[NDArray[Any]] = []
        self._texts: list[str] = []
        self._output_width: int | None = None
        self._outputs_fit = True

    def add(self, chunk: Chunk) -> None:
        self.activations.add(chunk.recording)
        self.digests.append(chunk.digest)
        self._staging.append("items", chunk.items)
        if chunk.cards.thumbnails is not None:
            self._staging.append("thumbnails", chunk.cards.thumbnails)
        if chunk.cards.labels is not None:
            self._labels.append(chunk.cards.labels)
        self._texts += chunk.cards.texts or ()
        outputs = chunk.recording.outputs
        self._outputs_fit &= outputs is not None and self._output_width in (None, outputs.shape[1])
        if outputs is not None and self._outputs_fit:
            self._output_width = outputs.shape[1]
            self._staging.append("outputs", outputs)

    def rows(self) -> Rows:
        """End the pass. Labels that the user gave as an array are not in it."""
        items = self._staging.array("items")
        labels = join_labels(self._labels) if self._labels else None
        if labels is not None and len(labels) != len(items):
            raise DataError(f"only {len(labels):,} of {len(items):,} items came with a label entry. Pass labels=.")
        return Rows(
            items=items,
            total=self._plan.feed.total or len(items),
            labels=labels,
            outputs=self._staging.array("outputs") if self._outputs_fit else None,
            texts=self._texts if len(self._texts) == len(items) else None,
            note=self._plan.note or ("" if self._outputs_fit else "the model's output changes size from item to item"),
        )


def bytes_per_row(recording: Recording, thumbnails: NDArray[np.uint8] | None = None) -> int:
    arrays = [*recording.rows.values(), recording.outputs, thumbnails]
    return sum(array[0].nbytes for array in arrays if array is not None)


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
