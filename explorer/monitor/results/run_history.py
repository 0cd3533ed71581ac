"""What a run has recorded so far, in bounded memory. A live monitor and an opened log fill it in the same way."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from explorer.monitor.loop.phases import PhaseTotals
from explorer.monitor.measuring.tensor_summary import STATISTICS

# The name of a row about the model as a whole, whose own name is empty.
MODEL = "(model)"


class RowLabel(NamedTuple):
    layer: str
    tensor: str
    estimated: str
    """The row's figures that are estimates, joined by commas."""
    flag: str


@dataclass(frozen=True)
class RunHeader:
    title: str
    every: int
    start: int
    metrics: tuple[str, ...]


@dataclass(frozen=True)
class Snapshot:
    """One recorded step: a row of `values` for each label."""

    step: int
    loss: float
    labels: tuple[RowLabel, ...]
    values: NDArray[np.float64]


@dataclass(frozen=True)
class CostTable:
    """The table of parameters, FLOPs and activations, with the layer in the first column."""

    columns: list[str]
    rows: list[list[Any]]


@dataclass(frozen=True)
class Event:
    """Something that happened once, such as a bad loss."""

    step: int
    layer: str
    flag: str
    message: str


LogEntry = Snapshot | CostTable | PhaseTotals | Event


class RunHistory:
    """Keeps at most `keep` steps: half for the latest, and half spread evenly over the run before them."""

    def __init__(self, header: RunHeader, keep: int) -> None:
        self.header = header
        self.columns = (*STATISTICS, *header.metrics)
        self.costs: CostTable | None = None
        self.events: dict[tuple[str, str], Event] = {}
        self.phases: dict[str, PhaseTotals] = {}
        self.flagged: dict[tuple[str, str], tuple[int, int, int]] = {}
        """By layer and flag: the first step, the last, and how many steps."""
        self._keep = keep
        self._recent: deque[Snapshot] = deque()
        self._older: list[Snapshot] = []
        self._aged = 0
        self._stride = 1

    @property
    def snapshots(self) -> list[Snapshot]:
        return [*self._older, *self._recent]

    def add(self, entry: LogEntry) -> None:
        match entry:
            case Snapshot():
                self._add_snapshot(entry)
            case CostTable():
                self.costs = entry
            case PhaseTotals():
                self.phases[entry.name] = entry
            case Event():
                self.events[entry.layer, entry.flag] = entry
                self._flag(entry.layer, entry.flag, entry.step)

    def _add_snapshot(self, snapshot: Snapshot) -> None:
        for layer, flag in dict.fromkeys((label.layer, label.flag) for label in snapshot.labels if label.flag):
            self._flag(layer, flag, snapshot.step)
        if self._recent and self._recent[-1].labels == snapshot.labels:
            snapshot = replace(snapshot, labels=self._recent[-1].labels)
        self._recent.append(snapshot)
        half = self._keep // 2
        while len(self._recent) > half:
            oldest = self._recent.popleft()
            if self._aged % self._stride == 0:
                self._older.append(oldest)
            self._aged += 1
        while len(self._older) > half:
            del self._older[1::2]
            self._stride *= 2

    def _flag(self, layer: str, flag: str, step: int) -> None:
        first, _, count = self.flagged.get((layer, flag), (step, step, 0))
        self.flagged[layer, flag] = first, step, count + 1
