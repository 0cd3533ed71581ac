"""The table of CKA between layers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from explorer.base.progress import Progress
from explorer.scores.analysis.blocks import finite_rows
from explorer.scores.analysis.similarity import linear_cka
from explorer.scores.memos import remember
from explorer.scores.notes import about, noted, sample_note
from explorer.scores.spaces import sample
from explorer.sources.source import Source
from explorer.store import Arrays


def similarity(source: Source, layers: Sequence[str], progress: Progress) -> pd.DataFrame:
    points = [source.activations(layer) for layer in layers]
    memos = [source.memo(layer) for layer in layers]
    total = len(source.samples.table)
    rows = sample(np.arange(total))

    def compute() -> Arrays:
        finite = [finite_rows(layer, rows) for layer in points]
        return {"cka": linear_cka(points, rows, finite, progress), "rows": np.sum(finite, axis=1)}

    found = remember(memos[0], "similarity", (rows, *(memo.digest for memo in memos)), compute)
    wide = [layer.shape[1] > len(rows) for layer in points]
    notes = [
        sample_note(len(rows), total),
        about(layers, found["rows"] < len(rows), "rows with NaN or infinity are left out."),
        about(layers, np.isnan(np.diag(found["cka"])), "no two rows differ, so there is nothing to compare."),
        about(layers, wide, "features outnumber rows, which makes unrelated layers look alike."),
    ]
    frame = pd.DataFrame(np.array(found["cka"]), pd.Index(layers, name="layer"), list(layers))
    return noted(frame, notes, rows=len(rows), total_rows=total, sampled=len(rows) < total)
