"""Computing an export's layouts on a second thread. Every step has serial parts, during which cores would idle."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

from threadpoolctl import threadpool_limits

from explorer.base.errors import ExplorerError
from explorer.base.progress import Cancelled, Progress
from explorer.base.threads import take_half_the_cores, thread_count
from explorer.view.backend import Backend
from explorer.view.request import Request

_MOST_ROWS = 50_000
"""Larger layers keep all cores busy by themselves, and two at once would double the memory."""


def search_once(backend: Backend, request: Request, layouts: Sequence[Request], progress: Progress) -> None:
    """Have one neighbor search serve all the `layouts` of this request's layer, which must be captured."""
    if request.layer and (study := backend.opened(request.checkpoint)):
        rows = (request.checkpoint, request.layer, request.pool)
        own = [each.settings for each in layouts if (each.checkpoint, each.layer, each.pool) == rows]
        study.space(request.layer, backend.pool(request.pool)).expect(own, progress)


@contextlib.contextmanager
def working_ahead(backend: Backend, layouts: Sequence[Request]) -> Iterator[None]:
    """Meanwhile, fill the cache with those of the layouts whose layers are captured, from the last to the first."""
    stopped, on_main_thread = threading.Event(), backend.on_main_thread

    def beside(job: Callable[[], None]) -> None:
        """torch's threads spin while they wait for one that has no core."""
        with threadpool_limits(max(1, thread_count() // 2) if thread.is_alive() else None, "openmp"):
            job()

    def progress(stage: str, done: float) -> None:
        if stopped.is_set():
            raise Cancelled

    def work() -> None:
        take_half_the_cores()
        waiting = list(layouts)
        while waiting and not stopped.is_set():
            opened = {name: study for name in {each.checkpoint for each in waiting} if (study := backend.opened(name))}
            # The export itself will meet any error, and report it.
            with contextlib.suppress(ExplorerError, Cancelled):
                ready = (
                    each for each in reversed(waiting) if each.checkpoint in opened and not backend.needs_model(each)
                )
                if (request := next(ready, None)) is not None:
                    waiting.remove(request)
                    search_once(backend, request, layouts, progress)
                    space = opened[request.checkpoint].space(request.layer or "", backend.pool(request.pool))
                    space.layout(request.settings, progress)
                    continue
            stopped.wait(0.1)

    thread = threading.Thread(target=work, name="explorer-export")
    if thread_count() > 1 and len(backend.study.source.samples.table) <= _MOST_ROWS:
        backend.on_main_thread = lambda job, report: on_main_thread(lambda: beside(job), report)
        thread.start()
    try:
        yield
    finally:
        stopped.set()
        if thread.is_alive():
            thread.join()
