"""What a saved session's record holds. docs/saving.md describes it, and every later release must open it."""

import dataclasses
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from explorer.base.notes import Note
from explorer.data.samples import Samples
from explorer.data.token_rows import TokenItems
from explorer.modules.layers import RECEIVED, Layer
from explorer.store.record import Record
from explorer.store.staging import Staging

SESSION = "session"
SERIES = "series"
_MOST_CLASSES = 256
"""Up to so many, each class's loss is saved for each row, so that a new label gets its own."""
_SLAB = 4096
_TOKEN_ARRAYS = ("owners", "pictures", "spans")


@dataclass(frozen=True)
class SavedArray:
    """One layer under one pooling."""

    layer: str
    pool: str
    array: str
    digest: str | None = None
    """What its results were cached under. By default, the array's checksum."""
    results: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Layouts, graphs and scores: for each key, the arrays by name."""


@dataclass(frozen=True)
class Origin:
    """The file or folder that a checkpoint was loaded from, and its modification time when the session was saved."""

    path: str
    modified: int | None

    @classmethod
    def at(cls, path: str) -> Self:
        try:
            files = [Path(path), *Path(path).glob("*")]
            return cls(path, max(file.stat().st_mtime_ns for file in files))
        except OSError:
            return cls(path, None)

    def is_unchanged(self) -> bool:
        return self.modified is not None and Origin.at(self.path) == self

    def run_folder(self, name: str) -> str:
        """A checkpoint is named for the part of its path that differs from the others', so the rest is the run's."""
        return str(Path(self.path.rpartition(name)[0] or Path(self.path).parent))


@dataclass(frozen=True)
class SavedEdits:
    """Apart from the samples, which keep the data's own labels. Of a run's checkpoints, the latest `time` counts."""

    csv: bytes
    columns: Mapping[str, pd.Series]
    time: int


@dataclass(frozen=True)
class SessionContents:
    title: str
    layers: Sequence[Layer]
    default_layer: str
    pool: str
    checkpoint: str | None
    held: Sequence[SavedArray]
    samples: Samples
    summary: pd.DataFrame
    notes: Sequence[Note] = ()
    origin: Origin | None = None
    unsaved: Sequence[str] = ()
    """The model's other layers. `publish_session` works them out."""
    augmented: Mapping[str, bool | None] = field(default_factory=dict)
    """For each split, or for "" without splits, whether its pictures were random."""
    edits: SavedEdits | None = None
    """For writing. `read_edits` reads them."""


def publish_session(staging: Staging, folder: Path, contents: SessionContents) -> None:
    """The one writer of sessions. The held arrays, and "thumbnails" if there are any, are already in `staging`.

    Of the layers in `contents`, those with an array are listed, in the order of the arrays.
    """
    known = {layer.name: layer for layer in contents.layers}
    widths = {held.layer: staging.shape(held.array)[1] for held in reversed(contents.held)}
    pooled = [held.layer for held in contents.held if held.pool == contents.pool]
    layers = [
        known.get(name) or Layer(name, RECEIVED[1:], (widths[name],), main=True)
        for name in dict.fromkeys(held.layer for held in contents.held)
    ]
    main = [layer.name for layer in layers if layer.main and layer.name in pooled] or list(widths)
    samples = contents.samples
    facts = {f.name: getattr(contents, f.name) for f in dataclasses.fields(contents)}
    facts["layers"] = [dataclasses.asdict(layer) | {"main": layer.name in main} for layer in layers]
    facts["unsaved"] = [name for name in known if name not in widths]
    facts["default_layer"] = contents.default_layer if contents.default_layer in pooled else pooled[-1]
    facts["notes"] = [note.text for note in contents.notes]
    facts["warnings"] = [note.text for note in contents.notes if note.warning]
    facts["origin"] = contents.origin and dataclasses.asdict(contents.origin)
    facts["held"] = [dataclasses.asdict(held) for held in contents.held]
    facts["summary"] = _stage_table(staging, "summary", contents.summary)
    unsaved = ("class_losses", "excluded_rows", "reviewed", "tokens")
    facts["samples"] = {f.name: getattr(samples, f.name) for f in dataclasses.fields(samples) if f.name not in unsaved}
    del facts["edits"]
    if not samples.split_totals:
        del facts["samples"]["split_totals"]
    if (edits := contents.edits) is not None:
        staging.write_bytes("edits", json.dumps(edits.csv.decode()).encode(), ".json")
        columns = pd.DataFrame(edits.columns, samples.table.index)
        facts["edits"] = {"time": edits.time, "columns": _stage_table(staging, "columns", columns)}
    if samples.class_losses is not None and len(samples.class_values) <= _MOST_CLASSES:
        for rows in np.split(np.arange(len(samples.table)), range(_SLAB, len(samples.table), _SLAB)):
            staging.append("class_losses", np.ascontiguousarray(samples.class_losses(rows)))
    facts["samples"]["table"] = _stage_table(staging, "samples", samples.table)
    for name in ("label_codes", "prediction_codes"):
        if (codes := facts["samples"].pop(name)) is not None:
            staging.append(name, codes)
    names = ["summary", "samples", "thumbnails", "label_codes", "prediction_codes", "class_losses", "edits", "columns"]
    if samples.tokens is not None:
        facts["tokens"] = _stage_tokens(staging, samples.tokens)
        names += [*_TOKEN_ARRAYS, "sentences"]
    for held in contents.held:
        names += [held.array, *(array for result in held.results.values() for array in result.values())]
    version = 3 if samples.tokens is not None else 2 if samples.split_totals or edits is not None else 1
    staging.publish(folder, SESSION, facts, {name: name for name in names if name in staging}, version)


def read_session(record: Record) -> SessionContents:
    facts = record.facts
    samples: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in facts["samples"].items()}
    samples["table"] = _read_table(record, "samples", facts["samples"]["table"])
    for name in ("label_codes", "prediction_codes"):
        samples[name] = np.array(record.array(name)) if name in record.files else None
    if "class_losses" in record.files:
        samples["class_losses"] = record.array("class_losses").__getitem__
    if "tokens" in facts:
        samples["tokens"] = _read_tokens(record)
    return SessionContents(
        title=facts["title"],
        layers=[Layer(**layer | {"shape": tuple(layer["shape"])}) for layer in facts["layers"]],
        unsaved=facts["unsaved"],
        default_layer=facts["default_layer"],
        pool=facts["pool"],
        checkpoint=facts["checkpoint"],
        held=[SavedArray(**held) for held in facts["held"]],
        samples=Samples(**samples),
        summary=_read_table(record, "summary", facts["summary"]),
        notes=[Note(text, text in facts.get("warnings", ())) for text in facts.get("notes", ())],
        origin=Origin(**facts["origin"]) if facts.get("origin") else None,
        augmented=facts.get("augmented", {}),
    )


def read_edits(records: Sequence[Record]) -> SavedEdits | None:
    """The edits that were saved last, with any of a run's checkpoints."""
    if not (edited := [record for record in records if "edits" in record.facts]):
        return None
    record = max(edited, key=lambda record: record.facts["edits"]["time"])
    facts = record.facts["edits"]
    columns = _read_table(record, "columns", facts["columns"])
    csv = json.loads(record.read_bytes("edits")).encode()
    return SavedEdits(csv, {name: columns[name] for name in columns}, facts["time"])


def _stage_tokens(staging: Staging, tokens: TokenItems) -> dict[str, Any]:
    for name in _TOKEN_ARRAYS:
        if (array := getattr(tokens, name)) is not None:
            staging.append(name, array)
    staging.write_bytes("sentences", json.dumps(tokens.sentences).encode(), ".json")
    return {"grid": tokens.grid, "own_labels": tokens.own_labels}


def _read_tokens(record: Record) -> TokenItems:
    facts, arrays = record.facts["tokens"], {name: record.array(name) for name in _TOKEN_ARRAYS if name in record.files}
    sentences = json.loads(record.read_bytes("sentences"))
    grid = facts["grid"] and tuple(facts["grid"])
    return TokenItems(grid=grid, sentences=sentences, own_labels=facts["own_labels"], **arrays)


def _stage_table(staging: Staging, name: str, table: pd.DataFrame) -> dict[str, Any]:
    """Parquet has lists and no tuples, so the facts say which columns to turn back."""
    objects = [column for column in table if table[column].dtype == object]
    tuples = [column for column in objects if any(isinstance(value, tuple) for value in table[column])]
    staging.write_bytes(name, table.to_parquet(), ".parquet")
    return {"tuples": tuples}


def _read_table(record: Record, name: str, facts: dict[str, Any]) -> pd.DataFrame:
    table = pd.read_parquet(io.BytesIO(record.read_bytes(name)))
    for column in facts["tuples"]:
        table[column] = pd.Series(
            [None if v is None else tuple(v.tolist()) for v in table[column]], table.index, object
        )
    return table
