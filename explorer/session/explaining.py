"""Why the model reads a row as it does."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from explorer.base.errors import DataError
from explorer.base.progress import shown
from explorer.data.row_choice import checked_rows
from explorer.explaining.explanation import Explanation
from explorer.modules.selectors import Selectors
from explorer.scores import history, responses
from explorer.scores.applicability import require
from explorer.scores.training_run import spread_note
from explorer.session.core import Checkpoints, SessionCore
from explorer.sources.channel_rows import require_channels, unit_values
from explorer.sources.row_maps import STEPS, Question, heat_maps, mean_heat_map


class Explaining(SessionCore):
    def explain(
        self,
        row: Any,
        *,
        target: Any = None,
        like: int | None = None,
        layer: str | None = None,
        method: str = "auto",
        steps: int = STEPS,
    ) -> Explanation:
        """Make a heat map of the pixels, words or features that led the model to its prediction.

            session.explain(7)                       # shows itself
            session.explain(7, target="cat").values  # (height, width)

        Args:
            row: A row number. Or several rows, a mask or a table by row, for their mean against that of the others.
            target: The class to explain, by its value or its name, or else an output's number. By default, the row's
                prediction. Without one, the map shows what sets the row apart in the default layer.
            like: Another row. The map then shows what makes the two alike in `layer`, and needs no head.
            layer: Gives that layer's own map, by Grad-CAM. With `like`, the layer to compare in: by default, the one
                before the head.
            method: "integrated_gradients" or "occlusion". "auto" is Grad-CAM at the last feature map for a picture of
                more than 64 pixels a side, and otherwise the first, or the second if the model gives no gradient.
            steps: How many points the integral has.

        Returns:
            An object with `values`: (height, width), or one for each of its `tokens`, or one for each feature. Above 0
            speaks for the target. It also has `picture`, `overlay()`, `method`, `target`, `rows` and `note`, and for
            several rows `rest`, which is the same for the others.
        """
        samples = self._source.samples
        rows, others = checked_rows(row, samples), checked_rows(like, samples)
        if not rows or len(others) != (like is not None):
            raise DataError(
                f"explain takes at least one row, and like= exactly one, from 0 to {len(samples.table) - 1}."
            )
        question = Question(target, others[0] if others else None, layer, method, steps)
        if isinstance(row, Integral) or getattr(row, "ndim", None) == 0:
            return heat_maps(self._source, rows, question)[0]
        with shown("Making heat maps") as progress:
            among = np.flatnonzero(~self._source.samples.excluded)
            return mean_heat_map(np.array(rows), among, lambda some: heat_maps(self._source, some, question, progress))

    def top_rows(self, layer: str, unit: int, k: int = 9) -> pd.DataFrame:
        """Find the rows that a unit responds to most.

            session.top_rows("global_pool", 7)

        Args:
            layer: A name from `session.layers`, or the end of one.
            unit: Its number. In a feature map a unit is a channel, and its value is the mean over the positions.
            k: How many rows.

        Returns:
            A table by row, the highest `activation` first, with each row's label, prediction and item.
        """
        name = self._source.resolve(layer)
        self._capture([name], require_channels(self._source, name))
        return responses.top_rows(unit_values(self._source, name), self._source.samples, name, unit, k)

    def history(self, row: int, *, layers: Selectors | None = None, checkpoints: Checkpoints = True) -> pd.DataFrame:
        """See in which layer and at which checkpoint a row went wrong.

            session.history(7)  # shows itself, with the model's prediction as a last line

        Args:
            row: A row number.
            layers: Names, patterns or module types. By default, the main layers.
            checkpoints: Names. By default all, or an even sample of 12. Each takes a pass the first time.

        Returns:
            A table of layers by checkpoints, with the class that the row's 10 nearest rows vote for there.
            `attrs["prediction"]` has the model's own class by checkpoint.
        """
        samples, row = self._source.samples, self._one_row(row, "history")
        require("history", samples)
        names = self._in_running_order(self._main_or(layers))
        run = self._run(checkpoints, names)
        found = {study.source.checkpoint or "(model)": study.votes(names, row)[:, 0] for study in run}
        return history.table(found, names, samples, row, spread_note(run, self._source.checkpoints))
