"""Keeps a live view and its session's edits in step: stores the browser's, and shows everyone's."""

import threading
from collections.abc import Callable
from typing import Any

from explorer.base.errors import DataError
from explorer.edits import Edits
from explorer.edits.classes_and_tags import Classes
from explorer.sources.edited import edits_of
from explorer.sources.source import Source
from explorer.view.channel import ResultChannel
from explorer.view.kinds import KINDS, SAME_AFTER_EDITS
from explorer.view.kinds.edited_rows import describe_edits
from explorer.view.request import Request
from explorer.view.state import rows_from_wire
from explorer.view.worker import failure_message

Step = dict[str, Any]
"""See `EditStep` in static/types.d.ts."""


def link_edits(source: Source, channel: ResultChannel, changed: Callable[[], None]) -> Callable[[], None]:
    """Call `changed` after each edit, once the channel has it. Returns a function that ends that."""
    edits = edits_of(source)
    return (lambda: None) if edits is None else _EditLink(edits, source, channel, changed).close


class _EditLink:
    """The browser sends each step as a message, and holds it as not stored until the edits come back with its id.

    Messages reach the kernel in order, also from a page that is closed while it is busy.
    """

    def __init__(self, edits: Edits, source: Source, channel: ResultChannel, changed: Callable[[], None]) -> None:
        self._edits, self._source, self._channel, self._changed = edits, source, channel, changed
        self._lock = threading.RLock()
        self._answered: list[str] = []
        self._refused: list[Step] = []
        self._undoable: list[str] = []
        """This view's latest steps, as far back as no other edit has come between them."""
        self._storing_on: int | None = None
        self._digest, self._columns = source.samples.digest, edits.columns
        self._publish()
        self.close = edits.observe(self._follow)
        channel.on_msg(lambda _, step, __: self.receive(step))

    def receive(self, step: Step) -> None:
        with self._lock:
            self._storing_on = threading.get_ident()
            try:
                self._store(step)
            except Exception as error:
                self._refused.append(step | {"reason": failure_message(error)})
            finally:
                self._storing_on = None
            self._answered.append(step["id"])
            self._publish()
        self._changed()

    def _store(self, step: Step) -> None:
        action, value, target = step["action"], step.get("value"), step.get("of")
        if action == "undo" and any(each["id"] == target for each in self._refused):
            self._refused = [each for each in self._refused if each["id"] != target]
        elif action == "undo":
            if target and self._undoable[-1:] != [target]:
                raise DataError("another edit has come since, and Undo would take that back instead.")
            self._edits.undo()
            del self._undoable[-1:]
        else:
            if action == "relabel":
                samples = self._edits.keys.samples
                value = samples.class_values[Classes(samples).texts[step["value"]]]
            self._edits.apply(action, rows_from_wire(step["rows"]), value, replace=bool(step.get("replace")))
            self._undoable.append(step["id"])

    def _follow(self) -> None:
        if self._storing_on != threading.get_ident():
            with self._lock:
                self._undoable.clear()
                self._publish()
            self._changed()

    def _publish(self) -> None:
        edits, digest = self._edits, self._source.samples.digest
        wrong, lagging = [], []
        if digest != self._digest:
            wrong, lagging = [kind.name for kind in KINDS if kind.name not in SAME_AFTER_EDITS], ["losses"]
        if edits.columns is not self._columns:
            lagging.append("samples")
        self._digest, self._columns = digest, edits.columns
        result = describe_edits(edits) | {
            "file": edits.next_path.name,
            "path": str(edits.next_path),
            "last": edits.last,
            "answered": self._answered,
            "refused": self._refused,
            "undoable": self._undoable,
        }
        self._channel.revise(Request("edits"), result, wrong, lagging)
