"""Reading a run, live or from its log: tables, the dashboard and the exports."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from explorer.base.errors import ExplorerError
from explorer.monitor.flags import ADVICE
from explorer.monitor.phases import PhaseTotals
from explorer.monitor.record import Costs, Record
from explorer.monitor.scalars import Scalars

if TYPE_CHECKING:
    import pandas as pd

    from explorer.monitor.dashboard import Dashboard


class Report:
    """What a monitor has recorded. `Monitor.open` returns one."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._dashboard: Dashboard | None = None

    @property
    def iterations(self) -> int:
        """Training iterations done, which is also the number of the next one."""
        return self._record.start.start + sum(phase.iterations for phase in self._phases())

    @property
    def batches(self) -> int:
        """Batches seen, in all phases."""
        return sum(phase.batches for phase in self._phases())

    def table(self) -> "pd.DataFrame":
        """A row for each recorded step, layer and tensor, and a column for each statistic and metric."""
        return self._record.table()

    def losses(self) -> "pd.Series[float]":
        """The loss at each recorded step, averaged over ranks."""
        import pandas as pd

        losses = {snapshot.step: snapshot.loss for snapshot in self._record.snapshots}
        return pd.Series(losses, name="loss", dtype=float).rename_axis("step")

    def flags(self) -> "pd.DataFrame":
        """A row for each layer and kind of trouble, with the first and last step that showed it."""
        import pandas as pd

        return pd.DataFrame(self._flags(), columns=["layer", "flag", "first_step", "last_step", "times", "detail"])

    def phases(self) -> "pd.DataFrame":
        """By phase: batches, training iterations, and the total, mean and slowest batch time in seconds."""
        import pandas as pd

        rows = [
            (phase.name, phase.batches, phase.iterations, phase.seconds, phase.seconds / phase.batches, phase.slowest)
            for phase in self._phases()
        ]
        columns = ["phase", "batches", "iterations", "seconds", "batch_time", "slowest_batch"]
        return pd.DataFrame(rows, columns=columns).set_index("phase")

    def summary(self) -> "pd.DataFrame":
        """By layer: type, shape, params, flops and activations, as in `Session.summary`, from the first pass."""
        import pandas as pd

        costs = self._costs()
        if costs is None:
            raise ExplorerError(
                "The monitor has seen no training pass to count. Ask after the first step(); "
                "for a model with compiled or fused parts, use Session(model, data).summary()."
            )
        table = pd.DataFrame(costs.rows, columns=costs.columns).set_index(costs.columns[0])
        return table.map(lambda cell: tuple(cell) if isinstance(cell, list) else cell)

    def dashboard(self) -> "Dashboard":
        """The widget that `display(monitor)` shows. It follows the run while a cell trains."""
        from explorer.monitor.dashboard import Dashboard

        if self._dashboard is None or self._dashboard.comm is None:
            self._dashboard = Dashboard(self._page_data)
        self._dashboard._refresh()
        return self._dashboard

    def export_html(self, path: str | os.PathLike[str]) -> Path:
        """Write the dashboard as one file that needs no kernel and no network."""
        from explorer.monitor.dashboard import export

        return export(path, self._record.start.title, self._page_data())

    def export_tensorboard(self, logdir: str | os.PathLike[str]) -> Path:
        """Write the recorded steps as TensorBoard scalars named `layer/tensor/statistic`."""
        scalars = Scalars(logdir, self._record.columns)
        for snapshot in self._record.snapshots:
            scalars.add(snapshot)
        scalars.close()
        return Path(logdir).expanduser()

    def __repr__(self) -> str:
        steps, flags = len(self._record.snapshots), len(self._record.flagged)
        return (
            f"<{type(self).__name__} of {self._record.start.title}: "
            f"{self.iterations:,} iterations, {steps:,} recorded, {flags:,} flagged>"
        )

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = self.dashboard()._repr_mimebundle_(**options)  # type: ignore[misc]
        return {**data, "text/plain": repr(self)}, metadata

    def _costs(self) -> Costs | None:
        return self._record.costs

    def _phases(self) -> list[PhaseTotals]:
        return list(self._record.phases.values())

    def _flags(self) -> list[tuple[str, str, int, int, int, str]]:
        events = self._record.events
        return [
            (*key, *seen, events[key].message if key in events else ADVICE.get(key[1], ""))
            for key, seen in self._record.flagged.items()
        ]

    def _page_data(self) -> dict[str, Any]:
        from explorer.monitor.dashboard import grid

        return {
            "title": self._record.start.title,
            "iterations": self.iterations,
            "phases": [[phase.name, phase.batches, phase.seconds / phase.batches] for phase in self._phases()],
            "flags": self._flags(),
            "totals": costs.totals if (costs := self._costs()) else {},
            **grid(self._record),
        }
