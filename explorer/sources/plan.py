"""Everything that is settled before a first pass: the layers, their layouts, and where labels and pictures are."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.data import hints
from explorer.data.feed import Batch, Feed
from explorer.data.given import check_given
from explorer.data.labels import ClassNames, as_array
from explorer.data.metadata import read_metadata
from explorer.data.reader import CardReader, Cards
from explorer.data.samples import Annotations, Rows, make_samples
from explorer.errors import DataError, LayerError
from explorer.hashing import digest
from explorer.naming import OUTPUT, resolve
from explorer.recording.main_layers import main_layers
from explorer.recording.pooling import check_pool
from explorer.recording.recorder import Recorder, Recording, is_vector
from explorer.recording.runner import Forward, Runner
from explorer.recording.survey import survey
from explorer.source import Layer, Pool, Samples


@dataclass(frozen=True)
class Options:
    """`Session`'s options, less those that open the data and those that choose the weights."""

    layers: str | Sequence[str] | None = None
    pool: Pool = "auto"
    forward: Forward | None = None
    labels: Any = None
    images: Any = None
    task: str | None = "auto"
    class_names: ClassNames | None = None
    metadata: Any = None

    def __post_init__(self) -> None:
        check_pool(self.pool)
        Annotations(self.task, self.class_names)
        if self.forward is not None and not callable(self.forward):
            raise DataError("forward= takes a function, such as lambda model, batch: model(batch[0]).")

    def annotations(self, feed: Feed, total: int) -> Annotations:
        """Also checks that whatever was given by item has `total` entries."""
        check_given("labels", self.labels, total)
        check_given("images", self.images, total)
        by_item = [self.metadata, *(given for given in (self.labels, self.images) if not callable(given))]
        if not feed.ordered and any(given is not None for given in by_item):
            raise DataError(
                "this iterator comes from a loader that shuffles, so labels, images or metadata by item would meet "
                "the wrong rows. Pass the loader itself."
            )
        found = hints.find_class_names(feed.origin) if self.labels is None else None
        return Annotations(self.task, self.class_names, found, read_metadata(self.metadata, total))

    def samples(self, feed: Feed, rows: Rows, annotations: Annotations | None) -> Samples:
        """`annotations` are those made before the pass, where the number of items was known then."""
        annotations = annotations or self.annotations(feed, rows.total)
        if self.labels is not None and not callable(self.labels):
            rows = dataclasses.replace(rows, labels=as_array(self.labels)[rows.items])
        return make_samples(rows, annotations)

    @property
    def pool_name(self) -> str:
        return self.pool if isinstance(self.pool, str) else "custom"


@dataclass(frozen=True)
class Chunk:
    """All that a first pass keeps of one batch. It can be pickled."""

    number: int
    items: NDArray[np.int64]
    digest: str
    cards: Cards
    recording: Recording


class Plan:
    """Making one runs the model once for each of `feed.probes()`."""

    def __init__(self, runner: Runner, feed: Feed, options: Options) -> None:
        self.feed, self.options = feed, options
        check_given("labels", options.labels, feed.total)
        check_given("images", options.images, feed.total)
        self.title = type(runner.layers[""]).__name__.removeprefix("FSDP")
        self._signature = runner.signature
        with runner.evaluating():
            self.survey = survey(runner, feed.probes())
        self._keep_items_apart()
        calls = [call for call in self.survey.calls if call.name in self.survey.layouts]
        if not calls:
            raise LayerError("no layer of the model gives a row for each item. Check the data's batches and forward=.")
        self._names = [call.name for call in calls]
        self.main, self.default_layer = main_layers(self.survey)
        if options.layers is not None:
            asked = [options.layers] if isinstance(options.layers, str) else list(options.layers)
            if not asked:
                raise LayerError("layers= is empty. Name at least one layer, or leave it out.")
            self.main = self.in_order([self.resolve(name) for name in asked])
        if self.default_layer not in self.main:
            self.default_layer = self.main[-1]
        self.layers = [Layer(c.name, c.type, self.survey.layouts[c.name].shape, c.name in self.main) for c in calls]

    @functools.cached_property
    def reader(self) -> CardReader:
        return CardReader(
            self.feed, self._signature, self.survey.used, self.options.labels, self.options.images, self.options.forward
        )

    @property
    def note(self) -> str:
        """Why there can be no predictions, as far as is known before the labels are."""
        layout = self.survey.layouts.get(OUTPUT)
        if layout is None or not is_vector(layout.shape):
            shape = f", {list(layout.shape)} an item," if layout else ""
            return f"the model's output{shape} is not a score for each class"
        return self.reader.note

    def _keep_items_apart(self) -> None:
        """Run one item at a time where a row would otherwise depend on the others in its batch."""
        reordered = [name for name, layout in self.survey.layouts.items() if layout.reordered]
        if (reordered or (self.feed.pads() and not self.survey.masked)) and not self.feed.unbatch():
            for name in reordered:
                del self.survey.layouts[name]
                self.survey.absent[name] = "gets the batch's items in another order. Pass a Dataset or a DataLoader."

    def resolve(self, name: str) -> str:
        full = resolve(name, self._names, self.survey.absent)
        if full not in self.survey.layouts:
            raise LayerError(f"layer {full!r} {self.survey.absent.get(full, 'has no input. Leave out `:input`.')}")
        return full

    def in_order(self, names: Sequence[str]) -> list[str]:
        wanted = set(names)
        return [name for name in self.survey.sightings if name in wanted]

    def recorder(self, runner: Runner, layers: Sequence[str], pool: Pool, *, stop_early: bool = False) -> Recorder:
        return Recorder(runner, self.survey, layers, pool, ragged=self.feed.ragged(), stop_early=stop_early)

    def chunk(self, recorder: Recorder, batch: Batch) -> Chunk:
        # Before the model runs, since it may change the batch in place.
        content, cards = digest(batch.content), self.reader.read(batch)
        return Chunk(batch.number, batch.items, content, cards, recorder.record(batch))
