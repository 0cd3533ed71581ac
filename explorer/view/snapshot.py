"""A view at one moment, and the file that its Export button makes of that."""

import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.progress import Progress
from explorer.modules.layers import Pool
from explorer.scores import Study
from explorer.view import kernel
from explorer.view.kinds.kind import Result
from explorer.view.request import Request
from explorer.view.state import TITLES, State, rows_from_wire


@dataclass(frozen=True)
class ViewSnapshot:
    """A view at one moment: all that an export needs in order to open the same way."""

    study: Study
    state: State
    custom_pool: Pool | None
    """The function that the view was given as `pool=`, if any."""
    landmarks: Mapping[Request, NDArray[np.float32]]
    """Where a sample of the rows lies in each layout so far, to align new layouts with."""


def as_pressed(now: ViewSnapshot, sent: Mapping[str, Any]) -> ViewSnapshot:
    """A busy kernel gets later changes together with the press, so the browser has `sent` the state that it saw."""
    seen = {field.name: sent[field.name] for field in fields(State) if field.name in sent}
    if "selection" in seen:
        seen |= {"selection": rows_from_wire(seen["selection"]), "compare": seen["compare"] and (*seen["compare"],)}
    return replace(now, state=replace(now.state, **seen))


def exported(
    snapshot: ViewSnapshot, exporter: Callable[..., Path], methods_seen: Collection[str], progress: Progress
) -> Result:
    """The file's bytes, and a note on what it lacks. It has the methods that the user has looked at."""
    used, left_out = {*methods_seen, *(pane.method for pane in snapshot.state.panes)}, list[str]()
    with tempfile.TemporaryDirectory() as folder:
        path = exporter(
            snapshot.study,
            Path(folder, "view.html"),
            view=snapshot,
            methods=[method for method in TITLES if method in used],
            progress=progress,
            _run_model=lambda job: kernel.run_between_cells(job, progress),
            _report=left_out.append,
        )
        return {"file": path.read_bytes(), "note": " ".join(left_out)}
