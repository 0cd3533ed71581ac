"""What an HTML export is to hold, and how large that will be."""

import contextlib
import gzip
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from explorer.base.errors import CheckpointError, ExplorerError, LayerError, ProjectionError, StoreError
from explorer.base.integers import is_whole
from explorer.base.progress import silent
from explorer.export.explained_rows import most_rows
from explorer.modules.layers import find_checkpoint
from explorer.projection import METHODS
from explorer.scores.training_run import spread
from explorer.sources.channel_rows import channel_pool
from explorer.sources.compared import layer_at, model_at, models_of, pair_of, side_of
from explorer.sources.fixed import not_for_tokens
from explorer.sources.row_maps import why_no_maps
from explorer.sources.source import Source
from explorer.view import colors, schedule
from explorer.view.atlas import pictures_of
from explorer.view.backend import Backend
from explorer.view.kinds import KINDS, kind_named, large_pictures
from explorer.view.kinds.in_items import PATCH_MAPS
from explorer.view.kinds.kind import RequestKind
from explorer.view.kinds.overview import CLUSTER, CLUSTER_NAMES, FINDINGS
from explorer.view.kinds.score_colors import UNIT
from explorer.view.kinds.score_panels import NEIGHBOR_COUNT
from explorer.view.kinds.two_models import DRIFT
from explorer.view.layer_lists import known_layers, main_layers
from explorer.view.request import Request
from explorer.view.state import State, method_name
from explorer.web.packing import pack

_PLOTLY_AND_CODE = 1.6e6
_BASE64 = 4 / 3
_FINGERPRINT = 4
_BYTES_A_VOTE, _BYTES_A_NAME, _BYTES_OF_PROPERTIES = 0.4, 1.5, 10
_SAMPLED_PAGES = 5
_LONGEST_SIDE = 4096


@dataclass(frozen=True)
class ExportPlan:
    """The `leading` checkpoints get every layer in every method. The others get every layer in the opening method."""

    state: State
    layers: list[list[str]]
    """For each model."""
    methods: list[str]
    checkpoints: list[str]
    leading: list[str | None]
    """Those that the file opens at, or compares."""
    neighbors: list[str]
    units: list[int]
    kinds: list[RequestKind]
    """The registry's colors and panels that the file holds."""
    picture_size: int | None = None
    """The longest side of the pictures that it holds besides the thumbnails."""
    heat_maps: int | None = 0
    """As the user asked for them."""

    def requests(self, backend: Backend) -> list[Request]:
        """In the order to compute them in: each layout after the one that it is aligned with."""
        state, source = self.state, backend.study.source
        requests = [Request("edits"), Request("samples"), *backend.thumbnail_requests(), *state.panes]
        others = [name for name in _outward(self.checkpoints, state.checkpoint) if name != state.checkpoint]
        for checkpoint in (state.checkpoint, *others):
            at, opening = replace(state, subset=None, checkpoint=checkpoint), checkpoint in self.leading
            model, start = model_at(source, checkpoint), layer_at(source, checkpoint, state.layer)
            layers = self.layers[side_of(source, checkpoint)]
            # Another pass for each feature map's channels would make an export much slower.
            with_units = [
                name for name in layers if not (pool := channel_pool(model, name)) or name in model.captured(pool)
            ]
            requests += [Request("predictions", checkpoint), Request("losses", checkpoint)]
            for layer in _outward(layers, start if start in layers else None):
                methods = dict.fromkeys([state.method, *self.methods] if opening else [state.method])
                layouts = [at.layout(layer, method) for method in methods]
                requests += [*layouts, Request("profile", checkpoint, layer)]
                clustered = "umap" in methods and (opening or state.color in ("none", CLUSTER.name))
                for kind in (kind for kind in self.kinds if kind.reads != "run"):
                    if kind is CLUSTER:
                        requests += [each.request(layouts[0]) for each in (kind, CLUSTER_NAMES) if clustered]
                    elif kind is UNIT:
                        requests += [kind.request(layouts[0], unit) for unit in self.units]
                    elif kind.shown_as == "color" or opening or layer == start:
                        requests += map(kind.request, layouts)
                if opening and layer in self.neighbors:
                    requests.append(at.neighbors(layer))
                    if source.samples.tokens is not None and source.samples.tokens.grid is not None:
                        requests.append(PATCH_MAPS.request(layouts[0]))
                if opening and layer in with_units:
                    requests.append(Request("units", checkpoint, layer, options="{}"))
            if checkpoint in (None, *spread(self.checkpoints)) and not backend.study.why_not("history"):
                requests.append(Request("history", checkpoint, options="{}"))
        requests += [kind.request(state.panes[0]) for kind in self.kinds if kind.reads == "run"]
        requests += [
            *(Request(FINDINGS.name, checkpoint) for checkpoint in self.leading),
            *([] if backend.study.why_not(DRIFT.name) else [Request(DRIFT.name)]),
            Request("properties", options="{}"),
            *schedule.name_requests(state),
        ]
        if self.picture_size and backend.atlas:
            requests.append(Request("pictures", number=self.picture_size))
        return list(dict.fromkeys([*requests, *schedule.color_requests(backend.study, state)]))


def make_plan(
    backend: Backend,
    state: State,
    layers: Iterable[str] | None,
    methods: Iterable[str] | None,
    checkpoints: Iterable[str] | None,
    neighbors: Iterable[str] | bool | None,
    units: Iterable[int],
    picture_size: int | None,
    heat_maps: int | None,
) -> ExportPlan:
    """Check `export_html`'s choices, and move the opening state to what they include."""
    source = backend.study.source
    by_model = _layers(source, state, layers)
    in_order, everywhere = by_model[side_of(source, state.checkpoint)], [name for own in by_model for name in own]
    kept_methods = _chosen("methods", methods, METHODS, method_name, ProjectionError)
    checkpoint_name = partial(find_checkpoint, names=source.checkpoints)
    of_pair = [side.checkpoint for side in pair.sides] if (pair := pair_of(source)) else []
    usual = [pane.checkpoint for pane in state.panes] if pair else source.checkpoints
    kept = _chosen("checkpoints", checkpoints, usual, checkpoint_name, CheckpointError)
    epochs = [name for name in source.checkpoints if name in (*kept, *of_pair)]
    layer = state.layer if state.layer in in_order else in_order[-1]
    method = state.method if state.method in kept_methods else kept_methods[0]
    moved = (layer, method) != (state.layer, state.method)
    compare = state.compare
    if pair and compare and (moved or compare[0] not in everywhere):  # The other model's pane follows the first.
        own = by_model[side_of(source, state.second.checkpoint)]
        compare = (
            next(name for name in (layer_at(source, state.second.checkpoint, layer), own[-1]) if name in own),
            method,
        )
    held = state.compare_checkpoint in (None, *epochs)
    compared = compare and held and compare[0] in everywhere and compare[1] in kept_methods
    state = replace(
        state,
        layer=layer,
        method=method,
        checkpoint=state.checkpoint if state.checkpoint in epochs or not epochs else epochs[-1],
        compare=compare if compared else None,
        compare_checkpoint=state.compare_checkpoint if held else None,
        camera={} if moved else state.camera,
    )

    if isinstance(neighbors, bool):
        near = everywhere if neighbors else []
    elif neighbors is None:
        near = [
            pane.layer or "" for at, pane in enumerate(state.panes) if not at or pane.checkpoint != state.checkpoint
        ]
    else:
        near = [_resolve(source, name) for name in listed(neighbors)]
    if absent := [name for name in near if name not in everywhere]:
        raise LayerError(f"neighbors= names {absent[0]!r}, which is not exported. Add it to layers=.")
    numbers = listed(units)
    if not all(isinstance(unit, int | np.integer) and unit >= 0 for unit in numbers):
        raise LayerError(f"units= takes the numbers of units, such as [0, 7], not {units!r}.")
    if colors.kind_of(backend.study, state.color) is UNIT:
        numbers.append(colors.unit_of(backend.study, state.color))
    if picture_size is not None and not (is_whole(picture_size) and 0 < picture_size <= _LONGEST_SIDE):
        raise StoreError(
            f"picture_size= takes the longest side in pixels, such as 512 and at most {_LONGEST_SIDE}, "
            f"not {picture_size!r}."
        )
    if picture_size is not None and source.samples.tokens is not None:
        raise not_for_tokens("picture_size=")
    in_file = [name for name in METHODS if name in kept_methods]
    has_layers = {
        "its layer": True,
        "main layers": all(
            set(main_layers(model)) <= set(own) for model, own in zip(models_of(source), by_model, strict=True)
        ),
        "compared layers": len(in_order) > 1,
        "run": set(spread(source.checkpoints)) <= set(epochs),
    }
    kinds = [kind for kind in KINDS if (kind.shown_as or kind.reads == "run") and not backend.study.why_not(kind.name)]
    kinds = [kind for kind in kinds if has_layers[kind.reads] or kind.name == state.color]
    # Clusters are found on the UMAP, which is not worth computing for their sake alone.
    kinds = [kind for kind in kinds if kind is not CLUSTER or "umap" in in_file or state.color == kind.name]
    longest = None if picture_size is None else int(picture_size)
    state = replace(state, whole_run=state.whole_run and has_layers["run"])
    maps = heat_maps if most_rows(heat_maps) and not all(map(why_no_maps, models_of(source))) else 0
    leading = list(dict.fromkeys([*(pane.checkpoint for pane in state.panes), *of_pair]))
    units = sorted(set(map(int, numbers)))
    return ExportPlan(state, by_model, in_file, epochs, leading, near, units, kinds, longest, maps)


def _layers(source: Source, state: State, asked: Iterable[str] | None) -> list[list[str]]:
    """For each model, in running order. One that has none of the asked layers gets their counterparts."""
    found = []
    for side, model in enumerate(models_of(source)):
        shown = [pane.layer for pane in state.panes if side_of(source, pane.checkpoint) == side]
        usual = [*main_layers(model), *model.captured(), *shown]
        chosen = _chosen("layers", asked, usual, partial(_resolve, source), LayerError)
        for names in (chosen, [layer_at(source, model.checkpoint, name) for name in chosen]):
            if own := [layer.name for layer in known_layers(model, names) if layer.name in names]:
                break
        found.append(own)
    return found


def _resolve(source: Source, name: str) -> str:
    """In either model of a comparison."""
    *others, last = models_of(source)
    for model in others:
        if name not in (layer.name for layer in last.layers):
            with contextlib.suppress(LayerError):
                return model.resolve(name)
    return last.resolve(name)


def check_size(plan: ExportPlan, backend: Backend, max_mb: float) -> None:
    """Refuse, from a few sampled pages of thumbnails and the count of the rest, a file that would be too large."""
    if isinstance(max_mb, bool) or not isinstance(max_mb, int | float) or not max_mb > 0:
        raise StoreError(f"max_mb= takes a number of megabytes above 0, not {max_mb!r}.")
    sizes = {part: size * _BASE64 / 1e6 for part, size in _sizes(plan, backend).items()}
    if (total := sum(sizes.values())) <= max_mb:
        return
    shares = ", ".join(f"{size:,.1f} MB of {part}" for part, size in sizes.items() if size >= 0.05)
    ways = [
        f"a smaller picture_size= (now {plan.picture_size})" * bool(plan.picture_size),
        f"fewer layers= (now {len(plan.layers[0])})" * (len(plan.layers[0]) > 1),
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


def _sizes(plan: ExportPlan, backend: Backend) -> dict[str, float]:
    source, atlas = backend.study.source, backend.atlas
    rows = len(source.samples.table)
    kinds = [request.kind for request in plan.requests(backend)]
    thumbnails = 0.0
    if atlas is not None and (tiles := pictures_of(source)) is not None:
        pages = np.unique(np.linspace(0, atlas.pages - 1, _SAMPLED_PAGES).astype(int)).tolist()
        sampled = sum(min(atlas.per_page, len(tiles) - page * atlas.per_page) for page in pages)
        thumbnails = sum(len(atlas.encode(tiles, page)) for page in pages) / sampled * len(tiles)

    pictures = large_pictures.bytes_in_file(source, plan.picture_size) if plan.picture_size and atlas else 0
    if plan.picture_size and not pictures:
        warnings.warn("picture_size= adds nothing: no pictures larger than the thumbnails can be read.", stacklevel=5)

    def packed(request: Request) -> int:
        return len(gzip.compress(pack(backend.compute(request, silent), for_gzip=True), compresslevel=1))

    return {
        "thumbnails": thumbnails,
        "pictures": pictures,
        "layouts": rows * kinds.count("layout") * 2 * plan.state.settings["n_components"],
        "neighbors": rows * kinds.count("neighbors") * NEIGHBOR_COUNT * np.log2(max(2, rows)) / 7,
        "colors": rows * sum(kind.bytes_per_row for kind in map(kind_named, kinds) if kind.shown_as == "color"),
        "findings": rows * sum(kind.bytes_per_row for kind in map(kind_named, kinds) if kind.shown_as == "finding"),
        "labels and metadata": packed(Request("samples")) + packed(Request("predictions")) * kinds.count("predictions"),
        "painted patches": rows * kinds.count(PATCH_MAPS.name) * PATCH_MAPS.bytes_per_row,
        "histories": rows * kinds.count("history") * (len(plan.layers[0]) + 1) * _BYTES_A_VOTE,
        "clusters and properties": rows * (kinds.count("cluster_names") * _BYTES_A_NAME + _BYTES_OF_PROPERTIES),
        "edits": rows * _FINGERPRINT + packed(Request("edits")),
        "code": _PLOTLY_AND_CODE,
    }


def _chosen(
    what: str, argument: Any, default: Iterable[Any], check: Callable[[Any], str], error: type[ExplorerError]
) -> list[str]:
    names = list(dict.fromkeys(map(check, default if argument is None else listed(argument))))
    if argument is not None and not names:
        raise error(f"{what}= is empty. Name at least one, or leave it out.")
    return names


def listed(argument: Any) -> list[Any]:
    return list(argument) if isinstance(argument, Iterable) and not isinstance(argument, str) else [argument]


def _outward(names: Sequence[str], start: str | None) -> list[str]:
    return sorted(names, key=lambda name: abs(names.index(name) - names.index(start))) if start else list(names)
