"""What the view needs to know of the kernel that it may be running in."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from IPython import get_ipython

from explorer.base.progress import Progress

_jobs: deque[tuple[Callable[[], None], Future[None]]] = deque()


def _kernel() -> Any:
    return getattr(get_ipython(), "kernel", None)


def runs_without_browser() -> bool:
    """Whether nbconvert, papermill or the like is running the notebook. They alone cannot answer `input()`."""
    kernel = _kernel()
    if kernel is None or "VOILA_REQUEST_URL" in os.environ:
        return False
    return kernel.get_parent("shell").get("content", {}).get("allow_stdin") is False


def has_browser() -> bool:
    return _kernel() is not None and not runs_without_browser()


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def start_between_cells(job: Callable[[], None]) -> Future[None]:
    """Have the main thread run `job` when it is free."""
    future: Future[None] = Future()
    _jobs.append((job, future))
    if loop := getattr(_kernel(), "io_loop", None):
        loop.add_callback(run_waiting_jobs)
    return future


def run_between_cells(job: Callable[[], None], progress: Progress) -> None:
    """The same, and wait for it. `progress` can cancel it until it has begun."""
    future = start_between_cells(job)
    try:
        while wait([future], 0.1).not_done:
            if not future.running():
                progress("Waiting for the running cell to end", 0)
    except BaseException:
        future.cancel()
        raise
    future.result()


def run_waiting_jobs() -> None:
    """Called by the kernel's loop, and by a main thread that would otherwise wait for the worker forever."""
    while _jobs and on_main_thread():
        job, future = _jobs.popleft()
        if future.set_running_or_notify_cancel():
            try:
                job()
            except BaseException as error:
                future.set_exception(error)
                if not isinstance(error, Exception):
                    raise
            else:
                future.set_result(None)
