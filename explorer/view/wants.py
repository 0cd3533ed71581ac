"""Which parcels a live view makes for a state, and in what order."""

from dataclasses import replace

from explorer.scores import Study
from explorer.view.catalog import known_layers, main_layers, unit_of
from explorer.view.request import RANKINGS, Request
from explorer.view.state import State
from explorer.view.supplier import Supplier

# Past this many rows a graph or a layout takes long enough that it is made only when asked for.
_EAGER_ROWS = 200_000


def needed(state: State, supplier: Supplier) -> list[Request]:
    """What is on screen, the most urgent first. PCA stands in while a slower method computes."""
    study = supplier.study
    thumbnails = [Request("thumbnails", number=part) for part in range(supplier.atlas.parts if supplier.atlas else 0)]
    wanted = [Request("samples"), Request("predictions", state.checkpoint), *thumbnails[:1]]
    wanted += [state.layout(pane.layer or "", "pca") for pane in state.panes]
    coloring = color_requests(study, state)
    wanted += [request for request in coloring if request.kind == "unit"]
    wanted += [*thumbnails[1:], *state.panes, *coloring]
    if state.focus is not None:
        eager = len(study.source.samples.table) <= _EAGER_ROWS
        wanted.append(replace(state.neighbors(state.layer), number=None if eager else state.focus))
    if state.panel == "similarity":
        wanted.append(Request("similarity", state.checkpoint))
    wanted += [Request(kind, state.checkpoint, state.layer) for kind in RANKINGS if kind == state.panel]
    return wanted


def color_requests(study: Study, state: State) -> list[Request]:
    """What the chosen color needs besides the sample table."""
    if state.color in study.source.samples.metadata_columns:
        return []
    if state.color == "trust":
        return [replace(pane, kind="trust") for pane in state.panes]
    if state.color == "prediction_depth":
        return [Request("prediction_depth", state.checkpoint)]
    if (unit := unit_of(study, state.color)) is not None:
        return [state.of_rows("unit", pane.layer or "", unit) for pane in state.panes]
    return []


def idle(state: State, supplier: Supplier) -> list[Request]:
    """What the next click is likeliest to need. The worker skips whatever would run the model."""
    source = supplier.study.source
    main = main_layers(source)
    shown = {*main, state.layer, *supplier.captured(state.checkpoint, state.settings["pool"])}
    stops = [layer.name for layer in known_layers(source, shown) if layer.name in shown]
    here = stops.index(state.layer)
    by_nearness = sorted(stops, key=lambda name: (abs(stops.index(name) - here), -stops.index(name)))
    adjacent = [name for name in by_nearness if abs(stops.index(name) - here) == 1]
    wanted = []
    if len(source.samples.table) <= _EAGER_ROWS:
        if state.subset is None:
            wanted += [replace(pane, kind="trust") for pane in state.panes]
        wanted.append(state.neighbors(state.layer))
        wanted += [state.layout(name, method) for name in adjacent for method in ("pca", state.method)]
        wanted += [state.layout(name, "pca") for name in by_nearness if name in main]
    return wanted + [Request("profile", state.checkpoint, name) for name in stops if name in (*main, state.layer)]
