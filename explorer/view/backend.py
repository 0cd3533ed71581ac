"""Compute the result of a request, at whichever checkpoint it names."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from explorer.base.progress import Progress
from explorer.modules.layers import Pool
from explorer.projection.rows import RowNumbers
from explorer.scores import Study
from explorer.scores.training_run import MOST_CHECKPOINTS, spread
from explorer.sources.channel_rows import channel_pool, require_channels
from explorer.sources.compared import model_at, models_of, side_of
from explorer.view import kernel
from explorer.view.aligner import Aligner
from explorer.view.atlas import Atlas, pictures_of
from explorer.view.catalog import CUSTOM_POOL, describe_layers
from explorer.view.kinds import KINDS, kind_named
from explorer.view.kinds.kind import Job, OnMainThread, Preview, Result
from explorer.view.layer_lists import known_layers, main_layers
from explorer.view.new_input import Markers
from explorer.view.request import Request
from explorer.view.state import State, rows_from_wire

_OPEN_CHECKPOINTS = MOST_CHECKPOINTS + 4
_CHECKPOINTS_IN_MEMORY = 3
"""The others keep their sample tables, and let go of their graphs and layouts."""


class Backend:
    """Only `prepare` may run the model. Call it before `compute` wherever `needs_model` says so."""

    def __init__(self, study: Study, pool: Pool | None, *, for_file: bool) -> None:
        thumbnails = pictures_of(study.source)
        self.study = study
        self.custom_pool = pool if callable(pool) else None
        self.atlas = None if thumbnails is None else Atlas.of(thumbnails, for_file=for_file)
        # 14 bits place a point to within a pixel at 20 times zoom, and make a file's layouts an eighth smaller.
        self.aligner = Aligner(study.source, step=4 if for_file else 1)
        self.compared = [main_layers(model) for model in models_of(study.source)]
        """For each model, the layers of the similarity map."""
        self.findings = [kind for kind in KINDS if kind.shown_as == "finding" and not study.why_not(kind.name)]
        """Those that have a card. If edits leave too few rows for one, its card says so."""
        self.notes = _notes(study)
        """Of each checkpoint that has been opened."""
        self.export: Callable[[Progress], Result] = lambda _: {}
        """Answers the Export button of a live view."""
        self.markers = Markers()
        self.row_sets: dict[str, RowNumbers] = {}
        """The rows that the open panel's requests name."""
        self.on_main_thread: OnMainThread = kernel.run_between_cells
        self._subsets: dict[str, Sequence[int]] = {}
        self._others: dict[str, Study] = {}
        self._lock = threading.Lock()

    def note_subset(self, state: State) -> None:
        """Keep the rows that are projected on their own, since a request has only their name."""
        if state.subset:
            self._subsets = {state.subset["name"]: rows_from_wire(state.subset["rows"])}

    def thumbnail_requests(self) -> list[Request]:
        return [Request("thumbnails", number=part) for part in range(self.atlas.parts if self.atlas else 0)]

    def needs_model(self, request: Request) -> bool:
        """Whether the model must run before the request can be computed."""
        layers, pool = set(self._layers(request)), self._pool_of(request)
        studies = map(self.opened, self._checkpoints(request))
        return any(study is None or (layers and not layers <= set(study.source.captured(pool))) for study in studies)

    def prepare(self, request: Request, progress: Progress | None = None, also: Sequence[str] = ()) -> None:
        """Load the request's checkpoints and capture its layers, with the layers `also` in the same pass."""
        layers = list(dict.fromkeys([*self._layers(request), *also]))
        if request.layer and kind_named(request.kind).reads == "its channels":
            layers = [request.layer]
            require_channels(model_at(self.study.source, request.checkpoint), request.layer)
        for checkpoint in self._checkpoints(request):
            study = self.opened(checkpoint)
            if study is None:
                assert checkpoint is not None
                study = self.study.at(checkpoint, progress)
                with self._lock:
                    self._others[checkpoint] = study
                    if len(self._others) > _OPEN_CHECKPOINTS:
                        self._others.pop(next(iter(self._others))).close()
            if layers:
                study.source.capture(layers, self._pool_of(request), progress)
            self.notes = self.notes | _notes(study)

    def captured(self, checkpoint: str | None, pool: str | None) -> list[str]:
        study = self.opened(checkpoint)
        return [] if study is None else study.source.captured(self.pool(pool))

    def listed_layers(self, state: State) -> list[dict[str, Any]]:
        """Each model's layers for a live view's pickers, with those marked that its pane has captured."""
        source, listed = self.study.source, list[dict[str, Any]]()
        for side, model in enumerate(models_of(source)):
            own = [pane for pane in state.panes if side_of(source, pane.checkpoint) == side]
            cached = self.captured(own[0].checkpoint if own else model.checkpoint, state.settings["pool"])
            layers = known_layers(model, [*cached, *(pane.layer or "" for pane in own)])
            listed += describe_layers(source, side, layers, cached)
        return listed

    def pool(self, name: str | None) -> Pool | None:
        return self.custom_pool if name == CUSTOM_POOL else name

    def compute(self, request: Request, progress: Progress, preview: Preview | None = None) -> Result:
        study, kind = self.opened(request.checkpoint), kind_named(request.kind)
        assert study is not None, "prepare comes first"
        layers, pool = self._layers(request), self._pool_of(request)
        run = [each for each in map(self.opened, self._checkpoints(request)) if each is not None]
        self._trim()
        settings = request.settings if request.method else None
        subset = self._subsets[request.subset] if request.subset else None
        shared = self.atlas, self.aligner, preview, self.export, self.markers, run, self.row_sets, self.on_main_thread
        job = Job(study, request, layers, pool, settings, progress, subset, *shared)
        return kind.encode(kind.compute(job))

    def close(self) -> None:
        with self._lock:
            while self._others:
                self._others.popitem()[1].close()

    def opened(self, checkpoint: str | None) -> Study | None:
        """The study at a checkpoint, if it is among the last few that were prepared."""
        if checkpoint is None or checkpoint == self.study.source.checkpoint:
            return self.study
        with self._lock:
            if checkpoint in self._others:
                self._others[checkpoint] = self._others.pop(checkpoint)
            return self._others.get(checkpoint)

    def _trim(self) -> None:
        with self._lock:
            for study in list(self._others.values())[:-_CHECKPOINTS_IN_MEMORY]:
                study.close()

    def _checkpoints(self, request: Request) -> Sequence[str | None]:
        return (
            spread(self.study.source.checkpoints) if kind_named(request.kind).reads == "run" else [request.checkpoint]
        )

    def _pool_of(self, request: Request) -> Pool | None:
        if request.layer and kind_named(request.kind).reads == "its channels":
            return channel_pool(model_at(self.study.source, request.checkpoint), request.layer)
        return self.pool(request.pool)

    def _layers(self, request: Request) -> list[str]:
        reads = kind_named(request.kind).reads
        if reads == "compared layers":
            return self.compared[side_of(self.study.source, request.checkpoint)]
        if reads == "main layers":
            return main_layers(model_at(self.study.source, request.checkpoint))
        return [] if request.layer is None else [request.layer]


def _notes(study: Study) -> dict[str, list[dict[str, Any]]]:
    return {study.source.checkpoint or "": [vars(note) for note in study.source.notes]}
