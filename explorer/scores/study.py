"""The scores that can be computed from a source: a thin method for each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import LayerError
from explorer.base.progress import Progress, silent
from explorer.modules.layers import Pool
from explorer.projection import Settings, Space
from explorer.projection.rows import Floats
from explorer.scores import (
    accuracy,
    confusion,
    depth,
    duplicates,
    history,
    leaks,
    nearest,
    outliers,
    profile,
    similarity,
    suspects,
    training_run,
    trust,
)
from explorer.scores.applicability import why_not
from explorer.scores.spaces import OpenLayer, OpenLayers
from explorer.sources.source import Source


class Study:
    """Everything computed from a source: cached, thread-safe, and never running a model.

        source.capture(layers)
        Study(source).profile(layers)

    Every table has `attrs["note"]`: sentences for the user on what it leaves out, or "". The caller owns what it gets.
    `Session` has a method of the same name for each score, whose docstring explains the result.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self._layers = OpenLayers(source)

    def space(self, layer: str, pool: Pool | None = None) -> Space:
        """The layer's graphs and layouts. Only the latest few spaces stay in memory, so ask again for each use."""
        return self._layers.open(layer, pool).space

    def neighbors(
        self, layer: str, row: int, k: int = 10, metric: str = "euclidean", pool: Pool | None = None
    ) -> NDArray[np.int64]:
        return nearest.neighbors(self._layers.open(layer, pool), row, k, metric)

    def trust(self, layer: str, settings: Settings, pool: Pool | None = None, progress: Progress = silent) -> Floats:
        return trust.by_row(self._layers.open(layer, pool), settings, progress)

    def profile(self, layers: Sequence[str], progress: Progress = silent) -> pd.DataFrame:
        return profile.table(self._layers, self.source.samples, self._resolve(layers), progress)

    def similarity(self, layers: Sequence[str], progress: Progress = silent) -> pd.DataFrame:
        return similarity.table(self.source, self._resolve(layers), progress)

    def suspects(self, layer: str | None = None, progress: Progress = silent) -> pd.DataFrame:
        return suspects.table(self._open(layer), self.source.samples, progress)

    def suspects_over(self, run: Sequence["Study"], layer: str, progress: Progress = silent) -> pd.DataFrame:
        """`run` has a study at each of some checkpoints, in training order."""
        opened = [(each.source.checkpoint or "", each._open(layer), each.source.samples) for each in run]
        return training_run.suspects_table(opened, self.source.samples, self.source.checkpoints, progress)

    def votes(self, layers: Sequence[str], row: int | None, progress: Progress = silent) -> NDArray[np.int32]:
        """For one row or for all, a line of class codes for each layer's neighbors, and a last one for the model."""
        samples, rows = self.source.samples, slice(None) if row is None else slice(row, row + 1)
        lines = [
            depth.votes_in(layer, samples, report) if row is None else [history.vote_for(layer, samples, row)]
            for layer, report in self._layers.each(self._resolve(layers), "Voting in", progress)
        ]
        predictions = np.full(len(samples.table), -1) if samples.prediction_codes is None else samples.prediction_codes
        return np.array([*lines, predictions[rows]], np.int32)

    def outliers(self, layer: str | None = None, progress: Progress = silent) -> pd.DataFrame:
        return outliers.table(self._open(layer), self.source.samples, progress)

    def duplicates(self, layer: str | None = None, progress: Progress = silent) -> pd.DataFrame:
        return duplicates.table(self._open(layer), self.source.samples, progress)

    def leaks(self, progress: Progress = silent) -> pd.DataFrame:
        return leaks.table(self.source, progress)

    def prediction_depth(self, layers: Sequence[str], progress: Progress = silent) -> Floats:
        return depth.by_row(self._layers, self.source.samples, self._resolve(layers), progress)

    def confusion(self, names: bool = False, split: str | None = None) -> pd.DataFrame:
        return confusion.table(self.source.samples, names, split)

    def accuracy(self) -> pd.DataFrame:
        return accuracy.table(self.source.samples)

    def why_not(self, name: str) -> str | None:
        """Why the method or profile column of this name does not apply, as sentences for the user; else None."""
        return why_not(name, self.source.samples, len(self.source.checkpoints))

    def at(self, checkpoint: str, progress: Progress | None = None) -> "Study":
        """A new study of the same rows at another checkpoint. This may run a model, as `Source.at` does."""
        return Study(self.source.at(checkpoint, progress))

    def close(self) -> None:
        """Let go of the graphs, layouts and mapped files that are held open. The source stays usable."""
        self._layers.clear()

    def _open(self, layer: str | None) -> OpenLayer:
        return self._layers.open(self.source.default_layer if layer is None else layer)

    def _resolve(self, layers: Sequence[str]) -> list[str]:
        names = [self.source.resolve(layer) for layer in ([layers] if isinstance(layers, str) else layers)]
        if not names:
            raise LayerError("no layers were given. Name at least one; session.layers lists them.")
        return list(dict.fromkeys(names))
