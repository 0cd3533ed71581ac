"""The scores that can be computed from a source: a thin method for each."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import LayerError
from explorer.base.progress import Progress, silent
from explorer.data.column_types import Coded, Measured
from explorer.data.samples import Samples
from explorer.modules.layers import Pool
from explorer.projection import Settings, Space
from explorer.projection.rows import Floats, RowNumbers
from explorer.scores import (
    accuracy,
    clusters,
    confusion,
    depth,
    duplicates,
    findings,
    history,
    leaks,
    nearest,
    outliers,
    profile,
    similarity,
    suspects,
    training_run,
    traits,
    trust,
)
from explorer.scores.applicability import why_not, why_not_compared
from explorer.scores.clusters import Clusters
from explorer.scores.findings import shortcuts
from explorer.scores.findings.evidence import Evidence
from explorer.scores.properties import item_properties
from explorer.scores.spaces import OpenLayer, OpenLayers
from explorer.sources.compared import pair_of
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
        self._describer: tuple[Samples, traits.Describer] | None = None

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
        return similarity.table(list(map(self.open, self._resolve(layers))), self.source.samples, progress)

    def suspects(self, layer: str | None = None, progress: Progress = silent) -> pd.DataFrame:
        return self._without_shortcuts(suspects.table(self.open(layer), self.source.samples, progress), progress)

    def suspects_over(self, run: Sequence["Study"], layer: str, progress: Progress = silent) -> pd.DataFrame:
        """`run` has a study at each of some checkpoints, in training order."""
        opened = [(each.source.checkpoint or "", each.open(layer), each.source.samples) for each in run]
        table = training_run.suspects_table(opened, self.source.samples, self.source.checkpoints, progress)
        return self._without_shortcuts(table, progress)

    def findings(self, layers: Sequence[str], progress: Progress = silent) -> pd.DataFrame:
        """`layers` are in running order."""
        evidence = Evidence(self.source, self._layers, self._resolve(layers), self.describer, progress)
        return findings.table(evidence, lambda: self.leaks(progress), lambda: self.suspects(evidence.default, progress))

    def describe(self, rows: RowNumbers) -> pd.DataFrame:
        return traits.table(self.describer, self.source.samples, rows)

    def named_clusters(self, layer: str, pool: Pool | None = None, progress: Progress = silent) -> Clusters:
        return clusters.find(self._layers.open(layer, pool), self.source.samples, self.describer, progress)

    def clusters(self, layer: str, progress: Progress = silent) -> pd.DataFrame:
        found = self.named_clusters(layer, None, progress).coarse
        return clusters.table(found, self.open(layer), self.source.samples, self.describer.wrong)

    @property
    def describer(self) -> traits.Describer:
        samples, made = self.source.samples, self._describer
        if made is None or made[0] is not samples:
            made = self._describer = samples, traits.Describer(samples, self._properties)
        return made[1]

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
        return outliers.table(self.open(layer), self.source.samples, progress)

    def duplicates(self, layer: str | None = None, progress: Progress = silent) -> pd.DataFrame:
        return duplicates.table(self.open(layer), self.source.samples, progress)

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
        if reason := why_not_compared(name, pair_of(self.source)):
            return reason
        return why_not(name, self.source.samples, len(self.source.checkpoints))

    def at(self, checkpoint: str, progress: Progress | None = None) -> "Study":
        """A new study of the same rows at another checkpoint. This may run a model, as `Source.at` does."""
        return Study(self.source.at(checkpoint, progress))

    def close(self) -> None:
        """Let go of the graphs, layouts and mapped files that are held open. The source stays usable."""
        self._layers.clear()

    @cached_property
    def _properties(self) -> dict[str, Coded | Measured]:
        return item_properties(self.source)

    def _without_shortcuts(self, table: pd.DataFrame, progress: Progress) -> pd.DataFrame:
        if self.why_not("leaks") or self.why_not("accuracy"):
            return table
        ready = self.source.captured()
        main = [layer.name for layer in self.source.layers if layer.main and layer.name in ready]
        evidence = Evidence(self.source, self._layers, main or [table.attrs["layer"]], self.describer, progress)
        return suspects.cleared(table, shortcuts.explained(shortcuts.search(evidence), len(evidence.counted)))

    def open(self, layer: str | None) -> OpenLayer:
        return self._layers.open(self.source.default_layer if layer is None else layer)

    def _resolve(self, layers: Sequence[str]) -> list[str]:
        names = [self.source.resolve(layer) for layer in ([layers] if isinstance(layers, str) else layers)]
        if not names:
            raise LayerError("no layers were given. Name at least one; session.layers lists them.")
        return list(dict.fromkeys(names))
