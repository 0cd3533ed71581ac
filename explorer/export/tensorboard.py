"""Write layers for TensorBoard's embedding projector. TensorBoard itself is not needed for that."""

import hashlib
import math
import numbers
import os
import re
import uuid
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from explorer.base.atomic import replacing
from explorer.base.errors import ExplorerError, LayerError, StoreError
from explorer.data.samples import Samples
from explorer.data.thumbnails import to_image
from explorer.projection.rows import seeded_sample
from explorer.sources.projector_files import CONFIG, URL_SAFE
from explorer.sources.source import Source

_ASSETS = "projector"
_MOST_ROWS = 100_000
_SPRITE_SIDE = 8192

_TEXT = r"""(?:"(?:[^"\\]|\\.)*"|[^{}"])"""
_ENTRY = re.compile(rf"^[ \t]*embeddings\s*:?\s*\{{(?:{_TEXT}|\{{{_TEXT}*\}})*\}}\n?", re.MULTILINE)
_OUR_FILE = re.compile(rf'"({_ASSETS}/(?:tensor|metadata|sprite)-[0-9a-f]{{16}}\.\w+)"')
# Nothing is quoted in the metadata, and a line break would shift the labels of all later rows.
_SEPARATORS = re.compile("[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def export_tensorboard(
    source: Source, logdir: str | os.PathLike[str], *, layers: Sequence[str], step: int | None = None
) -> Path:
    """Add an embedding for each layer to `logdir`, with labels and a sprite, and return that folder.

    An embedding is named `layer:00012` for a step, `layer@checkpoint` for a checkpoint, or else `layer`. It replaces
    an entry of the same name, and all other entries stay, whoever wrote them.
    """
    if "://" in os.fspath(logdir):
        raise StoreError(f"{logdir} is not a local folder. Export to one, and copy it from there.")
    suffix = _suffix(source, step)
    names = [source.resolve(name) for name in layers]
    if not names:
        raise LayerError("There are no layers to export. Name some, or leave layers= out for the main ones.")
    source.capture(names)
    rows = {name: _loadable_rows(name, source.activations(name)) for name in names}
    folder = Path(logdir).expanduser()
    try:
        (folder / _ASSETS).mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _ASSETS / ".lock"):
            entries, descriptions = {}, {}
            for name in names:
                if (key := rows[name].tobytes()) not in descriptions:
                    descriptions[key] = _write_labels_and_sprite(folder, source, rows[name])
                entries[_name_field(name + suffix)] = (
                    _write_tensor(folder, source.activations(name), rows[name]) + descriptions[key]
                )
            _update_config(folder, entries)
    except OSError as error:
        raise StoreError(f"Cannot write the projector's files to {folder}: {error}. Choose another folder.") from error
    return folder


def _suffix(source: Source, step: int | None) -> str:
    if step is None:
        return f"@{source.checkpoint}" if source.checkpoint else ""
    if not isinstance(step, numbers.Integral) or step < 0:
        raise ExplorerError(f"step must be a whole number of 0 or more, not {step!r}.")
    return f":{step:05d}"


def _loadable_rows(layer: str, points: NDArray[np.float32]) -> NDArray[np.intp]:
    """The rows that the projector can show. It would take the first 100,000, and one NaN ruins its PCA."""
    rows = np.flatnonzero(np.isfinite(points.min(axis=1)) & np.isfinite(points.max(axis=1)))
    if not len(rows):
        raise LayerError(f"Every row of {layer!r} holds NaN or infinity. Export other layers with layers=.")
    if len(rows) < len(points):
        warnings.warn(f"{len(points) - len(rows):,} rows of {layer!r} are not finite, and are left out.", stacklevel=4)
    if len(rows) > _MOST_ROWS:
        warnings.warn(f"The projector loads {_MOST_ROWS:,} rows, so {layer!r} is a seeded sample.", stacklevel=4)
    return seeded_sample(rows, _MOST_ROWS)


def _write_tensor(folder: Path, points: NDArray[np.float32], rows: NDArray[np.intp]) -> list[str]:
    def write(path: Path) -> None:
        with path.open("wb") as file:
            for part in np.array_split(rows, math.ceil(len(rows) / 1024)):
                np.savetxt(file, points[part], fmt="%.9g", delimiter="\t")  # Nine digits keep a float32 exact.

    path = _write_asset(folder, "tensor", ".tsv", write)
    return [f'tensor_path: "{path}"', f"tensor_shape: {len(rows)}", f"tensor_shape: {points.shape[1]}"]


def _write_labels_and_sprite(folder: Path, source: Source, rows: NDArray[np.intp]) -> list[str]:
    text = _metadata(source.samples, rows).encode(errors="replace")
    path = _write_asset(folder, "metadata", ".tsv", lambda path: path.write_bytes(text))
    fields = [f'metadata_path: "{path}"']
    if source.thumbnails is not None:
        sprite, tile = _sprite(source.thumbnails, rows)
        path = _write_asset(folder, "sprite", ".png", lambda path: sprite.save(path, "PNG"))
        fields.append(f'sprite {{ image_path: "{path}" single_image_dim: {tile} single_image_dim: {tile} }}')
    return fields


def _metadata(samples: Samples, rows: NDArray[np.intp]) -> str:
    """Always has `row` and `item`: the projector takes a header only if it has a tab, and skips blank lines."""
    table = samples.table.iloc[rows]
    columns: dict[str, Any] = {}
    for name in ("label", "prediction", "confidence", "loss", "text"):
        if name in table:
            columns[name] = table[f"{name}_name" if samples.has(f"{name}_name") else name]
    columns |= {"row": rows, **{name: table[name] for name in samples.items}}
    for name in samples.metadata_columns:
        columns[f"{name} (metadata)" if name == "row" else name] = table[name]
    lines = [list(columns), *zip(*columns.values(), strict=True)]
    return "".join("\t".join(map(_cell, line)) + "\n" for line in lines)


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return _SEPARATORS.sub(" ", str(value))


def _sprite(thumbnails: NDArray[np.uint8], rows: NDArray[np.intp]) -> tuple[Image.Image, int]:
    """The sheet and the side of its tiles. The projector draws tiles square, so other shapes are padded."""
    height, width, channels = thumbnails.shape[1:]
    across = math.isqrt(len(rows) - 1) + 1
    tile = min(max(height, width), _SPRITE_SIDE // across)
    width, height = (max(1, side * tile // max(height, width)) for side in (width, height))
    sheet = Image.new("L" if channels == 1 else "RGB", (across * tile, across * tile))
    for place, row in enumerate(rows):
        left, top = place % across * tile + (tile - width) // 2, place // across * tile + (tile - height) // 2
        sheet.paste(to_image(thumbnails[row]).resize((width, height), Image.Resampling.BOX), (left, top))
    return sheet, tile


def _write_asset(folder: Path, kind: str, extension: str, write: Callable[[Path], object]) -> str:
    """Write a file named for its content, so that steps share one sprite and no entry's file changes under it."""
    draft = folder / _ASSETS / f".{uuid.uuid4().hex}"
    try:
        write(draft)
        with draft.open("rb") as file:
            digest = hashlib.file_digest(file, xxhash.xxh3_64)
        path = f"{_ASSETS}/{kind}-{digest.hexdigest()}{extension}"
        draft.replace(folder / path)
    finally:
        draft.unlink(missing_ok=True)
    return path


def _name_field(name: str) -> str:
    content = _SEPARATORS.sub(" ", name).translate(URL_SAFE).encode(errors="replace")
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    return 'tensor_name: "' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in content) + '"'


def _update_config(folder: Path, entries: dict[str, list[str]]) -> None:
    config = folder / CONFIG
    before = config.read_text("utf-8", "surrogateescape") if config.exists() else ""
    after = _ENTRY.sub(lambda entry: "" if any(name in entry[0] for name in entries) else entry[0], before)
    if after and not after.endswith("\n"):
        after += "\n"
    for name, fields in entries.items():
        after += "embeddings {\n" + "".join(f"  {field}\n" for field in (name, *fields)) + "}\n"
    with replacing(config) as stream:
        stream.write(after.encode("utf-8", "surrogateescape"))
    for path in set(_OUR_FILE.findall(before)) - set(_OUR_FILE.findall(after)):
        (folder / path).unlink(missing_ok=True)
