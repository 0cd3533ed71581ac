"""The scores that a session offers."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import CheckpointError, LayerError
from explorer.base.progress import shown
from explorer.data.row_choice import checked_rows
from explorer.modules.layers import INPUT, Pool
from explorer.modules.selectors import Selectors
from explorer.projection import Settings
from explorer.scores.applicability import require
from explorer.scores.leaks import reads_input_layer
from explorer.session.core import Checkpoints, SessionCore


class Scoring(SessionCore):
    def trust(
        self, layer: str, method: str = "umap", *, pool: Pool | None = None, **options: Any
    ) -> NDArray[np.float32]:
        """Measure how well a picture keeps each row's neighbors.

            session.trust("global_pool", "tsne", perplexity=10).mean()

        Args:
            layer: A name from `session.layers`, or the end of one.
            method: "pca", "umap" or "tsne".
            pool: Another pooling than the session's.
            **options: `project`'s, such as `n_components`, `n_neighbors` and `perplexity`.

        Returns:
            For each row, the share of its 15 nearest in the layer that are also its 15 nearest in the picture.
        """
        settings = Settings.parse(method, **options)
        return self._study.trust(self._capture([layer], pool)[0], settings, pool)

    def profile(self, layers: Selectors | None = None) -> pd.DataFrame:
        """Score each layer, to see where the classes come apart.

            session.profile()["knn_accuracy"].idxmax()

        Args:
            layers: Names, patterns or module types. By default, the main layers.

        Returns:
            A table by layer of `knn_accuracy`, `probe_accuracy` (a linear probe's), `intrinsic_dimension`, `dead_units`
            (the share of features that never vary), and the `features` and `rows` that were used.
        """
        names = self._main_or(layers)
        with shown("Scoring the layers") as progress:
            return self._study.profile(names, progress)

    def similarity(self, layers: Selectors | None = None) -> pd.DataFrame:
        """Compare the layers with each other, to see which do the same thing.

            session.similarity().round(2)

        Args:
            layers: Names, patterns or module types. By default, the main layers.

        Returns:
            A square table of linear CKA, which is 1 for layers that differ only by rotation, scale and offset.
        """
        names = self._main_or(layers)
        with shown("Comparing the layers") as progress:
            return self._study.similarity(names, progress)

    def suspects(self, layer: str | None = None, *, checkpoints: Checkpoints | None = None) -> pd.DataFrame:
        """Rank the rows by how likely their label is to be wrong.

            session.suspects().head(20)

        Args:
            layer: The layer to look in. By default, the one before the head.
            checkpoints: True to judge by the whole run (an even sample of 12 of a long one), or some names. That also
                finds the wrong labels that the model has learned by heart, and adds `learned_at` and `times_forgotten`.

        Returns:
            A table by row of `score` (above 0.5, another class has more support), `label`, `suggested_label` and
            `neighbor_agreement`. With class names it has `label_name` and `suggested_name`, and with predictions
            `prediction` and `label_probability`. `item` and `path` say where the row is in the data set.
        """
        name = self._default_or(layer)
        if checkpoints is None or checkpoints is False:
            return self._study.suspects(name)
        require("suspects", self._source.samples)
        if checkpoints is True and (reason := self._study.why_not("run_suspects")):
            raise CheckpointError(reason)
        run = self._run(checkpoints, [name])
        with shown("Asking the neighbors") as progress:
            return self._study.suspects_over(run, name, progress)

    def outliers(self, layer: str | None = None) -> pd.DataFrame:
        """Rank the rows, the most isolated first.

            session.outliers().head(20)

        Args:
            layer: The layer to look in. By default, the one before the head.

        Returns:
            A table by row of `distance`, the mean distance to its 10 nearest, and `score`, that over the median.
            `item` and `path` say where the row is in the data set.
        """
        return self._study.outliers(self._default_or(layer))

    def duplicates(self, layer: str | None = None) -> pd.DataFrame:
        """Find rows that are copies of earlier ones, the closest pair first.

            session.duplicates("(input)").query("relative_distance < 0.01")

        Args:
            layer: The layer to look in. By default, the one before the head.

        Returns:
            A table by the later row of `duplicate_of`, `distance`, `relative_distance` (over the median distance from a
            row to its nearest), and with labels `label` and `other_label`. `item` and `path` say where the row is in
            the data set, and `other_item` and `other_path` where the earlier one is.
        """
        return self._study.duplicates(self._default_or(layer))

    def leaks(self) -> pd.DataFrame:
        """Find items of a later split that are copies of earlier ones, the surest first.

            session.exclude(session.leaks().query("sure"))

        A picture may be noised, recompressed, resized or shifted by a few pixels, and a text may differ a little.

        Returns:
            A table by the later split's row of `copy_of` (the earlier row), `score` (1 for an exact copy) and `sure`,
            and both rows' `label`, `split`, `item` and `path`. Its note gives each later split's accuracy with and
            without the sure ones, and `attrs["accuracy"]` has those numbers.
        """
        require("leaks", self._source.samples)
        self._capture_inputs()
        with shown("Looking for leaks") as progress:
            return self._study.leaks(progress)

    def confusion(self, *, names: bool = False, split: str | None = None) -> pd.DataFrame:
        """Count how often each label gets each prediction.

            session.confusion().loc[4, 9]  # labelled 4, predicted 9

        Args:
            names: Whether to head the rows and columns with the class names, and not with the labels' values.
            split: Count the rows of this split alone.

        Returns:
            A square table of counts, with a row for each label and a column for each prediction.
        """
        return self._study.confusion(names, split)

    def accuracy(self) -> pd.DataFrame:
        """Measure the share of right predictions, by class and split.

            session.accuracy().eval("train - val").sort_values()

        Returns:
            A table with a row for each class's name and a last row `(all)`. It has a column for each split, or without
            splits the one column `accuracy`. A class that a split lacks has NaN.
        """
        return self._study.accuracy()

    def prediction_depth(self, layers: Selectors | None = None) -> NDArray[np.float32]:
        """Find how deep in the model each row is decided. Deep rows are the hard ones.

            hardest = (-session.prediction_depth()).argsort()[:10]

        Args:
            layers: Names, patterns or module types. By default, the main layers.

        Returns:
            For each row, the position of the first layer from which its 10 nearest always vote for the prediction.
        """
        return self._study.prediction_depth(self._in_running_order(self._main_or(layers)))

    def findings(self) -> pd.DataFrame:
        """List what deserves a look, the weightiest first: at most eight, and perhaps none.

            found = session.findings()
            session.view(found.layer[0]).selection = found.rows[0]

        Returns:
            A table of `kind` ("slice", "shortcut", "leak", "labels" or "confound"), a `description` with its numbers,
            the `next_step`, the `layer` where it shows best, its `rows`, a few `examples` among them, its `weight` in
            rows, and the `evidence` as a dict.
        """
        names = self._in_running_order(self._main_or(None))
        if not self._study.why_not("leaks"):
            self._capture_inputs()
        with shown("Looking for findings") as progress:
            return self._study.findings(names, progress)

    def describe(self, rows: Any) -> pd.DataFrame:
        """Say what sets some rows apart from the rest.

            session.describe(session.samples["loss"] > 2)

        Args:
            rows: Row numbers, a mask or a table by row.

        Returns:
            A table of the differences that are too large to be chance, the largest `effect` first: in class, split,
            error rate, metadata, the pictures' brightness, contrast, sharpness, size and color, and the texts' length
            and words. Each has a `description`, its `property` and `value`, and the share or the mean among `these`
            rows and the `rest`. The effect is Cohen's h for shares and his d for means, so 0.8 is large.
        """
        return self._study.describe(np.array(checked_rows(rows, self._source.samples), np.intp))

    def clusters(self, layer: str | None = None) -> pd.DataFrame:
        """Find the groups on a layer's map, and name each by what sets it apart.

            session.clusters().sort_values("accuracy")

        Args:
            layer: The layer to look in. By default, the one before the head.

        Returns:
            A table by cluster, the largest first, of `name`, `size`, `accuracy` and a list of its `rows`.
        """
        name = self._default_or(layer)
        with shown("Finding clusters") as progress:
            return self._study.clusters(name, progress)

    def _capture_inputs(self) -> None:
        if reads_input_layer(self._source):
            with contextlib.suppress(LayerError):  # A saved session may lack it, which the search for leaks explains.
                self._capture([INPUT])
