"""Writing a pass's chunks to disk as they come, so that memory does not grow with the rows."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.base.notes import Note
from explorer.base.progress import Progress, shown, silent
from explorer.base.wording import counted
from explorer.data.labels import join_labels
from explorer.data.samples import RowData
from explorer.data.wide_scores import as_outputs
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.checks.checking import widths_differ
from explorer.recording.chunks import Chunk
from explorer.store import Staging


def staged_name(layer: str) -> str:
    return f"layer {layer}"


class PassWriter:
    """Takes the chunks of any pass, in order.

    A layer that the user `asked` for raises its error. One that we chose is dropped, unless none would be left.
    """

    def __init__(self, staging: Staging, plan: CapturePlan, layers: Sequence[str], *, asked: bool) -> None:
        self.staging, self.layers, self.count = staging, list(layers), 0
        self._plan, self._asked = plan, asked
        self._title, self._report = "", silent
        self._notes: dict[str, dict[Note, None]] = {}
        self._widths: dict[str, int] = {}
        self._score_widths: set[int | None] = set()
        self._items: list[NDArray[np.int64]] = []
        self._labels: list[NDArray[Any]] = []
        self._texts: list[str] = []
        self._paths: list[str | None] = []

    @contextlib.contextmanager
    def showing_progress(self, device: torch.device, progress: Progress | None) -> Iterator[None]:
        self._title = f"Capturing {counted(len(self.layers), 'layer')} on {device}"
        hint = "limit= or device= would shorten this"
        with shown(self._title, progress, rows=self._plan.feed.rows, at_once=True, hint=hint) as self._report:  # type: ignore[assignment]
            self._report(self._title, 0)
            yield

    def add(self, chunk: Chunk) -> None:
        self._drop_failed_layers(chunk)
        for name, notes in chunk.recording.notes.items():
            self._notes.setdefault(name, {}).update(dict.fromkeys(notes))
        self._items.append(chunk.items)
        self._labels += [] if chunk.details.labels is None else [chunk.details.labels]
        self._texts += chunk.details.texts or ()
        self._paths += chunk.details.paths or ()
        self._score_widths.add(chunk.width)
        arrays = {staged_name(name): chunk.recording.rows[name] for name in self.layers}
        others = {"thumbnails": chunk.details.thumbnails, "outputs": chunk.scores if self.width else None}
        for name, rows in (arrays | others).items():
            if rows is not None:
                self.staging.append(name, rows)
        self.count += len(chunk.items)

    def report(self) -> None:
        """Move the progress bar, which `add` leaves alone so that another thread may call that."""
        total = self._plan.feed.rows
        self._report(
            self._title if total else f"{self._title}, {counted(self.count, 'row')}", self.count / (total or np.inf)
        )

    @property
    def width(self) -> int | None:
        """The number of scores an item, if all items have as many."""
        return next(iter(self._score_widths)) if len(self._score_widths) == 1 else None

    def notes_on(self, *names: str) -> list[Note]:
        return list(dict.fromkeys(note for name in names for note in self._notes.get(name, ())))

    def rows(self, *, outputs: bool = True) -> RowData:
        """End the pass. Labels that the user gave as an array are not in it. With `outputs`, their file is mapped."""
        labels = join_labels(self._labels) if self._labels else None
        if labels is not None and len(labels) != self.count:
            raise DataError(f"only {len(labels):,} of {self.count:,} items came with a label entry. Pass labels=.")
        return RowData(
            items=np.concatenate(self._items),
            total=self._plan.feed.total or self.count,
            labels=labels,
            outputs=as_outputs(self.staging.array("outputs"), self.width) if outputs and self.width else None,
            texts=self._texts if len(self._texts) == self.count else None,
            paths=self._paths if len(self._paths) == self.count else None,
            note=self._plan.note or ("" if self.width else "the model's output changes size from item to item"),
        )

    def _drop_failed_layers(self, chunk: Chunk) -> None:
        for name in list(self.layers):
            error = chunk.recording.failures.get(name)
            if error is None and (width := chunk.recording.rows[name].shape[1]) != self._widths.setdefault(name, width):
                error = widths_differ(name, self._widths[name], width)
            if error is not None:
                self.layers.remove(name)
                if self._asked or not self.layers:
                    raise error
