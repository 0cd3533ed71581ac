"""The view as one HTML file that needs neither a kernel nor a network."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from explorer import __version__
from explorer.base.errors import ExplorerError
from explorer.base.progress import Progress, shown
from explorer.export.plan import Plan, check_size, listed, make_plan
from explorer.scores import Study
from explorer.view import View, catalog
from explorer.view.assets import STATIC, stylesheet
from explorer.view.request import Request
from explorer.view.state import State, method_name, rows_from_wire, rows_to_wire
from explorer.view.supplier import Supplier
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
    layer: str | None = None,
    method: str | None = None,
    color: str | None = None,
    view: View | None = None,
    title: str | None = None,
    max_mb: float = 200,
    progress: Progress | None = None,
    _run_model: RunModel = lambda job: job(),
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
    supplier, state = _opening(study, view, layer, method, methods, color, options)
    with closing(supplier):
        plan = make_plan(
            supplier, state, layers=layers, methods=methods, checkpoints=checkpoints, neighbors=neighbors, units=units
        )
        check_size(plan, supplier, max_mb)
        with shown("Exporting", progress) as report:
            parcels = _make_parcels(plan, supplier, report, _run_model)
        data = _contents(plan, supplier, parcels, title)
    if progress is None:
        for failure in {each.get("failure"): None for each in parcels if each["address"]["kind"] == "layout"}:
            if failure:
                warnings.warn(f"{path} lacks some pictures: {failure}", stacklevel=3)
    return write_page(path, title=data["catalog"]["title"], entry=STATIC / "file.js", css=stylesheet(), data=data)


def _opening(
    study: Study,
    view: View | None,
    layer: str | None,
    method: str | None,
    methods: list[str] | None,
    color: str | None,
    options: Mapping[str, Any],
) -> tuple[Supplier, State]:
    # A view from before `refresh` shows other rows.
    seen = view._state() if view is not None and view.comm is not None and view._supplier.study is study else None
    if method is None:
        usual = seen.method if seen else "umap"
        method = usual if not methods or usual in methods else methods[0]
    color = color or (seen.color if seen else "label")
    state = catalog.opening_state(study, layer or (seen.layer if seen else None), method, color, options)
    if view is None or seen is None:
        return Supplier(study, options.get("pool"), for_file=True), state
    pool = options.get("pool") if options else view._supplier.custom_pool
    supplier = Supplier(study, pool, for_file=True, placer=view._supplier.placer.copy())
    if seen.subset:
        supplier.subsets = {seen.subset["name"]: rows_from_wire(seen.subset["rows"])}
    settings = state.settings if options else seen.settings
    state = replace(seen, layer=state.layer, method=state.method, color=state.color, settings=settings)
    return supplier, state if state.panes[0] == seen.panes[0] else replace(state, camera={})


def _make_parcels(plan: Plan, supplier: Supplier, report: Progress, run_model: RunModel) -> list[dict[str, Any]]:
    requests = plan.requests(supplier)
    parcels: list[dict[str, Any]] = []
    supplier.compared = plan.layers
    unloadable: dict[str | None, ExplorerError] = {}
    for place, request in enumerate(requests):

        def progress(_: str, done: float, place: int = place, request: Request = request) -> None:
            report(request.layer or "", (place + done) / len(requests))

        progress("", 0)
        try:
            if request.checkpoint in unloadable:
                raise unloadable[request.checkpoint]
            if supplier.lacks(request):
                run_model(partial(_prepare, supplier, request, plan.layers, progress))
            parcels.append({"address": request.address, "parcel": supplier.make(request, progress)})
        except ExplorerError as error:
            if request in plan.state.panes or request.kind in ("samples", "thumbnails"):
                raise
            if supplier.opened(request.checkpoint) is None:
                unloadable[request.checkpoint] = error
            parcels.append({"address": request.address, "failure": str(error)})
    return parcels


def _prepare(supplier: Supplier, request: Request, layers: list[str], progress: Progress) -> None:
    """Capture all the layers in one pass, or else the request's own, since one bad layer must not cost the others."""
    try:
        supplier.prepare(request, progress, also=layers if request.layer else ())
    except ExplorerError:
        if supplier.opened(request.checkpoint) is None:
            raise
        supplier.prepare(request, progress)


def _contents(plan: Plan, supplier: Supplier, parcels: list[dict[str, Any]], title: str | None) -> dict[str, Any]:
    """What static/file.js reads."""
    study, state = supplier.study, plan.state
    described = catalog.describe(study, state, supplier.atlas)
    absent = {catalog.FIRST_UNIT, *([] if plan.depth else ["prediction_depth"])} - set(described["metadata"])
    colors = [color for color in described["colors"] if color not in absent]
    layers = [layer for layer in catalog.known_layers(study.source, plan.layers) if layer.name in plan.layers]
    return {
        "format": FORMAT,
        "version": __version__,
        "catalog": described
        | {
            "title": described["title"] if title is None else str(title),
            "methods": {method: described["methods"][method] for method in plan.methods},
            "checkpoints": plan.checkpoints,
            "colors": [*colors[:-1], *(f"unit:{unit}" for unit in plan.units), *colors[-1:]],
        },
        "layers": catalog.describe_layers(layers, plan.layers),
        "notes": {name: notes for name, notes in supplier.notes.items() if name in (*plan.checkpoints, "")},
        "state": vars(state) | {"selection": rows_to_wire(state.selection)},
        "parcels": parcels,
    }
