"""The ways to show a session and to write it out."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from explorer.export.saving import save_source
from explorer.modules.layers import find_checkpoint
from explorer.session.core import PathLike, SessionCore, listed, still_open

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from explorer.modules.selectors import Selectors
    from explorer.view import View

Names = str | Sequence[str] | None


class Showing(SessionCore):
    @property
    def last_view(self) -> View | None:
        """The latest view that is still open, such as the one that `%explore` shows, or None.

        session.last_view.selected      # the rows that you have drawn a lasso around
        """
        return next(reversed(still_open(self._views)), None)

    def view(self, layer: str | None = None, method: str = "umap", *, color: Any = "label", **options: Any) -> View:
        """Make the live view for a notebook.

            view = session.view("global_pool", "pca", color="loss")

        Args:
            layer: The layer to open at. By default, the one before the head, or the last hidden state.
            method: "pca", "umap" or "tsne".
            color: "label", "prediction", "correct", "confidence", "loss", "trust", "prediction_depth", "learned_at",
                "times_forgotten", "none", a feature such as "unit:7", a feature map's "channel:7", a metadata column,
                or an array with a value for each row.
            **options: `project`'s, such as `n_components`, `n_neighbors`, `perplexity` and `pool`.

        Returns:
            A widget whose `layer`, `method`, `color` and `selection` can be read, set and observed. When the cell that
            made it runs again, it is closed.
        """
        from explorer.export.html import export_html
        from explorer.view import View

        view = View(
            self._study, layer, method, color=color, exporter=export_html, on_unseen_read=self._redirect, **options
        )
        self._views = [*still_open(self._views), view]
        return view

    def figure(self, layer: str, method: str = "umap", **options: Any) -> Figure:
        """Draw a projection as a plain plotly figure, for a paper.

            session.figure("global_pool", "pca", color="loss").update_layout(width=500)

        Args:
            layer: A name from `session.layers`, or the end of one.
            method: "pca", "umap" or "tsne".
            **options: `color`, as for `view`, and `project`'s, such as `n_components`, `n_neighbors` and `perplexity`.

        Returns:
            The figure, with each point's row in `customdata`.
        """
        from explorer.export.figure import figure

        return figure(self._study, layer, method, **options)

    def export_html(
        self, path: PathLike, *, layers: Selectors | None = None, methods: Names = None, **options: Any
    ) -> Path:
        """Write the view as one file that works offline. It opens as the latest view stands.

            session.export_html("digits.html", methods=["pca", "umap"])

        Args:
            path: The file to write. It will hold every row's thumbnail, text and metadata.
            layers: Names, patterns or module types. By default, the main layers and any others captured so far.
            methods: Which of "pca", "umap" and "tsne" to include. By default, all.
            **options: `checkpoints` (names; all by default), `neighbors` (layers, True or False; by default the opening
                layer's), `units` (features to color by), `picture_size` (the longest side of larger pictures),
                `heat_maps` (for how many rows; 100), `title`, `max_mb` (200; a larger file is refused), `view` (another
                than the latest, or None), and what to open at: `layer`, `method`, `color` and `project`'s.

        Returns:
            The file's path.
        """
        from explorer.export.html import export_html

        layers = None if layers is None else self._source.select(layers)
        return export_html(self._study, path, layers=layers, methods=methods, **{"view": self.last_view, **options})

    def export_tensorboard(self, logdir: PathLike, *, layers: Selectors | None = None, step: int | None = None) -> Path:
        """Write the files that TensorBoard's projector reads.

            session.export_tensorboard("lightning_logs/version_0", step=500)

        Args:
            logdir: TensorBoard's log folder. Its other embeddings stay.
            layers: Names, patterns or module types. By default, the main layers and any others captured so far.
            step: A training step to add to each embedding's name.

        Returns:
            The folder's path.
        """
        from explorer.export.tensorboard import export_tensorboard

        return export_tensorboard(self._source, logdir, layers=self._captured_or(layers), step=step)

    def save(self, folder: PathLike, *, layers: Selectors | None = None, checkpoints: Names = None) -> Path:
        """Write a folder that `Session.open` reads without the model or the data.

            session.save("runs/digits")

        Args:
            folder: A new or empty folder, or a saved session to replace. Earlier epochs of the same run stay in it.
            layers: Names, patterns or module types. By default, the main layers and any others captured so far.
            checkpoints: Names from `session.checkpoints`. By default, all.

        Returns:
            The folder's path.
        """
        known = self._source.checkpoints
        chosen = known if checkpoints is None else [find_checkpoint(name, known) for name in listed(checkpoints)]
        return save_source(self._source, folder, self._captured_or(layers), [name for name in known if name in chosen])

    def _redirect(self, unseen: View) -> None:
        """`session.view().selection` makes a new view, though the user means the one on screen."""
        shown = [view for view in still_open(self._views) if view is not unseen]
        if any(view.snapshot().state.selection for view in shown):
            self._views = [unseen, *shown]
            warnings.warn(
                "session.view() made a new view, in which nothing is selected. "
                "For the one on screen, use session.last_view.selected.",
                stacklevel=4,
            )
