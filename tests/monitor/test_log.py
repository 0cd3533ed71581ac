import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from explorer import ExplorerError, Monitor
from explorer.monitor.results.run_history import RowLabel, RunHeader, RunHistory, Snapshot
from tests.monitor.loops import batches, mlp, row, train

SAMPLE = Path(__file__).parents[1] / "samples" / "monitor-v1.jsonl"


def logged(path, steps=4, **options):
    model = mlp()
    with Monitor(model, every=1, log=path, **options) as monitor:
        train(model, monitor, batches(steps))
    return monitor


def test_a_log_holds_all_that_the_monitor_does_in_strict_json(tmp_path):
    model, data, path = mlp(), batches(3), tmp_path / "new" / "log.jsonl"
    data[2][0, 0] = torch.nan
    metrics = {"top": lambda x: torch.inf}
    with Monitor(model, every=1, log=path, metrics=metrics) as monitor:
        train(model, monitor, data[:2])
        assert Monitor.open(path).table().equals(monitor.table())
        with pytest.raises(FloatingPointError):
            train(model, monitor, data[2:])
    for name in ("table", "flags", "phases", "summary", "losses"):
        assert getattr(Monitor.open(path), name)().equals(getattr(monitor, name)()), name
    for line in path.read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_a_log_cut_at_any_byte_opens_with_its_whole_steps(tmp_path):
    table = logged(tmp_path / "log.jsonl").table()
    content, cut = (tmp_path / "log.jsonl").read_bytes(), tmp_path / "cut.jsonl"
    for length in range(content.index(b"\n"), len(content), 397):
        cut.write_bytes(content[:length])
        steps = sum(b'"kind":"step"' in line and line.endswith(b"}") for line in content[:length].splitlines())
        assert Monitor.open(cut).table().equals(table[table.step < steps])


def test_a_run_resumed_after_a_crash_continues_the_table(tmp_path):
    path = tmp_path / "log.jsonl"
    first = logged(path).table()
    path.write_bytes(path.read_bytes()[:-20])
    second = logged(path, start=2).table()
    table = Monitor.open(path).table()
    assert table["mean"].tolist() == [*first[first.step < 2]["mean"], *second["mean"]]
    assert Monitor.open(path, run=0).table().equals(first)
    assert logged(path, steps=1).table().equals(Monitor.open(path).table())
    with pytest.raises(ExplorerError, match="runs 0 to 2"):
        Monitor.open(path, run=3)


def test_a_damaged_line_is_skipped_aloud(tmp_path):
    logged(tmp_path)
    path = tmp_path / "monitor.jsonl"
    path.write_bytes(path.read_bytes().replace(b'"step":1,', b"\0\xff"))
    with pytest.warns(UserWarning, match="Skipped 1 damaged"):
        assert set(Monitor.open(tmp_path).table().step) == {0, 2, 3}


def test_other_files_are_neither_read_nor_written(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("\nprecious")
    with pytest.raises(ExplorerError, match="not a monitor log"):
        logged(path)
    assert path.read_text() == "\nprecious"
    future = tmp_path / "future.jsonl"
    future.write_text(SAMPLE.read_text().replace('"version":1', '"version":2'))
    for log, complaint in [(path, "not a monitor log"), (tmp_path / "none", "No such file"), (future, "version 2")]:
        with pytest.raises(ExplorerError, match=complaint):
            Monitor.open(log)


def test_a_log_that_can_no_longer_be_written_does_not_stop_the_run(tmp_path):
    model, path = mlp(), tmp_path / "log.jsonl"
    with Monitor(model, every=1, log=path) as monitor:
        path.unlink()
        path.mkdir()
        with pytest.warns(UserWarning, match="It will have a gap") as caught:
            train(model, monitor, batches(3))
    assert (len(caught), len(monitor.losses())) == (1, 3)


def test_a_version_1_log_opens():
    """Of a layer with weights [[1, 2], [3, 4]], given [1, -1], then ones, then NaN. The loss is a sum."""
    report = Monitor.open(SAMPLE)
    weight = row(report.table(), "0", "weight")
    assert [weight[name] for name in ("median", "mean", "min", "max", "count", "l1")] == [2, 2.5, 1, 4, 4, 10]
    assert row(report.table(), "0", "output", step=2)["nonfinite"] == 2
    assert report.losses().tolist()[:2] == [-2, 10]
    assert report.summary().loc["0"].tolist() == ["Linear", (2,), 4, 8, 2]
    assert report.flags().query("flag == 'non-finite loss'").first_step.item() == 2
    assert (report.iterations, report.phases().batches["train"]) == (3, 3)


def test_memory_is_bounded_over_a_million_steps_and_the_whole_run_stays_in_view():
    record, sizes = RunHistory(RunHeader("", 50, 0, ()), keep=200), []
    for step in range(0, 1_000_000, 50):
        record.add(Snapshot(step, 0.0, (RowLabel("fc", "output", "", "dead"),), np.zeros((1, 8))))
        if step % 100_000 == 50_000:
            sizes.append(len(pickle.dumps(record)))
    steps = [snapshot.step for snapshot in record.snapshots]
    assert max(sizes) < 1.5 * sizes[0]
    assert (len(steps) <= 200, steps[0], steps[-100:]) == (True, 0, list(range(995_000, 1_000_000, 50)))
    assert np.diff(steps).max() <= 1_000_000 / 50
    assert record.flagged == {("fc", "dead"): (0, 999_950, 20_000)}


def test_the_log_keeps_the_steps_that_memory_lets_go(tmp_path):
    assert len(logged(tmp_path, steps=12, keep=4).losses()) <= 4
    assert len(Monitor.open(tmp_path).losses()) == 12


def test_tensorboard_reads_the_scalars_live_and_exported(tmp_path):
    monitor = logged(None, tensorboard=tmp_path / "live")
    expected = monitor.table().query("layer == 'fc2' and tensor == 'weight_grad'")
    for folder in (tmp_path / "live", monitor.export_tensorboard(tmp_path / "later")):
        events = EventAccumulator(str(folder)).Reload().Scalars("fc2/weight_grad/std")
        assert [event.step for event in events] == [0, 1, 2, 3]
        assert [event.value for event in events] == pytest.approx(expected["std"].tolist())
