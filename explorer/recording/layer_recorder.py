"""Recording chosen layers for one batch, as the model runs it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from explorer.base.errors import LayerError
from explorer.base.notes import Note
from explorer.data.batch import Batch
from explorer.modules.calls import StopForward, following, unpack
from explorer.modules.layers import INPUT, OUTPUT, RECEIVED, Pool
from explorer.modules.outputs import value_at
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.fetching import to_arrays
from explorer.recording.pooling import items_first
from explorer.recording.runner import Runner
from explorer.recording.survey.axes import as_float, sample_values
from explorer.recording.survey.mask_sites import MaskSite
from explorer.recording.survey.masks import named_arguments

SCORES = "(scores)"
"""The name under which the model's output is recorded unpooled, where it is one vector an item."""
_MOST_HELD = 2**24
"""How many pooled values may wait on the model's device for the pass to end."""


@dataclass
class Recording:
    """What one batch gave."""

    rows: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    failures: dict[str, LayerError] = field(default_factory=dict)
    sampled: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    masks: dict[MaskSite, Tensor] = field(default_factory=dict)
    notes: dict[str, list[Note]] = field(default_factory=dict)


class LayerRecorder:
    """Use it inside `runner.evaluating()`.

    With `stop_early`, each pass ends at the last of the layers and gives no scores.
    """

    def __init__(
        self, plan: CapturePlan, runner: Runner, layers: Sequence[str], pool: Pool = "auto", *, stop_early: bool = False
    ) -> None:
        self.plan, self.runner, self.layers, self.pool = plan, runner, list(layers), pool
        self._survey, self._stop_early = plan.survey, stop_early
        self._mask_calls = {site.call for site in plan.survey.mask_sites if site.call is not None}
        self._calls = {name.removesuffix(RECEIVED) for name in layers if name not in (INPUT, OUTPUT)} | self._mask_calls
        if INPUT in layers and plan.survey.first_call is not None:
            self._calls.add(plan.survey.first_call)
        self._next: tuple[Callable[[], None], dict[str, Tensor], dict[str, NDArray[Any]]] | None = None

    def with_next_batch(
        self, meanwhile: Callable[[], None], tensors: dict[str, Tensor], fetched: dict[str, NDArray[Any]]
    ) -> None:
        """Have `meanwhile` run while a GPU works on it, and `tensors` come into `fetched` along with its rows."""
        self._next = meanwhile, tensors, fetched

    def record(self, batch: Batch, *, sampled: bool = False) -> Recording:
        self._recording, self._size, self._sampling = Recording(), len(batch), sampled
        self._recording.masks = self._survey.masks_in(batch)
        self._awaited, self._unseen = set(self._mask_calls), set(self.layers)
        self._waiting: dict[str, Tensor] = {}
        self._pooled: dict[str, Tensor] = {}
        self._held = 0
        with (
            contextlib.suppress(StopForward),
            following(self.runner.layers, self._enter, self._leave, only=self._calls),
        ):
            if self._survey.first_call is None:
                self._take(INPUT, batch.content)
            output = self.runner.run(batch)
            self._take_scores(output)
            self._take(OUTPUT, output)
        for name, tensor in self._waiting.items():
            self._pool_layer(name, tensor, None)
        (meanwhile, along, fetched), self._next = self._next or (lambda: None, {}, {}), None
        meanwhile()
        fetched.update(zip(along, self._fetch_rows(*along.values()), strict=True))
        for name in self._unseen:
            self._recording.failures[name] = LayerError(
                f"layer {name!r} gave no tensor for the batch that starts at item {batch.items[0]}: "
                "the model takes another path there. Pick a layer that every item goes through."
            )
        return self._recording

    def _enter(self, call: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if call in self._awaited:
            self._awaited.remove(call)
            self._recording.masks |= self._survey.masks_at(call, named_arguments(module, args, kwargs), self._size)
        if call == self._survey.first_call:
            self._take(INPUT, (args, kwargs))
        self._take(call + RECEIVED, (args, kwargs))

    def _leave(self, call: str, module: nn.Module, output: Any) -> None:
        self._take(call, output)

    def _take(self, name: str, tree: Any) -> None:
        if name in self._unseen and (value := value_at(tree, self._survey.paths[name])) is not None:
            self._unseen.remove(name)
            tensor, mask = unpack(value)
            if self._sampling:
                self._recording.sampled[name] = sample_values(tensor)
            if mask is None and name in self._survey.masks and self._survey.masks[name].call in self._awaited:
                self._waiting[name] = tensor.clone()  # Its mask is made further on.
            else:
                self._pool_layer(name, tensor, mask)
        # Every mask is waited for, since they also tell where the batch's padding is.
        if self._stop_early and not self._unseen and not self._awaited:
            raise StopForward

    def _pool_layer(self, name: str, tensor: Tensor, mask: Tensor | None) -> None:
        try:
            rows = self._rows(name, tensor, self._mask_for(name, tensor) if mask is None else mask)
        except LayerError as error:
            self._recording.failures[name] = error
            return
        self._pooled[name] = rows.detach()
        self._held += rows.numel()
        if self._held > _MOST_HELD:
            self._fetch_rows()

    def _rows(self, name: str, tensor: Tensor, mask: Tensor | None) -> Tensor:
        """(items, features), sharing no memory with `tensor`."""
        return self.plan.pooled(name, tensor, self._size, self.pool, mask)

    def _by_item(self, name: str, tensor: Tensor) -> Tensor:
        return items_first(name, tensor, self._survey.layouts[name], self._size)

    def _fetch_rows(self, *along: Tensor) -> list[NDArray[Any]]:
        """A copy to the CPU waits for all that a GPU has queued, so it is not made between two layers."""
        arrays, count = to_arrays([*self._pooled.values(), *along]), len(self._pooled)
        self._recording.rows.update(zip(self._pooled, arrays, strict=False))
        self._pooled, self._held = {}, 0
        return arrays[count:]

    def _mask_for(self, name: str, tensor: Tensor) -> Tensor | None:
        if name not in self._survey.masks or (mask := self._recording.masks.get(self._survey.masks[name])) is None:
            return None
        tokens = self._survey.layouts[name].by_token(tensor, self._size)
        fits = tokens is not None and tokens.shape[1] == mask.shape[1]
        return mask.to(tensor.device, non_blocking=True) if fits else None

    def _take_scores(self, output: Any) -> None:
        if self.plan.outputs is None or self._stop_early:
            return
        layout, value = self._survey.layouts[OUTPUT], value_at(output, self._survey.paths[OUTPUT])
        values = None if value is None else layout.items_first(as_float(unpack(value)[0]), self._size)
        if values is not None:
            self._pooled[SCORES] = values.reshape(self._size, -1).clone()
