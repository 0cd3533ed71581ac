"""The source behind `session.tokens()`: a live source's tokens or patches as rows."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from explorer.base.errors import DataError, LayerError
from explorer.base.hashing import digest
from explorer.base.notes import Note, announce
from explorer.base.progress import Progress, shown
from explorer.base.wording import counted
from explorer.data import hints
from explorer.data.samples import Annotations
from explorer.data.token_rows import TokenOptions
from explorer.data.token_samples import token_samples
from explorer.modules.layers import OUTPUT, Pool, find_checkpoint
from explorer.modules.selectors import Selectors
from explorer.recording.reuse.first_pass import notes_of
from explorer.sources.edited import live_parts
from explorer.sources.fixed import not_for_tokens
from explorer.sources.source import Source
from explorer.store import CacheMemo, Record
from explorer.tokens import lens
from explorer.tokens.sampling import Sampler, Split
from explorer.tokens.sequences import Sequences
from explorer.tokens.token_pass import TokenPass
from explorer.tokens.token_plan import TokenPlan

_VERSION = 1
_LOSS = "(loss)"


class TokenSource:
    """See `Source`. Making one chooses the tokens and captures the main layers, unless the cache has them.

    `of_items` is the source whose items they are.
    """

    pool, pools = "auto", ("auto",)
    thumbnails = input_kind = None

    def __init__(self, of_items: Source, options: TokenOptions, progress: Progress | None = None) -> None:
        self._attach(of_items)
        self._item_samples, first = of_items.samples, self._splits[0]
        if not all(split.plan.feed.replayable for split in self._splits):
            raise DataError("this data can be read only once, and tokens need another pass. Pass list(data).")
        with first.running() as runner:
            self._tokens = TokenPlan(first.plan, runner, options)
            by_model = hints.find_model_class_names(runner.layers.values(), self._tokens.classes)
        with shown("Choosing tokens", progress) as report:
            sampler = Sampler(self._splits, self._tokens, self._item_samples, of_items.thumbnails, options, report)
        self._sample, self._chosen = sampler.sample, sampler.chosen
        sample = self._sample
        self._digest = digest(_VERSION, sample.source_rows, sample.places, sample.items.grid)
        # The session's own class names are for these labels only if its items have none.
        classes = first.plan.class_annotations() if self._item_samples.label_kind is None else Annotations()
        names = classes.class_names if options.class_names is None else options.class_names
        self._annotations = Annotations(
            "auto", names, classes.found_names, model_names=by_model, model_task="multiclass"
        )
        self.title = f"{of_items.title}, {sample.items.noun}"
        self.has_lens = bool(self._tokens.words and lens.blocks_of(first.plan.survey))
        self._start(progress, asked=options.layers is not None)

    def _attach(self, of_items: Source) -> None:
        parts = live_parts(of_items)
        self.of_items, self._cache = of_items, parts[0].cache
        self.checkpoint, self.checkpoints = of_items.checkpoint, of_items.checkpoints
        self.load_report, self.checkpoint_path = of_items.load_report, parts[0].checkpoint_path
        sizes = [len(part.samples.table) for part in parts]
        self._splits = [
            Split(part.plan, part.batch_digests, part.running, sum(sizes[:at]), sizes[at])
            for at, part in enumerate(parts)
        ]
        self._first_passes = [part.token for part in parts]
        self._records: dict[str, Record] = {}

    def _start(self, progress: Progress | None, *, asked: bool) -> None:
        tokens, sample = self._tokens, self._sample
        # Without labels, only a model that names its classes is known to predict them.
        named = self._annotations.model_names and self._item_samples.label_kind is None
        scores = (
            [_LOSS] if tokens.words else [OUTPUT] if tokens.classes and (sample.labels is not None or named) else []
        )
        failures = self._capture([*tokens.main, *scores], progress)
        main = [name for name in tokens.main if name not in failures]
        if not main or (asked and main != tokens.main):
            raise next(iter(failures.values()))
        self._notes = [*tokens.notes, *(Note(f"Left out: {error}") for error in failures.values())]
        listed = tokens.layers(self._splits[0].plan)
        self.layers = [dataclasses.replace(one, main=one.name in main) for one in listed if one.name not in failures]
        hidden = [name for name in main if name != OUTPUT and not (scores and tokens.width(name) == tokens.classes)]
        usual = self.of_items.default_layer
        self.default_layer = usual if usual in main else (hidden or main)[-1]
        found = {name: self._records[name].array("rows") for name in scores if name not in failures}
        losses = np.array(found[_LOSS][:, 0]) if _LOSS in found else None
        self.samples = token_samples(self._item_samples, sample, self._annotations, found.get(OUTPUT), losses)
        if self.samples.task and (matched := self._annotations.class_order.note):
            self._notes.append(Note(matched))
        if progress is None:
            announce(note for note in self.notes if note not in self.of_items.notes)

    @property
    def notes(self) -> list[Note]:
        recorded = [note for record in list(self._records.values()) for note in notes_of(record)]
        inherited = [note for note in self.of_items.notes if note.warning]
        return sorted(dict.fromkeys([*inherited, *self._notes, *recorded]), key=lambda note: not note.warning)

    def summary(self) -> pd.DataFrame:
        return self.of_items.summary()

    def resolve(self, name: str) -> str:
        self._tokens.require([full := self.of_items.resolve(name)])
        return full

    def select(self, layers: Selectors) -> list[str]:
        """Of the layers that a pattern stands for, those that have positions."""
        names = self.of_items.select(layers)
        return [name for name in names if not self._tokens.why_not(name)] or [self.resolve(name) for name in names]

    def captured(self, pool: Pool | None = None) -> list[str]:
        return [] if pool not in (None, self.pool) else self._splits[0].plan.in_order(list(self._records))

    def capture(self, layers: Sequence[str], pool: Pool | None = None, progress: Progress | None = None) -> None:
        _check_pool(pool)
        names = [self.resolve(name) for name in layers]
        if missing := [name for name in names if name not in self._records]:
            with self._splits[0].running() as runner:
                self._tokens.locate(self._splits[0].plan, runner, missing)
            self._tokens.require(missing)
        for failure in self._capture(names, progress).values():
            raise failure

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        return self._record(layer, pool).array("rows")

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo:
        return CacheMemo(self._cache, digest(self._sample.items.noun, self._record(layer, pool).digest("rows")))

    def at(self, checkpoint: str, progress: Progress | None = None) -> "TokenSource":
        if find_checkpoint(checkpoint, self.checkpoints) == self.checkpoint:
            return self
        other = copy.copy(self)
        other._attach(self.of_items.at(checkpoint, progress))
        other._start(progress, asked=False)
        return other

    def images(self, rows: Sequence[int]) -> Iterator[Image.Image | None]:
        raise DataError("A token has no picture of its own.")

    def run(self, inputs: Any, layers: Sequence[str], pool: Pool | None = None, also: Sequence[str] = ()) -> NoReturn:
        raise not_for_tokens("Placing a new input")

    def logit_lens(self, row: int, k: int) -> pd.DataFrame:
        """See `Session.logit_lens`. It runs the model."""
        places, vocabulary = self._tokens.places, self._tokens.vocabulary
        assert isinstance(places, Sequences)
        source_row, position = int(self._sample.source_rows[row]), int(self._sample.places[row])
        split = next(split for split in self._splits if source_row < split.start + split.size)
        ((batch, (place,)),) = split.batches(np.array([source_row]))
        with split.running() as runner:
            log_p = lens.look_through(split.plan, runner, places, batch, place, position)
        best = log_p.topk(min(k, log_p.shape[1]))
        table = pd.DataFrame(index=pd.Index(lens.blocks_of(split.plan.survey), name="layer"))
        table["tokens"] = [tuple(map(vocabulary.name, ids)) for ids in best.indices.tolist()]
        table["probabilities"] = list(map(tuple, best.values.exp().tolist()))
        tokens = self._chosen[source_row][1]
        for following in ((tokens and tokens.ids) or [])[position + 1 : position + 2]:
            table["next_token"] = vocabulary.name(following)
            table["next_probability"] = log_p[:, following].exp().numpy()
            table["next_rank"] = (log_p > log_p[:, following, None]).sum(1).numpy() + 1
        return table

    def _capture(self, names: Sequence[str], progress: Progress | None) -> dict[str, LayerError]:
        """Returns why some could not be captured."""
        missing = {OUTPUT if name == _LOSS else name: name for name in names if self._find(name) is None}
        if not missing:
            return {}
        rows, noun = len(self._sample.places), self._sample.items.noun
        width = sum(1 if name == _LOSS else self._tokens.width(name) for name in missing.values())
        self._cache.reserve(4 * rows * width, f"these {noun}", "Pass a lower limit=, or fewer layers=")
        title = f"Capturing {noun} in {counted(len(missing.keys() - {OUTPUT}) or 1, 'layer')}"
        with self._cache.staging() as staging, shown(title, progress, rows=rows, at_once=True) as report:
            done = TokenPass(self._tokens, self._chosen, list(missing), staging, losses=_LOSS in missing.values())
            done.run(self._splits, lambda _, share: report(title, share))
            for layer, name in missing.items():
                if layer not in done.failures:
                    facts = {"notes": [vars(note) for note in done.notes.get(layer, ())]}
                    self._records[name] = self._cache.publish(staging, self._key(name), facts, {"rows": layer})
        return {missing[layer]: error for layer, error in done.failures.items()}

    def _key(self, name: str) -> str:
        return digest(self._digest, self._first_passes, name)

    def _find(self, name: str) -> Record | None:
        if (record := self._cache.with_rows(self._key(name), self._records.get(name))) is not None:
            self._records[name] = record
        return record

    def _record(self, layer: str, pool: Pool | None) -> Record:
        _check_pool(pool)
        if (record := self._find(name := self.resolve(layer))) is None:
            raise LayerError(f"layer {name!r} is not captured, or its file is damaged. Pick it again to capture it.")
        self._cache.touch(record)
        return record


def _check_pool(pool: Pool | None) -> None:
    if pool not in (None, TokenSource.pool):
        raise LayerError("these rows are single tokens or patches, so there is nothing to pool. Leave out pool=.")
