"""What an entry of the registry says, and what its function is called with."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from explorer.base.progress import Progress, silent
from explorer.modules.layers import Pool
from explorer.projection import Settings
from explorer.projection.rows import RowNumbers
from explorer.scores import Study
from explorer.sources.compared import to_run
from explorer.sources.source import Source
from explorer.view import kernel
from explorer.view.aligner import Aligner
from explorer.view.atlas import Atlas
from explorer.view.new_input import Markers
from explorer.view.request import Request

T = TypeVar("T")
Result = dict[str, Any]
"""Plain data and arrays. A color gives `{"values": floats}`, or for classes `vars(columns.Categories(...))`."""
Preview = Callable[[Callable[[], Result]], None]
"""Is handed a function that gives an unfinished result, and calls it if it is time to show one."""
OnMainThread = Callable[[Callable[[], None], Progress], None]

CHECKPOINT = ("checkpoint",)
LAYER = (*CHECKPOINT, "layer")
POOLED_LAYER = (*LAYER, "pool")
PROJECTION = (*POOLED_LAYER, "method", "options", "subset")


def compact(numbers: Any) -> NDArray[Any]:
    """Rows or class codes, in half the bytes where they fit."""
    array = np.asarray(numbers)
    return array.astype(np.uint16 if array.max(initial=0) < 2**16 else np.int32)


@dataclass(frozen=True)
class Job:
    """A request, with all that is needed to compute it. The study is at its checkpoint, with its layers captured."""

    study: Study
    request: Request
    layers: Sequence[str]
    """Those that the kind `reads`."""
    pool: Pool | None
    settings: Settings | None
    progress: Progress = silent
    subset: Sequence[int] | None = None
    """The rows that are projected on their own."""
    atlas: Atlas | None = None
    aligner: Aligner | None = None
    preview: Preview | None = None
    export: Callable[[Progress], Result] = lambda _: {}
    markers: Markers = field(default_factory=Markers)
    run: Sequence[Study] = ()
    """For a kind that reads the run, a study at each of an even sample of its checkpoints."""
    row_sets: Mapping[str, RowNumbers] = field(default_factory=dict)
    on_main_thread: OnMainThread = kernel.run_between_cells

    @property
    def layer(self) -> str:
        return self.layers[0]

    @property
    def options(self) -> dict[str, Any]:
        return dict(json.loads(self.request.options or "{}"))

    def rows(self, option: str) -> RowNumbers:
        """The rows that an option names, or without it all. None is excluded."""
        counted = np.flatnonzero(~self.study.source.samples.excluded)
        return np.intersect1d(self.row_sets[self.options[option]], counted) if option in self.options else counted

    def run_model(self, work: Callable[[Source], T]) -> T:
        """What `work` gives for the source at the request's checkpoint. The main thread does it, between cells."""
        found: list[T] = []
        self.on_main_thread(lambda: found.append(work(to_run(self.study.source))), self.progress)
        return found[0]


@dataclass(frozen=True)
class RequestKind:
    name: str
    """Also the name of its color or panel. That is offered unless `Study.why_not(name)` has a reason."""
    task: str
    """What the status line says meanwhile. `{layer}` and `{method}` are filled in."""
    compute: Callable[[Job], Result]
    shown_as: Literal["color", "panel", "finding"] | None = None
    """A color is computed while it is chosen and a panel while it is open. A finding is a panel that is also computed
    for its card in the Findings tab. All are exported."""
    depends_on: tuple[str, ...] = POOLED_LAYER
    """The fields of a `Request` that change the result."""
    reads: Literal["its layer", "its channels", "main layers", "compared layers", "run"] = "its layer"
    """The compared layers are the main ones in a live view, and all that it holds in an exported file. "run" is
    its layer, if it has one, at each checkpoint of `Job.run`."""
    encode: Callable[[Result], Result] = lambda result: result
    """Makes the result smaller for the browser. A figure is drawn from the exact one."""
    bytes_per_row: float = 3.5
    """About what a color or a finding takes in an exported file."""

    def request(self, layout: Request, number: int | None = None) -> Request:
        """The request that goes with a layout. `addressOf` in static/data/addresses.js does the same."""
        return Request(self.name, number=number, **{name: getattr(layout, name) for name in self.depends_on})
