"""Layers whose picture says little: its main axis is one plain property of the items, or it has collapsed."""

from collections.abc import Iterator

import numpy as np

from explorer.base.wording import counted
from explorer.data.column_types import Measured
from explorer.modules.layers import INPUT
from explorer.projection.rows import RowNumbers
from explorer.scores.findings.evidence import SHOWN, Evidence, Finding, Reduced
from explorer.scores.spaces import sample

_LEAST_ROWS = 20
_CORRELATION = 0.9
_LEAST_SHARE = 0.2
_MOSTLY_DEAD = 0.9
_ONE_DIRECTION = 0.99
_WIDE = 8
_ADVICE = {
    "length": 'Read it with another pooling, such as pool="last", or with metric="cosine".',
    "size": "Crop or scale the items alike, unless their size is what matters.",
}


def find(evidence: Evidence) -> list[Finding]:
    rows = np.flatnonzero(evidence.counted)
    if len(rows) < _LEAST_ROWS:
        return []
    layers = [layer for layer in evidence.layers if layer.name != INPUT]
    # Any network's first layers pass brightness on, so that is no news.
    later = [layer for layer in layers[len(layers) // 3 :] if layer.features > 1 and layer.dead < 1]
    axes = sorted(_plain_axes(evidence, later, rows), key=lambda finding: -finding.weight)
    by_layer = {finding.layer: finding for finding in reversed(axes)}
    return [*by_layer.values(), *_collapsed(evidence, [each for each in layers if each.name not in by_layer], rows)]


def _weight(evidence: Evidence, layers: list[Reduced], rows: RowNumbers) -> float:
    """It matters most in the layer that the user is shown."""
    return len(rows) * (0.2 if evidence.default in (layer.name for layer in layers) else 0.002)


def _plain_axes(evidence: Evidence, layers: list[Reduced], judged: RowNumbers) -> Iterator[Finding]:
    from scipy.stats import spearmanr

    describer = evidence.describer
    sizes = {name: column for name, column in describer.metadata.items() if name.lower() in _ADVICE}
    for name, column in {**describer.properties, **sizes}.items():
        if not isinstance(column, Measured):
            continue
        known, found = judged[np.isfinite(column.values[judged])], []
        for layer in layers:
            rows = sample(known[layer.finite[known]])
            axis, values = layer.points[rows, 0], column.values[rows]
            if layer.shares[0] < _LEAST_SHARE or len(rows) < _LEAST_ROWS or not (np.ptp(values) and np.ptp(axis)):
                continue
            if (correlation := abs(float(spearmanr(axis, values).statistic))) >= _CORRELATION:
                found.append((layer, correlation))
        if not found:
            continue
        layer, correlation = next((each for each in found if each[0].name == evidence.default), found[-1])
        order = known[np.argsort(column.values[known], kind="stable")]
        also = f", as in {counted(len(found) - 1, 'other layer')}" if found[1:] else ""
        yield Finding(
            "confound",
            f"The main axis of {layer.name}, with {layer.shares[0]:.0%} of its variance, is only "
            f"{'text length' if name == 'length' else name} (rank correlation {correlation:.2f}){also}.",
            _ADVICE.get(name.lower(), f"Normalize each item or augment its {name}, unless that is what matters."),
            layer.name,
            np.sort(order[: len(order) // 10]).tolist(),
            order[np.linspace(0, len(order) - 1, SHOWN).astype(int)].tolist(),
            _weight(evidence, [each for each, _ in found], judged) * correlation,
            {"property": name, "correlation": correlation, "layers": [each.name for each, _ in found]},
        )


def _collapsed(evidence: Evidence, layers: list[Reduced], rows: RowNumbers) -> Iterator[Finding]:
    samples = evidence.samples
    # Two classes, or one number to predict, need no more than one direction.
    needs_one = samples.task == "regression" or len(samples.class_values) in (1, 2)

    def how(layer: Reduced) -> str | None:
        if not layer.finite.any():
            return "every row holds NaN or infinity"
        if layer.dead == 1:
            return "every row is the same"
        if layer.features >= _WIDE and layer.dead >= _MOSTLY_DEAD:
            return f"{layer.dead:.0%} of its {layer.features:,} features never vary"
        if layer.features >= _WIDE and layer.shares[0] >= _ONE_DIRECTION and not needs_one:
            return f"one direction holds {min(layer.shares[0], 1):.1%} of its variance"
        return None

    if found := [layer for layer in layers if how(layer)]:
        also = f", as in {counted(len(found) - 1, 'other layer')}" if found[1:] else ""
        yield Finding(
            "confound",
            f"Layer {found[0].name} has collapsed: {how(found[0])}{also}.",
            "Check the checkpoint, the learning rate and the pooling, and look at the layer before it.",
            found[0].name,
            [],
            [],
            _weight(evidence, found, rows),
            {"property": "collapse", "layers": [layer.name for layer in found]},
        )
