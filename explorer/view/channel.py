"""All that flows from the kernel to a view's browser: results, failures and what is computing."""

import threading
import time
from collections import Counter
from collections.abc import Collection
from typing import Any

import ipywidgets
import traitlets

from explorer.view.kinds.kind import Result
from explorer.view.request import Request
from explorer.web.bytes_widget import BytesWidget
from explorer.web.packing import pack

_SPARE_BYTES = 256 << 20
_SPARE_RESULTS = 300
_STATUS_SECONDS = 0.15


class ResultChannel(ipywidgets.Widget):
    """Widget state and not messages, so a reloaded page finds it all. The browser only sends it edits.

    It is apart from the `View` because the worker writes it, and a widget cannot be written by two threads at once.
    """

    catalog = traitlets.Dict().tag(sync=True)
    layers: Any = traitlets.List().tag(sync=True)
    notes: Any = traitlets.Dict().tag(sync=True)
    """By checkpoint. Capturing a layer may add one."""
    results: Any = traitlets.List().tag(sync=True)
    """Each has an `address`, and the id of its `widget` or the `failure` that there was instead."""
    status: Any = traitlets.Dict(None, allow_none=True).tag(sync=True)

    def __init__(self, catalog: dict[str, Any]) -> None:
        self._lock = threading.RLock()
        self._finished: dict[Request, BytesWidget | str] = {}
        self._previews: dict[Request, BytesWidget] = {}
        self._lagging: set[Request] = set()
        self._ages = Counter[str]()
        self._reported = 0.0
        super().__init__(catalog=catalog, status=None)

    def has(self, request: Request) -> bool:
        """Whether the request was met or has failed."""
        with self._lock:  # Or a result that is being replaced would seem to be missing.
            return request in self._finished and request not in self._lagging

    def age(self, request: Request) -> int:
        """How often edits have outdated results of this kind. Read it before computing one, and hand it to `put`."""
        return self._ages[request.kind]

    def failure(self, request: Request) -> str | None:
        sent = self._finished.get(request)
        return sent if isinstance(sent, str) else None

    def put(self, request: Request, result: Result | str | None, age: int | None = None) -> None:
        """Send a result or a failure's message. None withdraws what was sent of a layout that was forming."""
        packed = pack(result) if isinstance(result, dict) else b""
        with self._lock:
            if self.comm is None or age not in (None, self.age(request)):
                return
            stale: list[BytesWidget | str | None] = [self._previews.pop(request, None)]
            if result is not None:
                stale.append(self._finished.pop(request, None))
                self._lagging.discard(request)
            if isinstance(result, dict):
                (self._previews if result.get("forming") else self._finished)[request] = BytesWidget(packed)
            elif result is not None:
                self._finished[request] = result
            self._publish(stale)

    def revise(self, request: Request, result: Result, wrong: Collection[str], lagging: Collection[str]) -> None:
        """Send a result, and in the same update withdraw those of the `wrong` kinds.

        Results of the `lagging` kinds are only incomplete now, so they stay until they have been computed again.
        """
        with self._lock:
            self._ages.update([*wrong, *lagging])
            self._lagging.update(each for each in self._finished if each.kind in lagging)
            withdrawn = [self._finished.pop(each) for each in list(self._finished) if each.kind in wrong]
            self.put(request, result)
            self._publish(withdrawn)

    def keep(self, scheduled: Collection[Request]) -> None:
        """Forget unscheduled failures, so that they are tried again, and the oldest spare results past a budget."""
        with self._lock:
            for request in scheduled:
                if request in self._finished:
                    self._finished[request] = self._finished.pop(request)
            size, dropped = 0, []
            spare = [request for request in reversed(self._finished) if request not in scheduled]
            for count, request in enumerate(spare):
                sent = self._finished[request]
                size += 0 if isinstance(sent, str) else len(sent.value)
                used_once = request.kind in ("export", "marker")
                if isinstance(sent, str) or used_once or size > _SPARE_BYTES or count >= _SPARE_RESULTS:
                    dropped.append(self._finished.pop(request))
            if dropped:
                self._publish(dropped)

    def report(self, task: str | None, stage: str = "", done: float = 0, *, idle: bool = False) -> None:
        """Say what is computing, or with None that nothing is."""
        with self._lock:
            now = time.monotonic()
            if task is not None and task == (self.status or {}).get("task") and now - self._reported < _STATUS_SECONDS:
                return
            self._reported = now
            self.status = None if task is None else {"task": task, "stage": stage, "done": float(done), "idle": idle}

    def list_layers(self, layers: list[dict[str, Any]], notes: dict[str, list[dict[str, Any]]]) -> None:
        with self._lock:
            self.layers, self.notes = layers, notes

    def close(self) -> None:
        with self._lock:
            super().close()
            dropped = [*self._finished.values(), *self._previews.values()]
            self._finished, self._previews = {}, {}
            self._publish(dropped)

    def _publish(self, dropped: Collection[BytesWidget | str | None]) -> None:
        self.results = [
            {"address": request.address, **({"failure": sent} if isinstance(sent, str) else {"widget": sent.model_id})}
            for request, sent in (self._previews | self._finished).items()
        ]
        for sent in dropped:
            if isinstance(sent, BytesWidget):
                sent.close()
