"""The session: one model, one data set, and every question that can be asked of the two."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from explorer.base.errors import DataError, ExplorerError
from explorer.data.thumbnails import text_card, to_image
from explorer.edits.file import checked_path
from explorer.projection import Settings
from explorer.session.comparison import Comparing
from explorer.session.core import PathLike, closed, still_open
from explorer.session.editing import Editing
from explorer.session.explaining import Explaining
from explorer.session.locating import Locating
from explorer.session.scoring import Scoring
from explorer.session.showing import Showing
from explorer.session.tokens import Tokens
from explorer.sources.arrays import from_arrays
from explorer.sources.edited import editable, edits_of, with_same_edits
from explorer.sources.projector import is_projector, open_projector
from explorer.sources.saved import open_saved
from explorer.sources.source import Source
from explorer.sources.token_setup import token_thumbnail
from explorer.store import Cache

if TYPE_CHECKING:
    import pandas as pd
    import torch
    from numpy.typing import NDArray
    from PIL import Image

    from explorer.checkpoints import Report
    from explorer.data.labels import ClassNames
    from explorer.data.metadata import MetadataKey
    from explorer.modules.layers import Pool
    from explorer.modules.selectors import Selectors
    from explorer.view import View

__all__ = ["Session"]

_LARGEST_COPY = 1 << 30


class Session(Scoring, Showing, Editing, Locating, Explaining, Tokens, Comparing):
    """What a model makes of its data, layer by layer. Making one captures the main layers, or finds them in the cache.

        session = explorer.Session(model, val_loader, checkpoint="runs/epoch=3.ckpt")
        session                                   # the live view
        session.activations("global_pool")        # (rows, features)

    Args:
        model: A `torch.nn.Module`. It is run in eval mode, and left as it was.
        data: A tensor, `(inputs, labels)`, a dict of columns, a Dataset, a DataLoader, a LightningDataModule, or an
            iterable of batches. Or several by name, as in `{"train": ..., "val": ...}` or a DatasetDict. `labels`,
            `images` and `metadata` may then be dicts by split.
        checkpoint: A path or a `Checkpoint`; or a list, a glob or a run folder of them; or a dict of them by name,
            which keeps its order. It is loaded into a private copy of the model.
        layers: What to capture first, as names, patterns or module types. By default, about a dozen main layers. Any
            other is captured when it is asked for.
        pool: How an item's output becomes one row: "auto", "mean", "max", "cls", "last", "flatten", or a function
            of the layer's tensor and, if it takes one, the token `mask`.
        limit: Use a seeded sample of this many items, from each split.
        cache: The cache's folder. By default `EXPLORER_CACHE`, or else the user's cache directory.
        forward: `forward(model, batch)`, where the model takes something other than the batch's first part.
        labels: An array over the data set, or a function of a batch. By default they come from the batch.
        images: What a hover shows, given in the same way: pictures, their paths, or texts.
        task: "multiclass", "multilabel", "regression", or None for no predictions. "auto" goes by the labels.
        class_names: A list in class order, or a dict by label. By default, the data set's.
        metadata: More columns: a DataFrame, a dict, or a CSV, TSV, JSON Lines, .xlsx or Parquet file.
        metadata_key: The metadata's column of file names, to join on. By default it is found, and a table with none is
            matched by position. False always matches by position.
        batch_size: By default the loader's, or else chosen by the size of an item.
        device: Where the model runs. By default where it is, or with `checkpoint` the best device there is.
        tokenizer: The model's Hugging Face tokenizer, for data that is text. A SentenceTransformer needs none.
        edits: The CSV file that keeps tags, new labels and exclusions. Those that it has are applied. By default, the
            first edit makes a new file in the working directory.
        preprocess: For `locate`, a function from one PIL image or text to the model's input. By default, the data set's
            own transform or tokenizer.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        data: Any,
        *,
        checkpoint: Any = None,
        layers: Selectors | None = None,
        pool: Pool = "auto",
        limit: int | None = None,
        cache: PathLike | None = None,
        forward: Callable[[Any, Any], Any] | None = None,
        labels: Any = None,
        images: Any = None,
        task: str | None = "auto",
        class_names: ClassNames | None = None,
        metadata: Any = None,
        metadata_key: MetadataKey = None,
        batch_size: int | None = None,
        device: str | torch.device | None = None,
        tokenizer: Any = None,
        edits: PathLike | None = None,
        preprocess: Callable[[Any], Any] | None = None,
    ) -> None:
        # Imported here so that a saved session opens without torch.
        from explorer.recording.capture_options import CaptureOptions
        from explorer.sources.live_setup import start_source

        options = CaptureOptions(
            layers,
            pool,
            forward,
            labels,
            images,
            task,
            class_names,
            metadata,
            limit,
            batch_size,
            device,
            cache,
            tokenizer,
            metadata_key,
            preprocess=preprocess,
            preview=_preview(),
        )
        start = functools.partial(start_source, model, data, options, checkpoint)
        path = checked_path(edits)
        self._begin(editable(start(), path), functools.partial(start, fresh=True))

    @classmethod
    def open(cls, folder: PathLike, *, cache: PathLike | None = None, edits: PathLike | None = None) -> Self:
        """Open a saved session, or TensorBoard's embeddings. It needs no model, data or torch.

            session = explorer.Session.open("runs/digits")

        Args:
            folder: What `save`, `explorer.capture` or the Lightning callback wrote, or a log folder with a
                `projector_config.pbtxt`, whose tags become layers and whose steps become checkpoints.
            cache: Where layouts and scores are kept, as for `Session`.
            edits: An edits file, as for `Session`. If it exists, it takes the place of the edits that were saved.

        Returns:
            A session with the saved layers and checkpoints.
        """
        folder = Path(folder).expanduser().absolute()

        def read(at: str | None) -> Source:
            source = (open_projector if is_projector(folder) else open_saved)(folder, Cache(cache))
            return source.at(at) if at is not None and at in source.checkpoints else source

        return cls.__new__(cls)._begin(editable(read(None), checked_path(edits)), read)

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, Any],
        *,
        labels: Any = None,
        images: Any = None,
        metadata: Any = None,
        metadata_key: MetadataKey = None,
        class_names: ClassNames | None = None,
        cache: PathLike | None = None,
        edits: PathLike | None = None,
    ) -> Self:
        """Make a session over embeddings that were computed elsewhere.

            session = explorer.Session.from_arrays({"clip": embeddings}, labels=labels, images=paths)

        Args:
            arrays: For each layer's name, an array with a row for each item, or a table's column of vectors, as lists
                or as their text.
            labels: A label for each item.
            images: A picture, a picture's path or a text for each item.
            metadata: More columns: a DataFrame, a dict, or a CSV, TSV, JSON Lines, .xlsx or Parquet file.
            metadata_key: The metadata's column of file names, to join on the paths in `images`, as for `Session`.
            class_names: A list in class order, or a dict by label.
            cache: Where layouts and scores are kept, as for `Session`.
            edits: The CSV file that keeps tags, new labels and exclusions, as for `Session`.

        Returns:
            A session with no model, and so with no predictions.
        """

        def read(at: str | None) -> Source:
            return from_arrays(arrays, labels, images, metadata, metadata_key, class_names, Cache(cache))

        return cls.__new__(cls)._begin(editable(read(None), checked_path(edits)), read)

    @property
    def layers(self) -> list[str]:
        """The layers' names, in the order that they finish."""
        return [layer.name for layer in self._source.layers]

    @property
    def samples(self) -> pd.DataFrame:
        """A table by row. It has `item`, the row's index in its data set, and where they apply `split`, `path` (the
        item's file), `label`, `label_name`, `prediction`, `prediction_name`, `confidence`, `loss`, `text` and the
        metadata. Edits add `original_label`, `reviewed`, `excluded` and a column for each tag.

        If there are no predictions, `samples.attrs["note"]` says why.
        """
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
        """Look at the same rows at another checkpoint.

            early = session.at(session.checkpoints[0])

        Args:
            name: One of `session.checkpoints`.

        Returns:
            A session of its own, which shares this one's edits.
        """
        return type(self).__new__(type(self))._begin(self._source.at(name), self._reload, pinned=True)

    def summary(self) -> pd.DataFrame:
        """List the model's layers with their sizes.

            session.summary().sort_values("flops")

        Returns:
            A table by layer of `type`, `shape`, `params`, `flops` and `activations` for one item, and for a model
            a last row `(total)`. FLOPs that cannot be counted are NaN.
        """
        return self._source.summary()

    def thumbnail(self, row: int) -> Image.Image:
        """Get the picture that a hover shows.

            session.thumbnail(7).resize((112, 112))

        Args:
            row: A row number, from 0.

        Returns:
            A PIL image. For a row of text, a card with that text. A token or a patch is marked in its item.
        """
        table, thumbnails = self._source.samples.table, self._source.thumbnails
        if not isinstance(row, Integral) or not 0 <= row < len(table):
            raise DataError(f"there is no row {row!r}. Give a whole number from 0 to {len(table) - 1}.")
        if self._source.samples.tokens is not None:
            return token_thumbnail(self._source, row)
        if thumbnails is not None:
            return to_image(thumbnails[row])
        return text_card(table["text"].iloc[row] if "text" in table else f"item {table['item'].iloc[row]}")

    def activations(self, layer: str, *, pool: Pool | None = None) -> NDArray[np.float32]:
        """Get a layer's pooled output for every row, capturing it first if need be.

            features = session.activations("fc:input", pool="mean")

        Args:
            layer: A name from `session.layers`, or the end of one. Add ":input" for what the layer receives.
            pool: Another pooling than the session's.

        Returns:
            A float32 array of (rows, features): a copy, or past 1 GiB a read-only mapping of the file.
        """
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
        """Project a layer to two or three coordinates a row.

            xy = session.project("global_pool", "umap", n_neighbors=30)

        Args:
            layer: A name from `session.layers`, or the end of one.
            method: "pca", "umap" or "tsne".
            n_components: 2 or 3.
            seed: The same seed gives the same picture. PCA ignores it.
            pool: Another pooling than the session's.
            **params: For UMAP, `n_neighbors` (15), `min_dist` (0.1), `spread` (1.0), and `engine`: "fast" or
                "umap-learn". For t-SNE, `perplexity` (30). For both, `metric`: "euclidean" or "cosine".

        Returns:
            A float32 array of (rows, n_components). A row with NaN or infinity gets NaN, and a warning names it.
            So does a token of huge norm.
        """
        settings = Settings.parse(method, n_components=n_components, seed=seed, **params)
        layout = self._study.space(self._capture([layer], pool)[0], pool).layout(settings)
        if len(layout.left_out):
            warnings.warn(layout.note, stacklevel=2)
        return layout.coordinates

    def neighbors(
        self, layer: str, row: int, k: int = 10, *, metric: str = "euclidean", pool: Pool | None = None
    ) -> NDArray[np.int64]:
        """Find the rows that a layer represents most like a given row.

            session.samples.loc[session.neighbors("global_pool", 7, k=5)]

        Args:
            layer: A name from `session.layers`, or the end of one.
            row: The row to start from. It is left out of the result.
            k: How many neighbors to return.
            metric: "euclidean" or "cosine".
            pool: Another pooling than the session's.

        Returns:
            Row numbers, nearest first.
        """
        return self._study.neighbors(self._capture([layer], pool)[0], row, k, metric, pool)

    def refresh(self) -> None:
        """Read the model, the data and the checkpoints again, and capture anew. Open views are redrawn."""
        source = self._source
        stay = self._pinned or source.checkpoint not in source.checkpoints[-1:]
        fresh = self._reload(source.checkpoint if stay else None)
        self._use(with_same_edits(fresh, edits_of(source)))
        _close_all(self._dependents)
        for view in still_open(self._views):
            try:
                view.redraw(self._study)
            except ExplorerError as error:  # It must not go on showing the rows from before.
                view.close()
                warnings.warn(f"A view could not be redrawn, and is closed: {error}", stacklevel=2)

    def close(self) -> None:
        """Close the views, and let go of the model, the data and the mapped files."""
        _close_all(self._views)
        _close_all(self._dependents)
        if self._open is not None:
            self._open.close()
        self._open, self._earlier = None, {}
        self._reload = closed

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


def _preview() -> Any:
    """What shows a long capture's rows as they come, if someone is looking at a notebook."""
    if "ipykernel" not in sys.modules:
        return None
    from explorer.view import first_picture, kernel

    return first_picture.first_picture if kernel.has_browser() else None


def _close_all(views: list[View]) -> None:
    while views:
        views.pop().close()
