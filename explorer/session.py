"""The session: one model, one data set, and every question that can be asked of the two."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from explorer.base.errors import DataError, ExplorerError
from explorer.base.progress import shown
from explorer.data.thumbnails import text_card, to_image
from explorer.export.saving import save_source
from explorer.modules.layers import find_checkpoint
from explorer.projection import Settings
from explorer.scores import Study
from explorer.sources.arrays import ArraySource
from explorer.sources.saved import open_saved
from explorer.sources.source import WholeSource
from explorer.store import Cache

if TYPE_CHECKING:
    import pandas as pd
    import torch
    from numpy.typing import NDArray
    from PIL import Image
    from plotly.graph_objects import Figure

    from explorer.checkpoints import Report
    from explorer.data.labels import ClassNames
    from explorer.modules.layers import Pool
    from explorer.view import View

_Path = str | os.PathLike[str]
_Layers = str | Sequence[str] | None
_LARGEST_COPY = 1 << 30


class Session:
    """What a model makes of its data, layer by layer.

        session = explorer.Session(model, val_loader, checkpoint="runs/epoch=3.ckpt")
        session                                   # the live view
        session.activations("global_pool")        # (rows, features)

    Making one captures the main layers, or finds them in the cache. docs/api.md describes each option.
    """

    _open: tuple[WholeSource, Study] | None
    _reload: Callable[[str | None], WholeSource]
    _views: list[View]
    _shown_in: int | None

    def __init__(
        self,
        model: torch.nn.Module,
        data: Any,
        *,
        checkpoint: Any = None,
        layers: _Layers = None,
        pool: Pool = "auto",
        limit: int | None = None,
        cache: _Path | None = None,
        forward: Callable[[Any, Any], Any] | None = None,
        labels: Any = None,
        images: Any = None,
        task: str | None = "auto",
        class_names: ClassNames | None = None,
        metadata: Any = None,
        batch_size: int | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        # Imported here so that a saved session opens without torch.
        from explorer.recording.capture_plan import CaptureOptions
        from explorer.sources.live_setup import SessionArguments

        options = CaptureOptions(layers, pool, forward, labels, images, task, class_names, metadata)
        arguments = SessionArguments(model, data, options, checkpoint, limit, batch_size, device, cache)
        self._begin(arguments.start(), lambda at: arguments.start(at=at, fresh=True))

    @classmethod
    def open(cls, folder: _Path, *, cache: _Path | None = None) -> Self:
        """A session that `save`, `explorer.capture` or the Lightning callback wrote. It needs no model."""
        folder = Path(folder).expanduser().absolute()

        def read(at: str | None) -> WholeSource:
            source = open_saved(folder, Cache(cache))
            return source.at(at) if at is not None and at in source.checkpoints else source

        return cls.__new__(cls)._begin(read(None), read)

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, Any],
        *,
        labels: Any = None,
        images: Any = None,
        metadata: Any = None,
        class_names: ClassNames | None = None,
        cache: _Path | None = None,
    ) -> Self:
        """A session over embeddings made elsewhere. Each array is a layer, with a row for each item."""

        def read(at: str | None) -> WholeSource:
            return ArraySource(arrays, labels, images, metadata, class_names, Cache(cache))

        return cls.__new__(cls)._begin(read(None), read)

    @property
    def layers(self) -> list[str]:
        """The layers' names, in the order that they finish."""
        return [layer.name for layer in self._source.layers]

    @property
    def samples(self) -> pd.DataFrame:
        """A table by row: item, label, prediction, confidence, loss and metadata, as far as they apply."""
        table = self._source.samples.table.copy()
        table.attrs["note"] = self._source.samples.note
        return table

    @property
    def checkpoints(self) -> list[str]:
        """The checkpoints' names, in training order."""
        return list(self._source.checkpoints)

    @property
    def checkpoint(self) -> str | None:
        """The one of `checkpoints` that this session is at."""
        return self._source.checkpoint

    @property
    def load_report(self) -> Report | None:
        """What the checkpoint filled in the model and what it left. None where this session loaded no checkpoint."""
        return self._source.load_report

    def at(self, name: str) -> Self:
        """An independent session over the same rows at another checkpoint."""
        return type(self).__new__(type(self))._begin(self._source.at(name), self._reload, pinned=True)

    def summary(self) -> pd.DataFrame:
        """Each layer's type, shape, parameters, FLOPs and activations for one item, and a last row of totals."""
        return self._source.summary()

    def thumbnail(self, row: int) -> Image.Image:
        """The row's picture. For a row of text, a card with that text."""
        table, thumbnails = self._source.samples.table, self._source.thumbnails
        if not isinstance(row, Integral) or not 0 <= row < len(table):
            raise DataError(f"there is no row {row!r}. Give a whole number from 0 to {len(table) - 1}.")
        if thumbnails is not None:
            return to_image(thumbnails[row])
        return text_card(table["text"].iloc[row] if "text" in table else f"item {table['item'].iloc[row]}")

    def activations(self, layer: str, *, pool: Pool | None = None) -> NDArray[np.float32]:
        """(rows, features). A copy, or past 1 GiB a read-only mapping of the file."""
        rows = self._source.activations(self._capture([layer], pool)[0], pool)
        return np.array(rows) if rows.nbytes <= _LARGEST_COPY else rows

    def project(
        self,
        layer: str,
        method: str = "umap",
        *,
        n_components: int = 2,
        seed: int = 0,
        pool: Pool | None = None,
        **params: Any,
    ) -> NDArray[np.float32]:
        """Coordinates by "pca", "umap" or "tsne". A row with NaN or infinity gets NaN, and a warning names it."""
        settings = Settings.parse(method, n_components=n_components, seed=seed, **params)
        layout = self._study.space(self._capture([layer], pool)[0], pool).layout(settings)
        if len(layout.left_out):
            warnings.warn(layout.note, stacklevel=2)
        return layout.coordinates

    def neighbors(
        self, layer: str, row: int, k: int = 10, *, metric: str = "euclidean", pool: Pool | None = None
    ) -> NDArray[np.int64]:
        """The rows nearest to `row` in the layer's full space, nearest first, itself left out."""
        return self._study.neighbors(self._capture([layer], pool)[0], row, k, metric, pool)

    def trust(
        self, layer: str, method: str = "umap", *, pool: Pool | None = None, **options: Any
    ) -> NDArray[np.float32]:
        """For each row, the share of its true neighbors that are its neighbors in the picture."""
        settings = Settings.parse(method, **options)
        return self._study.trust(self._capture([layer], pool)[0], settings, pool)

    def profile(self, layers: _Layers = None) -> pd.DataFrame:
        """By layer: neighbor accuracy, linear-probe accuracy, intrinsic dimension and the share of dead units."""
        names = self._main_or(layers)
        with shown("Scoring the layers") as progress:
            return self._study.profile(names, progress)

    def similarity(self, layers: _Layers = None) -> pd.DataFrame:
        """Linear CKA between each two layers."""
        names = self._main_or(layers)
        with shown("Comparing the layers") as progress:
            return self._study.similarity(names, progress)

    def suspects(self, layer: str | None = None) -> pd.DataFrame:
        """The rows, likeliest wrong label first, each with a suggested label."""
        return self._study.suspects(self._default_or(layer))

    def outliers(self, layer: str | None = None) -> pd.DataFrame:
        """The rows, the most isolated first."""
        return self._study.outliers(self._default_or(layer))

    def duplicates(self, layer: str | None = None) -> pd.DataFrame:
        """Pairs of rows, the closest first."""
        return self._study.duplicates(self._default_or(layer))

    def confusion(self) -> pd.DataFrame:
        """Counts, with a row for each label and a column for each prediction."""
        return self._study.confusion()

    def prediction_depth(self, layers: _Layers = None) -> NDArray[np.float32]:
        """For each row, the position among the layers from which its neighbors always vote for the prediction."""
        return self._study.prediction_depth(self._in_running_order(self._main_or(layers)))

    def view(self, layer: str | None = None, method: str = "umap", *, color: str = "label", **options: Any) -> View:
        """The live view. Its `layer`, `method`, `color` and `selection` can be read, set and observed."""
        from explorer.export.html import export_html
        from explorer.view import View

        view = View(self._study, layer, method, color=color, exporter=export_html, **options)
        self._views = [*(other for other in self._views if other.comm is not None), view]
        return view

    def figure(self, layer: str, method: str = "umap", **options: Any) -> Figure:
        """A plain plotly figure, for papers."""
        from explorer.export.figure import figure

        return figure(self._study, layer, method, **options)

    def export_html(self, path: _Path, *, layers: _Layers = None, methods: _Layers = None, **options: Any) -> Path:
        """Write the view as one file that works offline. It opens as the latest view stands."""
        from explorer.export.html import export_html

        return export_html(
            self._study, path, layers=layers, methods=methods, **{"view": next(reversed(self._views), None), **options}
        )

    def export_tensorboard(self, logdir: _Path, *, layers: _Layers = None, step: int | None = None) -> Path:
        """Write the files that TensorBoard's projector reads."""
        from explorer.export.tensorboard import export_tensorboard

        return export_tensorboard(self._source, logdir, layers=self._captured_or(layers), step=step)

    def save(self, folder: _Path, *, layers: _Layers = None, checkpoints: _Layers = None) -> Path:
        """Write a folder for `Session.open`, with every checkpoint unless told which. It replaces a session there."""
        known = self.checkpoints
        chosen = known if checkpoints is None else [find_checkpoint(name, known) for name in _listed(checkpoints)]
        return save_source(self._source, folder, self._captured_or(layers), [name for name in known if name in chosen])

    def refresh(self) -> None:
        """Read the model, the data and the checkpoints again, and capture anew. Open views are closed."""
        source = self._source
        stay = self._pinned or source.checkpoint not in source.checkpoints[-1:]
        fresh = self._reload(source.checkpoint if stay else None)
        self._close_views()
        self._use(fresh)

    def close(self) -> None:
        """Close the views, and let go of the model, the data and the mapped files."""
        self._close_views()
        if self._open is not None:
            self._open[1].close()
        self._open = None
        self._reload = _closed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._open is None:
            return "<Session, closed>"
        title = self._source.title if self.checkpoint is None else f"{self._source.title} at {self.checkpoint}"
        return f"<Session of {title}: {len(self._source.samples.table):,} rows, {len(self.layers)} layers>"

    def _ipython_display_(self) -> None:
        from IPython.core.getipython import get_ipython
        from IPython.display import display

        # `%explore` has shown the view already, and returns the session for `name = %explore ...`.
        shown_in, self._shown_in = self._shown_in, None
        if shown_in is None or shown_in != getattr(get_ipython(), "execution_count", None):
            display(self.view())

    def _begin(self, source: WholeSource, reload: Callable[[str | None], WholeSource], *, pinned: bool = False) -> Self:
        self._reload, self._pinned = reload, pinned
        self._views = []
        self._shown_in = None
        self._use(source)
        return self

    def _close_views(self) -> None:
        while self._views:
            self._views.pop().close()

    def _use(self, source: WholeSource) -> None:
        self._open = source, Study(source)

    @property
    def _source(self) -> WholeSource:
        return (self._open or _closed())[0]

    @property
    def _study(self) -> Study:
        return (self._open or _closed())[1]

    def _capture(self, layers: str | Sequence[str], pool: Pool | None = None) -> list[str]:
        names = [self._source.resolve(name) for name in _listed(layers)]
        self._source.capture(names, pool)
        return names

    def _default_or(self, layer: str | None) -> str:
        return self._capture([self._source.default_layer if layer is None else layer])[0]

    def _main_or(self, layers: _Layers) -> list[str]:
        main = [layer.name for layer in self._source.layers if layer.main] or self._source.captured()
        return self._capture(main if layers is None else layers)

    def _captured_or(self, layers: _Layers) -> list[str]:
        names = self._main_or(layers)
        return self._source.captured() if layers is None else names

    def _in_running_order(self, names: list[str]) -> list[str]:
        return [name for name in self._source.captured() if name in names]


def _listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _closed(*arguments: Any) -> NoReturn:
    raise ExplorerError("this session is closed. Make a new one; the cache still has its rows.")
