"""Make the parcel that a request names: plain data and arrays, as static/types.d.ts describes them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import LayerError, ProjectionError
from explorer.base.progress import Progress
from explorer.modules.layers import Pool
from explorer.projection import Space
from explorer.scores import Study
from explorer.view import columns
from explorer.view.atlas import Atlas
from explorer.view.catalog import CUSTOM_POOL, main_layers
from explorer.view.placing import Placer
from explorer.view.request import Request

Parcel = dict[str, Any]
Preview = Callable[[Callable[[], Parcel]], None]
"""Offered a way to make the parcel of a layout that is still forming."""

NEIGHBORS = 10
RANKED = 200
TRUST_STEPS = 240
_OPEN_CHECKPOINTS = 3


class Supplier:
    """Only `prepare` may run the model. `make` needs it to have been called wherever `lacks` says so."""

    def __init__(self, study: Study, pool: Pool | None, *, for_file: bool, placer: Placer | None = None) -> None:
        thumbnails = study.source.thumbnails
        self.study = study
        self.custom_pool = pool if callable(pool) else None
        self.atlas = None if thumbnails is None else Atlas.of(thumbnails, for_file=for_file)
        self.placer = placer or Placer(study.source)
        self.compared = main_layers(study.source)
        """The layers of the similarity map."""
        self.subsets: dict[str, Sequence[int]] = {}
        # 14 bits place a point to within a pixel at 20 times zoom, and make a file's layouts an eighth smaller.
        self._step = 4 if for_file else 1
        self.notes = {study.source.checkpoint or "": list(study.source.notes)}
        """Of each checkpoint that has been opened."""
        self._others: dict[str, Study] = {}
        self._lock = threading.Lock()

    def lacks(self, request: Request) -> bool:
        """Whether the model must run before the request can be made."""
        study = self.opened(request.checkpoint)
        if study is None:
            return True
        layers = self._layers(request)
        return bool(layers) and not set(layers) <= set(study.source.captured(self.pool(request.pool)))

    def prepare(self, request: Request, progress: Progress | None = None, also: Sequence[str] = ()) -> None:
        """Load the request's checkpoint and capture its layers, with the layers `also` in the same pass."""
        study = self.opened(request.checkpoint)
        if study is None:
            assert request.checkpoint is not None
            study = self.study.at(request.checkpoint, progress)
            with self._lock:
                self._others[request.checkpoint] = study
                if len(self._others) > _OPEN_CHECKPOINTS:
                    self._others.pop(next(iter(self._others))).close()
        pool = self.pool(request.pool)
        if layers := list(dict.fromkeys([*self._layers(request), *also])):
            study.source.capture(layers, pool, progress)
        self.notes = self.notes | {study.source.checkpoint or "": list(study.source.notes)}

    def captured(self, checkpoint: str | None, pool: str | None) -> list[str]:
        study = self.opened(checkpoint)
        return [] if study is None else study.source.captured(self.pool(pool))

    def pool(self, name: str | None) -> Pool | None:
        return self.custom_pool if name == CUSTOM_POOL else name

    def make(self, request: Request, progress: Progress, preview: Preview | None = None) -> Parcel:
        study = self.opened(request.checkpoint)
        assert study is not None, "prepare comes first"
        layer, pool, samples = request.layer or "", self.pool(request.pool), study.source.samples
        match request.kind:
            case "samples":
                items = samples.table["item"].to_numpy(float)
                given = [(name, vars(columns.given_column(samples, name))) for name in columns.given_names(samples)]
                return {"columns": given, "items": None if np.array_equal(items, np.arange(len(items))) else items}
            case "predictions":
                names = columns.predicted_names(samples)
                return {"columns": [(name, vars(columns.predicted_column(samples, name))) for name in names]}
            case "thumbnails":
                return self._thumbnails(request.number or 0, progress)
            case "layout":
                return self._layout(study, request, progress, preview)
            case "trust":
                return _trust(study, request, pool, progress)
            case "unit":
                return {"values": unit_values(study, layer, pool, request.number or 0)}
            case "neighbors":
                return _neighbors(study.space(layer, pool), request, progress)
            case "profile":
                table = study.profile([layer], progress)
                return {"scores": table.iloc[0].to_dict(), "note": table.attrs["note"]}
            case "similarity":
                table = study.similarity(self.compared, progress)
                return {"layers": list(table.index), "values": table.to_numpy(np.float32), "note": table.attrs["note"]}
            case "prediction_depth":
                layers = main_layers(study.source)
                return {"values": study.prediction_depth(layers, progress), "layers": layers}
            case _:
                return _ranking(study, request, progress)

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

    def _layers(self, request: Request) -> list[str]:
        if request.kind == "similarity":
            return self.compared
        if request.kind == "prediction_depth":
            return main_layers(self.study.source)
        return [] if request.layer is None else [request.layer]

    def _thumbnails(self, part: int, progress: Progress) -> Parcel:
        thumbnails, pages = self.study.source.thumbnails, []
        assert self.atlas is not None
        assert thumbnails is not None
        for page in self.atlas.pages_of(part):
            progress("Packing thumbnails", page / self.atlas.pages)
            pages.append(self.atlas.encode(thumbnails, page))
        return {"pages": pages}

    def _layout(self, study: Study, request: Request, progress: Progress, preview: Preview | None) -> Parcel:
        assert request.layer is not None
        pool = self.pool(request.pool)
        points = study.source.activations(request.layer, pool)
        space, rows = study.space(request.layer, pool), None
        if request.subset is not None:
            # Left to the subset's own Space, a row with NaN would be named by its place in the subset.
            rows = np.intersect1d(self.subsets[request.subset], np.flatnonzero(space.finite))
            space = Space(points[rows])

        def placed(coordinates: NDArray[np.float32], *, final: bool) -> Parcel:
            if rows is not None:
                coordinates, few = np.full((len(points), coordinates.shape[1]), np.nan, np.float32), coordinates
                coordinates[rows] = few
            grid = self.placer.place(request, coordinates, final=final, step=self._step)
            return {"grid": grid, "dimensions": len(grid), "features": points.shape[1], "forming": not final}

        def offer(coordinates: NDArray[np.float32]) -> None:
            if preview is not None:
                preview(lambda: placed(coordinates, final=False))

        layout = space.layout(request.settings, progress, offer if preview else None)
        variance = None if layout.explained_variance is None else float(layout.explained_variance.sum())
        return placed(layout.coordinates, final=True) | {"note": layout.note, "variance": variance}


def unit_values(study: Study, layer: str, pool: Pool | None, unit: int) -> NDArray[np.float32]:
    points = study.source.activations(layer, pool)
    if unit >= points.shape[1]:
        raise LayerError(f"{layer!r} has no unit {unit}. Choose one from 0 to {points.shape[1] - 1}.")
    return np.array(points[:, unit])


def _trust(study: Study, request: Request, pool: Pool | None, progress: Progress) -> Parcel:
    assert request.layer is not None
    if request.subset is not None:
        raise ProjectionError("trust is measured on a picture of all rows. Go back to all rows to color by it.")
    trust = study.trust(request.layer, request.settings, pool, progress)
    known = trust[~np.isnan(trust)]
    steps = np.nan_to_num(np.round(trust * TRUST_STEPS), nan=255).astype(np.uint8)
    return {"steps": steps, "whole": TRUST_STEPS, "mean": float(known.mean()) if len(known) else None}


def _neighbors(space: Space, request: Request, progress: Progress) -> Parcel:
    """The neighbors of one row or of all, where a row's own number stands for none."""
    indices = space.graph(NEIGHBORS, request.metric or "euclidean", progress).indices
    rows = np.arange(len(indices)) if request.number is None else np.array([request.number])
    nearest = np.where(indices[rows] < 0, rows[:, None], indices[rows])
    return {"rows": nearest.astype(np.uint16 if len(indices) <= 2**16 else np.int32), "each": nearest.shape[1]}


def _ranking(study: Study, request: Request, progress: Progress) -> Parcel:
    table = getattr(study, request.kind)(request.layer, progress)
    top = table.head(RANKED)
    score = "relative_distance" if request.kind == "duplicates" else "score"
    parcel = {"rows": top.index.to_numpy(np.int32), "scores": top[score].to_numpy(np.float32)}
    if request.kind == "duplicates":
        parcel["partners"] = top["duplicate_of"].to_numpy(np.int32)
    if request.kind == "suspects":
        codes = {value: code for code, value in enumerate(study.source.samples.class_values)}
        parcel["suggested"] = np.array([codes[value] for value in top["suggested_label"]], np.int32)
    return parcel | {"note": table.attrs["note"]}
