"""Writing a source to a folder that opens without the model."""

import dataclasses
import os
import uuid
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import pandas as pd

from explorer.errors import CheckpointError, LayerError, StoreError
from explorer.naming import RECEIVED
from explorer.progress import Progress
from explorer.source import Layer, Pool, Source
from explorer.sources.saved import series_parts
from explorer.sources.session_format import SERIES, Contents, Held, publish_session
from explorer.store import CacheMemo, Damaged, Record, Staging, is_leftover, is_record, remove_record


class WholeSource(Source, Protocol):
    """What all three sources have, beyond what the view reads."""

    def summary(self) -> pd.DataFrame: ...

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo: ...

    def at(self, checkpoint: str, progress: Progress | None = None) -> "WholeSource": ...


def save_source(
    source: WholeSource, path: str | os.PathLike[str], layers: Sequence[str], checkpoints: Sequence[str]
) -> Path:
    """`layers` are captured. A session that was saved there before stays whole until the new one is."""
    folder = Path(path).expanduser()
    old_parts = check_target(folder, overwrite=True)
    if len(checkpoints) > 1:
        _save_series(source, folder, layers, checkpoints)
    else:
        _save_one(source.at(checkpoints[0]) if checkpoints else source, folder, layers)
    for part in old_parts:
        remove_record(part)
    return folder


def check_target(folder: Path, *, overwrite: bool) -> list[Path]:
    """Refuse a folder that holds anything but a session to replace. Returns that one's checkpoint folders."""
    if folder.exists() and not folder.is_dir():
        raise StoreError(f"{folder} is a file. Give a new or empty folder.")
    if not is_record(folder):
        if folder.exists() and not all(map(is_leftover, folder.iterdir())):
            raise StoreError(f"{folder} holds other files, and is not a saved session. Give a new or empty folder.")
        return []
    if not overwrite:
        raise StoreError(f"{folder} already holds a saved session. Give another folder, or pass overwrite=True.")
    try:
        record = Record(folder)
    except Damaged:
        return []
    return list(series_parts(record).values()) if record.kind == SERIES else []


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


def _save_series(source: WholeSource, folder: Path, layers: Sequence[str], checkpoints: Sequence[str]) -> None:
    parts: dict[str, str] = {}
    try:
        for name in checkpoints:
            try:
                other = source.at(name)
            except (CheckpointError, Damaged) as error:
                warnings.warn(f"Checkpoint {name} is left out: {error}", stacklevel=4)
                continue
            parts[name] = f"checkpoint-{uuid.uuid4().hex}"
            _save_one(other, folder / parts[name], layers)
        if not parts:
            raise CheckpointError("none of those checkpoints loads. See the warnings for why.")
        current = source.checkpoint if source.checkpoint in parts else list(parts)[-1]
        with Staging(folder) as staging:
            staging.publish(folder, SERIES, {"checkpoints": list(parts.items()), "current": current}, {})
    except BaseException:
        for part in parts.values():
            remove_record(folder / part)
        raise


def _save_one(source: WholeSource, folder: Path, layers: Sequence[str]) -> None:
    if not layers:
        raise LayerError("layers= is empty. Name at least one layer, or leave it out.")
    source.capture(layers)
    names = [name for name in source.captured() if name in layers]
    others = [
        (name, pool) for pool in source.pools if pool != source.pool for name in source.captured(pool) if name in names
    ]
    with Staging(folder) as staging:
        if (thumbnails := source.thumbnails) is not None:
            staging.append("thumbnails", thumbnails)
        held = [
            _stage_layer(staging, source, name, pool) for name, pool in [*((name, None) for name in names), *others]
        ]
        listed, unsaved = saved_layers(source.layers, names, [source.activations(name).shape[1] for name in names])
        default = source.default_layer if source.default_layer in names else names[-1]
        contents = Contents(
            source.title,
            listed,
            unsaved,
            default,
            source.pool,
            source.checkpoint,
            held,
            source.samples,
            source.summary(),
        )
        publish_session(staging, folder, contents)


def _stage_layer(staging: Staging, source: WholeSource, layer: str, pool: str | None) -> Held:
    name = f"{pool or source.pool} {layer}"
    staging.append(name, source.activations(layer, pool))
    memo = source.memo(layer, pool)
    results = {}
    for number, key in enumerate(memo.stored_keys()):
        if (arrays := memo.get(key)) is not None:
            results[key] = {part: f"result {number} {part} of {name}" for part in arrays}
            for part, array in arrays.items():
                staging.append(results[key][part], array)
    return Held(layer, pool or source.pool, name, memo.digest, results)
