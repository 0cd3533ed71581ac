"""The source behind `Session(model, {"train": ..., "val": ...})`: a live source for each split, read as one."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from explorer.base.errors import LayerError
from explorer.base.hashing import digest
from explorer.base.notes import Note
from explorer.base.progress import Progress
from explorer.data.class_order import ClassOrder
from explorer.data.new_inputs import InputResults
from explorer.data.splits import join_samples
from explorer.modules.layers import Pool, find_checkpoint
from explorer.recording.split_captures import (
    all_thumbnails,
    in_split,
    pooled_differently,
    split_notes,
    stack_rows,
    stack_thumbnails,
)
from explorer.sources.live import LiveSource
from explorer.store import Cache, CacheMemo, Record, Staging

_Stacker = Callable[[Staging, str, Sequence[NDArray[Any]]], None]


class SplitSource:
    """See `Source`. Each split is cached on its own, so adding one captures only that. `asked` says that the user
    named the main layers, so that none may be dropped."""

    def __init__(self, parts: Mapping[str, LiveSource], cache: Cache, *, asked: bool) -> None:
        self.parts, self._cache, self._asked = parts, cache, asked
        self._records: dict[str, Record] = {}
        self._lock = threading.Lock()
        first = self._first = next(iter(parts.values()))
        self.title, self.pool, self.pools, self.load_report = first.title, first.pool, first.pools, first.load_report
        self.checkpoints, self.checkpoint = first.checkpoints, first.checkpoint
        self.checkpoint_path, self.input_kind, self.weights = first.checkpoint_path, first.input_kind, first.weights
        self.resolve, self.select, self.summary = first.resolve, first.select, first.summary

        main, errors = [], []
        for name in (layer.name for layer in first.layers if layer.main):
            try:
                self.capture([name])
                main.append(name)
            except LayerError as error:
                errors.append(error)
        if errors and (asked or not main):
            raise errors[0]
        shared = set.intersection(*({layer.name for layer in part.layers} for part in parts.values()))
        self.layers = [dataclasses.replace(one, main=one.name in main) for one in first.layers if one.name in shared]
        self.default_layer = first.default_layer if first.default_layer in main else main[-1]

        token = [part.token for part in parts.values()]
        self.samples = join_samples(
            {name: part.annotated_rows for name, part in parts.items()},
            lambda arrays: self._joined(("outputs", token), arrays).array("rows"),
        )
        pictures = all_thumbnails({name: part.thumbnails for name, part in parts.items()})
        self.thumbnails = (
            self._joined(("thumbnails", token), pictures, stack_thumbnails).array("rows") if pictures else None
        )

    @property
    def notes(self) -> list[Note]:
        return split_notes({name: part.notes for name, part in self.parts.items()})

    def images(self, rows: Sequence[int]) -> Iterator[Image.Image | None]:
        start = 0
        for part in self.parts.values():
            size = len(part.samples.table)
            if own := [row - start for row in rows if start <= row < start + size]:
                yield from part.images(own)
            start += size

    def captured(self, pool: Pool | None = None) -> list[str]:
        ready = set.intersection(*(set(part.captured(pool)) for part in self.parts.values()))
        return [name for name in self._first.captured(pool) if name in ready and not self._mismatch(name, pool)]

    def capture(self, layers: Sequence[str], pool: Pool | None = None, progress: Progress | None = None) -> None:
        names = [self.resolve(name) for name in layers]
        for split, part in self.parts.items():
            with in_split(split):
                part.capture(names, pool, progress)
        for name in names:
            if error := self._mismatch(name, pool):
                raise error

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        return self._layer(layer, pool).array("rows")

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo:
        return CacheMemo(self._cache, self._layer(layer, pool).digest("rows"))

    def at(self, checkpoint: str, progress: Progress | None = None) -> "SplitSource":
        if find_checkpoint(checkpoint, self.checkpoints) == self.checkpoint:
            return self
        parts = {}
        for split, part in self.parts.items():
            with in_split(split):
                parts[split] = part.at(checkpoint, progress)
        return SplitSource(parts, self._cache, asked=self._asked)

    def run(
        self, inputs: Any, layers: Sequence[str], pool: Pool | None = None, also: Sequence[str] = ()
    ) -> InputResults:
        """With the preprocessing of the first split that has no random augmentation."""
        part = next((part for part in self.parts.values() if not part.augmented), self._first)
        return part.run(inputs, layers, pool, also, (self.samples, self.class_order))

    @property
    def class_order(self) -> ClassOrder:
        """That of the split with the most classes."""
        return max(self.parts.values(), key=lambda part: len(part.annotated_rows[1].found_names or ())).class_order

    def _mismatch(self, name: str, pool: Pool | None) -> LayerError | None:
        layers = {split: part.layers for split, part in self.parts.items()}
        widths = {split: part.activations(name, pool).shape[1] for split, part in self.parts.items()}
        return pooled_differently(name, self.pool if pool is None else pool, layers, widths)

    def _layer(self, layer: str, pool: Pool | None) -> Record:
        name = self.resolve(layer)
        if error := self._mismatch(name, pool):
            raise error
        digests = [part.memo(name, pool).digest for part in self.parts.values()]
        return self._joined(digests, [part.activations(name, pool) for part in self.parts.values()])

    def _joined(self, identity: object, arrays: Sequence[NDArray[Any]], stack: _Stacker = stack_rows) -> Record:
        """A cached file of the arrays end to end, so that memory does not grow with the rows."""
        key = digest("splits", identity)
        with self._lock:
            if (record := self._cache.with_rows(key, self._records.get(key))) is None:
                size = sum(array.nbytes for array in arrays)
                self._cache.reserve(size, "joining the splits", "Pass limit= for fewer rows")
                with self._cache.staging() as staging:
                    stack(staging, "rows", arrays)
                    record = self._cache.publish(staging, key, {}, {"rows": "rows"})
            self._records[key] = record
        return record
