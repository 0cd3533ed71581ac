"""The view as one HTML file that needs neither a kernel nor a network."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from explorer import __version__
from explorer.base.errors import ExplorerError
from explorer.base.progress import Progress, shown
from explorer.export.ahead import working_ahead
from explorer.export.explained_rows import heat_maps_request
from explorer.export.export_plan import ExportPlan, check_size, listed, make_plan
from explorer.export.page_edits import page_edits
from explorer.scores import Study
from explorer.scores.training_run import spread
from explorer.sources.compared import model_at, models_of, side_of
from explorer.view import View, catalog, colors
from explorer.view.assets import script, stylesheet
from explorer.view.backend import Backend
from explorer.view.given_color import plain_source, with_color
from explorer.view.kinds.score_colors import UNIT
from explorer.view.layer_lists import known_layers
from explorer.view.request import Request
from explorer.view.state import State, method_name, rows_to_wire
from explorer.view.view import ViewSnapshot
from explorer.web.page import check_destination, write_page

FORMAT = 1
RunModel = Callable[[Callable[[], None]], None]


def export_html(
    study: Study,
    path: str | os.PathLike[str],
    *,
    layers: Iterable[str] | None = None,
    methods: Iterable[str] | None = None,
    checkpoints: Iterable[str] | None = None,
    neighbors: Iterable[str] | bool | None = None,
    units: Iterable[int] = (),
    picture_size: int | None = None,
    heat_maps: int | None = None,
    layer: str | None = None,
    method: str | None = None,
    color: Any = None,
    view: View | ViewSnapshot | None = None,
    title: str | None = None,
    max_mb: float = 200,
    progress: Progress | None = None,
    _run_model: RunModel = lambda job: job(),
    _report: Callable[[str], None] | None = None,
    **options: Any,
) -> Path:
    """Write the file and return its path. docs/view.md describes each choice.

    It opens as `view` stands, if that is open; `layer`, `method`, `color` and `project`'s `options` overrule that.
    A layer or checkpoint that cannot be had, other than the opening one, leaves its message in the file, and
    a warning.
    """
    path = check_destination(path)
    # What is named to open at is in the file, whatever else is.
    if layers is not None:
        layers = [*listed(layers), *([layer] if layer else [])]
    if methods is not None:
        methods = [method_name(name) for name in (*listed(methods), *([method] if method else []))]
    snapshot = (view.snapshot() if view.comm is not None else None) if isinstance(view, View) else view
    if snapshot and plain_source(snapshot.study) is not plain_source(study):  # Another session's view.
        snapshot = None
    study, color = with_color(snapshot.study if snapshot else study, color)
    state = _opening_state(study, snapshot.state if snapshot else None, layer, method, methods, color, options)
    backend = Backend(study, snapshot.custom_pool if snapshot and not options else options.get("pool"), for_file=True)
    backend.aligner.landmarks.update(snapshot.landmarks if snapshot else {})
    backend.note_subset(state)
    backend.on_main_thread = lambda job, _: _run_model(job)
    with contextlib.closing(backend):
        plan = make_plan(backend, state, layers, methods, checkpoints, neighbors, units, picture_size, heat_maps)
        check_size(plan, backend, max_mb)
        with shown("Exporting", progress) as report:
            samples = None
            while samples is not study.source.samples:  # A view may make an edit meanwhile.
                samples = study.source.samples
                results = _compute_results(plan, backend, report, _run_model)
                data = _contents(plan, backend, results, title)
    for sentence in _left_out(results):
        if _report is not None:
            _report(f"It {sentence}")
        elif progress is None:
            warnings.warn(f"{path} {sentence}", stacklevel=3)
    return write_page(path, title=data["catalog"]["title"], script=script("file.js"), css=stylesheet(), data=data)


def _left_out(results: list[dict[str, Any]]) -> list[str]:
    """The ends of sentences on what the file lacks."""
    layouts = [
        (each["address"].get("checkpoint"), each.get("failure"))
        for each in results
        if each["address"]["kind"] == "layout"
    ]
    shown = {checkpoint for checkpoint, failure in layouts if failure is None}
    lost = {checkpoint: failure for checkpoint, failure in layouts if checkpoint not in shown}
    others = dict.fromkeys(failure for checkpoint, failure in layouts if failure and checkpoint in shown)
    whole = [f"lacks some pictures, all those of checkpoint {name}: {failure}" for name, failure in lost.items()]
    return [*whole, *(f"lacks some pictures: {failure}" for failure in others)]


def _opening_state(
    study: Study,
    seen: State | None,
    layer: str | None,
    method: str | None,
    methods: list[str] | None,
    color: str | None,
    options: Mapping[str, Any],
) -> State:
    """The state that the view had, if there is one, overruled by the other arguments."""
    if method is None:
        usual = seen.method if seen else "umap"
        method = usual if not methods or usual in methods else methods[0]
    color = color or (seen.color if seen else colors.usual(study))
    state = catalog.opening_state(study, None if seen else layer, method, color, options)
    if seen is None:
        return state
    state = replace(state, layer=model_at(study.source, seen.checkpoint).resolve(layer or seen.layer))
    settings = state.settings if options else seen.settings
    state = replace(seen, layer=state.layer, method=state.method, color=state.color, settings=settings)
    return state if state.panes[0] == seen.panes[0] else replace(state, camera={})


def _compute_results(plan: ExportPlan, backend: Backend, report: Progress, run_model: RunModel) -> list[dict[str, Any]]:
    requests = plan.requests(backend)
    # What needs no layout comes early, while the other thread makes those.
    at = 1 + max(map(requests.index, plan.state.panes))
    requests[at:at] = [] if plan.heat_maps == 0 else [Request("heat_maps", checkpoint) for checkpoint in plan.leading]
    backend.compared = plan.layers
    results: list[dict[str, Any]] = []
    unloadable: dict[str | None, ExplorerError] = {}

    def progress(_: str, done: float) -> None:
        report(request.layer or "", (len(results) + done) / len(requests))

    with working_ahead(backend, requests) as take:
        for request in requests:
            progress("", 0)
            layers = plan.layers[side_of(backend.study.source, request.checkpoint)]
            try:
                if request.checkpoint in unloadable:
                    raise unloadable[request.checkpoint]
                if backend.needs_model(request):
                    run_model(partial(_prepare, backend, request, layers, progress))
                take(request, progress)
                asked = request
                if request.kind == "heat_maps" and (study := backend.opened(request.checkpoint)):
                    with contextlib.suppress(ExplorerError):  # The findings choose the rows, and need the layers.
                        if backend.needs_model(findings := Request("findings", request.checkpoint)):
                            run_model(partial(backend.prepare, findings, progress))
                    asked = heat_maps_request(study, plan.state, layers, plan.heat_maps)
                results.append({"address": request.address, "result": backend.compute(asked, progress)})
            except ExplorerError as error:
                if request in plan.state.panes or request.kind in ("samples", "thumbnails"):
                    raise
                if backend.opened(request.checkpoint) is None:
                    unloadable[request.checkpoint] = error
                results.append({"address": request.address, "failure": str(error)})
    return results


def _prepare(backend: Backend, request: Request, layers: list[str], progress: Progress) -> None:
    """Capture all the layers in one pass, or else the request's own, since one bad layer must not cost the others."""
    try:
        backend.prepare(request, progress, also=layers if request.layer else ())
    except ExplorerError:
        if backend.opened(request.checkpoint) is None:
            raise
        backend.prepare(request, progress)


def _contents(plan: ExportPlan, backend: Backend, results: list[dict[str, Any]], title: str | None) -> dict[str, Any]:
    """What static/file.js reads."""
    study, state = backend.study, plan.state
    described = catalog.describe(study, state, backend.atlas)
    computed = {name: colors.kind_of(study, name) for name in described["colors"] if name != "none"}
    held = [name for name, kind in computed.items() if kind is None or (kind in plan.kinds and kind is not UNIT)]
    layers = []
    for side, (model, own) in enumerate(zip(models_of(study.source), plan.layers, strict=True)):
        listed_layers = [layer for layer in known_layers(model, own) if layer.name in own]
        layers += catalog.describe_layers(study.source, side, listed_layers, own)
    return {
        "format": FORMAT,
        "version": __version__,
        "catalog": described
        | {
            "title": described["title"] if title is None else str(title),
            "methods": {method: described["methods"][method] for method in plan.methods},
            "checkpoints": plan.checkpoints,
            "run": spread(plan.checkpoints),
            "colors": list(dict.fromkeys([*held, *(f"unit:{unit}" for unit in plan.units), state.color, "none"])),
        },
        "layers": layers,
        "notes": {name: notes for name, notes in backend.notes.items() if name in (*plan.checkpoints, "")},
        "state": vars(state) | {"selection": rows_to_wire(state.selection)},
        "results": results,
        "edits": page_edits(study.source, state.layer),
    }
