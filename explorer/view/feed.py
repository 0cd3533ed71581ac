"""All that flows from the kernel to a view's browser: parcels, failures and what is computing."""

import threading
import time
from collections.abc import Collection
from typing import Any

import ipywidgets
import traitlets

from explorer.view.request import Request
from explorer.view.supplier import Parcel
from explorer.web.carrier import Carrier
from explorer.web.packing import pack

_SPARE_BYTES = 256 << 20
_SPARE_PARCELS = 300
_STATUS_SECONDS = 0.15


class Feed(ipywidgets.Widget):
    """Widget state and not messages, so a reloaded page finds it all. The browser only reads it.

    It is apart from the `View` because the worker writes it, and a widget cannot be written by two threads at once.
    """

    catalog = traitlets.Dict().tag(sync=True)
    layers: Any = traitlets.List().tag(sync=True)
    notes: Any = traitlets.Dict().tag(sync=True)
    """By checkpoint. Capturing a layer may add one."""
    parcels: Any = traitlets.List().tag(sync=True)
    """Each has an `address`, and the id of its `carrier` or the `failure` that there was instead."""
    status: Any = traitlets.Dict(None, allow_none=True).tag(sync=True)

    def __init__(self, catalog: dict[str, Any]) -> None:
        self._lock = threading.RLock()
        self._made: dict[Request, Carrier | str] = {}
        self._forming: dict[Request, Carrier] = {}
        self._reported = 0.0
        super().__init__(catalog=catalog, status=None)

    def has(self, request: Request) -> bool:
        """Whether the request was met or has failed."""
        return request in self._made

    def failure(self, request: Request) -> str | None:
        made = self._made.get(request)
        return made if isinstance(made, str) else None

    def put(self, request: Request, result: Parcel | str | None) -> None:
        """Send a parcel or a failure's message. None withdraws what was sent of a layout that was forming."""
        packed = pack(result) if isinstance(result, dict) else b""
        with self._lock:
            if self.comm is None:
                return
            stale = self._forming.pop(request, None)
            if isinstance(result, dict):
                (self._forming if result.get("forming") else self._made)[request] = Carrier(packed)
            elif result is not None:
                self._made[request] = result
            self._publish([stale])

    def keep(self, wanted: Collection[Request]) -> None:
        """Forget the unwanted failures, so that they are tried again, and the oldest spare parcels past a budget."""
        with self._lock:
            for request in wanted:
                if request in self._made:
                    self._made[request] = self._made.pop(request)
            size, dropped = 0, []
            spare = [request for request in reversed(self._made) if request not in wanted]
            for count, request in enumerate(spare):
                made = self._made[request]
                size += 0 if isinstance(made, str) else len(made.value)
                if isinstance(made, str) or request.kind == "export" or size > _SPARE_BYTES or count >= _SPARE_PARCELS:
                    dropped.append(self._made.pop(request))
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

    def list_layers(self, layers: list[dict[str, Any]], notes: dict[str, list[str]]) -> None:
        with self._lock:
            self.layers, self.notes = layers, notes

    def close(self) -> None:
        with self._lock:
            super().close()
            dropped = [*self._made.values(), *self._forming.values()]
            self._made, self._forming = {}, {}
            self._publish(dropped)

    def _publish(self, dropped: Collection[Carrier | str | None]) -> None:
        self.parcels = [
            {"address": request.address, **({"failure": made} if isinstance(made, str) else {"carrier": made.model_id})}
            for request, made in (self._forming | self._made).items()
        ]
        for made in dropped:
            if isinstance(made, Carrier):
                made.close()
