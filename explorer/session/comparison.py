"""Two sessions side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from explorer.base.errors import DataError, LayerError
from explorer.base.notes import announce
from explorer.base.progress import shown
from explorer.scores.compared import PairStudy, drift
from explorer.session.core import PathLike, SessionCore, listed, still_open
from explorer.sources.compared import Pair

if TYPE_CHECKING:
    import pandas as pd

    from explorer.modules.selectors import Selectors
    from explorer.view import View


class Comparing(SessionCore):
    def compare(
        self, other: SessionCore, *, names: Sequence[str] = ("before", "after"), check: bool = True
    ) -> Comparison:
        """Set another model beside this one, on the same items.

            comparison = before.compare(after)
            comparison.changes()

        Args:
            other: A session of any kind over the same items in the same order. Its preprocessing may differ.
            names: What to call this session and the other, in columns and in the view.
            check: Whether to refuse sessions whose files, ids, pictures, texts or labels show other items.

        Returns:
            The comparison. It follows both sessions' edits and refreshes, and displays as its view.
        """
        if not isinstance(other, SessionCore):
            raise DataError(f"compare takes another Session, not a {type(other).__name__}. Make or open one first.")
        return Comparison(self, other, names, check=check)


class Comparison:
    """What changed from one session's model to another's. `Session.compare` makes it."""

    def __init__(self, first: SessionCore, second: SessionCore, names: Sequence[str], *, check: bool) -> None:
        self._sessions, self._check = (first, second), check
        self._made = PairStudy(Pair(first._source, second._source, names, check=check))
        self._views: list[View] = []
        announce(self._made.pair.notes)

    def changes(self, *, layer: str | None = None) -> pd.DataFrame:
        """List the rows that the second model fixed, broke or otherwise changed.

            comparison.changes().query("change == 'broken'")

        Args:
            layer: Where to count lost neighbors, with its counterpart in the other model. By default, before the head.

        Returns:
            A table by row, of `change`, the label, both models' predictions, and `neighbors_lost` of the 10 nearest.
            Without labels or predictions, it has every row that lost one, those that lost most first.
        """
        layers = self._study.pair.default_layers if layer is None else [own[0] for own in self._capture([layer])]
        with shown("Finding neighbors") as progress:
            return self._study.changes(layers, progress)

    def accuracy(self) -> pd.DataFrame:
        """Compare the accuracies, in all and by split and class.

            comparison.accuracy().sort_values("difference")

        Returns:
            A table of both accuracies, their `difference` with its paired 95% interval from `low` to `high`, and the
            numbers of `fixed`, `broken` and all `rows`.
        """
        return self._study.accuracy()

    def describe(self, change: str = "broken") -> pd.DataFrame:
        """Say what the broken rows share, against those that stayed right.

            comparison.describe("fixed")

        Args:
            change: "broken", "fixed" or "changed".

        Returns:
            A table as from `Session.describe`.
        """
        return self._study.describe(change)

    def similarity(self, *, debiased: bool = False, layers: Selectors | None = None) -> pd.DataFrame:
        """Measure linear CKA between each layer of one model and each of the other.

            comparison.similarity(debiased=True)

        Args:
            debiased: Whether to remove the likeness that wide layers have by chance on few rows. It can be below 0.
            layers: Names, patterns or module types, of either model. By default, each one's main layers.

        Returns:
            A table with the first model's layers down and the second's across.
        """
        chosen = [session._main_or(None) for session in self._sessions] if layers is None else self._capture(layers)
        with shown("Comparing layers") as progress:
            return self._study.similarity(chosen, progress, debiased=debiased)

    def drift(self) -> pd.DataFrame:
        """Measure how far each main layer moved, in two models of one architecture.

            comparison.drift().attrs["first_to_differ"]

        Returns:
            A table by layer of `activations` and `weights`, each as ‖after − before‖ / ‖before‖. A layer has the
            weights that are used since the line above. They are NaN unless both sessions have their models.
        """
        return drift.table(self._study.pair)

    @property
    def last_view(self) -> View | None:
        """The latest view of this comparison that is still open, or None."""
        return next(reversed(still_open(self._views)), None)

    def view(self, layer: str | None = None, method: str = "umap", *, color: Any = None, **options: Any) -> View:
        """Make the live view, with a linked pane for each model.

            comparison.view(method="pca")

        Args:
            layer: The first model's layer to open at. The second pane shows its counterpart.
            method: "pca", "umap" or "tsne".
            color: Any that `Session.view` takes, or "change" or "neighbors_lost". By default, the first of those two
                that applies.
            **options: As for `Session.view`.

        Returns:
            A widget as from `Session.view`. Its `checkpoint` and `compare_checkpoint` say which model each pane has.
        """
        from explorer.export.html import export_html
        from explorer.view import View, colors

        study = self._study.studies[0]
        view = View(
            study, layer, method, color=colors.usual(study) if color is None else color, exporter=export_html, **options
        )
        self._views = [*still_open(self._views), view]
        for session in self._sessions:
            session._dependents.append(view)
        return view

    def export_html(
        self, path: PathLike, *, layers: Selectors | None = None, methods: Any = None, **options: Any
    ) -> Path:
        """Write the comparison as one file that works offline.

            comparison.export_html("changes.html", methods="umap")

        Args:
            path: The file to write. It will hold every row's thumbnail, text and metadata.
            layers: Names, patterns or module types, of either model. By default, each one's main layers.
            methods: Which of "pca", "umap" and "tsne" to include. By default, all.
            **options: As for `Session.export_html`. By default the file has only the checkpoints that are compared.

        Returns:
            The file's path.
        """
        from explorer.export.html import export_html

        names = None if layers is None else [name for own in self._capture(layers) for name in own]
        study = self._study.studies[0]
        return export_html(study, path, layers=names, methods=methods, **{"view": self.last_view, **options})

    def __repr__(self) -> str:
        if any(session._open is None for session in self._sessions):
            return "<Comparison, closed>"
        return f"<Comparison of {self._study.pair.sides[0].title}. {self._study.summary()}>"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.view())

    @property
    def _study(self) -> PairStudy:
        """Made anew once either session is edited or refreshed."""
        pair, (first, second) = self._made.pair, (session._source for session in self._sessions)
        now = (first, second, first.samples, second.samples)
        if any(one is not other for one, other in zip(now, (*pair.models, *pair.compared_samples), strict=True)):
            self._made = PairStudy(Pair(first, second, pair.names, check=self._check))
        return self._made

    def _capture(self, layers: Selectors) -> list[list[str]]:
        """For each model, the layers that these stand for. What only one has brings its counterpart in the other."""
        pair, chosen = self._study.pair, list[list[str]]([[], []])
        for selector in listed(layers):
            found: list[list[str]] = [[], []]
            for side, source in enumerate(pair.sides):
                with contextlib.suppress(LayerError):
                    found[side] = source.select([selector])
            found[0] = found[0] if any(found) else pair.sides[0].select([selector])
            for side, own in enumerate(found):
                others = (pair.counterparts[1 - side].get(name, pair.default_layers[side]) for name in found[1 - side])
                chosen[side] += own or others
        if not chosen[0]:
            raise LayerError("layers= is empty. Name at least one, or leave it out.")
        for source, own in zip(pair.sides, chosen, strict=True):
            source.capture(own)
        return [list(dict.fromkeys(own)) for own in chosen]
