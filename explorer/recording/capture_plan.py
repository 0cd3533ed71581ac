"""Everything that is settled before a first pass: the layers, their layouts, and where labels and pictures are."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from explorer.base.errors import LayerError
from explorer.base.notes import Note
from explorer.data import hints
from explorer.data.batch_roles import label_key, unused_entries
from explorer.data.feed import Feed
from explorer.data.labels import Task, as_array
from explorer.data.samples import Annotations, RowData, Samples
from explorer.data.user_arrays import check_given
from explorer.modules.layers import OUTPUT, Layer, Pool, resolve
from explorer.modules.selectors import Selectors, select_layers
from explorer.modules.trees import fields
from explorer.modules.wrappers import type_name
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.causality import last_token_layers
from explorer.recording.checks.splitting import Splitter, refuse_unmarked_padding
from explorer.recording.pooling import describe_auto, pool_rows
from explorer.recording.runner import Runner
from explorer.recording.survey.main_layers import main_layers
from explorer.recording.survey.probing import survey
from explorer.recording.text_input import model_config

_OWN_PADDING = (
    "The model adds padding of its own, which no mask marks. In the layers that have it, it is pooled along with the "
    'text and counted among the tokens. Use pool="cls", or a layer after the padding is taken off, such as "(output)".'
)


class CapturePlan:
    """Making one runs the model on a few items. It keeps no hold of the model.

    `causal` has the layers that `pool="auto"` takes at the last token, if another checkpoint of the run has settled it.
    """

    def __init__(self, runner: Runner, feed: Feed, options: CaptureOptions, causal: set[str] | None = None) -> None:
        self.feed, self.options = feed, options
        self.metadata_notes: Sequence[Note] = ()
        check_given("labels", options.labels, feed.total)
        check_given("images", options.images, feed.total)
        self.title = type_name(runner.layers[""])
        with runner.evaluating():
            sample = [runner.transferred(batch) for batch in feed.sample()]
            runner.choose_calling(sample, feed.probes()[0])
            self.calling = runner.calling
            self.survey = survey(runner, feed.probes())
            if not self.survey.mask_sites:
                refuse_unmarked_padding(feed.sample())
            self.causal = last_token_layers(runner, self.survey, feed.probes()[0]) if causal is None else causal
            self.splitter = Splitter(self.survey)
            ragged = self.splitter.try_out(runner, feed.probes(), feed.sample())
        self.ragged = set(self.survey.layouts) if feed.ragged() else ragged | self.survey.masks.keys()
        """The layers that differ in length from item to item."""

        texts = runner.texts_in(sample[0].content)
        signature, own_forward = runner.signature, options.forward is not None or bool(texts)
        found, why_not = label_key(
            sample[0], signature, self.calling.optionals, {*self.survey.used, *texts}, own_forward=own_forward
        )
        self.label_key: Any = found if options.labels is None else None
        self._label_note = why_not if options.labels is None else ""
        self._notes = [] if own_forward else unused_entries(sample, signature, self.calling.optionals, self.label_key)
        if texts.keys() - {0, "text"} and len(fields(sample[0].content)) > len(texts) + (found is not None):
            self._notes.append(Note(f"The model reads the text in {' and '.join(map(repr, texts))}."))
        if self.splitter.pads_itself:
            self._notes.append(Note(_OWN_PADDING, warning=True))
        output = self.survey.layouts.get(OUTPUT)
        self.outputs = math.prod(output.shape) if output is not None and output.is_vector else None
        """How many scores the model gives an item."""
        self._model_names = hints.find_model_class_names(runner.layers.values(), self.outputs) if self.outputs else None
        self._model_task: Task | None = "multiclass" if self._model_names and self.outputs != 1 else None
        if self.outputs and (self._model_names or self.survey.paths[OUTPUT][-1:] == ("logits",)):
            self._model_task = hints.find_model_task(model_config(runner.model), self.outputs) or self._model_task

        calls = [call for call in self.survey.calls if call.name in self.survey.layouts]
        if not calls:
            raise LayerError("no layer of the model gives a row for each item. Check the data's batches and forward=.")
        self._types = {call.name: call.type for call in calls}
        self._classes = {name: type(module) for name, module in runner.layers.items()}
        self.main, self.default_layer = main_layers(self.survey, runner.layers)
        if options.layers is not None:
            if not (asked := self.select(options.layers)):
                raise LayerError("layers= is empty. Name at least one layer, or leave it out.")
            self.main = self.in_order(asked)
        if self.default_layer not in self.main:
            self.default_layer = self.main[-1]
        main = set(self.main)
        self.layers = [
            Layer(c.name, c.type, self.survey.layouts[c.name].shape, c.name in main, self._auto_pooling(c.name))
            for c in calls
        ]

    @property
    def note(self) -> str:
        """Why there can be no predictions, as far as is known before the labels are."""
        if self.outputs is None:
            layout = self.survey.layouts.get(OUTPUT)
            shape = f", {list(layout.shape)} an item," if layout else ""
            return f"the model's output{shape} is not a score for each class"
        return self._label_note

    def class_annotations(self) -> Annotations:
        """The task and the names of the classes."""
        found = hints.find_class_names(self.feed.origin) if self.options.labels is None else None
        return Annotations(self.options.task, self.options.class_names, found, None, self._model_names)

    def annotated(self, rows: RowData, annotations: Annotations | None) -> tuple[RowData, Annotations]:
        """What `make_samples` takes. `annotations` were made before the pass, if the number of items was known then."""
        waiting = annotations is not None and annotations.metadata is None and self.options.metadata is not None
        if annotations is None or waiting or rows.paths is not None:
            annotations = self.options.annotations(self.feed, rows.total, rows)
        self.metadata_notes = annotations.notes
        if self.options.labels is not None and not callable(self.options.labels):
            rows = dataclasses.replace(rows, labels=as_array(self.options.labels)[rows.items])
        return rows, dataclasses.replace(annotations, model_names=self._model_names, model_task=self._model_task)

    def notes(self, samples: Samples) -> list[Note]:
        """On how the batches, the classes and the metadata were read."""
        matched = self.class_annotations().class_order.note if samples.task not in (None, "regression") else ""
        return [*self._notes, *([Note(matched)] if matched else []), *self.metadata_notes]

    def resolve(self, name: str) -> str:
        full = resolve(name, self._types, self.survey.absent)
        if full not in self.survey.layouts:
            raise LayerError(f"layer {full!r} {self.survey.absent.get(full, 'has no input. Leave out `:input`.')}")
        return full

    def select(self, layers: Selectors) -> list[str]:
        return select_layers(layers, self._types, self.resolve, self._classes)

    def type_of(self, name: str) -> str:
        """Empty for a layer's input."""
        return self._types.get(name, "")

    def pooled(self, name: str, tensor: Tensor, size: int, pool: Pool, mask: Tensor | None) -> Tensor:
        """A layer's rows for a batch of `size` items."""
        layout, ragged, causal = self.survey.layouts[name], name in self.ragged, name in self.causal
        return pool_rows(name, tensor, layout, size, pool, mask, ragged=ragged, causal=causal)

    def _auto_pooling(self, name: str) -> str:
        return describe_auto(self.survey.layouts[name], ragged=name in self.ragged, causal=name in self.causal)

    def in_order(self, names: Sequence[str]) -> list[str]:
        wanted = set(names)
        return [name for name in self.survey.probed if name in wanted]
