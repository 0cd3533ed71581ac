"""What points can be colored by: the columns of the sample table, and the registry's colors."""

import re
from typing import Any

from explorer.base.errors import DataError, ExplorerError, ProjectionError
from explorer.base.wording import did_you_mean
from explorer.modules.layers import Pool
from explorer.projection import Settings
from explorer.scores import Study
from explorer.scores.training_run import spread
from explorer.sources.channel_rows import require_channels
from explorer.sources.compared import models_of, pair_of
from explorer.view import columns
from explorer.view.kinds import KINDS
from explorer.view.kinds.kind import Job, RequestKind
from explorer.view.kinds.score_colors import UNIT
from explorer.view.kinds.unit_browser import CHANNEL
from explorer.view.layer_lists import main_layers
from explorer.view.request import Request

FIRST_UNIT = "unit:0"
"""Stands for all units in the Color picker."""


def offered(study: Study) -> list[str]:
    """A metadata column hides a color of ours that has its name."""
    samples = study.source.samples
    unique = ["text"] if "path" in samples.metadata_columns else ["text", "path"]
    from_data = [name for name in columns.data_names(samples) if name not in unique]
    labels = [name for name in from_data if name not in samples.metadata_columns]
    kinds = [kind for kind in KINDS if kind.shown_as == "color" and not study.why_not(kind.name)]
    computed = [FIRST_UNIT if kind is UNIT else kind.name for kind in kinds]
    predicted = [name for model in models_of(study.source) for name in columns.predicted_names(model.samples)]
    return list(dict.fromkeys([*labels, *predicted, *from_data, *computed, "none"]))


def unit_of(study: Study, color: str) -> int | None:
    match = re.fullmatch(r"(?:unit|channel):([0-9]{1,9})", color)
    return int(match[1]) if match and color not in study.source.samples.metadata_columns else None


def kind_of(study: Study, color: str) -> RequestKind | None:
    """The registry's entry that computes a color, or None if the color needs no computing."""
    if color in study.source.samples.metadata_columns:
        return None
    if unit_of(study, color) is not None:
        return UNIT if color.startswith("unit") else CHANNEL
    return next((kind for kind in KINDS if kind.shown_as == "color" and kind.name == color), None)


def checked(study: Study, color: Any) -> str:
    """`color`, if points can be colored by it. The default, "label", gives way where there are no labels."""
    if color is None:
        return "none"
    if not isinstance(color, str):
        raise DataError(f"color= takes a name or a value for each row, not a {type(color).__name__}.")
    if (unit := unit_of(study, color)) is not None:
        return f"{color.partition(':')[0]}:{unit}"
    if color in (known := offered(study)):
        return color
    if color == "label":
        return "prediction" if "prediction" in known else "none"
    if kind_of(study, color) and (reason := study.why_not(color)):
        raise ProjectionError(reason)
    note = study.source.samples.note if color in columns.PREDICTED else ""
    hint = f" {note}" if note else did_you_mean(color, known)
    raise DataError(f"no color {color!r}.{hint} Choose from {', '.join(map(repr, known))}.")


def usual(study: Study) -> str:
    """What a view is colored by, unless the user says otherwise."""
    if (pair := pair_of(study.source)) is None:
        return "label"
    return "neighbors_lost" if pair.change is None else "change"


def or_default(study: Study, color: str) -> str:
    """`color`, or the default if that is gone."""
    try:
        return checked(study, color)
    except ExplorerError:
        return checked(study, "label")


def column_of(study: Study, color: str, layer: str, settings: Settings, pool: Pool | None) -> columns.Column | None:
    """The column for a checked `color`, for the pictures that Python draws. It may run the model."""
    samples = study.source.samples
    if color in columns.data_names(samples):
        return columns.data_column(samples, color)
    if color in columns.predicted_names(samples):
        return columns.predicted_column(samples, color)
    if (kind := kind_of(study, color)) is None:
        return None
    layers = [] if kind.reads == "run" else main_layers(study.source) if kind.reads.endswith("layers") else [layer]
    wanted = require_channels(study.source, layer) if kind is CHANNEL else pool if kind.reads == "its layer" else None
    if not set(layers) <= set(study.source.captured(wanted)):
        study.source.capture(layers, wanted)
    run = [study.at(name) for name in spread(study.source.checkpoints)] if kind.reads == "run" else []
    request = Request(kind.name, number=unit_of(study, color))
    result = kind.compute(Job(study, request, layers, pool, settings, run=run))
    return columns.Categories(**result) if "codes" in result else columns.Numbers(result["values"])
