"""What an HTML export is to hold, and how large that will be."""

from __future__ import annotations

import gzip
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from explorer.base.errors import CheckpointError, ExplorerError, LayerError, ProjectionError, StoreError
from explorer.base.progress import silent
from explorer.modules.layers import find_checkpoint
from explorer.projection import METHODS
from explorer.view import catalog, wants
from explorer.view.request import RANKINGS, Request
from explorer.view.state import State, method_name
from explorer.view.supplier import NEIGHBORS, Supplier
from explorer.web.packing import pack

_PLOTLY_AND_CODE = 1.6e6
_BASE64 = 4 / 3
_SAMPLED_PAGES = 5


@dataclass(frozen=True)
class Plan:
    """The opening checkpoint gets every layer in every method. The others get every layer in the opening method."""

    state: State
    layers: list[str]
    methods: list[str]
    checkpoints: list[str]
    neighbors: list[str]
    units: list[int]
    depth: bool
    """Whether to hold prediction depth, which needs every main layer."""

    def requests(self, supplier: Supplier) -> list[Request]:
        """In the order to make them in: each layout after the one that it is turned to face."""
        state, study = self.state, supplier.study
        whole = replace(state, subset=None)
        parts = range(supplier.atlas.parts if supplier.atlas else 0)
        requests = [Request("samples"), *(Request("thumbnails", number=part) for part in parts), *state.panes]
        rankings = [kind for kind in RANKINGS if not study.why_not(kind)]
        others = [name for name in _outward(self.checkpoints, state.checkpoint) if name != state.checkpoint]
        for checkpoint in (state.checkpoint, *others):
            at, opening = replace(whole, checkpoint=checkpoint), checkpoint == state.checkpoint
            requests.append(Request("predictions", checkpoint))
            for layer in _outward(self.layers, state.layer):
                methods = dict.fromkeys([state.method, *self.methods] if opening else [state.method])
                layouts = [at.layout(layer, method) for method in methods]
                requests += [*layouts, *(replace(layout, kind="trust") for layout in layouts)]
                requests += [at.of_rows("unit", layer, unit) for unit in self.units]
                requests.append(Request("profile", checkpoint, layer))
                requests += [Request(kind, checkpoint, layer) for kind in rankings if opening or layer == state.layer]
                if opening and layer in self.neighbors:
                    requests.append(at.neighbors(layer))
            if len(self.layers) > 1:
                requests.append(Request("similarity", checkpoint))
            if self.depth:
                requests.append(Request("prediction_depth", checkpoint))
        return list(dict.fromkeys([*requests, *wants.color_requests(study, state)]))


def make_plan(
    supplier: Supplier,
    state: State,
    *,
    layers: Iterable[str] | None,
    methods: Iterable[str] | None,
    checkpoints: Iterable[str] | None,
    neighbors: Iterable[str] | bool | None,
    units: Iterable[int],
) -> Plan:
    """Check `export_html`'s choices, and move the opening state to what they include."""
    source = supplier.study.source
    default_layers = [*catalog.main_layers(source), *source.captured(), *(pane.layer for pane in state.panes)]
    chosen = _chosen("layers", layers, default_layers, source.resolve, LayerError)
    in_order = [layer.name for layer in catalog.known_layers(source, chosen) if layer.name in chosen]
    kept_methods = _chosen("methods", methods, METHODS, method_name, ProjectionError)
    checkpoint_name = partial(find_checkpoint, names=source.checkpoints)
    kept = _chosen("checkpoints", checkpoints, source.checkpoints, checkpoint_name, CheckpointError)
    epochs = [name for name in source.checkpoints if name in kept]
    layer = state.layer if state.layer in in_order else in_order[-1]
    method = state.method if state.method in kept_methods else kept_methods[0]
    moved = (layer, method) != (state.layer, state.method)
    compared = state.compare and state.compare[0] in in_order and state.compare[1] in kept_methods
    state = replace(
        state,
        layer=layer,
        method=method,
        checkpoint=state.checkpoint if state.checkpoint in epochs or not epochs else epochs[-1],
        compare=state.compare if compared else None,
        camera={} if moved else state.camera,
    )

    if isinstance(neighbors, bool):
        near = in_order if neighbors else []
    else:
        near = [layer] if neighbors is None else [source.resolve(name) for name in listed(neighbors)]
    if absent := [name for name in near if name not in in_order]:
        raise LayerError(f"neighbors= names {absent[0]!r}, which is not exported. Add it to layers=.")
    numbers = listed(units)
    if not all(isinstance(unit, int | np.integer) and unit >= 0 for unit in numbers):
        raise LayerError(f"units= takes the numbers of units, such as [0, 7], not {units!r}.")
    if (shown := catalog.unit_of(supplier.study, state.color)) is not None:
        numbers.append(shown)
    in_file = [name for name in METHODS if name in kept_methods]
    at_hand = set(catalog.main_layers(source)) <= set(in_order) or state.color == "prediction_depth"
    depth = at_hand and not supplier.study.why_not("prediction_depth")
    return Plan(state, in_order, in_file, epochs, near, sorted({int(unit) for unit in numbers}), depth)


def check_size(plan: Plan, supplier: Supplier, max_mb: float) -> None:
    """Refuse, from a few sampled pages of thumbnails and the count of the rest, a file that would be too large."""
    if isinstance(max_mb, bool) or not isinstance(max_mb, int | float) or not max_mb > 0:
        raise StoreError(f"max_mb= takes a number of megabytes above 0, not {max_mb!r}.")
    sizes = {part: size * _BASE64 / 1e6 for part, size in _sizes(plan, supplier).items()}
    if (total := sum(sizes.values())) <= max_mb:
        return
    shares = ", ".join(f"{size:,.1f} MB of {part}" for part, size in sizes.items() if size >= 0.05)
    ways = [
        f"fewer layers= (now {len(plan.layers)})" * (len(plan.layers) > 1),
        f"fewer methods= (now {len(plan.methods)})" * (len(plan.methods) > 1),
        f"fewer checkpoints= (now {len(plan.checkpoints)})" * (len(plan.checkpoints) > 1),
        "neighbors=False" * bool(plan.neighbors),
        "fewer units=" * bool(plan.units),
        "a session with limit= to take fewer rows",
    ]
    raise StoreError(
        f"this export would take about {total:,.1f} MB ({shares}), which is over the limit of {max_mb:,g} MB. "
        f"To shrink it, use {', '.join(filter(None, ways))}. Or raise max_mb=; browsers fail at about 500 MB."
    )


def _sizes(plan: Plan, supplier: Supplier) -> dict[str, float]:
    source, atlas = supplier.study.source, supplier.atlas
    rows = len(source.samples.table)
    kinds = [request.kind for request in plan.requests(supplier)]
    thumbnails = 0.0
    if atlas is not None and source.thumbnails is not None:
        pages = np.unique(np.linspace(0, atlas.pages - 1, _SAMPLED_PAGES).astype(int)).tolist()
        tiles = sum(min(atlas.per_page, rows - page * atlas.per_page) for page in pages)
        thumbnails = sum(len(atlas.encode(source.thumbnails, page)) for page in pages) / tiles * rows

    def packed(request: Request) -> int:
        return len(gzip.compress(pack(supplier.make(request, silent), for_gzip=True), compresslevel=1))

    layout = 2 * plan.state.settings["n_components"] * kinds.count("layout") + 0.5 * kinds.count("trust")
    return {
        "thumbnails": thumbnails,
        "layouts": rows * layout,
        "neighbors": rows * kinds.count("neighbors") * NEIGHBORS * np.log2(max(2, rows)) / 7,
        "units": rows * kinds.count("unit") * 3.5,
        "labels and metadata": packed(Request("samples")) + packed(Request("predictions")) * kinds.count("predictions"),
        "code": _PLOTLY_AND_CODE,
    }


def _chosen(
    what: str, given: Any, default: Iterable[Any], check: Callable[[Any], str], error: type[ExplorerError]
) -> list[str]:
    names = list(dict.fromkeys(map(check, default if given is None else listed(given))))
    if given is not None and not names:
        raise error(f"{what}= is empty. Name at least one, or leave it out.")
    return names


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _outward(names: Sequence[str], start: str | None) -> list[str]:
    return sorted(names, key=lambda name: abs(names.index(name) - names.index(start))) if start else list(names)
