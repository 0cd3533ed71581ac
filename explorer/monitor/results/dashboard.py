"""The dashboard, as a live widget and as a page. Both run static/dashboard.js on the same data."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import traitlets

from explorer.monitor.results.run_history import RunHistory, Snapshot
from explorer.web.bundle import bundle
from explorer.web.bytes_widget import plotly_widget_id
from explorer.web.packing import pack
from explorer.web.page import write_page

_STATIC = Path(__file__).parents[1] / "static"
_CSS = (_STATIC / "dashboard.css").read_text(encoding="utf-8")
_MOST_CELLS = 25_000
# Updates may take this share of the training time, but one slow update must not silence the dashboard.
_BUDGET = 0.01
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 4.0


class Dashboard(anywidget.AnyWidget):
    """Holds all that it shows, so that its pickers answer while the kernel is busy training."""

    _esm = bundle(_STATIC / "live_dashboard.js")
    _css = _CSS
    _plotly = traitlets.Unicode().tag(sync=True)
    _data = traitlets.Bytes().tag(sync=True)

    def __init__(self, read: Callable[[], dict[str, Any]]) -> None:
        super().__init__(_plotly=plotly_widget_id(), _data=pack(read()))
        self._read = read
        self._due = 0.0

    def _refresh(self, urgent: bool = True) -> None:
        start = time.perf_counter()
        if urgent or start >= self._due:
            data = self._read()
            self._data = pack(data)
            pause = min(max((time.perf_counter() - start) / _BUDGET, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            # The first recorded step is shown at once, however soon it follows the empty dashboard.
            self._due = start + pause if data["steps"] else 0.0


def export(path: str | os.PathLike[str], title: str, data: dict[str, Any]) -> Path:
    return write_page(
        path, title=f"Monitor: {title}", script=bundle(_STATIC / "exported_dashboard.js"), css=_CSS, data=data
    )


def grid(history: RunHistory) -> dict[str, Any]:
    """The statistics as one array of (row, column, step), NaN where a step lacks a row."""
    snapshots = history.snapshots
    layouts = {id(snapshot.labels): snapshot.labels for snapshot in snapshots}
    keys = dict.fromkeys(label[:2] for labels in layouts.values() for label in labels)
    rows = {key: row for row, key in enumerate(keys)}
    places = {layout: [rows[label[:2]] for label in labels] for layout, labels in layouts.items()}
    estimated = {(rows[label[:2]], label.estimated) for labels in layouts.values() for label in labels}
    shown = _evenly_spaced(snapshots, max(50, _MOST_CELLS // max(1, len(rows))))
    values = np.full((len(rows), len(history.columns), len(shown)), np.nan, np.float32)
    with np.errstate(over="ignore"):
        for index, snapshot in enumerate(shown):
            values[places[id(snapshot.labels)], :, index] = snapshot.values
    return {
        "rows": list(rows),
        "columns": history.columns,
        "estimated": sorted({(row, name) for row, names in estimated for name in names.split(",") if name}),
        "steps": [snapshot.step for snapshot in shown],
        "losses": np.array([snapshot.loss for snapshot in shown], np.float64),
        "values": values,
    }


def _evenly_spaced(snapshots: list[Snapshot], most: int) -> list[Snapshot]:
    """At most `most` snapshots, evenly spaced in steps, with the first and the last."""
    if len(snapshots) <= most:
        return snapshots
    steps = [snapshot.step for snapshot in snapshots]
    picks = np.searchsorted(steps, np.linspace(steps[0], steps[-1], most)).clip(max=len(steps) - 1)
    return [snapshots[index] for index in np.unique(picks)]
