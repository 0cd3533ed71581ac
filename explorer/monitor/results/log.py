"""The log on disk: JSON Lines, appended as the run goes, so that a crash costs at most its last line."""

import json
import math
import os
import secrets
import warnings
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from explorer.base.errors import StoreError
from explorer.monitor.loop.phases import PhaseTotals
from explorer.monitor.measuring.tensor_summary import STATISTICS
from explorer.monitor.results.run_history import CostTable, Event, LogEntry, RowLabel, RunHeader, RunHistory, Snapshot

VERSION = 1
_FORMAT = "explorer-monitor"
_OPENING = f'{{"format":"{_FORMAT}",'.encode()
_KINDS: dict[str, type[LogEntry]] = {"step": Snapshot, "costs": CostTable, "phase": PhaseTotals, "event": Event}


def log_path(log: str | os.PathLike[str]) -> Path:
    if not isinstance(log, str | os.PathLike):
        raise StoreError(f"log must be a file name such as 'monitor.jsonl', not {log!r}.")
    # Absolute, since a notebook may change its folder while the run goes on.
    path = Path(log).expanduser().absolute()
    return path / "monitor.jsonl" if path.is_dir() or os.fspath(log).endswith(("/", os.sep)) else path


class LogWriter:
    """Adds one run to a file, after any runs that it holds."""

    def __init__(self, path: Path, header: RunHeader) -> None:
        self._path = path
        self._run = secrets.token_hex(4)
        self._failing = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                with path.open("rb") as file:
                    if file.read(len(_OPENING)) not in (b"", _OPENING):
                        raise StoreError(f"{path} exists and is not a monitor log. Give log= another file name.")
            self._append({"format": _FORMAT, "version": VERSION, "run": self._run, **asdict(header)})
        except OSError as error:
            raise StoreError(f"Cannot write the log {path}: {error.strerror}. Choose another place.") from error

    def add(self, entry: LogEntry) -> None:
        fields = asdict(entry) if not isinstance(entry, Snapshot) else _snapshot_fields(entry)
        kind = next(kind for kind, cls in _KINDS.items() if isinstance(entry, cls))
        try:
            self._append({"run": self._run, "kind": kind, **fields})
            self._failing = False
        except OSError as error:
            # A full disk is no reason to lose the training run too.
            if not self._failing:
                warnings.warn(f"Cannot write the log {self._path}: {error.strerror}. It will have a gap.", stacklevel=5)
            self._failing = True

    def _append(self, fields: dict[str, Any]) -> None:
        line = json.dumps(fields, separators=(",", ":"), allow_nan=False).encode() + b"\n"
        with self._path.open("a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    line = b"\n" + line
            file.write(line)


def read_log(path: Path, run: int, keep: int) -> RunHistory:
    """One of the file's runs. A resumed run is preceded by the steps that it was resumed from."""
    try:
        with path.open("rb") as file:
            runs = [header for line in file if line.startswith(_OPENING) and (header := _header(path, line))]
            if not runs:
                raise StoreError(f"{path} is not a monitor log. Give the file that log= named.")
            if not isinstance(run, int) or not -len(runs) <= run < len(runs):
                raise StoreError(f"{path} holds runs 0 to {len(runs) - 1}, so there is no run {run!r}.")
            file.seek(0)
            return _read_run(path, file, runs[: run % len(runs) + 1], keep)
    except OSError as error:
        raise StoreError(f"Cannot read the log {path}: {error.strerror}. Give the file that log= named.") from error


def _read_run(path: Path, lines: Iterable[bytes], runs: list[tuple[str, RunHeader]], keep: int) -> RunHistory:
    last, header = runs[-1]
    ends, resumed_at = {last: math.inf}, header.start
    for name, earlier in reversed(runs[:-1]):
        if resumed_at and earlier.metrics == header.metrics and earlier.title == header.title:
            ends[name], resumed_at = resumed_at, min(resumed_at, earlier.start)
    history = RunHistory(header, keep)
    damaged: list[int] = []
    for number, line in enumerate(lines, 1):
        if line.startswith(_OPENING):
            # A line that a crash tore is followed by the next run's first.
            damaged = [bad for bad in damaged if bad != number - 1]
            continue
        try:
            fields = json.loads(line)
            name = fields.pop("run")
            entry = _entry(fields, len(history.columns)) if name in ends else None
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            damaged += [number] if line.endswith(b"\n") else []
            continue
        if entry and (name == last or (isinstance(entry, Snapshot) and entry.step < ends[name])):
            history.add(entry)
    if damaged:
        warnings.warn(f"Skipped {len(damaged)} damaged lines of {path}, from line {damaged[0]}.", stacklevel=4)
    return history


def _header(path: Path, line: bytes) -> tuple[str, RunHeader] | None:
    try:
        fields = json.loads(line)
        if fields["version"] != VERSION:
            raise StoreError(
                f"{path} is a version {fields['version']} log, and this explorer reads version {VERSION}. "
                "Upgrade it with: pip install --upgrade layer-explorer"
            )
        metrics = tuple(map(str, fields["metrics"]))
        return str(fields["run"]), RunHeader(str(fields["title"]), int(fields["every"]), int(fields["start"]), metrics)
    except (ValueError, KeyError, TypeError):
        return None


def _snapshot_fields(snapshot: Snapshot) -> dict[str, Any]:
    rows = [
        [*label, *map(_number, values)] for label, values in zip(snapshot.labels, snapshot.values.tolist(), strict=True)
    ]
    return {"step": snapshot.step, "loss": _number(snapshot.loss), "rows": rows}


def _number(value: float) -> float | str:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else str(value)


def _entry(fields: dict[str, Any], width: int) -> LogEntry | None:
    match fields["kind"]:
        case "step":
            rows, texts = fields["rows"], len(RowLabel._fields)
            labels = tuple(RowLabel(*map(str, row[:texts])) for row in rows)
            values = np.array([row[texts:] for row in rows], np.float64).reshape(len(rows), width)
            if not np.isfinite(values[:, STATISTICS.index("nonfinite") : len(STATISTICS)]).all():
                raise ValueError("a count is not a number")
            return Snapshot(int(fields["step"]), float(fields["loss"]), labels, values)
        case "costs":
            columns = list(map(str, fields["columns"]))
            return CostTable(columns, [[cell for _, cell in zip(columns, row, strict=True)] for row in fields["rows"]])
        case "phase" | "event":
            kind = _KINDS[fields["kind"]]
            return kind(*(convert(fields[name]) for name, convert in kind.__annotations__.items()))
    # Later releases may add kinds without a new version.
    return None
