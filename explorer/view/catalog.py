"""What there is to choose from: layers, colors and panels. None of it needs a pass over the activations."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from explorer.base.errors import LayerError
from explorer.modules.layers import Layer, Pool
from explorer.scores import Study
from explorer.scores.training_run import spread
from explorer.sources.compared import Pair, models_of, pair_of
from explorer.sources.source import Source
from explorer.sources.token_setup import why_no_lens
from explorer.view import colors, palette
from explorer.view.atlas import Atlas
from explorer.view.kinds import KINDS
from explorer.view.kinds.edited_rows import before_edits
from explorer.view.state import TITLES, State, all_settings, method_name

CUSTOM_POOL = "(your function)"


def opening_state(study: Study, layer: str | None, method: str, color: str, options: Mapping[str, Any]) -> State:
    """The state that these arguments of `view`, `figure` or `export_html` ask for, or an ExplorerError."""
    source = study.source
    method = method_name(method)
    pool = _pool_name(source, options.get("pool"))
    state = State(
        layer=source.default_layer if layer is None else source.resolve(layer),
        method=method,
        color=colors.checked(study, color),
        checkpoint=source.checkpoint,
        settings=all_settings(method, pool, {name: value for name, value in options.items() if name != "pool"}),
        panel="" if source.samples.tokens is None else "selection",
    )
    if (pair := pair_of(source)) is None:
        return state
    layers = (
        pair.default_layers
        if layer is None
        else (state.layer, pair.counterparts[0].get(state.layer, pair.default_layers[1]))
    )
    other = pair.sides[1].checkpoint
    return replace(state, layer=layers[0], compare=(layers[1], method), compare_checkpoint=other, panel="changes")


def _pool_name(source: Source, pool: Pool | None) -> str | None:
    if callable(pool):
        return CUSTOM_POOL
    if pool is not None and not isinstance(pool, str):
        raise LayerError(f"pool= takes a name or a function, not {pool!r}. Choose from {', '.join(source.pools)}.")
    return None if pool == source.pool else pool


def describe_layers(source: Source, side: int, layers: Iterable[Layer], cached: Iterable[str]) -> list[dict[str, Any]]:
    """The `Layer` of static/types.d.ts, for those of one model."""
    cached, others = set(cached), {} if (pair := pair_of(source)) is None else pair.counterparts[side]
    return [
        asdict(layer) | {"cached": layer.name in cached, "side": side, "counterpart": others.get(layer.name)}
        for layer in layers
    ]


def _describe_pair(pair: Pair) -> dict[str, Any]:
    sides = {name: side for name, (side, _) in pair.stops.items()}
    return {"checkpoints": [side.checkpoint for side in pair.sides], "sides": sides, "names": pair.names}


def describe_columns(study: Study) -> dict[str, Any]:
    """The part of the catalog that edits change."""
    return {"colors": colors.offered(study), "metadata": list(before_edits(study.source).metadata_columns)}


def describe(study: Study, state: State, atlas: Atlas | None) -> dict[str, Any]:
    """The `Catalog` of static/types.d.ts."""
    source, samples = study.source, study.source.samples
    chosen, scores = state.settings["pool"], ["knn_accuracy", "confusion", "accuracy", *(kind.name for kind in KINDS)]
    return {
        "title": source.title,
        "rows": len(samples.table),
        "total": samples.total,
        "splits": list(samples.split_totals),
        "note": samples.note,
        "methods": TITLES,
        **describe_columns(study),
        "checkpoints": list(source.checkpoints),
        "run": spread(source.checkpoints),
        "input_kind": next((model.input_kind for model in models_of(source) if model.input_kind), None),
        "pair": (pair := pair_of(source)) and _describe_pair(pair),
        "tokens": samples.tokens and {"grid": samples.tokens.grid, "lens": not why_no_lens(source)},
        "pool": source.pool,
        "pools": list(dict.fromkeys([source.pool, *source.pools, *([chosen] if chosen else [])])),
        "atlas": atlas and asdict(atlas),
        "kinds": {kind.name: kind.depends_on for kind in KINDS},
        "applies": {name: not study.why_not(name) for name in scores},
        "palette": {
            "ramp": palette.RAMP.tolist(),
            "missing": palette.MISSING.tolist(),
            "plain": palette.CLASSES[0].tolist(),
        },
    }
