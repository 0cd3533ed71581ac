"""The NaN guard's memory of one step: what went into and came out of every module.

Testing each tensor would cost a small model a tenth of its time. So small tensors are only held until the step ends,
and looked at if its loss is bad. Large ones, whose making dwarfs a sum, are tested at once.
"""

import cmath
import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from explorer.modules.autograd import unobserved, version
from explorer.modules.fsdp import local
from explorer.modules.layers import call_name
from explorer.modules.trees import is_readable, tensors

_SMALL = 2**19
_MOST_HELD = 2**23
# Bounds the memory of a loop that never calls step().
_MOST_CALLS = 2**14

_TensorState = tuple[float | Tensor | None, Tensor | None, int]
"""The result of `finite_check` if it has run, the tensor if it is held, and its version."""

_NOTHING_NEW: _TensorState = (0.0, None, 0)
_UNKNOWN: _TensorState = (None, None, 0)


class BadOutput(NamedTuple):
    """The first call whose output was bad."""

    position: int
    layer: str
    previous: str | None
    """The layer that had last returned."""
    bad_input: bool | None
    """None if the layer has overwritten its input."""
    bad_batch: bool


class StepOutcome(NamedTuple):
    """What one rank saw of a step."""

    watched: bool
    fault: BadOutput | None


class OutputWatcher:
    def __init__(self, model: nn.Module) -> None:
        self.ignores_evaluation = True
        self.calibrating = True
        """Whether this step finds out what is usual for this model."""
        self._is_calibrated = False
        self._model = model
        self._calls: list[tuple[str, _TensorState, _TensorState, object]] = []
        self._held = 0
        self._last: Callable[[], Tensor | None] = lambda: None
        self._last_version = 0
        self._overwritten: set[str] = set()
        self._always_infinite: set[str] = set()
        self._early: BadOutput | None = None

    def record(self, name: str, received: Any, output: Any, replica: object = None) -> None:
        """`replica` tells apart the copies that nn.DataParallel runs at the same time."""
        if not self._model.training and self.ignores_evaluation and not torch.is_grad_enabled():
            return
        received = received if type(received) is Tensor else next(iter(tensors(received)), None)
        output = output if type(output) is Tensor else next(iter(tensors(output)), None)
        if output is None:
            return
        last, changes = self._last(), version(output)
        if received is output:
            # A layer that works in place has changed its input once. Any more, and something else did too.
            before = _NOTHING_NEW if received is last and 0 <= changes <= self._last_version + 1 else _UNKNOWN
        elif received is None or (0 <= version(received) == self._last_version and received is last):
            before = _NOTHING_NEW
        else:
            before = self._state_of(received, version(received), False)
        if output is last and 0 <= changes == self._last_version:
            after = _NOTHING_NEW
        else:
            after = self._state_of(output, changes, name in self._overwritten)
            self._last, self._last_version = weakref.ref(output), changes
        self._calls.append((name, before, after, replica))
        if len(self._calls) > _MOST_CALLS:
            fault = self._first_fault()
            self.reset()
            self._early = fault

    def order(self) -> list[str]:
        """This step's modules, in the order that they first returned."""
        return list(dict.fromkeys(name for name, *_ in self._calls))

    def reset(self) -> None:
        self._calls.clear()
        self._held = 0
        self._early = None

    def passed(self) -> None:
        """End a step whose loss was finite."""
        if self.calibrating and self._calls:
            self._is_calibrated = True
            self._overwritten.update(name for name, _, after, _ in self._calls if _is_overwritten(after))
            # An attention mask or a masked logit is infinite by design, and must not be named as the cause later.
            self._always_infinite = {layer for layer, _, after, _ in self._numbered() if math.isinf(_read(after) or 0)}
        self.reset()

    def failed(self) -> StepOutcome:
        """End a step whose loss was not finite on some rank."""
        outcome = StepOutcome(bool(self._calls or self._early), self._first_fault())
        self.reset()
        return outcome

    def _state_of(self, tensor: Tensor, changes: int, at_once: bool) -> _TensorState:
        size = tensor.numel()
        if size > _SMALL or self._held > _MOST_HELD or changes < 0:
            return finite_check(tensor), None, 0
        self._held += size
        # Outside training no backward pass will free the graph, so it must not be held.
        held = tensor if self._model.training else tensor.detach()
        return finite_check(tensor) if at_once or not self._is_calibrated else None, held, changes

    def _numbered(self) -> Iterator[tuple[str, _TensorState, _TensorState, object]]:
        by_replica: defaultdict[object, Counter[str]] = defaultdict(Counter)
        for name, before, after, replica in self._calls:
            counts = by_replica[replica]
            counts[name] += 1
            yield call_name(name, counts[name]), before, after, replica
            if not name:
                counts.clear()

    def _first_fault(self) -> BadOutput | None:
        if self._early:
            return self._early
        calls = list(self._numbered())
        for position, (layer, before, after, replica) in enumerate(calls):
            value = _read(after)
            if value is not None and (math.isnan(value) or (math.isinf(value) and layer not in self._always_infinite)):
                bad_input = _is_bad(before)
                earlier = [name for name, *_, own in calls[:position] if replica is None or own in (replica, None)]
                previous = (earlier[-1] or None) if earlier else None
                roots = (state for name, state, _, own in calls[position:] if not name and own in (replica, None))
                batch = next(roots, None)
                bad_batch = _is_bad(batch) if batch else previous is None and bad_input
                return BadOutput(position, layer, previous, bad_input, bool(bad_batch))
        return None


def finite_check(tensor: Tensor) -> float | Tensor:
    """A number that is finite only if the whole tensor is. An accelerator is not made to wait for it."""
    if not tensor.is_floating_point() or (tensor.is_cpu and _has_finite_sum(tensor)):
        return 0.0
    values = tensor._values() if tensor.is_sparse else tensor
    if not (is_readable(values) and (values := local(values)).numel()):
        return 0.0
    with unobserved():
        return torch.linalg.vector_norm(values, math.inf)


def _has_finite_sum(tensor: Tensor) -> bool:
    """The quickest proof that a tensor is finite. False proves nothing: large values can add up to infinity."""
    try:
        with unobserved():
            return type(tensor) is Tensor and cmath.isfinite(tensor.sum().item())
    except RuntimeError:
        # Under vmap, for example. Asking first would cost more than the sum.
        return False


def _is_overwritten(state: _TensorState) -> bool:
    return state[1] is not None and state[1]._version != state[2]


def _read(state: _TensorState) -> float | None:
    value, tensor, _ = state
    if value is None and tensor is not None and not _is_overwritten(state):
        value = finite_check(tensor)
    return None if value is None else float(value)


def _is_bad(state: _TensorState) -> bool | None:
    value = _read(state)
    return None if value is None else not math.isfinite(value)
