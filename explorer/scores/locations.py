"""Where new inputs lie in a layer, as a table."""

from typing import Any

import numpy as np
import pandas as pd

from explorer.base.errors import DataError
from explorer.base.wording import some
from explorer.data.labels import as_array
from explorer.data.new_inputs import InputResults
from explorer.projection import Settings, Space
from explorer.scores.tables import noted


def given(vectors: Any, layer: str) -> InputResults:
    """For activations that were computed elsewhere."""
    rows = np.atleast_2d(as_array(vectors))
    if rows.ndim != 2 or rows.dtype.kind not in "biuf" or not rows.size:
        raise DataError(f"vectors= is {rows.dtype}{list(rows.shape)}. Give numbers, as (inputs, features).")
    predictions = pd.DataFrame(index=pd.RangeIndex(len(rows), name="input"))
    return InputResults({layer: rows.astype(np.float32)}, predictions, None, ())


def table(space: Space, layer: str, settings: Settings, results: InputResults) -> pd.DataFrame:
    placed = space.place(results.rows[layer], settings)
    places = pd.DataFrame(placed.coordinates, results.predictions.index, list("xyz"[: settings.n_components]))
    neighbors = [rows[rows >= 0].tolist() for rows in placed.neighbors]
    frame = places.join(results.predictions).assign(neighbors=neighbors, distance=placed.distance, far=placed.far)
    lost = np.isnan(placed.distance)
    remarks = {
        f"Far from every row in {layer!r}, so the place on the map says little": placed.far & ~lost,
        f"Not placed, for NaN or infinity in {layer!r}": lost,
    }
    notes = [
        f"{remark}: input{'s' * int(which.sum() > 1)} {some(np.flatnonzero(which))}."
        for remark, which in remarks.items()
        if which.any()
    ]
    return noted(frame, [*results.notes, *notes], layer=layer)
