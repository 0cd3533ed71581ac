"""What a saved session's record holds. docs/capture.md describes it, and every later release must open it."""

import dataclasses
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from explorer.data.samples import Samples
from explorer.modules.layers import RECEIVED, Layer
from explorer.store.record import Record
from explorer.store.staging import Staging

SESSION = "session"
SERIES = "series"


@dataclass(frozen=True)
class Held:
    """One layer under one pooling."""

    layer: str
    pool: str
    array: str
    digest: str | None = None
    """What its results were cached under. By default, the array's checksum."""
    results: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Layouts, graphs and scores: for each key, the arrays by name."""


@dataclass(frozen=True)
class Contents:
    title: str
    layers: Sequence[Layer]
    unsaved: Sequence[str]
    default_layer: str
    pool: str
    checkpoint: str | None
    held: Sequence[Held]
    samples: Samples
    summary: pd.DataFrame
    notes: Sequence[str] = ()
    origin: dict[str, Any] | None = None
    """The checkpoint's path and time of modification."""


def saved_layers(known: Sequence[Layer], names: Sequence[str], widths: Sequence[int]) -> tuple[list[Layer], list[str]]:
    """The layers that a saved session lists, and the names of those that it lacks."""
    by_name = {layer.name: layer for layer in known}
    layers = [
        by_name.get(name) or Layer(name, RECEIVED[1:], (width,), True)
        for name, width in zip(names, widths, strict=True)
    ]
    if not any(layer.main for layer in layers):
        layers = [dataclasses.replace(layer, main=True) for layer in layers]
    return layers, [name for name in by_name if name not in names]


def publish_session(staging: Staging, folder: Path, contents: Contents) -> None:
    """The held arrays, and "thumbnails" if there are any, are already in `staging`."""
    samples = contents.samples
    facts = {f.name: getattr(contents, f.name) for f in dataclasses.fields(contents)}
    facts["layers"] = [dataclasses.asdict(layer) for layer in contents.layers]
    facts["held"] = [dataclasses.asdict(held) for held in contents.held]
    facts["summary"] = _stage_table(staging, "summary", contents.summary)
    facts["samples"] = {f.name: getattr(samples, f.name) for f in dataclasses.fields(samples)}
    facts["samples"]["table"] = _stage_table(staging, "samples", samples.table)
    for name in ("label_codes", "prediction_codes"):
        if (codes := facts["samples"].pop(name)) is not None:
            staging.append(name, codes)
    names = ["summary", "samples", "thumbnails", "label_codes", "prediction_codes"]
    for held in contents.held:
        names += [held.array, *(array for result in held.results.values() for array in result.values())]
    staging.publish(folder, SESSION, facts, {name: name for name in names if name in staging})


def read_session(record: Record) -> Contents:
    facts = record.facts
    samples: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in facts["samples"].items()}
    samples["table"] = _read_table(record, "samples", facts["samples"]["table"])
    for name in ("label_codes", "prediction_codes"):
        samples[name] = np.array(record.array(name)) if name in record.files else None
    return Contents(
        title=facts["title"],
        layers=[Layer(layer["name"], layer["type"], tuple(layer["shape"]), layer["main"]) for layer in facts["layers"]],
        unsaved=facts["unsaved"],
        default_layer=facts["default_layer"],
        pool=facts["pool"],
        checkpoint=facts["checkpoint"],
        held=[Held(**held) for held in facts["held"]],
        samples=Samples(**samples),
        summary=_read_table(record, "summary", facts["summary"]),
        notes=facts.get("notes", ()),
        origin=facts.get("origin"),
    )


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
