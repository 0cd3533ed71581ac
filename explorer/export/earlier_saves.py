"""Telling which checkpoints of an earlier save belong to the run that is being saved."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import ExplorerError
from explorer.base.training_order import counters
from explorer.modules.layers import POOLS
from explorer.sources.saved import SavedSource
from explorer.sources.source import Source
from explorer.store import Damaged
from explorer.store.session_format import Origin

_COMPARED_ROWS = 256
_SAME = 1e-4
"""How far rows of the same weights may differ, as a share of the largest value, with another batch size or kernel."""
_DIFFERENT = 5e-2
"""Beyond what another device or precision explains."""


@dataclass(frozen=True)
class Earlier:
    """A checkpoint that was saved before, and that the new save lacks."""

    name: str
    origin: Origin | None
    same_rows: bool
    """Its items and labels are those of the new save."""
    same_setup: bool
    """So are its inputs and its model's layers, as far as a saved session shows them."""


def trained_before(first: str, second: str) -> bool:
    """Whether the names show it."""
    return [] < counters(first) < counters(second)


def split_by_run(
    earlier: Sequence[Earlier], order: Sequence[str], matches: Mapping[str, bool | None], origins: Mapping[str, Origin]
) -> tuple[list[str], list[str]]:
    """The earlier checkpoints that are of this run and rows, and those that may be. The rest are another run's.

    `order` is the earlier save's. `matches` says, for the names in both saves, whether the weights are the same.
    `origins` are the new save's.
    """
    matched = [order.index(name) for name, match in matches.items() if match]
    # Other weights under "last" or "best" are to be expected within one run.
    diverged = any(match is False and counters(name) for name, match in matches.items())
    run_folders = {origin.run_folder(name) for name, origin in origins.items()}
    all_on_disk = all(one.origin is not None and one.origin.is_unchanged() for one in earlier)
    if all_on_disk and not matched:
        return [], []
    kept, doubtful = [], []
    for one in earlier:
        here = one.origin.run_folder(one.name) in run_folders if one.origin and origins else None
        if matched:
            # Two runs may share their first checkpoints, but not a later one.
            belongs = order.index(one.name) < max(matched) or (not diverged and here is not False)
        else:
            continued = not any(trained_before(name, one.name) for name in origins)
            belongs = bool(here) and one.same_setup and continued and not diverged
        if belongs and one.same_rows:
            kept.append(one.name)
        elif matched or here or (one.same_setup and not diverged):
            doubtful.append(one.name)
    return kept, doubtful


def interleave(old: Sequence[str], new: Sequence[str], precedes: Callable[[str, str], bool]) -> list[str]:
    """All names, keeping each list's order. Where that leaves it open, the old go first unless `precedes(new, old)`."""
    merged, waiting = [], list(old)
    for name in new:
        if name in waiting:
            count = waiting.index(name)
        else:
            count = next(
                (at for at, other in enumerate(waiting) if other in new or precedes(name, other)), len(waiting)
            )
        merged += [*(other for other in waiting[:count] if other not in new), name]
        waiting = [other for other in waiting[count:] if other != name]
    return merged + waiting


def ready_arrays(source: Source) -> list[tuple[str, str]]:
    """The (layer, pooling) pairs that a source has ready, those of its own pooling first."""
    others = [(layer, pool) for pool in source.pools if pool != source.pool for layer in source.captured(pool)]
    return [*((layer, source.pool) for layer in source.captured()), *others]


def rows_of(source: Source, layer: str, pool: str) -> NDArray[np.float32]:
    return source.activations(layer, None if pool == source.pool else pool)


def same_weights(source: Source, old: SavedSource) -> bool | None:
    """Judged by the rows and predictions that both have. None if those do not settle it."""
    ours, theirs = source.samples.table, old.samples.table
    if source.title != old.title or not source.samples.items.equals(old.samples.items):
        return None
    if not set(ready_arrays(source)) & set(ready_arrays(old)):
        with contextlib.suppress(ExplorerError):
            source.capture([old.default_layer], None if old.pool == source.pool else old.pool)
    gaps = []
    for layer, pool in set(ready_arrays(source)) & set(ready_arrays(old)):
        with contextlib.suppress(Damaged):
            gap = _gap(rows_of(source, layer, pool), rows_of(old, layer, pool))
            # All pooling functions have one name, so a gap between their rows may be theirs.
            gaps.append(gap if pool in POOLS else min(gap, _DIFFERENT))
    if gaps and "confidence" in ours and "confidence" in theirs and source.samples.task == old.samples.task:
        gaps.append(_gap(ours["confidence"].to_numpy(float), theirs["confidence"].to_numpy(float)))
    if not gaps or _SAME < max(gaps) <= _DIFFERENT:
        return None
    return max(gaps) <= _SAME


def _gap(first: NDArray[Any], second: NDArray[Any]) -> float:
    """The largest difference in a sample of the rows, as a share of the largest value."""
    if first.shape != second.shape:
        return np.inf
    step = max(1, len(first) // _COMPARED_ROWS)
    first, second = (np.nan_to_num(rows[::step]).astype(np.float64) for rows in (first, second))
    return float(np.abs(first - second).max(initial=0) / (np.abs(first).max(initial=0) or 1))


def same_setup(source: Source, old: SavedSource) -> bool:
    layers = {layer.name: (layer.type, layer.shape) for layer in source.layers}
    kinds = ((layers.get(one.name, (one.type, one.shape)), (one.type, one.shape)) for one in old.layers)
    if source.title != old.title or any(ours != theirs for ours, theirs in kinds):
        return False
    if not source.samples.table.filter(["text"]).equals(old.samples.table.filter(["text"])):
        return False
    with contextlib.suppress(Damaged):
        if (ours := source.thumbnails) is not None and (theirs := old.thumbnails) is not None:
            return _gap(ours, theirs) <= _DIFFERENT
    return True
