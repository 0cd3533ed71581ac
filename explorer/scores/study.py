"""The questions that can be asked of a source."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError, LayerError, ProjectionError
from explorer.base.progress import Progress, silent
from explorer.modules.layers import Pool
from explorer.projection import METRICS, Settings, Space
from explorer.scores import applicability, predictions, profile, rankings, similarity
from explorer.scores.analysis import distances, trust
from explorer.scores.memos import remember
from explorer.scores.spaces import OpenLayer, Spaces
from explorer.sources.source import Source
from explorer.store import Arrays

# A graph holds k neighbors for every row, which is too much to build for one long list.
_GRAPH_NEIGHBORS = 45


class Study:
    """Everything computed from a source: cached, thread-safe, and never running a model.

        source.capture(layers)
        Study(source).profile(layers)

    Every table has `attrs["note"]`: sentences for the user on what it leaves out, or "". The caller owns what it gets.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self._spaces = Spaces(source)

    def space(self, layer: str, pool: Pool | None = None) -> Space:
        """The layer's graphs and layouts. Only the latest few spaces stay in memory, so ask again for each use."""
        return self._spaces.open(layer, pool).space

    def neighbors(
        self, layer: str, row: int, k: int = 10, metric: str = "euclidean", pool: Pool | None = None
    ) -> NDArray[np.int64]:
        """The `k` rows nearest to `row`, or all the others if they are fewer: nearest first, itself left out."""
        count = len(self.source.samples.table)
        if not _is_whole(row) or not 0 <= row < count:
            raise DataError(f"there is no row {row!r}. Give one whole number from 0 to {count - 1}.")
        if not _is_whole(k) or k < 1:
            raise ProjectionError(f"k={k!r} is no number of neighbors. Give a whole number, 1 or more.")
        if metric not in METRICS:
            raise ProjectionError(f"there is no metric {metric!r} for neighbors. Use 'euclidean' or 'cosine'.")
        opened = self._spaces.open(layer, pool)
        finite = opened.space.finite
        if not finite[row]:
            raise ProjectionError(
                f"row {row} holds NaN or infinity in {opened.name!r}, so it has no neighbors. Try an earlier layer."
            )
        if k > _GRAPH_NEIGHBORS:
            return distances.nearest_to(opened.points, row, np.flatnonzero(finite), k, metric).astype(np.int64)
        nearest = opened.space.graph(int(k), metric).indices[row]
        return nearest[nearest >= 0].astype(np.int64)

    def trust(
        self, layer: str, settings: Settings, pool: Pool | None = None, progress: Progress = silent
    ) -> NDArray[np.float32]:
        """For each row, the share of its 15 true neighbors that are among its 15 nearest in the picture.

        It is NaN for a row that is not drawn, so the overall figure is `np.nanmean`.
        """
        if settings.metric not in METRICS:
            raise ProjectionError(
                f"trust cannot find true neighbors by the metric {settings.metric!r}. Use 'euclidean' or 'cosine'."
            )
        opened = self._spaces.open(layer, pool)
        coordinates = opened.space.layout(settings, progress).coordinates

        def compute() -> Arrays:
            k = trust.neighborhood_size(int(np.sum(opened.space.finite)))
            graph = opened.space.graph(k, settings.metric, progress)
            return {"trust": trust.trust(opened.points, coordinates, graph.indices, graph.distances, settings.metric)}

        return np.array(remember(opened.memo, "trust", (settings.metric, coordinates), compute)["trust"])

    def profile(self, layers: Sequence[str], progress: Progress = silent) -> pd.DataFrame:
        """Scores by layer, each layer cached alone. A score that does not apply is NaN, and the note says why.

        Columns: `knn_accuracy`, `probe_accuracy`, `intrinsic_dimension`, `dead_units` (a share), `features`, and the
        `rows` that were used. `attrs` has `sampled` (true past 10,000 rows), `rows` and `total_rows`.
        """
        return profile.profile(self._spaces, self.source.samples, self._resolve(layers), progress)

    def similarity(self, layers: Sequence[str], progress: Progress = silent) -> pd.DataFrame:
        """Linear CKA, layer by layer, from 0 to 1; NaN for a constant layer. `attrs` is as for `profile`."""
        return similarity.similarity(self.source, self._resolve(layers), progress)

    def suspects(self, layer: str | None = None, progress: Progress = silent) -> pd.DataFrame:
        """Every labelled, finite row, indexed by row, likeliest wrong label first.

        Columns: `score` (0 to 1; above 0.5 where another class has more support than the label), `label`,
        `suggested_label` (the best supported class, as a value like `label`) and `neighbor_agreement`; with
        predictions, `prediction` and `label_probability`; with class names, `label_name` and `suggested_name`.
        """
        samples = self.source.samples
        applicability.require("suspects", samples)
        return rankings.suspects(self._open(layer), samples, progress)

    def outliers(self, layer: str | None = None, progress: Progress = silent) -> pd.DataFrame:
        """Every finite row, indexed by row, the most isolated first.

        Columns: `score` (the distance over the median one), `distance` (the mean to the 10 nearest rows), and
        `label` and `label_name` where there are some.
        """
        return rankings.outliers(self._open(layer), self.source.samples, progress)

    def duplicates(self, layer: str | None = None, progress: Progress = silent) -> pd.DataFrame:
        """Pairs of neighbors, closest first, each listed once and indexed by its later row.

        Columns: `duplicate_of` (the earlier row), `distance`, `relative_distance` (over the median distance from a
        row to its nearest), and `label` and `other_label` where there are labels.
        """
        return rankings.duplicates(self._open(layer), self.source.samples, progress)

    def prediction_depth(self, layers: Sequence[str], progress: Progress = silent) -> NDArray[np.float32]:
        """For each row, the position in `layers` from which its neighbors always vote for the model's prediction.

        Give the layers in running order. The depth is `len(layers)` where even the last one disagrees, and NaN for a
        row that is not finite in all of them. A neighbor without a label votes for its own prediction.
        """
        samples = self.source.samples
        applicability.require("prediction_depth", samples)
        return predictions.prediction_depth(self._spaces, samples, self._resolve(layers), progress)

    def confusion(self) -> pd.DataFrame:
        """Counts, with a row a label and a column a prediction: square, over the class values that occur as either."""
        samples = self.source.samples
        applicability.require("confusion", samples)
        return predictions.confusion(samples)

    def why_not(self, name: str) -> str | None:
        """Why the method or profile column of this name does not apply, as sentences for the user; else None."""
        return applicability.why_not(name, self.source.samples)

    def at(self, checkpoint: str, progress: Progress | None = None) -> Study:
        """A new study of the same rows at another checkpoint. This may run a model, as `Source.at` does."""
        return Study(self.source.at(checkpoint, progress))

    def close(self) -> None:
        """Let go of the graphs, layouts and mapped files that are held open. The source stays usable."""
        self._spaces.clear()

    def _open(self, layer: str | None) -> OpenLayer:
        return self._spaces.open(self.source.default_layer if layer is None else layer)

    def _resolve(self, layers: Sequence[str]) -> list[str]:
        names = [self.source.resolve(layer) for layer in ([layers] if isinstance(layers, str) else layers)]
        if not names:
            raise LayerError("no layers were given. Name at least one; session.layers lists them.")
        return list(dict.fromkeys(names))


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
