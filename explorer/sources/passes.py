"""The passes over the data that fill the cache: a first one for the rows and the main layers, later ones for more."""

import functools
import itertools
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from explorer.data.labels import as_array
from explorer.data.samples import Rows
from explorer.errors import DataError, ExplorerError
from explorer.hashing import digest
from explorer.progress import Progress
from explorer.recording.recorder import Recording
from explorer.recording.runner import Runner
from explorer.source import Pool
from explorer.sources.bar import capture_bar
from explorer.sources.collector import Collector, LayerCollector, bytes_per_row, room_keeper, staged_name
from explorer.sources.plan import Plan
from explorer.store import Cache, Record, Staging

_SHRINK = 'Pass limit= for fewer rows, layers= for fewer layers or pool="mean" for fewer features'
ONCE_ADVICE = "Make a new session with layers=[...], naming every layer that you need, to capture them in one pass."


@dataclass(frozen=True)
class FirstPass:
    """The record of a first pass. Layers are cached under its token, so rows of two passes never meet by chance."""

    record: Record
    rows: Rows

    @classmethod
    def read(cls, record: Record) -> "FirstPass":
        arrays = {name: record.array(name) for name, file in record.files.items() if file.endswith(".npy")}
        lists = json.loads(record.read_bytes("lists"))
        labels = arrays.get("labels") if lists["labels"] is None else as_array(lists["labels"])
        facts = record.facts
        return cls(
            record, Rows(arrays["items"], facts["total"], labels, arrays.get("outputs"), lists["texts"], facts["note"])
        )

    @property
    def digests(self) -> list[str]:
        return [entry.decode() for entry in self.record.array("digests").tolist()]

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        return self.record.array("thumbnails") if "thumbnails" in self.record.files else None

    def layer_key(self, layer: str, pool_key: str) -> str:
        return digest(self.record.facts["token"], layer, pool_key)


def first_pass(
    plan: Plan, runner: Runner, cache: Cache, key: str, pool_keys: Mapping[str, str], progress: Progress | None
) -> tuple[FirstPass, dict[str, Record]]:
    recorder = plan.recorder(runner, plan.main, plan.options.pool)
    with recorder.hooked():
        trial = plan.chunk(recorder, plan.feed.probes()[0])
        keep_room = _reserve(cache, plan, bytes_per_row(trial.recording, trial.cards.thumbnails))
        with (
            cache.staging() as staging,
            capture_bar(len(plan.main), runner.device, plan.feed.rows, progress) as advance,
        ):
            collector = Collector(staging, plan)
            for batch in plan.feed.batches():
                collector.add(plan.chunk(recorder, batch))
                keep_room(staging.size)
                advance(len(batch))
            first = _publish_rows(cache, staging, key, collector)
            return first, _publish_layers(cache, staging, first, collector.activations.layers, pool_keys)


def later_pass(
    plan: Plan,
    runner: Runner,
    cache: Cache,
    first: FirstPass,
    pool: Pool,
    pool_keys: Mapping[str, str],
    progress: Progress | None,
    *,
    asked: bool,
) -> dict[str, Record]:
    """Capture the layers of `pool_keys`, checking that the model and each batch are what the first pass saw."""
    layers, count = list(pool_keys), len(first.rows.items)
    recorder = plan.recorder(runner, layers, pool, stop_early=True)
    with recorder.hooked():
        trial = recorder.record(plan.feed.probes()[0], glimpses=True)
        _check_same_model(plan, trial)
        _reserve(cache, plan, bytes_per_row(trial), count)
        with cache.staging() as staging, capture_bar(len(layers), runner.device, count, progress) as advance:
            collector = LayerCollector(staging, layers, asked=asked)
            for batch, expected in itertools.zip_longest(plan.feed.batches(), first.digests):
                if batch is None or digest(batch.content) != expected:
                    raise changed_data(
                        "it ended early" if batch is None else f"the batch from item {batch.items[0]} on differs"
                    )
                collector.add(recorder.record(batch))
                advance(len(batch))
            return _publish_layers(cache, staging, first, collector.layers, pool_keys)


def changed_data(how: str) -> DataError:
    return DataError(
        f"the data is not what the first pass saw ({how}), so new rows would not match the old. If you changed it, "
        f"call session.refresh(). If it has randomness of its own, it cannot be replayed. {ONCE_ADVICE}"
    )


def changed_model(what: str) -> ExplorerError:
    return ExplorerError(
        f"the model's {what} changed after this session captured its rows, so new layers would not match them. "
        "Call session.refresh() to capture anew."
    )


def _check_same_model(plan: Plan, trial: Recording) -> None:
    for name, now in trial.glimpses.items():
        then = plan.survey.sightings[name].glimpse
        # Sums come out a little differently with another thread count or fused kernel.
        slack = plan.survey.sightings[name].precision * np.abs(np.nan_to_num(then, posinf=0, neginf=0)).max()
        if now.shape != then.shape or not np.allclose(now, then, rtol=0, atol=slack, equal_nan=True):
            raise changed_model(f"output at layer {name!r}")


def _reserve(cache: Cache, plan: Plan, row_bytes: int, rows: int | None = None) -> Callable[[int], None]:
    reserve = functools.partial(cache.reserve, what="this capture", advice=_SHRINK)
    return room_keeper(lambda size, written: reserve(size, written=written), row_bytes, rows or plan.feed.rows)


def _publish_rows(cache: Cache, staging: Staging, key: str, collector: Collector) -> FirstPass:
    rows = collector.rows()
    listed = rows.labels is not None and rows.labels.dtype == object
    if rows.labels is not None and not listed:
        staging.append("labels", rows.labels)
    lists = {"labels": rows.labels.tolist() if rows.labels is not None and listed else None, "texts": rows.texts}
    staging.write_bytes("lists", json.dumps(lists).encode(), ".json")
    staging.append("digests", np.array(collector.digests, dtype="S32"))
    names = ["items", "digests", "lists", "labels", "thumbnails", *(["outputs"] if rows.outputs is not None else [])]
    facts = {"token": uuid.uuid4().hex, "total": rows.total, "note": rows.note}
    return FirstPass.read(cache.publish(staging, key, facts, {name: name for name in names if name in staging}))


def _publish_layers(
    cache: Cache, staging: Staging, first: FirstPass, layers: Sequence[str], pool_keys: Mapping[str, str]
) -> dict[str, Record]:
    keys = {name: first.layer_key(name, pool_keys[name]) for name in layers}
    return {
        key: cache.publish(staging, key, {"layer": name}, {"rows": staged_name(name)}) for name, key in keys.items()
    }
