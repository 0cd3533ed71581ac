"""How a first pass, and the layers that are captured under it, lie in the cache."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from explorer.base.hashing import digest
from explorer.base.notes import Note
from explorer.data.labels import as_array
from explorer.data.samples import RowData
from explorer.data.wide_scores import as_outputs
from explorer.recording.layer_recorder import SCORES
from explorer.recording.pass_writer import PassWriter, staged_name
from explorer.recording.survey.axes import alike
from explorer.recording.survey.probing import Survey
from explorer.store import Cache, Record


@dataclass(frozen=True)
class FirstPass:
    """The record of a first pass. Layers are cached under its token, so rows of two passes never meet by chance."""

    record: Record
    rows: RowData

    @classmethod
    def read(cls, record: Record) -> Self:
        arrays = {name: record.array(name) for name, file in record.files.items() if file.endswith(".npy")}
        lists = json.loads(record.read_bytes("lists"))
        labels = arrays.get("labels") if lists["labels"] is None else as_array(lists["labels"])
        facts = record.facts
        outputs = as_outputs(arrays["outputs"], facts["width"]) if "outputs" in arrays else None
        texts, paths = lists["texts"], lists.get("paths")
        return cls(record, RowData(arrays["items"], facts["total"], labels, outputs, texts, facts["note"], paths))

    @classmethod
    def publish(
        cls, cache: Cache, key: str, writer: PassWriter, digests: list[str], survey: Survey, fingerprint: str | None
    ) -> Self:
        """`digests` are those of the batches, and `fingerprint` is the data's."""
        staging, rows = writer.staging, writer.rows(outputs=False)  # Windows does not rename a file that is mapped.
        listed = rows.labels.tolist() if rows.labels is not None and rows.labels.dtype == object else None
        if rows.labels is not None and listed is None:
            staging.append("labels", rows.labels)
        lists = {"labels": listed, "texts": rows.texts, "paths": rows.paths}
        staging.write_bytes("lists", json.dumps(lists).encode(), ".json")
        staging.append("items", rows.items)
        staging.append("digests", np.array(digests, dtype="S32"))
        staging.append("probe", np.concatenate([seen.sample_values for seen in survey.probed.values()]))
        names = ["items", "digests", "probe", "lists", "labels", "thumbnails", *(["outputs"] if writer.width else [])]
        facts = {"token": uuid.uuid4().hex, "total": rows.total, "note": rows.note, "width": writer.width}
        facts |= {"data": fingerprint, **_notes_fact(writer, SCORES)}
        return cls.read(cache.publish(staging, key, facts, {name: name for name in names if name in staging}))

    def publish_layers(self, cache: Cache, writer: PassWriter, pool_keys: Mapping[str, str]) -> dict[str, Record]:
        keys = {self.layer_key(name, pool_keys[name]): name for name in writer.layers}
        return {
            key: cache.publish(writer.staging, key, _notes_fact(writer, name), {"rows": staged_name(name)})
            for key, name in keys.items()
        }

    @property
    def digests(self) -> list[str]:
        return [entry.decode() for entry in self.record.array("digests").tolist()]

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        return self.record.array("thumbnails") if "thumbnails" in self.record.files else None

    def layer_key(self, layer: str, pool_key: str) -> str:
        return digest(self.record.facts["token"], layer, pool_key)

    def matches_probe(self, survey: Survey) -> bool:
        """Whether every layer gave then what it gives now, but for rounding."""
        ends = np.cumsum([len(seen.sample_values) for seen in survey.probed.values()])
        pairs = zip(np.split(self.record.array("probe"), ends[:-1]), survey.probed.values(), strict=True)
        return all(alike(then, now.sample_values, survey.tolerance) for then, now in pairs)


def notes_of(record: Record) -> list[Note]:
    return [Note(**note) for note in record.facts["notes"]]


def _notes_fact(writer: PassWriter, layer: str) -> dict[str, Any]:
    return {"notes": [asdict(note) for note in writer.notes_on(layer)]}
