"""The source behind `Session(model, data)`: it captures layers when they are asked for, through the cache."""

import contextlib
import dataclasses
import functools
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from explorer.data.feed import Feed
from explorer.data.seeding import seeded
from explorer.errors import DataError, LayerError
from explorer.hashing import Hashed, digest, steady_digest
from explorer.naming import find_checkpoint
from explorer.progress import Progress
from explorer.recording.pooling import check_pool
from explorer.recording.runner import Runner
from explorer.recording.summary import summarize
from explorer.source import POOLS, Pool
from explorer.sources.passes import ONCE_ADVICE, FirstPass, changed_data, changed_model, first_pass, later_pass
from explorer.sources.plan import Options, Plan
from explorer.sources.weights import Weights, weights_digest
from explorer.store import Cache, CacheMemo, Damaged, Record

_CAPTURE_VERSION = 1
"""Raise it when the same model and data would be cached as other rows, as after a change to pooling."""


class Subject:
    """What the sources at a run's checkpoints share. With `fresh`, they capture anew whatever the cache holds."""

    def __init__(self, weights: Weights, feed: Feed, options: Options, cache: Cache, *, fresh: bool = False) -> None:
        self.weights, self.feed, self.options, self.cache, self.fresh = weights, feed, options, cache, fresh
        self.annotations = None if feed.total is None else options.annotations(feed, feed.total)
        self.digests: list[str] | None = None
        """Of the batches that the first source saw."""
        self.captured: set[str | None] = set()

        readers = [options.labels if callable(options.labels) else options.labels is None, options.images]
        whole = steady_digest((feed.origin, readers), feed.sample) if feed.replayable else uuid.uuid4().hex
        self.digest = digest(whole, [(batch.content, batch.texts) for batch in feed.sample()])


class LiveSource:
    """See `Source`. Making one captures the main layers, unless the cache has them."""

    pools = POOLS

    def __init__(self, subject: Subject, checkpoint: str | None, progress: Progress | None = None) -> None:
        self._subject, self._cache = subject, subject.cache
        self._records: dict[str, Record] = {}
        self._function_keys: dict[tuple[str, int], str] = {}
        self._asked: set[str] = set()
        self.checkpoint, self.checkpoints = checkpoint, list(subject.weights.checkpoints)
        options = subject.options
        self.pool = options.pool_name

        runner = subject.weights.runner(checkpoint)
        key = self._make_plan(runner)
        plan = self._plan
        self.title = plan.title
        main_keys = {name: self._pool_key(name, None, anew=True) for name in plan.main}
        first = None if subject.fresh and checkpoint not in subject.captured else self._cached_first_pass(key)
        if first is None:
            first, self._records = first_pass(plan, runner, self._cache, key, main_keys, progress)
            self._first = first
        else:
            self._first = first
            self._complete_main_layers(progress)
        subject.captured.add(checkpoint)
        if subject.digests not in (None, first.digests):
            raise changed_data(f"it differs at checkpoint {checkpoint}")
        subject.digests = first.digests

        ready = self._ready(plan.main, None)
        self.layers = [dataclasses.replace(layer, main=layer.main and layer.name in ready) for layer in plan.layers]
        self.default_layer = plan.default_layer if plan.default_layer in ready else ready[-1]
        self._asked.update(ready)
        self.samples = options.samples(subject.feed, first.rows, subject.annotations)

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        return self._first.thumbnails

    def resolve(self, name: str) -> str:
        return self._plan.resolve(name)

    def captured(self, pool: Pool | None = None) -> list[str]:
        return self._ready(self._plan.in_order([*(layer.name for layer in self.layers), *self._asked]), pool)

    def capture(self, layers: Sequence[str], pool: Pool | None = None, progress: Progress | None = None) -> None:
        names = self._plan.in_order([self.resolve(name) for name in layers])
        for name in names:
            self._pool_key(name, pool, anew=pool is not None or name not in self._asked)
        self._capture(names, pool, progress, asked=True)
        self._asked = self._asked | set(names)

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        return self._record(layer, pool).array("rows")

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo:
        return CacheMemo(self._cache, self._record(layer, pool).digest("rows"))

    def at(self, checkpoint: str, progress: Progress | None = None) -> "LiveSource":
        name = find_checkpoint(checkpoint, self.checkpoints)
        if name == self.checkpoint:
            return self
        if not self._subject.feed.replayable:
            raise DataError("this data can be read only once, and each checkpoint needs a pass. Pass list(data).")
        return LiveSource(self._subject, name, progress)

    def summary(self) -> pd.DataFrame:
        return self._summary.copy()

    @functools.cached_property
    def _summary(self) -> pd.DataFrame:
        runner = self._subject.weights.runner(self.checkpoint)
        return summarize(runner, self._plan.survey, self._subject.feed.probes()[0])

    def _make_plan(self, runner: Runner) -> str:
        """Survey the model, and return the key of all that its first pass depends on."""
        subject = self._subject

        def make() -> None:
            self._plan = Plan(runner, subject.feed, subject.options)

        hashed: Hashed = {}
        model = steady_digest((runner.model, runner.forward), make, hashed=hashed)
        self._weights_digest = weights_digest(runner.model, hashed)
        options, cards = subject.options, None
        if callable(options.labels) or callable(options.images):
            cards = [self._plan.reader.read(batch) for batch in subject.feed.sample()]
        versions = _CAPTURE_VERSION, torch.__version__, runner.device.type
        return digest(
            versions,
            subject.digest,
            subject.feed.batch_size,
            cards,
            model,
            self._weights_digest,
            self._plan.survey.digest,
        )

    def _cached_first_pass(self, key: str) -> FirstPass | None:
        record = self._cache.get(key)
        with contextlib.suppress(Damaged):
            return None if record is None else FirstPass.read(record)
        return None

    def _complete_main_layers(self, progress: Progress | None) -> None:
        """Capture the main layers that the cache lacks. One that we chose may be one that cannot be pooled."""
        main, asked = self._plan.main, self._subject.options.layers is not None
        try:
            self._capture(main, None, progress, asked=asked)
        except LayerError:
            if asked or not self._ready(main, None):
                raise

    def _capture(self, names: Sequence[str], pool: Pool | None, progress: Progress | None, *, asked: bool) -> None:
        ready = self._ready(names, pool)
        missing = {name: self._pool_key(name, pool) for name in names if name not in ready}
        if not missing:
            return
        if not self._subject.feed.replayable:
            raise DataError(
                f"this data can be read only once, and {next(iter(missing))!r} was not captured then. {ONCE_ADVICE}"
            )
        runner = self._subject.weights.runner(self.checkpoint)
        if weights_digest(runner.model) != self._weights_digest:
            raise changed_model("weights")
        how = self._subject.options.pool if pool is None else pool
        self._cache.touch(self._first.record)
        self._records |= later_pass(self._plan, runner, self._cache, self._first, how, missing, progress, asked=asked)

    def _ready(self, names: Sequence[str], pool: Pool | None) -> list[str]:
        return [name for name in names if self._find(name, pool) is not None]

    def _record(self, layer: str, pool: Pool | None) -> Record:
        name = self.resolve(layer)
        if (record := self._find(name, pool)) is None:
            raise LayerError(f"layer {name!r} is not captured, or its file is damaged. Pick it again to capture it.")
        self._cache.touch(record)
        return record

    def _find(self, name: str, pool: Pool | None) -> Record | None:
        key = self._first.layer_key(name, self._pool_key(name, pool))
        # The second look finds a damaged record that another kernel has rebuilt.
        for look in (self._records.get, self._cache.get):
            if (record := look(key)) is not None:
                with contextlib.suppress(Damaged):
                    record.array("rows")
                    self._records[key] = record
                    return record
        return None

    def _pool_key(self, name: str, pool: Pool | None, *, anew: bool = False) -> str:
        """A pooling's name. A function is known by its code and by what it makes of a fixed tensor."""
        how: Any = self._subject.options.pool if pool is None else pool
        check_pool(how)
        if isinstance(how, str):
            return how
        if anew:  # Only on the main thread, as it runs the user's code under seeded generators.
            results = []

            def use() -> None:
                with contextlib.suppress(Exception), seeded(0), torch.no_grad():  # The pass reports its errors.
                    results.append(how(torch.randn(self._plan.survey.sightings[name].shape)))

            self._function_keys[name, id(how)] = digest(steady_digest(how, use), results)
        return self._function_keys.get((name, id(how)), "not captured")
