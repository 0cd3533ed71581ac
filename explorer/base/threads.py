"""A cancellable thread pool for numerical code that releases the GIL.

numba's own threading layer aborts the process when two threads enter it, so no kernel is `parallel`. Work is cut
into blocks that do not depend on the number of threads, and BLAS runs on one thread inside each, so that every sum is
taken in the same order on any number of cores.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from numpy.typing import NDArray

from explorer.base.progress import Cancelled, Progress

Block = TypeVar("Block")
Result = TypeVar("Result")

_own = threading.local()


def thread_count() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    cores = int(wanted) if wanted.isdecimal() and 0 < int(wanted) < cores else cores
    return max(1, cores // getattr(_own, "sharers", 1))


def take_half_the_cores() -> None:
    """For the rest of this thread's life, since it works beside another."""
    _own.sharers = 2


def spans(length: int, step: int) -> list[slice]:
    """Consecutive slices of `step` that cover `length`."""
    step = max(1, step)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


class ThreadPool:
    """The threads of one job. The thread that made it works too, and is the only one to call `progress`."""

    def __init__(self, executor: ThreadPoolExecutor, threads: int, progress: Progress) -> None:
        self.threads = threads
        self._executor = executor
        self._progress = progress
        self._owner = threading.get_ident()
        self._state = ("Starting", 0.0)
        self._stopped = False

    def report(self, stage: str, done: float) -> None:
        """Tell `progress`, which may cancel the job."""
        self._state = stage, done
        self.check()

    def check(self) -> None:
        """Raise `Cancelled` if the job has been stopped. Any of its threads may call this."""
        if threading.get_ident() == self._owner:
            self._progress(*self._state)
        elif self._stopped:
            raise Cancelled

    def each(self, work: Callable[[Block], object], blocks: Sequence[Block], stage: str | None = None) -> None:
        """Call `work` on every block, in any order. With a `stage`, report the share that is done."""
        waiting = deque(blocks)

        def drain(reports: bool) -> None:
            while True:
                if reports and stage:
                    self._state = stage, 1 - len(waiting) / max(1, len(blocks))
                self.check()
                try:
                    block = waiting.popleft()
                except IndexError:
                    return
                work(block)

        helpers = [self._executor.submit(drain, False) for _ in range(min(self.threads, len(blocks)) - 1)]
        try:
            drain(True)
            for helper in helpers:
                while wait([helper], 0.05).not_done:
                    self.check()
                helper.result()
        except BaseException:
            self._stopped = True
            raise

    def map(self, work: Callable[[Block], Result], blocks: Sequence[Block]) -> list[Result]:
        """What `work` gives for each block, in their order."""
        results: dict[int, Result] = {}
        self.each(lambda number: results.__setitem__(number, work(blocks[number])), range(len(blocks)))
        return [results[number] for number in range(len(blocks))]

    def total(self, work: Callable[[Block], NDArray[Any]], blocks: Sequence[Block]) -> NDArray[Any]:
        """The sum of `work` over the blocks, added in their order, holding one result a thread at a time."""
        total: Any = 0
        for wave in spans(len(blocks), self.threads):
            parts = self.map(work, blocks[wave])
            while parts:
                total += parts.pop(0)
        return total


@contextmanager
def thread_pool(progress: Progress) -> Iterator[ThreadPool]:
    """Threads for one job alone, so that a cell never queues behind a worker."""
    threads = thread_count()
    # Some builds of BLAS keep their thread limit per thread.
    with _serial_blas(), ThreadPoolExecutor(threads, "explorer-pool", lambda: _blas().limit(limits=1)) as executor:
        yield ThreadPool(executor, threads, progress)


@cache
def _blas() -> Any:
    # numba's matrix products go to scipy's BLAS, which must be loaded to be found.
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_limit = ExitStack()
_limit_lock = threading.Lock()
_limit_users = 0


@contextmanager
def _serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so the first job in sets it and the last one out lifts it."""
    global _limit_users
    with _limit_lock:
        if _limit_users == 0:
            _limit.enter_context(_blas().limit(limits=1))
        _limit_users += 1
    try:
        yield
    finally:
        with _limit_lock:
            _limit_users -= 1
            if _limit_users == 0:
                _limit.close()
