"""Putting things back as they were, even if Ctrl-C arrives while that is being done."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self


class Cleanup(AbstractContextManager["Cleanup"]):
    """Like `contextlib.ExitStack`, but a step that an interrupt cuts short is run again, so each must bear repeating.

    with Cleanup() as cleanup:
        cleanup.add(random.setstate, random.getstate())
    """

    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []

    def add(self, step: Callable[..., object], *args: Any) -> None:
        """Add the step before making the change that it undoes."""
        self._steps.append(functools.partial(step, *args))

    def enter(self, context: AbstractContextManager[Any]) -> None:
        context.__enter__()
        self.add(context.__exit__, None, None, None)

    def start(self, change: Callable[[Self], object]) -> Self:
        """Have `change` make its changes and add their steps. If it fails part way, they are undone at once."""
        try:
            change(self)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        failure, repeated = None, None
        while self._steps:
            try:
                while self._steps:
                    self._steps[-1]()
                    self._steps.pop()
            except BaseException as caught:
                failure = caught if failure is None or isinstance(caught, KeyboardInterrupt) else failure
                if self._steps and isinstance(caught, KeyboardInterrupt) and self._steps[-1] is not repeated:
                    repeated = self._steps[-1]
                else:
                    del self._steps[-1:]
        if failure is not None:
            raise failure
