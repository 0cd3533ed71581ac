"""Phases of a run: how many batches each saw, how long they took, and the sampler's epoch."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from explorer.base.errors import ExplorerError
from explorer.modules.calls import ModuleCall
from explorer.monitor.loop.hooks import Listener

_EVALUATION = ("test", "val", "eval", "predict")


@dataclass(frozen=True)
class PhaseTotals:
    """All the rounds of one phase so far. Times run from one batch's end to the next's, so they include loading."""

    name: str
    batches: int = 0
    iterations: int = 0
    seconds: float = 0.0
    slowest: float = 0.0


class BatchTimer:
    """Counts and times the batches of one round."""

    def __init__(self) -> None:
        self.batches = 0
        self.slowest = 0.0
        self._start = self._last = perf_counter()

    @property
    def seconds(self) -> float:
        return self._last - self._start

    def tick(self) -> None:
        now = perf_counter()
        self.batches += 1
        self.slowest = max(self.slowest, now - self._last)
        self._last = now


class PhaseRound(Listener):
    """One stretch of a phase. Loops show where a batch ends in different ways, and the surest one seen is used."""

    def __init__(self, before: PhaseTotals) -> None:
        self.name = before.name
        lowered = before.name.lower()
        self.trains = True if lowered.startswith("train") else False if lowered.startswith(_EVALUATION) else None
        """None until the first step, if the name does not say."""
        self.loaded, self.stepped, self.called = BatchTimer(), BatchTimer(), BatchTimer()
        self._before = before

    def totals(self) -> PhaseTotals:
        timers = [self.loaded, self.stepped] if self.trains else [self.loaded, self.stepped, self.called]
        timer = next((timer for timer in timers if timer.batches), self.loaded)
        before = self._before
        return PhaseTotals(
            self.name,
            before.batches + timer.batches,
            before.iterations + (self.stepped.batches if self.trains else 0),
            before.seconds + timer.seconds,
            max(before.slowest, timer.slowest),
        )

    def leave(self, call: ModuleCall, output: Any) -> None:
        if call.parent is None:
            self.called.tick()


@dataclass(eq=False, repr=False)
class Phase(AbstractContextManager["Phase"]):
    """What `Monitor.phase` returns. Loop over it for the loader's batches, use it in a `with`, or ignore it."""

    _loader: Iterable[Any] | None
    _round: PhaseRound
    _begin: Callable[[], PhaseRound]
    _end: Callable[[PhaseRound], None]
    _start_batch: Callable[[Any], None]
    _used: bool = False

    def __iter__(self) -> Iterator[Any]:
        if self._loader is None:
            raise ExplorerError(f"This phase has no batches. Start it with phase({self._round.name!r}, loader).")
        if self._used:
            self._round = self._begin()
        self._used = True
        return self._batches(self._loader, self._round)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __exit__(self, *error: object) -> None:
        self._end(self._round)

    def _batches(self, loader: Iterable[Any], this_round: PhaseRound) -> Iterator[Any]:
        try:
            for batch in loader:
                self._start_batch(batch)
                try:
                    yield batch
                finally:
                    this_round.loaded.tick()
        finally:
            self._end(this_round)


class SamplerEpochs:
    """Sets the epoch of each phase's distributed sampler, or watches that somebody does."""

    def __init__(self) -> None:
        self._next: dict[str, int] = {}
        self._used: dict[str, int] = {}
        self._unchecked: tuple[str, Any] | None = None
        self._warned = False

    def start(self, phase: str, loader: Any, set_epoch: bool) -> None:
        sampler = _find_sampler(loader)
        self._unchecked = None
        if set_epoch and loader is None:
            raise ExplorerError(f"set_epoch=True needs the loader: phase({phase!r}, loader, set_epoch=True).")
        if sampler is None:
            # One script often runs both with and without a DistributedSampler.
            return
        if set_epoch:
            # A resumed run has set the epoch to go on from.
            epoch = max(self._next.get(phase, 0), _epoch(sampler) or 0)
            sampler.set_epoch(epoch)
            self._next[phase] = epoch + 1
        elif getattr(sampler, "shuffle", True):
            self._unchecked = phase, sampler

    def check(self) -> None:
        """Call at each training step. Not before, since the loop may set the epoch after it starts the phase."""
        if self._unchecked is None:
            return
        (phase, sampler), self._unchecked = self._unchecked, None
        epoch = _epoch(sampler)
        if epoch is None:
            return
        if self._used.get(phase) == epoch and not self._warned:
            self._warned = True
            warnings.warn(
                f"The epoch of the {type(sampler).__name__} is still {epoch}, so every round of {phase!r} gets its "
                f"batches in the same order. Call sampler.set_epoch(epoch), or pass set_epoch=True to phase().",
                stacklevel=3,
            )
        self._used[phase] = epoch


def _find_sampler(loader: Any) -> Any:
    batch_sampler = getattr(loader, "batch_sampler", None)
    sampler = getattr(loader, "sampler", None)
    nested = getattr(batch_sampler, "sampler", None), getattr(sampler, "sampler", None)
    candidates = sampler, batch_sampler, *nested, getattr(loader, "dataset", None), loader
    return next((candidate for candidate in candidates if hasattr(candidate, "set_epoch")), None)


def _epoch(sampler: Any) -> int | None:
    epoch = getattr(sampler, "epoch", None)
    return epoch if isinstance(epoch, int) else None
