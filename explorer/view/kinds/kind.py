"""What an entry of the registry says, and what its function is called with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from explorer.base.progress import Progress, silent
from explorer.modules.layers import Pool
from explorer.projection import Settings
from explorer.scores import Study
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

CHECKPOINT = ("checkpoint",)
LAYER = (*CHECKPOINT, "layer")
POOLED_LAYER = (*LAYER, "pool")
PROJECTION = (*POOLED_LAYER, "method", "options", "subset")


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

    @property
    def layer(self) -> str:
        return self.layers[0]

    def run_model(self, work: Callable[[Source], T]) -> T:
        """What `work` gives for the source at the request's checkpoint. The main thread does it, between cells."""
        found: list[T] = []
        kernel.run_between_cells(lambda: found.append(work(self.study.source)), self.progress)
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
    reads: Literal["its layer", "main layers", "compared layers"] = "its layer"
    """The compared layers are the main ones in a live view, and all that it holds in an exported file."""
    encode: Callable[[Result], Result] = lambda result: result
    """Makes the result smaller for the browser. A figure is drawn from the exact one."""
    bytes_per_row: float = 3.5
    """About what a color or a finding takes in an exported file."""

    def request(self, layout: Request, number: int | None = None) -> Request:
        """The request that goes with a layout. `addressOf` in static/data/addresses.js does the same."""
        return Request(self.name, number=number, **{name: getattr(layout, name) for name in self.depends_on})
