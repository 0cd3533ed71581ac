"""The source behind `Session(model, data)`: it captures layers when they are asked for, through the cache."""

import contextlib
import dataclasses
import functools
import itertools
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image

from explorer.base.errors import DataError, LayerError
from explorer.base.hashing import digest
from explorer.base.notes import Note, announce
from explorer.base.progress import Progress
from explorer.data.class_order import ClassOrder
from explorer.data.feed import Feed
from explorer.data.hints import find_tokenizer
from explorer.data.input_batches import InputBatches
from explorer.data.new_inputs import InputKind, InputResults
from explorer.data.reader import DetailReader
from explorer.data.samples import Samples, make_samples
from explorer.data.thumbnails import are_charts
from explorer.explaining.finding import batches_with
from explorer.modules.layers import POOLS, Pool, find_checkpoint
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.chunks import ChunkMaker, is_wide
from explorer.recording.layer_recorder import SCORES
from explorer.recording.new_rows import predictions_table, record_alone
from explorer.recording.passes import ONE_PASS_ADVICE, run_pass
from explorer.recording.pooling import call_pool, check_pool
from explorer.recording.reuse.data_identity import DataIdentity, rows_used
from explorer.recording.reuse.first_pass import FirstPass, notes_of
from explorer.recording.reuse.hook_effects import HookWatcher
from explorer.recording.reuse.model_identity import ModelIdentity, check_same_values, function_fingerprint, readable
from explorer.recording.runner import Runner
from explorer.recording.summary import summarize
from explorer.recording.weights import Weights, load_note
from explorer.store import Cache, CacheMemo, Damaged, Record

_CAPTURE_VERSION = 2
"""Raise it when the same model and data would be cached as other rows, as after a change to pooling."""


class SharedInputs:
    """What the sources at a run's checkpoints share. With `fresh`, they capture anew whatever the cache holds."""

    def __init__(self, weights: Weights, feed: Feed, options: CaptureOptions, *, fresh: bool) -> None:
        self.weights, self.feed, self.options, self.fresh = weights, feed, options, fresh
        self.cache = Cache(options.cache)
        self.annotations = None if feed.total is None else options.annotations(feed, feed.total)
        self.data = DataIdentity(feed, self.cache, limited=options.limit is not None)
        self.captured: set[str | None] = set()
        self.causal: set[str] | None = None
        self.announced: set[Note] = set()
        self.input_batches: InputBatches | None = None
        self.nonce = uuid.uuid4().hex
        """Stands in a key for what cannot be hashed, so that no other session finds the rows."""


class LiveSource:
    """See `Source`. Making one captures the main layers, unless the cache has them."""

    pools = POOLS
    plan: CapturePlan

    def __init__(self, shared: SharedInputs, checkpoint: str | None, progress: Progress | None = None) -> None:
        self._shared, self.cache, self.weights = shared, shared.cache, shared.weights
        self._records: dict[str, Record] = {}
        # Each function is kept, so that no later one can take its id.
        self._function_keys: dict[tuple[str, int], tuple[Any, str]] = {}
        self._asked: set[str] = set()
        self._notes: list[Note] = []
        self.checkpoint, self.checkpoints = checkpoint, list(shared.weights.checkpoints)
        self.checkpoint_path = None if checkpoint is None else str(shared.weights.checkpoints[checkpoint].path)
        self.pool = shared.options.pool_name

        runner = shared.weights.runner(checkpoint)
        self.load_report = shared.weights.reports.get(checkpoint)
        self.was_cached = self._find_or_make_first_pass(runner, progress)
        shared.captured.add(checkpoint)
        self.batch_digests = shared.data.digests = self._first.digests
        """Of the batches that gave the rows."""
        self.augmented = shared.feed.augmented

        plan = self.plan
        self.title, self.resolve, self.select = plan.title, plan.resolve, plan.select
        ready = self._ready(plan.main, None)
        self.layers = [dataclasses.replace(layer, main=layer.main and layer.name in ready) for layer in plan.layers]
        self.default_layer = plan.default_layer if plan.default_layer in ready else ready[-1]
        self._asked.update(ready)
        self.token: str = self._first.record.facts["token"]
        """Names the first pass, and so its outputs and thumbnails."""
        self.annotated_rows = plan.annotated(self._first.rows, shared.annotations)
        self.samples, self.class_order = make_samples(*self.annotated_rows), self.annotated_rows[1].class_order
        self._notes += [*load_note(checkpoint, self.load_report), *plan.notes(self.samples)]
        self._announce(captured=not self.was_cached and progress is None)

    @property
    def notes(self) -> list[Note]:
        recorded = [note for record in (self._first.record, *list(self._records.values())) for note in notes_of(record)]
        return sorted(dict.fromkeys([*self._notes, *recorded]), key=lambda note: not note.warning)

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        return self._first.thumbnails

    @property
    def input_kind(self) -> InputKind:
        if self.thumbnails is not None and not are_charts(self.thumbnails) and not self._shared.options.tokenizer:
            return "picture"
        return "text" if self._first.rows.texts is not None else "other"

    def images(self, rows: Sequence[int]) -> Iterator[Image.Image | None]:
        feed, thumbnails = self._shared.feed, self.thumbnails
        if feed.items is None or thumbnails is None:
            raise DataError("A stream cannot be read again at one item.")
        reader = DetailReader(feed, None, self.plan.survey.used, None, self._shared.options.images, None, lambda _: {})
        # Each picture is checked against its thumbnail, so that one changed item does not cost the others.
        for batch, first, places in batches_with(feed, None, rows):
            yield from (reader.original(batch, place, thumbnails[first + place]) for place in places)

    def captured(self, pool: Pool | None = None) -> list[str]:
        return self._ready(self.plan.in_order([*(layer.name for layer in self.layers), *self._asked]), pool)

    def capture(self, layers: Sequence[str], pool: Pool | None = None, progress: Progress | None = None) -> None:
        names = self.plan.in_order([self.resolve(name) for name in layers])
        for name in names:
            self._pool_key(name, pool, anew=pool is not None or name not in self._asked)
        captured = self._capture(names, pool, progress, asked=True)
        self._announce(captured=captured and progress is None)
        self._asked = self._asked | set(names)

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        return self._record(layer, pool).array("rows")

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo:
        return CacheMemo(self.cache, self._record(layer, pool).digest("rows"))

    def at(self, checkpoint: str, progress: Progress | None = None) -> "LiveSource":
        name = find_checkpoint(checkpoint, self.checkpoints)
        if name == self.checkpoint:
            return self
        if not self._shared.feed.replayable:
            raise DataError("this data can be read only once, and each checkpoint needs a pass. Pass list(data).")
        return LiveSource(self._shared, name, progress)

    @contextlib.contextmanager
    def running(self) -> Iterator[Runner]:
        """The model at this checkpoint, in eval mode, or an error if it is not what gave the rows. Main thread only."""
        runner = self._runner()
        try:
            self._model.check_weights(runner)
            with runner.evaluating():
                if self.checkpoint is None:  # The user may have changed more than the weights of a model of her own.
                    maker = ChunkMaker(self.plan, runner, ([self.default_layer], self._shared.options.pool))
                    trial = maker.make(self._shared.feed.probes()[0], trial=True)
                    check_same_values(self.plan.survey, trial.recording)
                yield runner
        finally:
            self._model.release_tensors()

    def run(
        self,
        inputs: Any,
        layers: Sequence[str],
        pool: Pool | None = None,
        also: Sequence[str] = (),
        classes: tuple[Samples, ClassOrder] | None = None,
    ) -> InputResults:
        """`classes` are those of all splits, where this source is one."""
        notes, how = list[str](), self._shared.options.pool if pool is None else pool
        with self.running() as runner:
            maker = self._input_batches(runner)
            batches = maker.batches(inputs, notes)
            first = list(itertools.islice(batches, 1))
            rows = record_alone(self.plan, runner, itertools.chain(first, batches), layers, how, also)
        samples, order = classes or (self.samples, self.class_order)
        scores, count = rows.pop(SCORES, None), len(rows[layers[0]])
        predictions = predictions_table(scores, count, samples, self._first.rows.outputs, order)
        return InputResults(rows, predictions, maker.show(first[0].content), list(dict.fromkeys(notes)))

    def _input_batches(self, runner: Runner) -> InputBatches:
        shared, feed, options, table = self._shared, self._shared.feed, self._shared.options, self.samples.table
        if shared.input_batches is None:
            used = {*self.plan.survey.used, *runner.texts_in(feed.sample()[0].content)}
            tokenizer = options.tokenizer or find_tokenizer(feed.origin, options.forward)
            files = set(table["path"]) if "path" in table else set()
            shared.input_batches = InputBatches(feed, used, self.input_kind, tokenizer, options.preprocess, files)
        return shared.input_batches

    def summary(self) -> pd.DataFrame:
        return self._summary.copy()

    @functools.cached_property
    def _summary(self) -> pd.DataFrame:
        return summarize(self._runner(), self.plan.survey, self._shared.feed.probes()[0])

    def _runner(self) -> Runner:
        runner = self.weights.runner(self.checkpoint)
        runner.calling = self.plan.calling
        return runner

    def _find_or_make_first_pass(self, runner: Runner, progress: Progress | None) -> bool:
        """Returns whether the cache had it."""
        shared, feed = self._shared, self._shared.feed
        with (watcher := HookWatcher(runner.model)).watching():
            plan = self.plan = CapturePlan(runner, feed, shared.options, shared.causal)
        shared.causal = plan.causal
        maker, trials = ChunkMaker(plan, runner), []

        def run_trial() -> None:
            with runner.evaluating():
                trials.append(maker.make(feed.probes()[0], trial=True))

        self._model = ModelIdentity(runner, watcher, run_trial)
        key = self._first_pass_key(runner, maker)
        main_keys = {name: self._pool_key(name, None, anew=True) for name in plan.main}
        first = None if shared.fresh and self.checkpoint not in shared.captured else self._cached(key, progress)
        if first is not None:
            self._first = first
            self._model.release_tensors()
            self._complete_main_layers(progress)
            return True
        data, asked = shared.data, shared.options.layers is not None
        running = run_pass(
            plan, runner, maker, self.cache, progress, trial=trials[0], expected=data.digests, asked=asked
        )
        with running as (writer, digests):
            self._first = FirstPass.publish(self.cache, key, writer, digests, plan.survey, data.fingerprint)
            self._records = self._first.publish_layers(self.cache, writer, main_keys)
        self._model.end_pass(runner)
        return False

    def _first_pass_key(self, runner: Runner, maker: ChunkMaker) -> str:
        """Of all that a first pass depends on and that can be known exactly beforehand."""
        plan, feed, options = self.plan, self._shared.feed, self._shared.options
        wide = is_wide(plan)  # Then only the score of each row's label is kept.
        readers = {
            "labels": rows_used(options.labels, feed) if wide or callable(options.labels) else options.labels is None,
            "images": rows_used(options.images, feed),
            "classes": plan.class_annotations().class_order if wide else None,
        }
        details = function_fingerprint(readers, lambda: [maker.read_details(batch) for batch in feed.sample()[:4]])
        shapes = [(name, seen.shape) for name, seen in plan.survey.probed.items()]
        return digest(
            (_CAPTURE_VERSION, torch.__version__, runner.device.type, plan.survey.tolerance),
            self._hashed_key(self._shared.data.key, self._shared.data.unhashable, "a batch"),
            self._hashed_key(self._model.key, self._model.unhashable),
            self._hashed_key(details.digest, details.unhashable),
            shapes,
            sorted(plan.causal),
        )

    def _hashed_key(self, key: str, unhashable: dict[str, str], where: str = "") -> str:
        for path, kind in unhashable.items():
            what = f"the {kind} in {where or readable(path) or 'the model'}"
            self._notes.append(Note(f"The cache cannot tell if {what} changes, so each new session captures anew."))
            return digest(key, self._shared.nonce)
        return key

    def _cached(self, key: str, progress: Progress | None) -> FirstPass | None:
        if (record := self.cache.get(key)) is None:
            return None
        try:
            first = FirstPass.read(record)
        except Damaged:
            return None
        same = first.matches_probe(self.plan.survey) and self._shared.data.matches(first, progress)
        return first if same else None

    def _announce(self, *, captured: bool) -> None:
        """Each warning once. Notes on how rows were made are printed only if they just were. Metadata always is."""
        new = [note for note in self.notes if note not in self._shared.announced]
        self._shared.announced.update(new)
        announce(note for note in new if note.warning or captured or note in self.plan.metadata_notes)

    def _complete_main_layers(self, progress: Progress | None) -> None:
        """Capture the main layers that the cache lacks. One that we chose may be one that cannot be pooled."""
        main, asked = self.plan.main, self._shared.options.layers is not None
        try:
            self._capture(main, None, progress, asked=asked)
        except LayerError:
            if asked or not self._ready(main, None):
                raise

    def _capture(self, names: Sequence[str], pool: Pool | None, progress: Progress | None, *, asked: bool) -> bool:
        """Returns whether it took a pass."""
        ready = self._ready(names, pool)
        missing = {name: self._pool_key(name, pool) for name in names if name not in ready}
        if not missing:
            return False
        if not self._shared.feed.replayable:
            raise DataError(
                f"this data can be read only once, and {next(iter(missing))!r} was not captured then. {ONE_PASS_ADVICE}"
            )
        runner = self.weights.runner(self.checkpoint)
        how = self._shared.options.pool if pool is None else pool
        self.cache.touch(self._first.record)
        plan, probe, digests = self.plan, self._shared.feed.probes()[0], self._first.digests
        try:
            self._model.check_weights(runner)
            maker = ChunkMaker(plan, runner, (list(missing), how))
            with runner.evaluating():
                trial = maker.make(probe, trial=True)
            self._model.check_other_state(runner, probe)
            check_same_values(plan.survey, trial.recording)
            running = run_pass(plan, runner, maker, self.cache, progress, trial=trial, expected=digests, asked=asked)
            with running as (writer, _):
                self._records |= self._first.publish_layers(self.cache, writer, missing)
            self._model.end_pass(runner)
        finally:
            self._model.release_tensors()
        return True

    def _ready(self, names: Sequence[str], pool: Pool | None) -> list[str]:
        return [name for name in names if self._find(name, pool) is not None]

    def _record(self, layer: str, pool: Pool | None) -> Record:
        name = self.resolve(layer)
        if (record := self._find(name, pool)) is None:
            raise LayerError(f"layer {name!r} is not captured, or its file is damaged. Pick it again to capture it.")
        self.cache.touch(record)
        return record

    def _find(self, name: str, pool: Pool | None) -> Record | None:
        key = self._first.layer_key(name, self._pool_key(name, pool))
        if (record := self.cache.with_rows(key, self._records.get(key))) is not None:
            self._records[key] = record
        return record

    def _pool_key(self, name: str, pool: Pool | None, *, anew: bool = False) -> str:
        """A pooling's name. A function is known by its code and by what it makes of a fixed tensor."""
        how: Any = self._shared.options.pool if pool is None else pool
        check_pool(how)
        if isinstance(how, str):
            return how
        if anew:  # Only on the main thread, as it runs the user's code under seeded generators.
            survey = self.plan.survey
            shape = survey.probed[name].shape
            mask = survey.mask_sites[survey.masks[name]] if name in survey.masks else None
            found = function_fingerprint(
                how, lambda: torch.as_tensor(call_pool(how, torch.randn(shape), mask)).bfloat16()
            )
            self._function_keys[name, id(how)] = how, self._hashed_key(found.digest, found.unhashable, "pool=")
        return self._function_keys.get((name, id(how)), (None, "not captured"))[1]
