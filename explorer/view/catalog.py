"""What there is to choose from: layers, colors and panels. None of it needs a pass over the activations."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from explorer.base.errors import DataError, LayerError, ProjectionError
from explorer.modules.layers import RECEIVED, Layer, Pool
from explorer.scores import Study
from explorer.sources.source import Source
from explorer.view import palette
from explorer.view.atlas import Atlas
from explorer.view.columns import given_names, predicted_names
from explorer.view.state import TITLES, State, all_settings, method_name

CUSTOM_POOL = "(your function)"
FIRST_UNIT = "unit:0"


def opening_state(study: Study, layer: str | None, method: str, color: str, options: Mapping[str, Any]) -> State:
    """The state that these arguments of `view`, `figure` or `export_html` ask for, or an ExplorerError."""
    source = study.source
    method = method_name(method)
    pool = _pool_name(source, options.get("pool"))
    return State(
        layer=source.default_layer if layer is None else source.resolve(layer),
        method=method,
        color=checked_color(study, color),
        checkpoint=source.checkpoint,
        settings=all_settings(method, pool, {name: value for name, value in options.items() if name != "pool"}),
    )


def _pool_name(source: Source, pool: Pool | None) -> str | None:
    if callable(pool):
        return CUSTOM_POOL
    if pool is not None and not isinstance(pool, str):
        raise LayerError(f"pool= takes a name or a function, not {pool!r}. Choose from {', '.join(source.pools)}.")
    return None if pool == source.pool else pool


def colors(study: Study) -> list[str]:
    """What points can be colored by. A metadata column hides a color of ours that has its name."""
    samples = study.source.samples
    given = [name for name in given_names(samples) if name != "text"]
    labels = [name for name in given if name not in samples.metadata_columns]
    depth = [] if study.why_not("prediction_depth") else ["prediction_depth"]
    return list(dict.fromkeys([*labels, *predicted_names(samples), *given, "trust", *depth, FIRST_UNIT, "none"]))


def unit_of(study: Study, color: str) -> int | None:
    match = re.fullmatch(r"unit:([0-9]{1,9})", color)
    return int(match[1]) if match and color not in study.source.samples.metadata_columns else None


def checked_color(study: Study, color: Any) -> str:
    """`color`, if points can be colored by it. The default, "label", gives way where there are no labels."""
    known = colors(study)
    if color is None:
        return "none"
    if isinstance(color, str) and (unit := unit_of(study, color)) is not None:
        return f"unit:{unit}"
    if isinstance(color, str) and color in known:
        return color
    if not isinstance(color, str):
        raise DataError(
            f"color= takes a name, not a {type(color).__name__}. Pass your own values as a column of metadata=."
        )
    if color == "label":
        return "prediction" if "prediction" in known else "none"
    if color == "prediction_depth":
        raise ProjectionError(study.why_not(color))
    note = study.source.samples.note if color in ("prediction", "correct", "confidence", "loss") else ""
    hint = note or "".join(f"Did you mean {near!r}?" for near in difflib.get_close_matches(color, known, 1))
    raise DataError(f"no color {color!r}. {hint + ' ' if hint else ''}Choose from {', '.join(map(repr, known))}.")


def main_layers(source: Source) -> list[str]:
    return [layer.name for layer in source.layers if layer.main] or [source.default_layer]


def known_layers(source: Source, also: Iterable[str] = ()) -> list[Layer]:
    """The source's layers in running order, with those of `also` that it does not list: `fc:input` precedes `fc`."""
    also, layers = set(also), []
    listed = {layer.name for layer in source.layers}
    for layer in source.layers:
        if (received := layer.name + RECEIVED) in also and received not in listed:
            layers.append(Layer(received, f"input of {layer.type}", ()))
        layers.append(layer)
    return layers


def describe_layers(layers: Iterable[Layer], cached: Iterable[str]) -> list[dict[str, Any]]:
    cached = set(cached)
    return [
        {
            "name": each.name,
            "type": each.type,
            "shape": list(each.shape),
            "main": each.main,
            "cached": each.name in cached,
        }
        for each in layers
    ]


def describe(study: Study, state: State, atlas: Atlas | None) -> dict[str, Any]:
    """The `Catalog` of static/types.d.ts."""
    source, samples = study.source, study.source.samples
    chosen = state.settings["pool"]
    return {
        "title": source.title,
        "rows": len(samples.table),
        "total": samples.total,
        "note": samples.note,
        "methods": TITLES,
        "colors": colors(study),
        "metadata": list(samples.metadata_columns),
        "checkpoints": list(source.checkpoints),
        "pool": source.pool,
        "pools": list(dict.fromkeys([source.pool, *source.pools, *([chosen] if chosen else [])])),
        "atlas": atlas and asdict(atlas),
        "applies": {name: not study.why_not(name) for name in ("knn_accuracy", "confusion", "suspects")},
        "palette": {
            "ramp": palette.RAMP.tolist(),
            "missing": palette.MISSING.tolist(),
            "plain": palette.CLASSES[0].tolist(),
        },
    }
