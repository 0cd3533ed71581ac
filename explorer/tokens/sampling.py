"""Choosing the tokens, and reading what a hover shows of them. The model runs no further than its first layers."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from explorer.base.errors import DataError
from explorer.base.progress import Progress
from explorer.base.wording import some
from explorer.data.batch import Batch
from explorer.data.samples import Samples
from explorer.data.token_rows import TokenItems, TokenOptions, choose_tokens
from explorer.data.token_samples import TokenSample, allowed_rows, owners_of
from explorer.explaining.finding import batches_with
from explorer.explaining.item_run import model_inputs
from explorer.explaining.places import Places
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.runner import Runner
from explorer.tokens import tagging
from explorer.tokens.patches import Patches
from explorer.tokens.recorder import Chosen
from explorer.tokens.sequences import RealTokens, Sequences
from explorer.tokens.token_plan import TokenPlan

_LARGEST_PICTURE, _SMALLEST_PICTURE, _ALL_PICTURES = 224 * 224, 64 * 64, 40_000_000
"""In pixels."""


@dataclass(frozen=True)
class Split:
    """The captured items of one split, which are the session's rows from `start` on."""

    plan: CapturePlan
    digests: Sequence[str]
    running: Callable[[], contextlib.AbstractContextManager[Runner]]
    start: int
    size: int

    def batches(self, rows: NDArray[np.int64]) -> Iterator[tuple[Batch, dict[int, int]]]:
        """The batches that hold any of these rising rows, each with those rows by their place in it."""
        own = rows[(rows >= self.start) & (rows < self.start + self.size)] - self.start
        for batch, first, places in batches_with(self.plan.feed, self.digests, own.tolist()):
            yield batch, {place: self.start + first + place for place in places}


class Sampler:
    """`sample` has the result, and `chosen` each item's part of it, by row."""

    def __init__(
        self,
        splits: Sequence[Split],
        tokens: TokenPlan,
        samples: Samples,
        thumbnails: NDArray[np.uint8] | None,
        options: TokenOptions,
        progress: Progress,
    ) -> None:
        self._splits, self._tokens, self._options, self._progress = splits, tokens, options, progress
        self._texts = samples.table.get("text")
        places, allowed = tokens.places, allowed_rows(samples, options)
        counts = allowed * math.prod(places.grid) if isinstance(places, Patches) else self._count(places, allowed)
        if not counts.any():
            lacking = f"no item has the word {some(map(repr, options.where), 5, ' or ')}" if options.where else ""
            raise DataError(f"{lacking or 'the items are all padding'}. Check the texts in session.samples.")
        rows, numbers = choose_tokens(counts, options.limit)
        items, starts = np.unique(rows, return_index=True)
        self._numbers = dict(zip(items.tolist(), np.split(numbers, starts[1:]), strict=True))
        self.chosen: dict[int, Chosen] = {}
        self._labels: list[NDArray[np.int64] | None] = []
        found = self._read_patches(places, items) if isinstance(places, Patches) else self._read_tokens(places, items)
        pictures = None if thumbnails is None or "pictures" in found or "sentences" in found else thumbnails[items]
        names = found.pop("names", None)
        self.sample = TokenSample(
            rows,
            np.concatenate([places for places, _ in self.chosen.values()]),
            counts,
            TokenItems(owners_of(rows), **{"pictures": pictures, **found}),
            names,
            self._joined_labels(),
        )

    def _each(
        self, rows: NDArray[np.int64], stage: str
    ) -> Generator[tuple[CapturePlan, Runner, Batch, dict[int, int]], None, None]:
        done = 0
        for split in self._splits:
            with split.running() as runner:
                for batch, own in split.batches(rows):
                    self._progress(stage, done / len(rows))
                    yield split.plan, runner, batch, own
                    done += len(own)

    def _text(self, row: int) -> str | None:
        return None if self._texts is None else self._texts.iat[row]

    def _candidates(self, row: int, tokens: RealTokens) -> NDArray[np.int64]:
        if self._options.where is None or tokens.ids is None:
            return np.arange(tokens.count)
        return self._tokens.vocabulary.find(self._options.where, tokens.ids, self._text(row))

    def _count(self, places: Sequences, allowed: NDArray[np.bool_]) -> NDArray[np.int64]:
        counts = np.zeros(len(allowed), np.int64)
        with contextlib.closing(self._each(np.flatnonzero(allowed), "Counting tokens")) as batches:
            for plan, runner, batch, own in batches:
                for place, tokens in places.read(plan, runner, batch, list(own)).items():
                    counts[own[place]] = len(self._candidates(own[place], tokens))
        return counts

    def _read_tokens(self, places: Sequences, items: NDArray[np.int64]) -> dict[str, Any]:
        vocabulary, sentences, spans, names = self._tokens.vocabulary, [], [], list[str]()
        only_words, plans = self._options.labels is None, []
        with contextlib.closing(self._each(items, "Reading tokens")) as batches:
            for plan, runner, batch, own in batches:
                listed, given = self._tokens_and_tags(places, plan, runner, batch, list(own))
                for place, tokens in sorted(listed.items()):
                    row = own[place]
                    chosen = self._candidates(row, tokens)[self._numbers[row]]
                    self.chosen[row] = chosen, tokens
                    tags = tagging.token_labels(given[place], tokens, row) if place in given else None
                    plans.append(plan)
                    self._labels.append(None if tags is None else tags[chosen])
                    if tokens.ids is not None:
                        only_words = only_words and (tags is None or tagging.are_words(tags, tokens.ids))
                        sentence, every = vocabulary.read(tokens.ids, self._text(row))
                        sentences.append(sentence)
                        spans.append(every[chosen])
                        names += map(vocabulary.names(tokens.ids, self._text(row)).__getitem__, chosen.tolist())
        # An entry that fits only some of a split's items does so by chance, as a one-hot label may.
        untagged = {plan for plan, tags in zip(plans, self._labels, strict=True) if tags is None}
        self._labels = [None if plan in untagged else tags for plan, tags in zip(plans, self._labels, strict=True)]
        if not places.is_text:
            return {}
        if only_words:
            self._labels = [None]
        return {"sentences": sentences, "spans": np.concatenate(spans), "names": pd.Categorical(names)}

    def _tokens_and_tags(
        self, places: Sequences, plan: CapturePlan, runner: Runner, batch: Batch, rows: list[int]
    ) -> tuple[dict[int, RealTokens], dict[int, Tensor]]:
        """By row of the batch. Both are read from the same parts of it, so that they are padded alike."""
        listed: dict[int, RealTokens] = {}
        tags: dict[int, Tensor] = {}
        for part, own in places.parts(plan, batch, rows):
            listed |= places.read_part(runner, part, own)
            if places.decodes and self._options.labels is None:
                continue
            width = listed[next(iter(own))].width
            if (given := tagging.batch_labels(part, self._options.labels, plan.survey.used, (width,))) is not None:
                tags |= {row: given[at] for row, at in own.items()}
        return listed, tags

    def _read_patches(self, places: Patches, items: NDArray[np.int64]) -> dict[str, Any]:
        """The pictures are the model's own input, since the grid would not fit one that `images=` shows uncropped."""
        area = min(_LARGEST_PICTURE, max(_SMALLEST_PICTURE, _ALL_PICTURES / len(items)))
        scale, painter = min(1, math.sqrt(area / math.prod(places.size))), self._tokens.painter
        height, width = (max(1, round(side * scale)) for side in places.size)
        painter = dataclasses.replace(painter, shape=(height, width, painter.shape[2]))
        pictures = np.empty((len(items), *painter.shape), np.uint8)
        with contextlib.closing(self._each(items, "Reading pictures")) as batches:
            for plan, runner, batch, own in batches:
                inputs = model_inputs(plan, runner, batch)[0][list(own)].cpu()
                if Places.of(inputs[0]).shape != places.size:
                    raise DataError("patches need pictures of one size, and these differ. Resize them in the data set.")
                pictures[len(self.chosen) :][: len(own)] = painter.paint(inputs)
                masks = tagging.batch_labels(batch, self._options.labels, plan.survey.used, places.size)
                for place, row in own.items():
                    self.chosen[row] = self._numbers[row], None
                    cells = None if masks is None else tagging.cell_labels(masks[place], places.grid)
                    self._labels.append(None if cells is None else cells[self._numbers[row]])
        return {"grid": places.grid, "pictures": pictures}

    def _joined_labels(self) -> NDArray[np.int64] | None:
        """An item that has none, as in a test split, gets missing ones."""
        if all(own is None for own in self._labels):
            return None
        sizes = (len(places) for places, _ in self.chosen.values())
        parts = [
            np.full(n, tagging.NO_LABEL) if own is None else own for own, n in zip(self._labels, sizes, strict=True)
        ]
        joined = np.concatenate(parts)
        joined = tagging.without_ignored_pixels(joined) if isinstance(self._tokens.places, Patches) else joined
        return joined if (joined >= 0).any() else None
