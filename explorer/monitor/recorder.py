"""Where entries go: memory, the log, TensorBoard and warnings."""

import warnings
from pathlib import Path
from typing import Any

from explorer.monitor.flags import ADVICE
from explorer.monitor.log import Log
from explorer.monitor.record import Entry, Record, Snapshot
from explorer.monitor.scalars import Scalars


class Recorder:
    """Every rank keeps the record. Only the first writes files and warns."""

    def __init__(self, record: Record, log: Path | None, tensorboard: Any) -> None:
        self._record = record
        self._path, self._tensorboard = log, tensorboard
        self._log: Log | None = None
        self._scalars: Scalars | None = None
        self._speaks = False
        self._warned: set[str] = set()

    def open(self, first_rank: bool) -> None:
        self._speaks = first_rank
        if first_rank and self._path and not self._log:
            self._log = Log(self._path, self._record.start)
        if first_rank and self._tensorboard is not None and not self._scalars:
            self._scalars = Scalars(self._tensorboard, self._record.columns)

    def close(self) -> None:
        if self._scalars:
            self._scalars.close()
            self._scalars = None

    def add(self, entry: Entry) -> None:
        self._record.add(entry)
        if self._log:
            self._log.add(entry)
        if self._scalars and isinstance(entry, Snapshot):
            self._scalars.add(entry)

    def warn_of_flags(self, snapshot: Snapshot) -> None:
        """Once for each kind: one dead layer starves every layer before it."""
        for flag, advice in ADVICE.items():
            layers = list(dict.fromkeys(label.layer for label in snapshot.labels if label.flag == flag))
            if layers and self._speaks and flag not in self._warned:
                self._warned.add(flag)
                more = f" and {len(layers) - 3} more" if len(layers) > 3 else ""
                warnings.warn(
                    f"Flagged as {flag} at iteration {snapshot.step}: {', '.join(map(repr, layers[:3]))}{more}. "
                    f"{advice} monitor.flags() lists all.",
                    stacklevel=3,
                )
