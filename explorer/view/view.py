"""The live view: traits that say what to look at, and a worker that sends the browser what they need."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import display

from explorer.base.errors import DataError, ExplorerError, LayerError
from explorer.base.progress import Progress
from explorer.modules.layers import find_checkpoint
from explorer.scores import Study
from explorer.view import catalog, fallback, kernel, wants
from explorer.view.assets import STATIC, stylesheet
from explorer.view.feed import Feed
from explorer.view.pickers import make_pickers
from explorer.view.request import Request
from explorer.view.state import TITLES, State, checked_rows, method_name, rows_from_wire, rows_to_wire
from explorer.view.supplier import Parcel, Supplier
from explorer.view.worker import Worker
from explorer.web.bundle import bundle
from explorer.web.carrier import plotly_carrier

_PUBLIC = ("layer", "method", "color", "checkpoint", "compare", "filter", "selection")
_TRAITS = {field.name: field.name if field.name in _PUBLIC else f"_{field.name}" for field in fields(State)}
_MAKE_WORK = sorted({*_TRAITS.values(), "_shown", "_export"} - {"filter", "selection", "_camera"})


class _Checked(traitlets.TraitType[Any, Any]):
    """Takes what its validator does. Unlike `Any`, it shows None to the validator too."""


class _Screen(anywidget.AnyWidget):
    """Runs static/live.js. It holds no state, since anywidget drops all updates to a widget that was slow to load."""

    links = traitlets.Dict().tag(sync=True)

    def __init__(self, links: dict[str, Any]) -> None:
        self._esm, self._css = bundle(STATIC / "live.js"), stylesheet()
        super().__init__(links=links, _dom_classes=["xv-screen"])


class View(ipywidgets.Box):
    """The rows of one layer as points, with pickers and panels around them.

        view = session.view("global_pool", "umap")
        view.layer = "fc"
        view.observe(print, "selection")

    Each of these follows the browser, and the browser follows it: `layer`, `method`, `color`, `selection` (a list of
    rows), `filter` (the text of the filter box), `checkpoint`, and `compare` (the second pane's layer and method).
    """

    layer = _Checked().tag(sync=True)
    method = _Checked().tag(sync=True)
    color = _Checked().tag(sync=True)
    checkpoint = _Checked().tag(sync=True)
    compare = _Checked().tag(sync=True)
    filter = _Checked().tag(sync=True)
    selection = _Checked().tag(
        sync=True, to_json=lambda rows, _: rows_to_wire(rows), from_json=lambda wire, _: rows_from_wire(wire)
    )
    _settings = traitlets.Dict().tag(sync=True)
    _subset = traitlets.Any().tag(sync=True)
    _focus = traitlets.Any().tag(sync=True)
    _panel = traitlets.Unicode().tag(sync=True)
    _camera = traitlets.Dict().tag(sync=True)
    _shown = traitlets.Bool().tag(sync=True)
    """Whether anyone is looking. Until then nothing is computed ahead."""
    _export = traitlets.Int(0).tag(sync=True)
    """Names the press of the Export button that the browser awaits a file for."""

    def __init__(
        self,
        study: Study,
        layer: str | None = None,
        method: str = "umap",
        *,
        color: str = "label",
        exporter: Callable[..., Path] | None = None,
        **options: Any,
    ) -> None:
        state = catalog.opening_state(study, layer, method, color, options)
        supplier = Supplier(study, options.get("pool"), for_file=False)
        supplier.prepare(state.panes[0], also=() if state.settings["pool"] else supplier.compared)
        self._open_supplier: Supplier | None = supplier
        self._exporter, self._lock = exporter, threading.RLock()
        self._methods_seen = {"pca"}
        super().__init__(**{trait: getattr(state, name) for name, trait in _TRAITS.items()}, _dom_classes=["xv"])

        self._feed = Feed(catalog.describe(study, state, supplier.atlas) | {"exports": exporter is not None})
        self._worker: Worker | None = Worker(supplier, self._feed, self._list_layers, self._make_export)
        self._pickers = make_pickers(study.source.layers, catalog.colors(study), partial(setattr, self))
        ids = {name: picker.model_id for name, picker in self._pickers.items()}
        ids |= {"view": self.model_id, "feed": self._feed.model_id, "plotly": plotly_carrier()}
        # The screen's stylesheet hides the note, so it shows only where the screen could not load.
        note = ipywidgets.HTML(fallback.NOTE, _dom_classes=["xv-note"])
        self.children = [note, *self._pickers.values(), _Screen(ids)]
        self.observe(self._follow, _MAKE_WORK)
        self.observe(self._show_selection, "selection")
        self._follow()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until all that should be on screen is computed. False if `timeout` seconds passed first.

        What could not be computed raises its ExplorerError here.
        """
        worker, needed = self._worker, wants.needed(self._state(), self._supplier)
        if worker is None or not worker.wait(needed, timeout):
            return False
        if failure := next(filter(None, map(self._feed.failure, needed)), None):
            raise ExplorerError(failure)
        return True

    def close(self) -> None:
        """Remove the view, end its work and free what it holds. The session stays usable."""
        if (worker := vars(self).get("_worker")) is not None:
            self._worker = None
            self.unobserve(self._follow, _MAKE_WORK)
            worker.stop()
            self._supplier.close()
            self._open_supplier = None
            super().close()
            for widget in (*self.children, self._feed, self):
                for part in (widget, getattr(widget, "layout", None), getattr(widget, "style", None)):
                    if part is not None and part is not self:
                        part.close()

    def __repr__(self) -> str:
        closed = ", closed" if self.comm is None else ""
        return f"View(layer={self.layer!r}, method={self.method!r}, color={self.color!r}{closed})"

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        widget, worker = super()._repr_mimebundle_(**kwargs), self._worker
        assert worker is not None
        if kernel.runs_without_browser():
            worker.wait()
            # An output of its own, since nbconvert shows nothing else of an output that has a widget.
            display(fallback.still_bundle(self._supplier, self._state(), final=True), raw=True)
            return widget
        self._shown = True
        return widget | fallback.with_note(fallback.still_bundle(self._supplier, self._state(), final=False))

    @property
    def _supplier(self) -> Supplier:
        if self._open_supplier is None:
            raise ExplorerError("this view is closed. Make another with session.view().")
        return self._open_supplier

    def _state(self) -> State:
        return State(**{name: getattr(self, trait) for name, trait in _TRAITS.items()})

    def _follow(self, _: object = None) -> None:
        """Have the worker make what the traits now ask for."""
        if (worker := self._worker) is not None and kernel.on_main_thread():
            worker.prepare_now(wants.needed(self._state(), self._supplier))
        with self._lock:
            if worker is None or self._worker is None:
                return
            state, supplier = self._state(), self._supplier
            self._methods_seen |= {pane.method or "" for pane in state.panes}
            for name, picker in self._pickers.items():
                unit = name == "color" and catalog.unit_of(supplier.study, state.color) is not None
                picker.show(catalog.FIRST_UNIT if unit else getattr(state, name))
            if state.subset:
                supplier.subsets = {state.subset["name"]: rows_from_wire(state.subset["rows"])}
            self._list_layers()
            export = [Request("export", number=self._export)] if self._export else []
            worker.shows_forming = self._shown
            worker.want(wants.needed(state, supplier) + export, wants.idle(state, supplier) if self._shown else [])

    def _show_selection(self, _: object) -> None:
        """Rows selected from Python replace the neighbors of a point that was clicked before."""
        if "selection" not in self._property_lock and self._focus is not None:
            self._focus, self._panel = None, "selection"

    def _list_layers(self) -> None:
        state, supplier = self._state(), self._supplier
        cached = supplier.captured(state.checkpoint, state.settings["pool"])
        layers = catalog.known_layers(supplier.study.source, [*cached, *(pane.layer or "" for pane in state.panes)])
        self._feed.list_layers(catalog.describe_layers(layers, cached), supplier.notes)

    def _make_export(self, progress: Progress) -> Parcel:
        assert self._exporter is not None
        with tempfile.TemporaryDirectory() as folder:
            path = self._exporter(
                self._supplier.study,
                Path(folder, "view.html"),
                view=self,
                methods=[method for method in TITLES if method in self._methods_seen],
                progress=progress,
                _run_model=lambda job: kernel.run_between_cells(job, progress),
            )
            return {"file": path.read_bytes()}

    @traitlets.validate("layer")
    def _check_layer(self, proposal: Any) -> str:
        return self._supplier.study.source.resolve(proposal.value)

    @traitlets.validate("method")
    def _check_method(self, proposal: Any) -> str:
        return method_name(proposal.value)

    @traitlets.validate("color")
    def _check_color(self, proposal: Any) -> str:
        return catalog.checked_color(self._supplier.study, proposal.value)

    @traitlets.validate("selection")
    def _check_selection(self, proposal: Any) -> list[int]:
        return checked_rows(proposal.value, len(self._supplier.study.source.samples.table))

    @traitlets.validate("filter")
    def _check_filter(self, proposal: Any) -> str:
        if not isinstance(proposal.value, str | None):
            raise DataError(f"a filter is text, such as 'label:3 confidence<0.9', not {proposal.value!r}.")
        return proposal.value or ""

    @traitlets.validate("checkpoint")
    def _check_checkpoint(self, proposal: Any) -> str | None:
        source = self._supplier.study.source
        return source.checkpoint if proposal.value is None else find_checkpoint(proposal.value, source.checkpoints)

    @traitlets.validate("compare")
    def _check_compare(self, proposal: Any) -> tuple[str, str] | None:
        match proposal.value:
            case None:
                return None
            case str(layer):
                return self._supplier.study.source.resolve(layer), self.method
            case (layer, method):
                return self._supplier.study.source.resolve(layer), method_name(method)
        raise LayerError(f"compare takes a layer, a (layer, method) pair or None, not {proposal.value!r}.")
