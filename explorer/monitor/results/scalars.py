"""The statistics as TensorBoard scalars."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from explorer.base.errors import ExplorerError, StoreError
from explorer.monitor.results.run_history import Snapshot


class ScalarWriter:
    """Writes `layer/tensor/statistic` to a folder, or to a SummaryWriter that stays its owner's to close."""

    def __init__(self, destination: Any, columns: Sequence[str]) -> None:
        self._columns = columns
        self._owned = not hasattr(destination, "add_scalar")
        self._writer = _open(destination) if self._owned else destination

    def add(self, snapshot: Snapshot) -> None:
        self._writer.add_scalar("monitor/loss", snapshot.loss, snapshot.step)
        for label, values in zip(snapshot.labels, snapshot.values.tolist(), strict=True):
            for column, value in zip(self._columns, values, strict=True):
                if column != "count" and not math.isnan(value):
                    self._writer.add_scalar(f"{label.layer}/{label.tensor}/{column}", value, snapshot.step)

    def close(self) -> None:
        self._writer.flush()
        if self._owned:
            self._writer.close()


def _open(logdir: Any) -> Any:
    if not isinstance(logdir, str | os.PathLike):
        raise StoreError(f"TensorBoard scalars go to a folder or a SummaryWriter, not {logdir!r}.")
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise ExplorerError("Writing scalars needs TensorBoard. Install it with: pip install tensorboard") from error
    folder = Path(logdir).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return SummaryWriter(os.fspath(folder), max_queue=1000, flush_secs=10)
    except OSError as error:
        raise StoreError(f"Cannot write scalars to {folder}: {error.strerror}. Choose another folder.") from error
