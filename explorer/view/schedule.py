"""Which results a live view computes for a state, and in what order."""

from dataclasses import replace

from explorer.scores import Study
from explorer.sources import pictures
from explorer.sources.compared import model_at, pair_of
from explorer.sources.source import Source
from explorer.view import colors
from explorer.view.backend import Backend
from explorer.view.kinds import KINDS
from explorer.view.kinds.over_training import RUN_SUSPECTS
from explorer.view.kinds.overview import CLUSTER, CLUSTER_NAMES, FINDINGS
from explorer.view.kinds.score_colors import TRUST, UNIT
from explorer.view.kinds.two_models import DRIFT
from explorer.view.layer_lists import known_layers, main_layers
from explorer.view.request import Request
from explorer.view.state import State

# Past this many rows a graph or a layout takes long enough that it is made only when asked for.
EAGER_ROWS = 200_000


def needed(state: State, backend: Backend) -> list[Request]:
    """What is on screen, the most urgent first. PCA stands in while a slower method computes."""
    study, thumbnails = backend.study, backend.thumbnail_requests()
    requests = [Request("edits"), Request("samples")]
    compared = [model.checkpoint for model in pair.sides] if (pair := pair_of(study.source)) else []
    for checkpoint in dict.fromkeys([*(pane.checkpoint for pane in state.panes), *compared]):
        requests += [Request("predictions", checkpoint), Request("losses", checkpoint)]
    requests += thumbnails[:1]
    requests += [replace(state, checkpoint=pane.checkpoint).layout(pane.layer or "", "pca") for pane in state.panes]
    coloring = color_requests(study, state)
    requests += [request for request in coloring if request.kind == UNIT.name]  # It takes no time.
    requests += [*thumbnails[1:], *state.panes, *coloring]
    if state.focus is not None:
        eager = len(study.source.samples.table) <= EAGER_ROWS
        if state.panel in ("neighbors", "review") and _may_have_picture(study.source, state.focus):
            requests.append(Request("picture", number=state.focus))
        requests.append(state.neighbors(state.layer, None if eager else state.focus))
        if state.compare and state.second.checkpoint != state.checkpoint:
            requests.append(state.second.neighbors(state.compare[0], None if eager else state.focus))
    requests += _panel_requests(state, backend, "suspects" if state.panel == "review" else state.panel)
    return requests + ([] if study.why_not(DRIFT.name) else [Request(DRIFT.name)])


def _panel_requests(state: State, backend: Backend, panel: str) -> list[Request]:
    kinds = [kind for kind in KINDS if kind.shown_as in ("panel", "finding") and kind.name == panel]
    if panel == "findings":
        kinds = [FINDINGS, *backend.findings]
    if state.whole_run and not backend.study.why_not(RUN_SUSPECTS.name):
        kinds = [RUN_SUSPECTS if kind.name == "suspects" else kind for kind in kinds]
    return [kind.request(state.panes[0]) for kind in kinds]


def name_requests(state: State) -> list[Request]:
    """Without a color that names groups of rows, the clusters' names make the map readable."""
    return [CLUSTER_NAMES.request(pane) for pane in state.panes] if state.color in ("none", CLUSTER.name) else []


def _may_have_picture(source: Source, row: int) -> bool:
    return source.thumbnails is not None and (pictures.data_has_more(source) or bool(pictures.path_of(source, row)))


def color_requests(study: Study, state: State) -> list[Request]:
    """What the chosen color needs besides the sample table."""
    kind, unit = colors.kind_of(study, state.color), colors.unit_of(study, state.color)
    return [kind.request(pane, unit) for pane in state.panes] if kind else []


def idle(state: State, backend: Backend) -> list[Request]:
    """What the next click is likeliest to need. The worker skips whatever would run the model."""
    source = model_at(backend.study.source, state.checkpoint)
    main = main_layers(source)
    shown = {*main, state.layer, *backend.captured(state.checkpoint, state.settings["pool"])}
    stops = [layer.name for layer in known_layers(source, shown) if layer.name in shown]
    here = stops.index(state.layer)
    by_nearness = sorted(stops, key=lambda name: (abs(stops.index(name) - here), -stops.index(name)))
    adjacent = [name for name in by_nearness if abs(stops.index(name) - here) == 1]
    requests = []
    if len(source.samples.table) <= EAGER_ROWS:
        requests += name_requests(state)
        if state.subset is None:
            requests += [TRUST.request(pane) for pane in state.panes]
        requests.append(state.neighbors(state.layer))
        requests += [state.layout(name, method) for name in adjacent for method in ("pca", state.method)]
        requests += [] if state.panel else _panel_requests(state, backend, "findings")
        requests += [state.layout(name, "pca") for name in by_nearness if name in main]
    return requests + [Request("profile", state.checkpoint, name) for name in stops if name in (*main, state.layer)]
