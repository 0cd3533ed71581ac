"""The groups of rows that may be slices: by metadata, by plain properties, and by where they lie in each layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from explorer.data.column_types import Coded
from explorer.projection.rows import RowNumbers
from explorer.scores.findings.evidence import Evidence, Reduced
from explorer.scores.memos import remember
from explorer.scores.spaces import sample
from explorer.scores.votes import Codes
from explorer.store import Arrays

LEAST_ROWS = 10
_CLUSTER_COUNTS = (3, 6, 12, 24, 48)
_FITTED_ROWS = 4000
_TAILS = (0.03, 0.06, 0.12, 0.25)
_NEIGHBORS = 20
_NOVEL = (0.8, 0.9)


@dataclass(frozen=True)
class Partition:
    """Groups of the judged rows, numbered from 0. -1 is in none."""

    codes: Codes
    layer: str | None = None
    column: str | None = None
    given: bool = False
    """Whether the user's own metadata or splits make the groups."""


def partitions_of(evidence: Evidence, rows: RowNumbers) -> Iterator[Partition]:
    """None of them knows the labels or the errors."""
    describer = evidence.describer
    for name, column in describer.columns.items():
        if name in (describer.class_column, "loss"):
            continue
        given = name not in describer.properties
        if isinstance(column, Coded):
            yield Partition(column.codes[rows] + 1, None, name, given)
        elif np.isfinite(values := column.values[rows]).any():
            known = values[np.isfinite(values)]
            for low, high in (np.quantile(known, [tail, 1 - tail]) for tail in _TAILS):
                yield Partition(
                    np.select([values <= low, values >= high], [0, 1], -1).astype(np.int32), None, name, given
                )
            fifths = np.searchsorted(np.quantile(known, [0.2, 0.4, 0.6, 0.8]), values)
            yield Partition(np.where(np.isfinite(values), fifths, -1).astype(np.int32), None, name, given)
    for place, layer in enumerate(layers := evidence.hidden):
        evidence.progress(f"Grouping {layer.name}", place / len(layers))
        found = remember(layer.memo, "groups", (rows,), partial(_cluster, layer, rows))
        yield from (Partition(codes.astype(np.int32), layer.name) for codes in found.values())
        if evidence.trained.any() and not evidence.trained[rows].any():
            trained = np.flatnonzero(evidence.trained)
            shares = remember(layer.memo, "novelty", (rows, trained), partial(_novelty, layer, rows, trained))["shares"]
            yield from (Partition(np.where(shares >= least, 0, -1).astype(np.int32), layer.name) for least in _NOVEL)


def _cluster(layer: Reduced, rows: RowNumbers) -> Arrays:
    from sklearn.cluster import KMeans

    fitted, found = layer.points[sample(rows[layer.finite[rows]], _FITTED_ROWS)], {}
    distinct = len(np.unique(fitted[:, 0]))
    for count in (count for count in _CLUSTER_COUNTS if count <= min(distinct, len(fitted) / LEAST_ROWS)):
        means = KMeans(count, n_init=1, max_iter=20, random_state=0).fit(fitted)
        found[f"{count:02}"] = np.where(layer.finite[rows], means.predict(layer.points[rows]), -1).astype(np.int8)
    return found


def _novelty(layer: Reduced, rows: RowNumbers, trained: RowNumbers) -> Arrays:
    """The share of each row's neighbors that are not training rows, among equally many of both kinds."""
    from sklearn.neighbors import NearestNeighbors

    each = min(len(rows), len(trained), _FITTED_ROWS // 2)
    # Half way to equal variances, since what is new often lies along a weak direction.
    points = layer.points / np.sqrt(layer.points.std(axis=0) + 1e-9)
    both = points[np.concatenate([sample(rows, each), sample(trained, each)])]
    near = NearestNeighbors(n_neighbors=min(_NEIGHBORS + 1, len(both)), algorithm="brute").fit(both)
    return {
        "shares": (near.kneighbors(points[rows], return_distance=False)[:, 1:] < each).mean(axis=1, dtype=np.float32)
    }
