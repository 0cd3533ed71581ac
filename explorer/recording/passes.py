"""The passes over the data that fill the cache: a first one for the rows and the main layers, later ones for more."""

import functools
import itertools
import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError, ExplorerError
from explorer.base.hashing import digest
from explorer.base.notes import Note
from explorer.base.progress import Progress
from explorer.data.batch import Batch
from explorer.data.feed import Feed
from explorer.data.labels import as_array
from explorer.data.samples import RowData
from explorer.modules.layers import Pool
from explorer.recording.bar import capture_bar
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.chunks import Chunk, ChunkMaker, batch_digest
from explorer.recording.layer_recorder import SCORES, Recording
from explorer.recording.pass_writer import (
    Collector,
    LayerCollector,
    as_outputs,
    bytes_per_row,
    room_keeper,
    staged_name,
)
from explorer.recording.runner import Runner
from explorer.recording.survey.axes import alike
from explorer.recording.survey.probing import Survey
from explorer.store import Cache, Record, Staging

_SHRINK = 'Pass limit= for fewer rows, layers= for fewer layers or pool="mean" for fewer features'
ONCE_ADVICE = "Make a new session with layers=[...], naming every layer that you need, to capture them in one pass."


@dataclass(frozen=True)
class FirstPass:
    """The record of a first pass. Layers are cached under its token, so rows of two passes never meet by chance."""

    record: Record
    rows: RowData

    @classmethod
    def read(cls, record: Record) -> "FirstPass":
        arrays = {name: record.array(name) for name, file in record.files.items() if file.endswith(".npy")}
        lists = json.loads(record.read_bytes("lists"))
        labels = arrays.get("labels") if lists["labels"] is None else as_array(lists["labels"])
        facts = record.facts
        outputs = as_outputs(arrays["outputs"], facts["width"]) if "outputs" in arrays else None
        return cls(record, RowData(arrays["items"], facts["total"], labels, outputs, lists["texts"], facts["note"]))

    @property
    def digests(self) -> list[str]:
        return [entry.decode() for entry in self.record.array("digests").tolist()]

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        return self.record.array("thumbnails") if "thumbnails" in self.record.files else None

    def layer_key(self, layer: str, pool_key: str) -> str:
        return digest(self.record.facts["token"], layer, pool_key)

    def saw_the_same_probe(self, survey: Survey) -> bool:
        """Whether every layer gave then what it gives now, but for rounding."""
        ends = np.cumsum([len(seen.sample_values) for seen in survey.probed.values()])
        pairs = zip(np.split(self.record.array("probe"), ends[:-1]), survey.probed.values(), strict=True)
        return all(alike(then, now.sample_values, survey.tolerance) for then, now in pairs)


def first_pass(
    plan: CapturePlan,
    runner: Runner,
    cache: Cache,
    key: str,
    pool_keys: Mapping[str, str],
    progress: Progress | None,
    *,
    trial: Chunk,
    expected: Sequence[str] | None,
    fingerprint: str | None,
) -> tuple[FirstPass, dict[str, Record]]:
    """`trial` tells the size of a row, and `fingerprint` is the data's.

    `expected` has the batches' hashes, if another checkpoint has seen them. Nothing is cached of other batches.
    """
    keep_room = _reserve(cache, plan, bytes_per_row(trial.recording, trial.scores, trial.details.thumbnails))
    with cache.staging() as staging:
        collector, digests = Collector(staging, plan), []
        with runner.evaluating(), capture_bar(len(plan.main), runner.device, plan.feed.rows, progress) as advance:
            maker = ChunkMaker(plan, runner)
            for batch, content in replayed(plan.feed, expected):
                digests.append(content)
                collector.add(maker.make(batch))
                keep_room(staging.size)
                advance(len(batch))
        first = _publish_rows(cache, staging, key, collector, digests, plan.survey, fingerprint)
        return first, _publish_layers(cache, staging, first, collector.activations, pool_keys)


def later_pass(
    plan: CapturePlan,
    runner: Runner,
    cache: Cache,
    first: FirstPass,
    pool: Pool,
    pool_keys: Mapping[str, str],
    progress: Progress | None,
    *,
    asked: bool,
    check_model: Callable[[], None],
) -> dict[str, Record]:
    """Capture the layers of `pool_keys`, checking that the model and each batch are what the first pass saw."""
    layers, count = list(pool_keys), len(first.rows.items)
    recorder = plan.recorder(runner, layers, pool, stop_early=True)
    with runner.evaluating():
        trial = recorder.record(plan.feed.probes()[0], sampled=True)
    check_model()
    _check_same_probe(plan.survey, trial)
    _reserve(cache, plan, bytes_per_row(trial), count)
    with cache.staging() as staging:
        collector, checked = LayerCollector(staging, layers, asked=asked), plan.checked(runner, recorder)
        with runner.evaluating(), capture_bar(len(layers), runner.device, count, progress) as advance:
            for batch, _ in replayed(plan.feed, first.digests):
                collector.add(checked.record(batch))
                advance(len(batch))
        return _publish_layers(cache, staging, first, collector, pool_keys)


def replayed(feed: Feed, expected: Sequence[str] | None) -> Iterator[tuple[Batch, str]]:
    """The batches with their hashes. Raises `ChangedData` at the first that is not the one expected."""
    for batch, wanted in itertools.zip_longest(feed.batches(), expected or ()):
        if batch is None:
            raise changed_data("it ended early")
        if (found := batch_digest(batch)) != wanted and expected is not None:
            raise changed_data(f"the batch from item {batch.items[0]} on differs")
        yield batch, found


def notes_of(record: Record) -> list[Note]:
    return [Note(**note) for note in record.facts["notes"]]


class ChangedData(DataError):
    """A batch is not what an earlier pass saw."""


def changed_data(how: str) -> ChangedData:
    return ChangedData(
        f"the data is not what the first pass saw ({how}), so new rows would not match the old. If you changed it, "
        f"call session.refresh(). If it has randomness of its own, it cannot be replayed. {ONCE_ADVICE}"
    )


def changed_model(what: str) -> ExplorerError:
    return ExplorerError(
        f"the model's {what} changed after this session captured its rows, so new layers would not match them. "
        "Call session.refresh() to capture anew."
    )


def _check_same_probe(survey: Survey, trial: Recording) -> None:
    for name, now in trial.sampled.items():
        if not alike(survey.probed[name].sample_values, now, survey.tolerance):
            raise changed_model(f"output at layer {name!r}")


def _reserve(cache: Cache, plan: CapturePlan, row_bytes: int, rows: int | None = None) -> Callable[[int], None]:
    reserve = functools.partial(cache.reserve, what="this capture", advice=_SHRINK)
    return room_keeper(lambda size, written: reserve(size, written=written), row_bytes, rows or plan.feed.rows)


def _publish_rows(
    cache: Cache,
    staging: Staging,
    key: str,
    collector: Collector,
    digests: Sequence[str],
    survey: Survey,
    data: str | None,
) -> FirstPass:
    rows = collector.rows(outputs=False)  # Windows does not rename a file that is mapped.
    listed = rows.labels is not None and rows.labels.dtype == object
    if rows.labels is not None and not listed:
        staging.append("labels", rows.labels)
    lists = {"labels": rows.labels.tolist() if rows.labels is not None and listed else None, "texts": rows.texts}
    staging.write_bytes("lists", json.dumps(lists).encode(), ".json")
    staging.append("items", rows.items)
    staging.append("digests", np.array(digests, dtype="S32"))
    staging.append("probe", np.concatenate([seen.sample_values for seen in survey.probed.values()]))
    names = ["items", "digests", "probe", "lists", "labels", "thumbnails", *(["outputs"] if collector.width else [])]
    facts = {"token": uuid.uuid4().hex, "total": rows.total, "note": rows.note, "width": collector.width}
    facts |= {"data": data, **_notes_fact(collector.activations, SCORES)}
    return FirstPass.read(cache.publish(staging, key, facts, {name: name for name in names if name in staging}))


def _publish_layers(
    cache: Cache, staging: Staging, first: FirstPass, collector: LayerCollector, pool_keys: Mapping[str, str]
) -> dict[str, Record]:
    keys = {name: first.layer_key(name, pool_keys[name]) for name in collector.layers}
    return {
        key: cache.publish(staging, key, {"layer": name, **_notes_fact(collector, name)}, {"rows": staged_name(name)})
        for name, key in keys.items()
    }


def _notes_fact(collector: LayerCollector, layer: str) -> dict[str, Any]:
    return {"notes": [asdict(note) for note in collector.notes_on(layer)]}
