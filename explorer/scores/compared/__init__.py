"""The scores of a comparison: a thin method for each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from explorer.base.progress import Progress, silent
from explorer.projection.rows import Floats
from explorer.scores import similarity
from explorer.scores.compared import changed_rows, paired_accuracy
from explorer.scores.spaces import stage
from explorer.scores.study import Study
from explorer.scores.tables import noted
from explorer.sources.compared import Pair


class PairStudy:
    """As a `Study`, it never runs a model: the layers must be captured. A pair of layers has one of each model."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.studies = pair, [Study(side) for side in pair.sides]
        self._samples = pair.sides[0].samples

    def neighbors_lost(self, layers: Sequence[str], progress: Progress = silent) -> Floats:
        excluded = self._samples.excluded
        graphs = [
            study.open(layer).graph_without(excluded, changed_rows.NEIGHBORS, stage(progress, layer, side, 2)).indices
            for side, (study, layer) in enumerate(zip(self.studies, layers, strict=True))
        ]
        return changed_rows.neighbors_lost(*graphs)

    def changes_without_note(self, layers: Sequence[str], progress: Progress = silent) -> pd.DataFrame:
        """The note takes the accuracies and a search for what the broken rows share."""
        return changed_rows.table(self.pair, self.neighbors_lost(layers, progress))

    def changes(self, layers: Sequence[str], progress: Progress = silent) -> pd.DataFrame:
        frame = self.changes_without_note(layers, progress)
        where = f"Neighbors are the {changed_rows.NEIGHBORS} nearest in {' and in '.join(dict.fromkeys(layers))}."
        return noted(frame, [self.summary(), self._shared(), where, *(note.text for note in self.pair.notes)])

    def summary(self) -> str:
        counts = changed_rows.counts(self.pair)
        return counts if paired_accuracy.why_not(self.pair) else f"{counts} {paired_accuracy.sentence(self.accuracy())}"

    def accuracy(self) -> pd.DataFrame:
        return paired_accuracy.table(self.pair)

    def describe(self, change: str) -> pd.DataFrame:
        return changed_rows.traits(self.pair, self.studies[0].describer, change)

    def similarity(
        self, layers: Sequence[Sequence[str]], progress: Progress = silent, *, debiased: bool = False
    ) -> pd.DataFrame:
        opened = [study.open(name) for study, own in zip(self.studies, layers, strict=True) for name in own]
        whole, count = similarity.table(opened, self._samples, progress, debiased=debiased), len(layers[0])
        return whole.iloc[:count, count:].rename_axis(index=self.pair.names[0], columns=self.pair.names[1])

    def _shared(self) -> str | None:
        if self.pair.change is None or not np.any(self.pair.change == "broken"):
            return None
        found = self.describe("broken")["description"][:3]
        return f"The broken rows share: {'; '.join(found)}." if len(found) else None
