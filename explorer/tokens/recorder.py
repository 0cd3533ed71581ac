"""Recording the chosen tokens of a batch."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from explorer.data.batch import Batch
from explorer.modules.layers import OUTPUT
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.checks.checking import CheckedRecorder
from explorer.recording.layer_recorder import LayerRecorder, Recording
from explorer.recording.runner import Runner
from explorer.tokens.patches import Patches
from explorer.tokens.sequences import RealTokens, Sequences, real_positions

Chosen = tuple[NDArray[np.int64], RealTokens | None]
"""An item's chosen positions or cells, and for a sequence all its tokens."""


class TokenRecorder(LayerRecorder):
    """Use it inside `runner.evaluating()`. With `losses`, the layer `(output)` gives each token's loss.

    An item's row is its chosen tokens end to end, so the check against items run alone sees the values that are kept.
    """

    def __init__(
        self, plan: CapturePlan, runner: Runner, places: Patches | Sequences, layers: Sequence[str], *, losses: bool
    ) -> None:
        super().__init__(plan, runner, layers, stop_early=True)
        self._places, self._losses = places, losses
        self._checked = CheckedRecorder(self)

    def record_tokens(self, batch: Batch, chosen: Mapping[int, Chosen]) -> Recording:
        """`chosen` is by item. The rows come as (items, tokens, features), padded to the item with most."""
        self._chosen, self._most = chosen, max(len(places) for places, _ in chosen.values())
        recording = self._checked.record(batch)
        recording.rows = {name: rows.reshape(len(batch), self._most, -1) for name, rows in recording.rows.items()}
        return recording

    def record(self, batch: Batch, *, sampled: bool = False) -> Recording:
        some = next(iter(self._chosen.values()))
        self._wanted = [self._chosen.get(item, some) for item in batch.items.tolist()]
        self._padded = np.stack([np.resize(places, self._most) for places, _ in self._wanted])
        return super().record(batch)

    def _rows(self, name: str, tensor: Tensor, mask: Tensor | None) -> Tensor:
        values = self._by_item(name, tensor).movedim((self._survey.layouts[name].channel or 0) + 1, -1).flatten(1, -2)
        if isinstance(self._places, Patches):
            positions = self._places.positions(name, values.shape[1], self._padded)
        else:
            site = self._survey.masks.get(self._places.reference or "")
            mask = mask.cpu() if mask is not None else None if site is None else self._recording.masks.get(site)
            real = [
                real_positions(name, tokens, values.shape[1], None if mask is None else mask[row])
                for row, (_, tokens) in enumerate(self._wanted)
                if tokens is not None
            ]
            if name == OUTPUT and self._losses:
                return torch.stack([self._loss(row, values[row], own) for row, own in enumerate(real)])
            positions = torch.stack([own[places] for own, places in zip(real, self._padded, strict=True)])
        items = torch.arange(len(values), device=values.device)[:, None]
        return values[items, positions.to(values.device)].float().flatten(1)

    def _loss(self, row: int, scores: Tensor, real: Tensor) -> Tensor:
        """-log p of each chosen token, given those before it. The first has none."""
        places, tokens = self._wanted[row]
        assert tokens is not None and tokens.ids is not None
        ids = torch.tensor(tokens.ids)[places].to(scores.device)
        losses = -log_probabilities(scores[real[places - 1].to(scores.device)]).gather(1, ids[:, None])[:, 0]
        losses = losses.masked_fill(torch.from_numpy(places == 0).to(scores.device), torch.nan)
        return losses[torch.arange(self._most, device=scores.device) % len(places)]


def log_probabilities(scores: Tensor) -> Tensor:
    """Of (places, words), which may be logits, or probabilities or their logarithms."""
    scores = scores.float()
    given = bool(scores[0].min() >= 0) and abs(float(scores[0].sum()) - 1) < 1e-2
    return scores.log() if given else scores.log_softmax(1)
