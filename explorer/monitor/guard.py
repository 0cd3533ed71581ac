"""The NaN guard: a cheap look at every layer on every step, and the story of where a bad loss began."""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from explorer.monitor.hooks import Call, Listener
from explorer.monitor.tensors import first_input, local, on_gradient, tensors, version

# Bounds the memory of a loop that never calls step().
_MOST_PENDING = 4096


class Site(NamedTuple):
    """A tensor that was looked at."""

    position: int
    side: str
    """Its input, output or gradient."""
    layer: str
    previous: str | None = None
    """The layer that had last returned."""
    parent: str | None = None


@dataclass(frozen=True)
class Evidence:
    """What one rank saw go bad in a step."""

    watched: bool
    input: Site | None = None
    output: Site | None = None
    gradient: Site | None = None
    earlier: tuple[int, Site] | None = None
    """The last iteration with a finite loss and a bad gradient."""


class Guard(Listener):
    """Looks at every module's first input and output, and at the output gradients of `with_gradients`."""

    def __init__(self, with_gradients: Collection[str]) -> None:
        self.ignores_evaluation = True
        self._with_gradients = with_gradients
        self._position = 0
        self._previous: str | None = None
        self._last: Callable[[], Tensor | None] = lambda: None
        self._last_state: tuple[int, float | Tensor] = (0, 0.0)
        self._pending: list[tuple[Site, float | Tensor]] = []
        self._harmless: Counter[tuple[str, str, bool]] = Counter()
        self._earlier: tuple[int, Site] | None = None
        self._healthy_steps = 0

    def enter(self, call: Call) -> None:
        if call.parent is None:
            self._previous = None
        if not (call.evaluating and self.ignores_evaluation):
            self._look(first_input(call.args, call.kwargs), "input", call)

    def leave(self, call: Call, output: Any) -> None:
        if call.evaluating and self.ignores_evaluation:
            return
        outputs = tensors(output)
        self._look(outputs[0] if outputs else None, "output", call)
        self._previous = call.layer
        if call.name in self._with_gradients:
            for tensor in outputs:
                on_gradient(tensor, (call.args, call.kwargs), partial(self._look_at_gradient, call.layer))

    def recomputed(self, name: str, inputs: Any, output: Any) -> None:
        if name in self._with_gradients:
            for tensor in tensors(output):
                on_gradient(tensor, inputs, partial(self._look_at_gradient, name))

    def reset(self) -> None:
        self._pending.clear()
        self._position = 0

    def passed(self, iteration: int, overflow_is_expected: bool) -> None:
        """End a step whose loss was finite."""
        if self._pending:
            bad = self._settle()
            # An attention mask or a masked logit is infinite by design, and must not take the blame later.
            for kind in {_kind(site, value) for site, value in bad if site.side != "gradient"}:
                self._harmless[kind] += 1 if self._healthy_steps else 2
            gradient = next((site for site, _ in bad if site.side == "gradient"), None)
            if gradient and not overflow_is_expected:
                self._earlier = iteration, gradient
        self._healthy_steps += 1
        self.reset()

    def failed(self) -> Evidence:
        """End a step whose loss was not finite on some rank."""
        first: dict[str, Site] = {}
        for site, value in self._settle():
            if self._harmless[_kind(site, value)] < 2:
                first.setdefault(site.side, site)
        evidence = Evidence(self._position > 0, earlier=self._earlier, **first)
        self.reset()
        return evidence

    def _look(self, tensor: Tensor | None, side: str, call: Call) -> None:
        if tensor is None or not tensor.is_floating_point():
            return
        # One layer's output is the next one's input, and often its parent's output too.
        changes, value = self._last_state
        if tensor is not self._last() or changes != version(tensor) or changes < 0:
            value = _probe(tensor)
            self._last, self._last_state = weakref.ref(tensor), (version(tensor), value)
        self._position += 1
        if isinstance(value, Tensor) or value:
            parent = call.parent.layer if call.parent else None
            self._keep(Site(self._position, side, call.layer, self._previous, parent), value)

    def _look_at_gradient(self, layer: str, gradient: Tensor) -> None:
        self._position += 1
        if not gradient.is_sparse and (isinstance(value := _probe(gradient), Tensor) or value):
            self._keep(Site(self._position, "gradient", layer), value)

    def _keep(self, site: Site, value: float | Tensor) -> None:
        self._pending.append((site, value))
        if len(self._pending) > _MOST_PENDING:
            self._pending = [*self._settle()[: _MOST_PENDING // 2]]

    def _settle(self) -> list[tuple[Site, float]]:
        """The sites that were bad, in order. This waits for each device once."""
        values = [value for _, value in self._pending]
        waiting = [(index, value) for index, value in enumerate(values) if isinstance(value, Tensor)]
        for device in {value.device for _, value in waiting}:
            there = {index: value for index, value in waiting if value.device == device}
            for index, number in zip(there, torch.stack(list(there.values())).tolist(), strict=True):
                values[index] = number
        settled = [(site, float(value)) for (site, _), value in zip(self._pending, values, strict=True)]
        return [(site, value) for site, value in settled if not math.isfinite(value)]


def _probe(tensor: Tensor) -> float | Tensor:
    """0.0, or a number that is finite only if the whole tensor is. An accelerator is not made to wait for it."""
    values = local(tensor)
    if not values.numel():
        return 0.0
    if not values.is_cpu:
        return torch.linalg.vector_norm(values, math.inf)
    if math.isfinite(values.sum().item()):
        return 0.0
    # Large finite values can add up to infinity.
    largest = values.abs().max().item()
    return 0.0 if math.isfinite(largest) else largest


def _kind(site: Site, value: float) -> tuple[str, str, bool]:
    return site.layer, site.side, math.isnan(value)
