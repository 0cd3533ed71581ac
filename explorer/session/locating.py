"""Placing inputs that are not in the data."""

from __future__ import annotations

from typing import Any

import pandas as pd

from explorer.base.errors import DataError
from explorer.modules.layers import Pool
from explorer.projection import Settings
from explorer.scores import locations
from explorer.session.core import SessionCore


class Locating(SessionCore):
    def locate(
        self,
        inputs: Any = None,
        layer: str | None = None,
        method: str = "umap",
        *,
        vectors: Any = None,
        pool: Pool | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Run the model on inputs that are not in the data, and place them on a layer's map, which does not move.

            found = session.locate(["seven.png", "cat.jpg"])
            session.samples.loc[found.neighbors[0]]

        Args:
            inputs: One or a list of PIL images, paths of pictures or texts, which go through the data set's own
                preprocessing. Or what the data holds: a tensor or an array (one item or a batch), a dict of them, a
                Dataset or a DataLoader.
            layer: A name from `session.layers`, or the end of one. By default, the layer that the view opens at.
            method: "pca", "umap" or "tsne".
            vectors: In place of `inputs`, their (inputs, features) activations in the layer. They need no model.
            pool: Another pooling than the session's.
            **options: Those of `project`, which name the map.

        Returns:
            A table by input. `x`, `y` (and `z`) are in the coordinates of `project`. `prediction`, `prediction_name`
            and `confidence` are as in `samples`. `neighbors` lists the 15 nearest rows in the layer, nearest first.
            `distance` is the mean distance to them, where 1 is usual for the data's own rows, and `far` says that it
            is more than for 99% of those. UMAP and t-SNE draw even a far input among its nearest rows.
            `attrs["note"]` says what was assumed about the inputs.
        """
        if (inputs is None) == (vectors is None):
            raise DataError("locate takes either the new inputs, or their activations as vectors=. Pass one of them.")
        settings = Settings.parse(method, **options)
        name = self._default_or(layer, pool)
        results = locations.given(vectors, name) if inputs is None else self._source.run(inputs, [name], pool)
        return locations.table(self._study.space(name, pool), name, settings, results)
