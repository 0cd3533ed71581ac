"""The tokens of a text, or the steps of another sequence, and the layers that have a position for each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from explorer.base.errors import LayerError
from explorer.data.batch import Batch
from explorer.explaining.item_run import ItemRun
from explorer.modules.layers import RECEIVED
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.layer_recorder import LayerRecorder
from explorer.recording.runner import Runner
from explorer.recording.text_input import model_config
from explorer.tokens.patches import no_positions


@dataclass(frozen=True)
class RealTokens:
    """One item's tokens, without its padding."""

    count: int
    ids: list[int] | None
    columns: NDArray[np.intp]
    """Where they are in the batch that they were listed from, which has `width` positions."""
    width: int
    masked: bool
    """Without a mask, `columns` and `width` hold in every run, as the item is only run with others of its length."""


class Sequences:
    """The `reference` is the layer that says what the tokens are: for text, the table of words."""

    def __init__(self, run: ItemRun, layers: list[str], tokenizer: object) -> None:
        self._plan, self._survey = run.plan, run.plan.survey
        self.is_text = run.embedding is not None
        lengths = [length for name in layers if (length := self._length(name))]
        usual = max(lengths, key=lengths.count, default=None)
        alike = (name for name in self._survey.layouts if usual and self._length(name) == usual)
        self.reference = run.call if self.is_text else next(alike, None)
        self.words = 0 if run.embedding is None else run.embedding.num_embeddings
        own = None if run.embedding is None else run.embedding.padding_idx
        self._padding = getattr(tokenizer, "pad_token_id", None) if own is None else own
        self._has_decoder = getattr(model_config(run.runner.model), "is_encoder_decoder", False)
        self.decodes = self._has_decoder and any("decoder" in name.split(".") for name in self._survey.layouts)
        """Then a batch's labels are the decoder's targets, and say nothing of the input's tokens."""

    def why_not(self, layer: str) -> str | None:
        """The end of a sentence about the layer."""
        if (length := self._length(layer)) is None or self.reference is None:
            return no_positions(self._survey.layouts[layer].shape)
        if self._has_decoder and "encoder" not in layer.split(".") and layer != self.reference:
            return "is not in the encoder, so its positions are not the input's."
        if self._survey.layouts[layer].transposed != self._survey.layouts[self.reference].transposed:
            return "works across the positions, so it has no row for each."
        if length != (wanted := self._length(self.reference)):
            return f"has {length:,} positions where the input has {wanted:,}."
        return None

    def groups(self, plan: CapturePlan, batch: Batch, rows: list[int]) -> list[list[int]]:
        """The rows that can be run together. If no mask would mark it, they must need no padding."""
        if self._runs_whole(batch):
            return [rows]
        wanted, equal = set(rows), plan.splitter.equal_lengths(batch, self._survey.masks_in(batch))
        return [own for group in equal if (own := [row for row in group if row in wanted])]

    def parts(self, plan: CapturePlan, batch: Batch, rows: list[int]) -> Iterator[tuple[Batch, dict[int, int]]]:
        """The batches that these rows' tokens are listed from, each with its rows' places in it."""
        if self._runs_whole(batch):
            yield batch, {row: row for row in rows}
            return
        for group in self.groups(plan, batch, rows):
            yield plan.splitter.part(batch, group, {}), {row: place for place, row in enumerate(group)}

    def read(self, plan: CapturePlan, runner: Runner, batch: Batch, rows: list[int]) -> dict[int, RealTokens]:
        """By row of the batch. The model runs only as far as the reference."""
        found: dict[int, RealTokens] = {}
        for part, places in self.parts(plan, batch, rows):
            found |= self.read_part(runner, part, places)
        return found

    def read_part(self, runner: Runner, part: Batch, places: dict[int, int]) -> dict[int, RealTokens]:
        """The same for one of `parts`."""
        assert self.reference is not None
        lister = _Lister(self._plan, runner, self.reference, with_ids=self.is_text)
        recording = lister.record(part)
        for failure in recording.failures.values():
            raise failure
        masks, ids = recording.rows[self.reference], recording.rows.get(self.reference + RECEIVED)
        found = {}
        for row, place in places.items():
            columns = np.flatnonzero(masks[place])
            if ids is not None and not lister.masked and self._padding is not None:
                words = np.flatnonzero(ids[place] != self._padding)
                columns = columns[words[0] : words[-1] + 1] if len(words) else words
            own = None if ids is None else ids[place, columns].tolist()
            found[row] = RealTokens(len(columns), own, columns, masks.shape[1], lister.masked)
        return found

    def _length(self, layer: str) -> int | None:
        return self._survey.layouts[layer].token_count

    def _runs_whole(self, batch: Batch) -> bool:
        return self.reference in self._survey.masks or batch.uncollated is None


def real_positions(layer: str, tokens: RealTokens, count: int, mask: Tensor | None) -> Tensor:
    """Where an item's real tokens are among a layer's `count` positions."""
    if tokens.masked and mask is not None and len(mask) == count and mask.sum() == tokens.count:
        return mask.nonzero()[:, 0]
    if count == tokens.count:
        return torch.arange(count)
    if not tokens.masked and count == tokens.width:
        return torch.from_numpy(tokens.columns)
    raise LayerError(f"layer {layer!r} has not one position for each token of every item. Pick another.")


class _Lister(LayerRecorder):
    """Records the reference's mask in place of its rows, and the ids that it is given."""

    def __init__(self, plan: CapturePlan, runner: Runner, reference: str, *, with_ids: bool) -> None:
        layers = [reference, *([reference + RECEIVED] if with_ids else [])]
        super().__init__(plan, runner, layers, stop_early=True)
        self.masked = False

    def _rows(self, name: str, tensor: Tensor, mask: Tensor | None) -> Tensor:
        values = self._by_item(name, tensor)
        if name != self.layers[0]:
            return values.clone()
        self.masked = mask is not None
        length = values.shape[1 + (self._survey.layouts[name].token_axis or 0)]
        return torch.ones(len(values), length, dtype=torch.bool) if mask is None else mask
