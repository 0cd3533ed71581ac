"""An export's layouts and scores on a second thread, since every step has serial parts that leave cores idle."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

from threadpoolctl import threadpool_limits

from explorer.base.errors import ExplorerError
from explorer.base.progress import Cancelled, Progress
from explorer.base.threads import take_half_the_cores, thread_count
from explorer.projection import Space
from explorer.view.backend import Backend
from explorer.view.kinds.score_colors import PREDICTION_DEPTH, TRUST
from explorer.view.kinds.score_panels import PROFILE, SIMILARITY
from explorer.view.request import Request

_MOST_ROWS = 50_000
"""Larger layers keep all cores busy by themselves, and two at once would double the memory."""
_SCORES = {kind.name for kind in (TRUST, PREDICTION_DEPTH, PROFILE, SIMILARITY)}
"""The slow ones that stay in the cache, and never run the model."""


@contextlib.contextmanager
def working_ahead(backend: Backend, requests: Sequence[Request]) -> Iterator[Callable[[Request, Progress], None]]:
    """Meanwhile, fill the cache with what needs no further capture: layouts before scores, from the last to the first.

    Gives the function to call before computing a request, once its layers are captured.
    """
    layouts = [request for request in requests if request.kind == "layout" and request.subset is None]
    waiting = dict.fromkeys([*(request for request in requests if request.kind in _SCORES), *layouts])
    stopped, on_main_thread = threading.Event(), backend.on_main_thread

    def take(request: Request, progress: Progress) -> None:
        waiting.pop(request, None)
        if request in layouts:  # One neighbor search serves all of a layer's.
            rows = (request.checkpoint, request.layer, request.pool)
            own = [each.settings for each in layouts if (each.checkpoint, each.layer, each.pool) == rows]
            _space(backend, request).expect(own, progress)

    def beside(job: Callable[[], None]) -> None:
        """torch's threads spin while they wait for one that has no core."""
        with threadpool_limits(max(1, thread_count() // 2) if thread.is_alive() else None, "openmp"):
            job()

    def progress(stage: str, done: float) -> None:
        if stopped.is_set():
            raise Cancelled

    def work() -> None:
        take_half_the_cores()
        while waiting and not stopped.is_set():
            # The export itself will meet any error, and report it.
            with contextlib.suppress(ExplorerError, Cancelled):
                ready = (each for each in reversed(list(waiting)) if not backend.needs_model(each))
                if (request := next(ready, None)) is not None:
                    take(request, progress)
                    if request in layouts:  # Not `compute`, which aligns each with those that came before it.
                        _space(backend, request).layout(request.settings, progress)
                    else:
                        backend.compute(request, progress)
                    continue
            stopped.wait(0.1)

    thread = threading.Thread(target=work, name="explorer-export")
    if thread_count() > 1 and len(backend.study.source.samples.table) <= _MOST_ROWS:
        backend.on_main_thread = lambda job, report: on_main_thread(lambda: beside(job), report)
        thread.start()
    try:
        yield take
    finally:
        stopped.set()
        if thread.is_alive():
            thread.join()


def _space(backend: Backend, request: Request) -> Space:
    study = backend.opened(request.checkpoint)
    assert study is not None, "its layers are captured"
    return study.space(request.layer or "", backend.pool(request.pool))
