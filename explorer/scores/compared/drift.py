"""How far each layer's activations and weights moved, between two models of one architecture."""

import contextlib

import numpy as np
import pandas as pd

from explorer.base.errors import ExplorerError, ProjectionError
from explorer.base.progress import Progress
from explorer.modules.layers import INPUT
from explorer.projection.rows import Floats, RowNumbers, row_blocks
from explorer.scores.applicability import why_not_compared
from explorer.scores.spaces import sample
from explorer.scores.tables import about, excluded_note, noted, sample_note
from explorer.sources.compared import Pair
from explorer.sources.compared.moved_weights import moved_weights
from explorer.sources.source import Source

_ROUNDING = 1e-4
"""Another batch size or device moves float32 activations by less."""


def table(pair: Pair, progress: Progress | None = None) -> pd.DataFrame:
    """Unlike the other scores, it may run the models."""
    if reason := why_not_compared("drift", pair):
        raise ProjectionError(reason)
    (first, second), layers = pair.sides, _shared(pair, progress)
    included = np.flatnonzero(~first.samples.excluded)
    rows = sample(included)
    moved = [_moved(first.activations(ours), second.activations(theirs), rows) for ours, theirs in layers.items()]
    frame = pd.DataFrame({"activations": moved, "weights": np.nan}, pd.Index(list(layers), name="layer"))
    pooled_otherwise = [_pooling(first, ours) != _pooling(second, theirs) for ours, theirs in layers.items()]
    no_figure = frame["activations"].isna()
    frame.loc[pooled_otherwise, "activations"] = np.nan
    try:
        frame["weights"], unpaired = moved_weights(pair, list(layers))
        without_weights = about(list(layers), unpaired, "the weights differ in name or shape, and are not compared.")
    except ExplorerError as error:
        without_weights = f"No weights: {error}"
    differing = next(iter(frame.index[frame["activations"] > _ROUNDING]), None)
    notes = [
        f"The first of these layers to differ is {differing!r}." if differing else "No measured activations differ.",
        "So the models get other inputs." if differing == INPUT else None,
        about(list(layers), no_figure, "the rows differ in width, or none is finite in both."),
        about(list(layers), pooled_otherwise, "the two are pooled differently. Give both sessions the same pool=."),
        without_weights,
        sample_note(len(rows), len(included)),
        excluded_note(first.samples),
    ]
    return noted(frame, notes, first_to_differ=differing)


def _shared(pair: Pair, progress: Progress | None) -> dict[str, str]:
    """The first model's main layers that both have, or can capture."""
    (first, second), same = pair.sides, pair.same_layers
    main = [layer.name for layer in first.layers if layer.main and layer.name in same]
    with contextlib.suppress(ExplorerError):
        second.capture([same[name] for name in main], progress=progress)
    theirs = set(second.captured())
    also = {layer.name for layer in second.layers if layer.main}
    shared = [name for name in first.captured() if same.get(name) in theirs and (name in main or same[name] in also)]
    if not shared:
        raise ProjectionError("the two sessions hold no layer in common. Save both with the same layers=.")
    return {name: same[name] for name in shared}


def _pooling(source: Source, name: str) -> str:
    """Empty for a vector, which needs none."""
    layer = next(layer for layer in source.layers if layer.name == name)
    return "" if len(layer.shape) <= 1 else layer.auto_pooling if source.pool == "auto" else source.pool


def _moved(before: Floats, after: Floats, rows: RowNumbers) -> float:
    """‖after − before‖ / ‖before‖, over the rows that are finite in both."""
    if before.shape != after.shape:
        return np.nan
    sums = np.zeros(2)
    for span in row_blocks(len(rows), before.shape[1]):
        one, other = (points[rows[span]].astype(np.float64) for points in (before, after))
        finite = np.isfinite(one).all(1) & np.isfinite(other).all(1)
        sums += np.square(other[finite] - one[finite]).sum(), np.square(one[finite]).sum()
    return float(np.sqrt(sums[0] / sums[1])) if sums[1] else np.inf if sums[0] else np.nan
