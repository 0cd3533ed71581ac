"""The NaN guard's memory of one step: what went into and came out of every module.

Testing each tensor would cost a small model a tenth of its time. So small tensors are only held until the step ends,
and looked at if its loss is bad. Large ones, whose making dwarfs a sum, are tested at once.
"""

import cmath
import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from explorer.modules.calls import module_of
from explorer.monitor.chains import Chain, find_chains
from explorer.monitor.tensors import is_readable, local, tensors, unobserved, version

_SMALL = 2**19
_MOST_HELD = 2**23
# Bounds the memory of a loop that never calls step().
_MOST_CALLS = 2**14

_Note = tuple[float | Tensor | None, Tensor | None, int]
"""A probe's result if one was made, the tensor if it is held, and its version."""

_NOTHING_NEW: _Note = (0.0, None, 0)
_UNKNOWN: _Note = (None, None, 0)


class Fault(NamedTuple):
    """The first call whose output was bad."""

    position: int
    layer: str
    previous: str | None
    """The layer that had last returned."""
    bad_input: bool | None
    """None if the layer has overwritten its input."""
    bad_batch: bool


@dataclass(frozen=True)
class Evidence:
    """What one rank saw of a step."""

    watched: bool
    fault: Fault | None


class Guard:
    """`modules` has the model itself under the empty name."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        self.chains = find_chains(modules)
        self.on_trial: list[Chain] = []
        """The chains whose layers have hooks now, but may lose them."""
        self.ignores_evaluation = True
        self.learning = True
        """Whether this step finds out what is usual for this model."""
        self._has_learned = False
        self._model = modules[""]
        self._all_fine = {
            name: [(call, _NOTHING_NEW, _NOTHING_NEW) for call in chain.calls] for name, chain in self.chains.items()
        }
        self._calls: list[tuple[str, _Note, _Note]] = []
        self._held = 0
        self._last: Callable[[], Tensor | None] = lambda: None
        self._last_version = 0
        self._overwritten: set[str] = set()
        self._harmless: set[str] = set()
        self._early: Fault | None = None

    def see(self, name: str, given: Any, output: Any) -> None:
        if not self._model.training and self.ignores_evaluation and not torch.is_grad_enabled():
            return
        given = given if type(given) is Tensor else next(iter(tensors(given)), None)
        output = output if type(output) is Tensor else next(iter(tensors(output)), None)
        if output is None:
            return
        if (chain := self.chains.get(name)) and not chain.is_folded:
            # Testing the output at once would make an accelerator wait.
            chain.is_suitable &= output.is_cpu
        if not (chain and chain.is_folded):
            self._add(name, given, output)
        elif _adds_up(output):
            self._calls += self._all_fine[name]
        else:
            inside = chain.repeat(given) if given is not None and is_readable(given) else []
            for call in (*inside, (name, given, output)):
                self._add(*call)
        if len(self._calls) > _MOST_CALLS:
            fault = self._first_fault()
            self.reset()
            self._early = fault

    def _add(self, name: str, given: Tensor | None, output: Tensor) -> None:
        last, changes = self._last(), version(output)
        if given is output:
            # A layer that works in place has changed its input once. Any more, and something else did too.
            before = _NOTHING_NEW if given is last and 0 <= changes <= self._last_version + 1 else _UNKNOWN
        elif given is None or (0 <= version(given) == self._last_version and given is last):
            before = _NOTHING_NEW
        else:
            before = self._note(given, version(given), False)
        if output is last and 0 <= changes == self._last_version:
            after = _NOTHING_NEW
        else:
            after = self._note(output, changes, name in self._overwritten)
            self._last, self._last_version = weakref.ref(output), changes
        self._calls.append((name, before, after))

    def order(self) -> list[str]:
        """This step's modules, in the order that they first returned."""
        return list(dict.fromkeys(name for name, _, _ in self._calls))

    def reset(self) -> None:
        if self.on_trial and self._calls:
            calls = Counter(name for name, _, _ in self._calls)
            for chain in self.on_trial:
                chain.audit(calls)
        self._calls.clear()
        self._held = 0
        self._early = None

    def passed(self) -> None:
        """End a step whose loss was finite."""
        if self.learning and self._calls:
            self._has_learned = True
            self._overwritten.update(name for name, _, after in self._calls if _is_overwritten(after))
            # An attention mask or a masked logit is infinite by design, and must not take the blame later.
            self._harmless = {layer for layer, _, after in self._numbered() if math.isinf(_read(after) or 0)}
            for chain in self.on_trial:
                chain.is_suitable &= not any(module_of(layer) in chain.calls for layer in self._harmless)
        self.reset()

    def failed(self) -> Evidence:
        """End a step whose loss was not finite on some rank."""
        evidence = Evidence(bool(self._calls or self._early), self._first_fault())
        self.reset()
        return evidence

    def _note(self, tensor: Tensor, changes: int, at_once: bool) -> _Note:
        size = tensor.numel()
        if size > _SMALL or self._held > _MOST_HELD or changes < 0:
            return probe(tensor), None, 0
        self._held += size
        # Outside training no backward pass will free the graph, so it must not be held.
        held = tensor if self._model.training else tensor.detach()
        return probe(tensor) if at_once or not self._has_learned else None, held, changes

    def _numbered(self) -> Iterator[tuple[str, _Note, _Note]]:
        counts: Counter[str] = Counter()
        for name, before, after in self._calls:
            counts[name] += 1
            yield name if counts[name] == 1 else f"{name}#{counts[name]}", before, after
            if not name:
                counts.clear()

    def _first_fault(self) -> Fault | None:
        if self._early:
            return self._early
        previous = None
        calls = list(self._numbered())
        for position, (layer, before, after) in enumerate(calls):
            value = _read(after)
            if value is not None and (math.isnan(value) or (math.isinf(value) and layer not in self._harmless)):
                bad_input = _is_bad(before)
                batch = next((note for name, note, _ in calls[position:] if not name), None)
                bad_batch = _is_bad(batch) if batch else previous is None and bad_input
                return Fault(position, layer, previous, bad_input, bool(bad_batch))
            previous = layer or None
        return None


def probe(tensor: Tensor) -> float | Tensor:
    """A number that is finite only if the whole tensor is. An accelerator is not made to wait for it."""
    if not tensor.is_floating_point() or (tensor.is_cpu and _adds_up(tensor)):
        return 0.0
    values = tensor._values() if tensor.is_sparse else tensor
    if not (is_readable(values) and (values := local(values)).numel()):
        return 0.0
    with unobserved():
        return torch.linalg.vector_norm(values, math.inf)


def _adds_up(tensor: Tensor) -> bool:
    """The quickest proof that a tensor is finite. False proves nothing: large values can add up to infinity."""
    try:
        with unobserved():
            return type(tensor) is Tensor and cmath.isfinite(tensor.sum().item())
    except RuntimeError:
        # Under vmap, for example. Asking first would cost more than the sum.
        return False


def _is_overwritten(note: _Note) -> bool:
    return note[1] is not None and note[1]._version != note[2]


def _read(note: _Note) -> float | None:
    value, tensor, _ = note
    if value is None and tensor is not None and not _is_overwritten(note):
        value = probe(tensor)
    return None if value is None else float(value)


def _is_bad(note: _Note) -> bool | None:
    value = _read(note)
    return None if value is None else not math.isfinite(value)
