"""Reading a run, live or from its log: tables, the dashboard and the exports."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from explorer.base.errors import ExplorerError
from explorer.monitor.loop.phases import PhaseTotals
from explorer.monitor.measuring.flags import ADVICE
from explorer.monitor.results.run_history import CostTable, RowLabel, RunHistory
from explorer.monitor.results.scalars import ScalarWriter

if TYPE_CHECKING:
    from explorer.monitor.results.dashboard import Dashboard

_TOTALS = {"params": "parameters", "flops": "FLOPs an item", "activations": "activations an item"}


class MonitorReport:
    """What a monitor has recorded, as tables, a dashboard and exports. Display it to see the dashboard.

    report = explorer.Monitor.open("monitor.jsonl")
    report.flags()
    """

    def __init__(self, history: RunHistory) -> None:
        self._history = history
        self._dashboard: Dashboard | None = None

    @property
    def iterations(self) -> int:
        """Training iterations done, which is also the number of the next one."""
        return self._history.header.start + sum(phase.iterations for phase in self._phases())

    @property
    def batches(self) -> int:
        """Batches seen, in all phases."""
        return sum(phase.batches for phase in self._phases())

    def table(self) -> pd.DataFrame:
        """The statistics, with a row for each recorded step, layer and tensor.

            monitor.table().query("layer == 'fc' and tensor == 'weight_grad'")

        Returns:
            `step`, `layer`, `tensor` (input, output, output_grad, weight or weight_grad); `median`, `mean`, `std`,
            `min` and `max` of the finite values; `zeros` (a share), `nonfinite` and `count`; a column for each metric;
            `estimated` (which figures are not exact) and `flag`.
        """
        snapshots, columns = self._history.snapshots, list(self._history.columns)
        labels = [label for snapshot in snapshots for label in snapshot.labels]
        table = pd.DataFrame(labels, columns=list(RowLabel._fields), dtype=str)
        table[columns] = np.concatenate([np.empty((0, len(columns))), *(snapshot.values for snapshot in snapshots)])
        table["step"] = [snapshot.step for snapshot in snapshots for _ in snapshot.labels]
        order = ["step", "layer", "tensor", *columns, "estimated", "flag"]
        return table[order].astype(dict.fromkeys(["step", "nonfinite", "count"], np.int64))

    def losses(self) -> "pd.Series[float]":
        """The loss at each recorded step, averaged over ranks."""
        losses = {snapshot.step: snapshot.loss for snapshot in self._history.snapshots}
        return pd.Series(losses, name="loss", dtype=float).rename_axis("step")

    def flags(self) -> pd.DataFrame:
        """The trouble found so far, with a row for each layer and kind.

        Returns:
            `layer`, `flag` (dead, vanishing, exploding, non-finite, non-finite loss or input changed), `first_step`,
            `last_step`, `times` and `detail`, which says what to try.
        """
        return pd.DataFrame(self._flags(), columns=["layer", "flag", "first_step", "last_step", "times", "detail"])

    def phases(self) -> pd.DataFrame:
        """How much work each phase did, and how long it took, loading included.

        Returns:
            By phase: `batches`, training `iterations`, and `seconds`, `batch_time` and `slowest_batch` in seconds.
        """
        rows = [
            (phase.name, phase.batches, phase.iterations, phase.seconds, phase.seconds / phase.batches, phase.slowest)
            for phase in self._phases()
        ]
        columns = ["phase", "batches", "iterations", "seconds", "batch_time", "slowest_batch"]
        return pd.DataFrame(rows, columns=columns).set_index("phase")

    def summary(self) -> pd.DataFrame:
        """The size and cost of each layer for one item, as seen in the first training pass.

        Returns:
            By layer, and then in a row "(total)": `type`, the output's `shape`, `params`, `flops` (NaN where they
            cannot be counted) and `activations`.
        """
        costs = self._costs()
        if costs is None:
            raise ExplorerError(
                "The monitor has seen no training pass to count. Ask after the first step(); "
                "for a model with compiled or fused parts, use Session(model, data).summary()."
            )
        table = pd.DataFrame(costs.rows, columns=costs.columns).set_index(costs.columns[0])
        table["flops"] = pd.to_numeric(table["flops"])
        return table.map(lambda cell: tuple(cell) if isinstance(cell, list) else cell)

    def dashboard(self) -> "Dashboard":
        """The widget that `display(monitor)` shows. It follows the run while a cell trains."""
        from explorer.monitor.results.dashboard import Dashboard

        if self._dashboard is None or self._dashboard.comm is None:
            self._dashboard = Dashboard(self._page_data)
        self._dashboard._refresh()
        return self._dashboard

    def export_html(self, path: str | os.PathLike[str]) -> Path:
        """Write the dashboard as one file that needs no kernel and no network, and return its path.

        Args:
            path: The file to write, such as "monitor.html".
        """
        from explorer.monitor.results.dashboard import export

        return export(path, self._history.header.title, self._page_data())

    def export_tensorboard(self, logdir: str | os.PathLike[str]) -> Path:
        """Write the recorded steps as TensorBoard scalars named `layer/tensor/statistic`, and return the folder.

        Args:
            logdir: The folder to give to `tensorboard --logdir`.
        """
        scalars = ScalarWriter(logdir, self._history.columns)
        for snapshot in self._history.snapshots:
            scalars.add(snapshot)
        scalars.close()
        return Path(logdir).expanduser()

    def __repr__(self) -> str:
        steps, flags = len(self._history.snapshots), len(self._history.flagged)
        return (
            f"<{type(self).__name__} of {self._history.header.title}: "
            f"{self.iterations:,} iterations, {steps:,} recorded, {flags:,} flagged>"
        )

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = self.dashboard()._repr_mimebundle_(**options)  # type: ignore[misc]
        return {**data, "text/plain": repr(self)}, metadata

    def _costs(self) -> CostTable | None:
        return self._history.costs

    def _phases(self) -> list[PhaseTotals]:
        return list(self._history.phases.values())

    def _flags(self) -> list[tuple[str, str, int, int, int, str]]:
        events = self._history.events
        return [
            (*key, *seen, events[key].message if key in events else ADVICE.get(key[1], ""))
            for key, seen in self._history.flagged.items()
        ]

    def _page_data(self) -> dict[str, Any]:
        from explorer.monitor.results.dashboard import grid

        costs = self._costs()
        totals = dict(zip(costs.columns, costs.rows[-1], strict=True)) if costs and costs.rows else {}
        return {
            "title": self._history.header.title,
            "iterations": self.iterations,
            "phases": [[phase.name, phase.batches, phase.seconds / phase.batches] for phase in self._phases()],
            "flags": self._flags(),
            "totals": {words: totals[column] for column, words in _TOTALS.items() if totals.get(column) is not None},
            **grid(self._history),
        }
