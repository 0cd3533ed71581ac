"""Where entries go: memory, the log, TensorBoard and warnings."""

import warnings
from pathlib import Path
from typing import Any

from explorer.base.wording import some
from explorer.monitor.measuring.flags import ADVICE
from explorer.monitor.results.log import LogWriter
from explorer.monitor.results.run_history import LogEntry, RunHistory, Snapshot
from explorer.monitor.results.scalars import ScalarWriter


class EntryWriter:
    """Every rank keeps the history. Only the first writes files and warns."""

    def __init__(self, history: RunHistory, log: Path | None, tensorboard: Any) -> None:
        self._history = history
        self._path, self._tensorboard = log, tensorboard
        self._log: LogWriter | None = None
        self._scalars: ScalarWriter | None = None
        self._first_rank = False
        self._warned: set[str] = set()

    def open(self, first_rank: bool) -> None:
        self._first_rank = first_rank
        if first_rank and self._path and not self._log:
            self._log = LogWriter(self._path, self._history.header)
        if first_rank and self._tensorboard is not None and not self._scalars:
            self._scalars = ScalarWriter(self._tensorboard, self._history.columns)

    def close(self) -> None:
        if self._scalars:
            self._scalars.close()
            self._scalars = None

    def add(self, entry: LogEntry) -> None:
        self._history.add(entry)
        if self._log:
            self._log.add(entry)
        if self._scalars and isinstance(entry, Snapshot):
            self._scalars.add(entry)

    def warn_of_flags(self, snapshot: Snapshot) -> None:
        """Once for each kind: one dead layer starves every layer before it."""
        for flag, advice in ADVICE.items():
            layers = list(dict.fromkeys(label.layer for label in snapshot.labels if label.flag == flag))
            if layers and self._first_rank and flag not in self._warned:
                self._warned.add(flag)
                warnings.warn(
                    f"Flagged as {flag} at iteration {snapshot.step}: {some(map(repr, layers), 3)}. "
                    f"{advice} monitor.flags() lists all.",
                    stacklevel=3,
                )
