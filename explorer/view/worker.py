"""The thread that computes a view's results. It exists only while there is work."""

import atexit
import logging
import threading
import time
from collections.abc import Callable, Sequence
from weakref import WeakSet

from explorer.base.errors import ExplorerError
from explorer.base.progress import Cancelled
from explorer.view import kernel
from explorer.view.backend import Backend
from explorer.view.channel import ResultChannel
from explorer.view.kinds import kind_named
from explorer.view.kinds.kind import Result
from explorer.view.request import Request
from explorer.view.state import TITLES

_PREVIEW_SECONDS = 0.2
_workers: WeakSet["Worker"] = WeakSet()


class Worker:
    """Computes the first scheduled result that is not sent yet, and drops that work as soon as another comes first."""

    def __init__(self, backend: Backend, channel: ResultChannel, on_capture: Callable[[], None]) -> None:
        self._backend, self._channel, self._on_capture = backend, channel, on_capture
        self._lock = threading.RLock()
        self._needed: Sequence[Request] = ()
        self._idle: Sequence[Request] = ()
        self._current: Request | None = None
        self._thread: threading.Thread | None = None
        self._capture_errors: dict[tuple[str | None, ...], str] = {}
        self.sends_previews = False
        _workers.add(self)

    def schedule(self, needed: Sequence[Request], idle: Sequence[Request]) -> None:
        """Replace all earlier requests. Idle requests come last, and never run the model."""
        with self._lock:
            self._needed, self._idle = needed, idle
            self._capture_errors.clear()
            self._channel.keep(dict.fromkeys([*idle, *needed]))
            self._current = self._next()
            if self._current is not None and self._thread is None:
                self._thread = threading.Thread(target=self._run, name="explorer-view", daemon=True)
                self._thread.start()

    def prepare_now(self, requests: Sequence[Request]) -> None:
        """On the main thread, run the model for these at once. A failure is shown, not raised."""
        self._capture_errors.clear()
        for request in requests:
            try:
                if not self._channel.has(request):
                    self._prepare(request, lambda job: job())
            except BaseException as error:
                self._channel.put(request, failure_message(error))
                if not isinstance(error, Exception):
                    raise
        with self._lock:
            if self._thread is None:
                self._channel.report(None)

    def wait(self, requests: Sequence[Request] | None = None, timeout: float | None = None) -> bool:
        """Block until these requests, or all needed ones, are met or have failed. False if time ran out."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._thread is not None and not all(map(self._channel.has, requests or self._needed)):
            if deadline is not None and time.monotonic() > deadline:
                return False
            kernel.run_waiting_jobs()
            time.sleep(0.01)
        return True

    def stop(self) -> None:
        """Cancel all work. A step that cannot be cancelled, such as a fit by umap-learn, ends in its own time."""
        with self._lock:
            self._needed, self._idle, self._current = (), (), None
            thread = self._thread
        if thread is not None and thread is not threading.current_thread():
            thread.join(5)

    def _next(self) -> Request | None:
        for request in self._needed:
            if not self._channel.has(request):
                return request
        unmet = (request for request in self._idle if not self._channel.has(request))
        try:
            return next((request for request in unmet if not self._backend.needs_model(request)), None)
        except ExplorerError:
            # The session was closed under the view, and nobody asked for this work.
            return None

    def _run(self) -> None:
        while True:
            with self._lock:
                request = self._current = self._next()
                if request is None:
                    self._channel.report(None)
                    self._thread = None
                    return
            age = self._channel.age(request)
            try:
                self._channel.put(request, self._compute(request, age), age)
            except BaseException as error:
                # Work that was dropped may fail for that very reason, such as a checkpoint closed under it.
                dropped = isinstance(error, Cancelled) or self._current != request
                self._channel.put(request, None if dropped else failure_message(error), age)

    def _compute(self, request: Request, age: int) -> Result:
        task = kind_named(request.kind).task.format(layer=request.layer, method=TITLES.get(request.method or ""))
        previewed = time.monotonic()

        def progress(stage: str, done: float) -> None:
            if self._current != request or self._channel.age(request) != age:
                raise Cancelled
            self._channel.report(task, stage, done, idle=request not in self._needed)

        def preview(make: Callable[[], Result]) -> None:
            nonlocal previewed
            started = time.monotonic()
            if started - previewed > _PREVIEW_SECONDS and request in self._needed:
                self._channel.put(request, make())
                # Showing a large layout form must not slow its forming much.
                previewed = time.monotonic() + 4 * (time.monotonic() - started)

        progress("", 0)
        self._prepare(request, lambda job: kernel.run_between_cells(job, progress))
        return self._backend.compute(request, progress, preview if self.sends_previews else None)

    def _prepare(self, request: Request, run: Callable[[Callable[[], None]], None]) -> None:
        """Have `run` load and capture what the request lacks. What failed is not tried again for each result."""
        checkpoint, rows = (request.checkpoint, None, None), (request.checkpoint, request.pool, request.layer)
        task = f"Loading {request.checkpoint}" if request.kind == "predictions" else "Running the model"

        def job() -> None:
            self._channel.report(task)
            self._backend.prepare(request, lambda stage, done: self._channel.report(task, stage, done))
            self._on_capture()

        if not self._backend.needs_model(request):
            return
        if reason := self._capture_errors.get(checkpoint) or self._capture_errors.get(rows):
            raise ExplorerError(reason)
        try:
            run(job)
        except Cancelled:
            raise
        except BaseException as error:
            if request.layer or request.kind == "predictions":
                self._capture_errors[rows] = failure_message(error)
            raise


def failure_message(error: BaseException) -> str:
    if isinstance(error, ExplorerError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "the work was interrupted. Choose something else, then this again, to start it anew."
    logging.getLogger("explorer").debug("the view's work failed", exc_info=error)
    return f"{type(error).__name__}: {error}"


@atexit.register
def _stop_all() -> None:
    # A thread that is in compiled code while the interpreter shuts down can crash it.
    for worker in list(_workers):
        worker.stop()
