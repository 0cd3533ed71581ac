"""Finding the layers whose mean over tokens would show the text's length: those of a trained causal language model.

Such a model gives its first token a far larger norm than the others, so the mean is mostly that token over the length.
Only the last token has seen the whole text, so `pool="auto"` takes that. A layer counts as causal if changing one token
changes the next, and not the one before.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from explorer.data.batch import Batch
from explorer.modules.calls import following
from explorer.modules.layers import OUTPUT, module_of
from explorer.recording.checks.diagnosis import look_at_layers
from explorer.recording.runner import Runner
from explorer.recording.survey.axes import alike, as_float
from explorer.recording.survey.main_layers import stacks_of
from explorer.recording.survey.probing import Survey

_CHANNELS = 64
_OUTSIZED = 5
"""How many times the last token's norm the first must have in some block. In distilgpt2 it has over 20."""


def last_token_layers(runner: Runner, survey: Survey, probe: Batch) -> set[str]:
    """`probe` is the survey's first. Call it inside `runner.evaluating()`."""
    causal: set[str] = set()
    for call in survey.calls:
        is_embedding = isinstance(runner.layers.get(module_of(call.name)), nn.Embedding)
        if is_embedding and call.name in survey.layouts and survey.layouts[call.name].token_axis == 0:
            causal.update(runner.attempt(_Trial(runner, survey, probe, call.name).layers) or ())
    return causal


def reads_left_to_right(runner: Runner, survey: Survey, probe: Batch, embedding: str) -> bool:
    """Whether the model's output at a token does not depend on the next, as a masked language model's does."""
    return bool(runner.attempt(_Trial(runner, survey, probe, embedding).output_is_causal))


class _Trial:
    """Follows the tokens of one embedding through the model, for the probe's longest item."""

    def __init__(self, runner: Runner, survey: Survey, probe: Batch, embedding: str) -> None:
        self._runner, self._survey, self._probe, self._embedding = runner, survey, probe, embedding
        length, site = survey.layouts[embedding].shape[0], survey.masks.get(embedding)
        real = np.ones((1, length), bool) if site is None else survey.mask_sites[site].numpy()
        self._row = int(real.sum(1).argmax())
        # Counted from the end, since a model may put tokens of its own in front.
        self._positions: list[int] = (np.flatnonzero(real[self._row]) - length).tolist()
        self._run = functools.cache(self._follow)

    def layers(self) -> list[str]:
        if len(self._positions) < 2 or not self._first_token_dominates():
            return []
        earlier, last = self._positions[-2:]
        mixing = self._reached(earlier, 1)
        # One layer alone may round the change away, as a quantized one does. The last few may be a head that mixes.
        return [] if set(mixing[: (len(mixing) + 1) // 2]) & set(self._reached(last, 0)) else mixing

    def output_is_causal(self) -> bool:
        last = self._positions[-1]
        return len(self._positions) > 1 and OUTPUT in self._reached(last, 1) and OUTPUT not in self._reached(last, 0)

    def _reached(self, changed: int, watched: int) -> list[str]:
        """The layers in which changing a token changes the last but one (0) or the last (1)."""
        plain, now = self._run(None), self._run(changed)
        return [name for name in plain if name in now and not alike(plain[name][watched], now[name][watched], 1e-6)]

    def _first_token_dominates(self) -> bool:
        calls = self._survey.calls
        blocks = {calls[at].name for stack in stacks_of(self._survey) for at in stack} or {call.name for call in calls}

        def look(name: str, tensor: Tensor) -> bool:
            if name not in blocks or (tokens := self._tokens(name, tensor)) is None:
                return False
            norms = as_float(tokens).norm(dim=1)
            return bool(norms[: self._positions[0] + 1].max() > _OUTSIZED * norms[self._positions[-1]])

        return any(look_at_layers(self._runner, self._survey, self._probe, look).values())

    def _follow(self, changed: int | None) -> dict[str, NDArray[np.float32]]:
        """Some channels of the last two tokens in every layer that has them."""

        def change(call: str, module: nn.Module, output: Any) -> None:
            if call == self._embedding and changed is not None and type(output) is Tensor:
                tokens = self._tokens(call, output)
                if tokens is not None:
                    tokens[changed] = tokens[changed].flip(0)

        def look(name: str, tensor: Tensor) -> NDArray[np.float32] | None:
            if (tokens := self._tokens(name, tensor)) is None:
                return None
            return as_float(tokens[self._positions[-2:], :: tokens.shape[1] // _CHANNELS | 1]).cpu().numpy()

        with following(self._runner.layers, leave=change, only=[self._embedding]):
            return look_at_layers(self._runner, self._survey, self._probe, look)

    def _tokens(self, name: str, tensor: Tensor) -> Tensor | None:
        """The item's (tokens, channels), as a view."""
        items = self._survey.layouts[name].by_token(tensor, len(self._probe))
        return None if items is None or items.shape[1] < -self._positions[0] else items[self._row]
