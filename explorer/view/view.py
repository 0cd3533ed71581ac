"""The live view: traits that say what to look at, and a worker that sends the browser what they need."""

import threading
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets
import pandas as pd
import traitlets
from IPython import get_ipython
from IPython.display import display

from explorer.base.errors import DataError, ExplorerError, LayerError
from explorer.base.progress import Progress
from explorer.data.row_choice import checked_rows
from explorer.modules.layers import Pool, find_checkpoint
from explorer.scores import Study
from explorer.sources.compared import layer_at, model_at, side_of
from explorer.sources.source import Source
from explorer.view import catalog, colors, fallback, kernel, schedule
from explorer.view.asks import asked_requests, named_rows
from explorer.view.atlas import pictures_of
from explorer.view.backend import Backend
from explorer.view.carrying_over import carried_over, same_items
from explorer.view.cells import replace_earlier_views
from explorer.view.channel import ResultChannel
from explorer.view.edit_sync import link_edits
from explorer.view.frontend import Frontend, close_all
from explorer.view.given_color import given_values, with_color
from explorer.view.kinds.kind import Result
from explorer.view.pickers import color_options, layer_options, make_pickers
from explorer.view.request import Request
from explorer.view.scope import rows_in_play
from explorer.view.snapshot import ViewSnapshot, as_pressed, exported
from explorer.view.state import State, method_name, rows_from_wire, rows_to_wire
from explorer.view.token_switch import TokenSwitch, describe_switch
from explorer.view.trait_types import Checked, Color, Selection
from explorer.view.worker import Worker, failure_message
from explorer.web.bytes_widget import plotly_widget_id

_WIDGET = "application/vnd.jupyter.widget-view+json"
_PUBLIC = ("layer", "method", "color", "checkpoint", "compare", "compare_checkpoint", "filter", "selection")
_TRAITS = {field.name: field.name if field.name in _PUBLIC else f"_{field.name}" for field in fields(State)}
_FROM_THE_BROWSER = ("_shown", "_export", "_new_input", "_asks")
_NEED_COMPUTING = sorted({*_TRAITS.values(), *_FROM_THE_BROWSER} - {"filter", "selection", "_camera"})


class View(ipywidgets.Box):
    """The rows of one layer as points, with pickers and panels around them.

        view = session.view("global_pool", "umap")
        view.layer = "fc"
        view.observe(print, "selection")

    The attributes follow the browser, and the browser follows them. Each can be read, set and observed. A bad value
    raises an ExplorerError and changes nothing.

    Attributes:
        layer: A name from `session.layers`, or the end of one.
        method: "pca", "umap" or "tsne".
        color: Any that `session.view` takes, such as "label", "loss", "unit:7" or a metadata column. It can be set to
            an array with a value for each row.
        checkpoint: One of `session.checkpoints`.
        compare: The second pane's (layer, method), or None. It can be set to a layer alone.
        compare_checkpoint: The second pane's checkpoint, or None for that of the first.
        filter: The text of the filter box, such as "label:3 confidence<0.9".
        selection: A list of rows. It can be set from any collection of rows, a mask or a table by row. A pandas
            mask follows its index.
    """

    layer = Checked(help='The layer on screen: `view.layer = "fc"`.').tag(sync=True)
    method = Checked(help='The projection: `view.method = "tsne"`.').tag(sync=True)
    color = Color(help='What the points are colored by: `view.color = "loss"`.').tag(sync=True)
    checkpoint = Checked(help="The checkpoint on screen: `view.checkpoint = session.checkpoints[0]`.").tag(sync=True)
    compare = Checked(help='The second pane, or None: `view.compare = ("fc", "pca")`.').tag(sync=True)
    compare_checkpoint = Checked(help='The second pane\'s checkpoint: `view.compare_checkpoint = "epoch=0"`.').tag(
        sync=True
    )
    filter = Checked(help='The text of the filter box: `view.filter = "label:3"`.').tag(sync=True)
    selection = Selection(help="The selected rows, as a list: `view.selection = [4, 1]`.").tag(
        sync=True, to_json=lambda rows, _: rows_to_wire(rows), from_json=lambda wire, _: rows_from_wire(wire)
    )
    _settings = traitlets.Dict().tag(sync=True)
    _subset = traitlets.Any().tag(sync=True)
    _focus = traitlets.Any().tag(sync=True)
    _panel = traitlets.Unicode().tag(sync=True)
    _whole_run = traitlets.Bool().tag(sync=True)
    _camera = traitlets.Dict().tag(sync=True)
    _new_input = traitlets.Any().tag(sync=True)
    _asks = traitlets.Dict().tag(sync=True)
    _shown = traitlets.Bool().tag(sync=True)
    """Whether anyone is looking. Until then nothing is computed ahead."""
    _export = traitlets.Int(0).tag(sync=True)
    """Names the press of the Export button that the browser awaits a file for."""
    _export_state = traitlets.Dict().tag(sync=True)
    _switching = traitlets.Int(0).tag(sync=True)
    """Names the press of the switch between items and tokens that the browser awaits."""
    on_unseen_read: Callable[["View"], None] | None = None
    """Called if the selection is read from a view that nobody has seen or selected in."""

    def __init__(
        self,
        study: Study,
        layer: str | None = None,
        method: str = "umap",
        *,
        color: Any = "label",
        exporter: Callable[..., Path] | None = None,
        on_unseen_read: Callable[["View"], None] | None = None,
        **options: Any,
    ) -> None:
        study, color = with_color(study, color)
        state = catalog.opening_state(study, layer, method, color, options)
        if len(study.source.samples.table) > schedule.EAGER_ROWS:
            state = replace(state, panel="selection")
        self._exporter, self._lock = exporter, threading.RLock()
        self._methods_seen, self._token_switch = {"pca"}, TokenSwitch(study)
        self._pressed: ViewSnapshot | None = None
        self._open_backend: Backend | None = self._prepared_backend(study, state, options.get("pool"))
        super().__init__(**{trait: getattr(state, name) for name, trait in _TRAITS.items()}, _dom_classes=["xv"])
        self._start()
        self.on_msg(self._send_page)
        self.observe(self._note_press, "_export")
        # A kernel with subshells hands the browser's changes to another thread, which must not run the model.
        self.observe(lambda _: kernel.start_between_cells(self._change_sides), "_switching")
        self.observe(self._keep_layers, ["checkpoint", "compare_checkpoint"])
        self.observe(self._update, _NEED_COMPUTING)
        self.observe(self._show_selection, "selection")
        self.on_unseen_read = on_unseen_read
        replace_earlier_views(self)

    @property
    def selected(self) -> pd.DataFrame:
        """The selected rows of the sample table, with the predictions of the checkpoint that the view is at.

        session.last_view.selected["item"]
        """
        return self._study_on_screen().source.samples.table.iloc[self.selection].copy()

    @property
    def visible(self) -> pd.DataFrame:
        """The same table's rows that are in play: they pass the filter, and Project alone has not set them aside.

        view.filter = "wrong confidence>90%"
        view.visible
        """
        state, study = self._state(), self._study_on_screen()
        return study.source.samples.table[rows_in_play(study, state, self._backend.pool(state.settings["pool"]))].copy()

    def redraw(self, study: Study) -> None:
        """Show another study, such as a refreshed session's, keeping as much of the state as applies to it."""
        before, state, pool = self._backend.study, self._state(), self._backend.custom_pool
        if given_values(study) is None and (values := given_values(before)) is not None and same_items(before, study):
            study = with_color(study, values)[0]
        if study.source.samples.tokens is not None:
            state, pool = replace(state, settings={**state.settings, "pool": None}), None
        self._switch(study, carried_over(state, before, study), pool)
        self._token_switch = TokenSwitch(study)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until all that should be on screen is computed.

            view.layer = "fc"
            view.wait()

        Args:
            timeout: The most seconds to wait. By default, there is no limit.

        Returns:
            True, or False if the time ran out. What could not be computed raises its ExplorerError here.
        """
        worker, needed = self._worker, schedule.needed(self._state(), self._backend)
        if worker is None or not worker.wait([*needed, *asked_requests(self._asks)], timeout):
            return False
        if failure := next(filter(None, map(self._channel.failure, needed)), None):
            raise ExplorerError(failure)
        return True

    def snapshot(self) -> ViewSnapshot:
        """Record the view as it stands. Later changes to the view do not alter the record.

            before = view.snapshot()
            view.layer = "fc"
            view.layer = before.state.layer

        Returns:
            A frozen record. Its `state` has `layer`, `method`, `color` and the view's other attributes.
        """
        backend, state = self._backend, self._state()
        state = replace(state, selection=list(state.selection))
        return ViewSnapshot(backend.study, state, backend.custom_pool, backend.aligner.landmarks.copy())

    def close(self) -> None:
        """Remove the view, end its work and free what it holds. The session stays usable.

            view.close()

        Returns:
            Nothing. Closing a view again does no harm.
        """
        if vars(self).get("_worker") is not None:
            self.unobserve(self._update, _NEED_COMPUTING)
            parts = self._stop()
            self._open_backend = self._pressed = None
            del self._token_switch
            super().close()
            close_all([*parts, self.layout])

    def __repr__(self) -> str:
        closed = ", closed" if self.comm is None else ""
        return f"View(layer={self.layer!r}, method={self.method!r}, color={self.color!r}{closed})"

    _ipython_display_ = None  # ipywidgets 7 has one, which would be used in place of the next method.

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        if (worker := self._worker) is None:
            return {"text/plain": repr(self)}
        # The frontend's own has the metadata without which Colab shows no third-party widget.
        widget, metadata = self.children[-1]._repr_mimebundle_() or ({}, {})
        widget = {"text/plain": repr(self), _WIDGET: widget[_WIDGET] | {"model_id": self.model_id}}
        if kernel.runs_without_browser():
            worker.wait()
            # An output of its own, since nbconvert shows nothing else of an output that has a widget.
            display(fallback.image_bundle(self._backend, self._state(), final=True), raw=True)
        else:
            self._shown = True
            image = fallback.image_bundle(self._backend, self._state(), final=False)
            if hasattr(get_ipython(), "kernel"):
                display(fallback.still_output(image, self.model_id), raw=True)
                widget["text/html"] = fallback.NOTE
            else:
                widget |= fallback.with_note(image)
        return (widget, metadata) if metadata else widget

    def _prepared_backend(self, study: Study, state: State, pool: Pool | None) -> Backend:
        backend = Backend(study, pool, for_file=False)
        backend.prepare(
            state.panes[0],
            also=() if state.settings["pool"] else backend.compared[side_of(study.source, state.checkpoint)],
        )
        backend.export = self._make_export
        return backend

    def _start(self) -> None:
        """Make the widgets and the worker for the backend."""
        backend, study = self._backend, self._backend.study
        described = catalog.describe(study, self._state(), backend.atlas)
        self._channel = ResultChannel(
            described | {"exports": self._exporter is not None, "switch": describe_switch(study)}
        )
        self._pickers = make_pickers(self._model(self.checkpoint).layers, colors.offered(study), partial(setattr, self))
        ids = {name: picker.model_id for name, picker in self._pickers.items()}
        ids |= {"view": self.model_id, "channel": self._channel.model_id, "plotly": plotly_widget_id()}
        # The frontend's stylesheet hides the note, so it shows only where the frontend could not load.
        note = ipywidgets.HTML(fallback.NOTE, _dom_classes=["xv-note"])
        self.children = [note, *self._pickers.values(), Frontend(ids)]
        self._worker: Worker | None = Worker(backend, self._channel, self._list_layers)
        self._unlink = link_edits(study.source, self._channel, self._follow_edits)
        self._update()

    def _stop(self) -> list[ipywidgets.Widget]:
        """End the work, and return the widgets that are to be closed."""
        worker, self._worker = self._worker, None
        assert worker is not None
        self._unlink()
        worker.stop()
        self._backend.close()
        return [*self.children, self._channel]

    def _switch(self, study: Study, state: State, pool: Pool | None) -> None:
        """If the new study cannot be shown, the view stays as it is."""
        backend = self._prepared_backend(study, state, pool)
        if same_items(self._backend.study, study):
            backend.aligner.landmarks.update(self._backend.aligner.landmarks)
        parts = self._stop()
        self.children = []  # So that the old frontend never sees a state that is not for its rows.
        self._open_backend, self._export, self._asks = backend, 0, {}
        self.checkpoint, self.compare_checkpoint = state.checkpoint, state.compare_checkpoint  # Layers depend on them.
        for name, trait in _TRAITS.items():
            setattr(self, trait, getattr(state, name))
        self._focus, self._panel = state.focus, state.panel  # Setting the selection has cleared them.
        self._start()
        close_all(parts)

    def _change_sides(self) -> None:
        if not (press := self._switching) or self._worker is None:
            return
        channel, backend = self._channel, self._backend

        def progress(stage: str, done: float) -> None:
            channel.report("Running the model", stage, done)

        try:
            shown = self._token_switch.other_side(backend.study, self._state(), backend.custom_pool, progress)
            self._switching = 0
            self._switch(*shown)
        except BaseException as error:
            channel.report(None)
            channel.put(Request("switch", number=press), failure_message(error))

    def _study_on_screen(self) -> Study:
        backend, request = self._backend, Request("predictions", self.checkpoint)
        if backend.opened(self.checkpoint) is None:
            backend.prepare(request)
        return backend.opened(self.checkpoint) or backend.study

    @property
    def _backend(self) -> Backend:
        if self._open_backend is None:
            raise ExplorerError("this view is closed. Make another with session.view().")
        return self._open_backend

    def _model(self, checkpoint: str | None) -> Source:
        """Where a pane's layers are looked up. In a comparison, that depends on its checkpoint."""
        return model_at(self._backend.study.source, checkpoint)

    def _keep_layers(self, _: object) -> None:
        """A pane that goes to the other model of a comparison takes the counterpart of its layer."""
        state, source = self._state(), self._backend.study.source
        if self._worker is None:
            return
        with self.hold_trait_notifications():
            self.layer = layer_at(source, state.checkpoint, state.layer)
            if state.compare:
                self.compare = layer_at(source, state.second.checkpoint, state.compare[0]), state.compare[1]
        self._pickers["layer"].show(self.layer, layer_options(self._model(state.checkpoint).layers))

    def _state(self) -> State:
        return State(**{name: self._trait_values[trait] for name, trait in _TRAITS.items()})

    def _update(self, _: object = None) -> None:
        """Have the worker compute what the traits now ask for."""
        if (worker := self._worker) is not None and kernel.on_main_thread():
            worker.prepare_now(schedule.needed(self._state(), self._backend))
        with self._lock:
            if worker is None or self._worker is None:
                return
            state, backend = self._state(), self._backend
            self._methods_seen |= {pane.method or "" for pane in state.panes}
            for name, picker in self._pickers.items():
                unit = name == "color" and colors.unit_of(backend.study, state.color) is not None
                options = color_options(colors.offered(backend.study)) if name == "color" else None
                picker.show(colors.FIRST_UNIT if unit else getattr(state, name), options)
            backend.note_subset(state)
            self._list_layers()
            export = [Request("export", number=self._export)] if self._export else []
            worker.sends_previews = self._shown
            ahead = schedule.idle(state, backend) if self._shown else []
            needed = schedule.needed(state, backend)
            needed, ahead = backend.markers.added(self._new_input, state.panes, self._channel.has, needed, ahead)
            backend.row_sets = named_rows(self._asks)
            worker.schedule([*needed, *export, *asked_requests(self._asks)], ahead)

    def _follow_edits(self) -> None:
        """Edits add colors, and may take away the one on screen."""
        if self._worker is not None:
            study = self._backend.study
            self._channel.catalog = self._channel.catalog | catalog.describe_columns(study)
            self.color = colors.or_default(study, self.color)
            self._update()

    def _show_selection(self, _: object) -> None:
        """Rows selected from Python replace the neighbors of a point that was clicked before."""
        if "selection" not in self._property_lock and self._focus is not None:
            self._focus, self._panel = None, "selection"

    def _send_page(self, _: object, message: dict[str, int], __: object) -> None:
        """Answered here, since the worker would drop a layout that it is in the middle of."""
        backend = self._backend
        if backend.atlas and (pictures := pictures_of(backend.study.source)) is not None:
            self.send(message, [backend.atlas.encode(pictures, message["page"])])

    def _note_press(self, _: object) -> None:
        self._pressed = as_pressed(self.snapshot(), self._export_state) if self._export else None

    def _make_export(self, progress: Progress) -> Result:
        assert self._exporter is not None
        return exported(self._pressed or self.snapshot(), self._exporter, self._methods_seen, progress)

    def _list_layers(self) -> None:
        backend = self._backend
        self._channel.list_layers(backend.listed_layers(self._state()), backend.notes)

    @traitlets.validate("layer")
    def _check_layer(self, proposal: Any) -> str:
        return self._model(self._trait_values.get("checkpoint")).resolve(proposal.value)

    @traitlets.validate("method")
    def _check_method(self, proposal: Any) -> str:
        return method_name(proposal.value)

    @traitlets.validate("color")
    def _check_color(self, proposal: Any) -> str:
        return colors.checked(self._backend.study, proposal.value)

    @traitlets.validate("selection")
    def _check_selection(self, proposal: Any) -> list[int]:
        return checked_rows(proposal.value, self._backend.study.source.samples)

    @traitlets.validate("filter")
    def _check_filter(self, proposal: Any) -> str:
        if not isinstance(proposal.value, str | None):
            raise DataError(f"a filter is text, such as 'label:3 confidence<0.9', not {proposal.value!r}.")
        return proposal.value or ""

    @traitlets.validate("checkpoint")
    def _check_checkpoint(self, proposal: Any) -> str | None:
        source = self._backend.study.source
        return source.checkpoint if proposal.value is None else find_checkpoint(proposal.value, source.checkpoints)

    @traitlets.validate("compare_checkpoint")
    def _check_compare_checkpoint(self, proposal: Any) -> str | None:
        return None if proposal.value is None else self._check_checkpoint(proposal)

    @traitlets.validate("compare")
    def _check_compare(self, proposal: Any) -> tuple[str, str] | None:
        source = self._model(self._trait_values.get("compare_checkpoint") or self._trait_values.get("checkpoint"))
        match proposal.value:
            case None:
                return None
            case str(layer):
                return source.resolve(layer), self.method
            case (layer, method):
                return source.resolve(layer), method_name(method)
        raise LayerError(f"compare takes a layer, a (layer, method) pair or None, not {proposal.value!r}.")
