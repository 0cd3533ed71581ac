"""A PCA of the rows so far, shown in the cell while a long capture runs."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import DisplayHandle, display
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError
from explorer.data.column_types import typed
from explorer.projection import Settings, Space, align
from explorer.view.columns import shown
from explorer.view.static_image import static_image

_FIRST_SECONDS = 2
_PAUSE = 20
"""How many times as long as a drawing took the next one waits, so that the capture is hardly slower."""
_MOST_ROWS, _MOST_FEATURES = 8000, 256


@contextlib.contextmanager
def first_picture(layer: str, total: int | None) -> Iterator[Callable[[Any, Any], None]]:
    """Gives the function that takes each batch's rows and labels. The picture is removed at the end."""
    picture = _Picture(layer, total)
    try:
        yield picture.add
    finally:
        if picture.output is not None:
            picture.output.update({"text/plain": ""}, raw=True)


class _Picture:
    """It keeps every `_stride`th row, and doubles that as they grow many. Wide rows are cut to random sums."""

    def __init__(self, layer: str, total: int | None) -> None:
        self._layer, self._total, self._due = layer, total, time.monotonic() + _FIRST_SECONDS
        self._seen, self._stride = 0, 1
        self._rows: list[NDArray[np.float32]] = []
        self._labels: list[Any] = []
        self._mix: NDArray[np.float32] | None = None
        self._drawn: NDArray[np.float32] | None = None
        self.output: DisplayHandle | None = None

    def add(self, rows: NDArray[np.float32], labels: NDArray[Any] | None) -> None:
        kept = slice(-self._seen % self._stride, None, self._stride)
        self._seen += len(rows)
        self._rows += list(self._narrowed(rows[kept]))
        self._labels += labels[kept].tolist() if labels is not None and labels.ndim == 1 else [None] * len(rows[kept])
        if len(self._rows) > _MOST_ROWS:
            self._rows, self._labels, self._stride = self._rows[::2], self._labels[::2], 2 * self._stride
            self._drawn = None if self._drawn is None else self._drawn[::2]
        if (began := time.monotonic()) > self._due and len(self._rows) > 2 and self._seen != self._total:
            with contextlib.suppress(ProjectionError):  # No row is finite, which the session will say.
                self._draw()
            self._due = time.monotonic() + min(max(_FIRST_SECONDS, _PAUSE * (time.monotonic() - began)), 10)

    def _narrowed(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Features are added up in turns with random signs, which keeps the long axes."""
        if self._mix is None:
            self._mix = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), rows.shape[1])
        if rows.shape[1] <= _MOST_FEATURES or rows.shape[1] != len(self._mix):
            return rows[:, :_MOST_FEATURES].copy()
        with np.errstate(all="ignore"):
            signed = np.pad(rows * self._mix, [(0, 0), (0, -rows.shape[1] % _MOST_FEATURES)])
            return signed.reshape(len(rows), signed.shape[1] // _MOST_FEATURES, _MOST_FEATURES).sum(1)

    def _draw(self) -> None:
        places = Space(np.stack(self._rows)).layout(Settings.parse("pca")).coordinates
        if (before := self._drawn) is not None:
            places = align(places, np.pad(before, [(0, len(places) - len(before)), (0, 0)], constant_values=np.nan))
        self._drawn, labels = places, pd.Series(self._labels)
        so_far = f"{self._seen:,}" if self._total is None else f"{self._seen:,} of {self._total:,}"
        caption = f"Rough PCA of {self._layer}, the first {so_far} rows"
        bundle = static_image(places, shown(typed(labels)) if labels.notna().any() else None, caption, "label")
        if self.output is None:
            self.output = display(bundle, raw=True, display_id=True)
        else:
            self.output.update(bundle, raw=True)
