"""What is being looked at, and the requests that name its parts."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from explorer.base.errors import ProjectionError
from explorer.projection import METHODS, METRICS, Settings
from explorer.view.request import Request

TITLES = {"pca": "PCA", "umap": "UMAP", "tsne": "t-SNE"}
_LONG_LIST = 50_000


@dataclass(frozen=True)
class State:
    """The browser holds the same fields, and the view keeps both in step."""

    layer: str
    method: str
    color: str
    checkpoint: str | None
    settings: Mapping[str, Any]
    """`pool`, `n_components`, and each method's own keywords under its name."""
    compare: tuple[str, str] | None = None
    """The second pane's layer and method."""
    compare_checkpoint: str | None = None
    """The second pane's checkpoint, unless that is the first's."""
    filter: str = ""
    selection: Sequence[int] = ()
    subset: Mapping[str, Any] | None = None
    """The `name` and the `rows` of a selection that is projected on its own."""
    focus: int | None = None
    """The row whose neighbors are shown."""
    panel: str = ""
    """Until one is chosen, that is the findings, or the selection while there is one or a filter."""
    whole_run: bool = False
    """Whether the suspects are judged by all checkpoints."""
    camera: Mapping[str, float] = field(default_factory=dict)

    @property
    def panes(self) -> list[Request]:
        """The layouts that should be on screen."""
        second = [self.second.layout(*self.compare)] if self.compare else []
        return [self.layout(self.layer, self.method), *second]

    @property
    def second(self) -> "State":
        """The same, at the second pane's checkpoint."""
        return replace(self, checkpoint=self.compare_checkpoint or self.checkpoint)

    def layout(self, layer: str, method: str) -> Request:
        options = {**self.settings[method], "n_components": self.settings["n_components"]}
        pool, subset = self.settings["pool"], self.subset["name"] if self.subset else None
        return Request("layout", self.checkpoint, layer, pool, method, json.dumps(options, sort_keys=True), subset)

    def neighbors(self, layer: str, row: int | None = None) -> Request:
        """The neighbors of one row, or of all."""
        metric = self.settings[self.method].get("metric", self.settings["tsne"]["metric"])
        metric = metric if metric in METRICS else "euclidean"
        return Request("neighbors", self.checkpoint, layer, self.settings["pool"], metric=metric, number=row)


def method_name(method: Any) -> str:
    """The canonical name, or a ProjectionError."""
    return Settings.parse(method).method


def all_settings(method: str, pool: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Settings for every method, given `project`'s keywords for one. The others take its seed and metric."""
    chosen = Settings.parse(method, **options)
    shared: dict[str, Any] = {"metric": chosen.metric} if chosen.metric in METRICS else {}
    settings: dict[str, Any] = {"pool": pool, "n_components": chosen.n_components, "pca": {}}
    for name in METHODS[1:]:
        own = chosen if name == chosen.method else Settings.parse(name, **shared)
        settings[name] = {key: _as_in_browser(key, value) for key, value in own.params.items()}
        settings[name]["seed"] = int(options.get("seed", 0))
    return settings


def _as_in_browser(name: str, value: Any) -> Any:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise ProjectionError(
            f"the view cannot take this {name}=, since its settings are finite numbers and text. Use session.project."
        ) from None
    # JavaScript sends 30.0 back as 30, which must name the same layout.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def rows_to_wire(rows: Sequence[int]) -> list[int] | str:
    """A long, sorted list travels as bits, since Jupyter's server drops a connection that sends 10 MB at once."""
    if len(rows) <= _LONG_LIST or np.any(np.diff(rows) < 0):
        return list(rows)
    mask = np.zeros(rows[-1] + 1, bool)
    mask[rows] = True
    return base64.b64encode(np.packbits(mask, bitorder="little").tobytes()).decode()


def rows_from_wire(wire: Sequence[int] | str) -> list[int]:
    if not isinstance(wire, str):
        return list(wire)
    return np.flatnonzero(np.unpackbits(np.frombuffer(base64.b64decode(wire), np.uint8), bitorder="little")).tolist()
