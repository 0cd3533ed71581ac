"""Modules that load themselves, through an override of `_load_from_state_dict` or a pre-hook.

Such code may rename, convert or resize anything, so it gets real tensors: once on trial, and again in earnest.
"""

import copy
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from explorer.base.errors import CheckpointError
from explorer.base.wording import some
from explorer.checkpoints.files import Reader
from explorer.checkpoints.formats.envelope import BATCH_COUNT
from explorer.checkpoints.tensors import LazyTensor
from explorer.checkpoints.trial import on_trial
from explorer.checkpoints.values import InMemory

_PLAIN_LOADERS = ("torch.nn.modules.", "torch.distributed.")
"""What BatchNorm, lazy layers and wrappers do on loading is done without them, which needs no second copy."""


class HookFailure(Exception):
    """A module's loading code raised."""


@dataclass(frozen=True)
class HookedLoad:
    """What to hand to one such module. Names are the whole model's, and `metadata` is as a state dict's `_metadata`."""

    name: str
    module: nn.Module
    state: Mapping[str, LazyTensor]
    metadata: Mapping[str, Any]

    def holds(self, name: str) -> bool:
        return is_inside(name, self.name)

    def run(self, reader: Reader) -> tuple[list[str], list[str]]:
        """Load the module, and return the missing and the unexpected names."""
        state: Any = OrderedDict((name, tensor.read(reader)) for name, tensor in self.state.items())
        for name, tensor in self.state.items():
            if isinstance(tensor, InMemory):  # It is the same tensor each time, and a hook may work in place.
                state[name] = state[name].clone()
        state._metadata = copy.deepcopy(self.metadata)
        try:
            missing, unexpected = nn.Module.load_state_dict(self.in_place(), state, strict=False)
        except Exception as error:
            raise HookFailure(f"{type(error).__name__}: {' '.join(str(error).split())[:500]}") from error
        return missing, unexpected

    def in_place(self) -> nn.Module:
        """The module inside empty parents, so that its hooks see the names that they would in the whole model."""
        outer = self.module
        for part in reversed(self.name.split(".") if self.name else []):
            outer, inner = nn.Module(), outer
            outer._modules[part] = inner
        return outer


@dataclass(frozen=True)
class Outcome:
    """What a trial of `load` left in the module: a saved tensor where it took one as it was, or else the result."""

    load: HookedLoad
    values: dict[str, LazyTensor]
    missing: list[str]
    unexpected: list[str]
    warnings: tuple[str, ...] = ()


def is_inside(name: str, module_name: str) -> bool:
    return not module_name or f"{name}.".startswith(f"{module_name}.")


def has_load_hooks(module: nn.Module) -> bool:
    hooks = [getattr(hook, "hook", hook) for hook in module._load_state_dict_pre_hooks.values()]
    loaders = [module._load_from_state_dict, *hooks]
    return not all(str(getattr(loader, "__module__", "")).startswith(_PLAIN_LOADERS) for loader in loaders)


def try_load(load: HookedLoad, *, keeps_versions: bool) -> Outcome:
    """Try the load, leaving the module as it was. `keeps_versions` says whether the file's format has `_metadata`.

    A module that is told of no version takes the weights for old ones. That is torch's rule for its own files. Other
    formats never have versions, so there the weights are taken for current ones.
    """
    if load.metadata:
        return _try(load)
    current = replace(load, metadata=getattr(load.in_place().state_dict(), "_metadata", {}))
    outcomes, failures = [], []
    for attempt in (load, current) if keeps_versions else (current, load):
        try:
            outcomes.append(_try(attempt))
        except HookFailure as failure:
            failures.append(failure)
    if not outcomes:
        raise failures[0]
    best, *others = sorted(outcomes, key=_misfits)
    if not any(_misfits(other) == _misfits(best) and _differ(best, other) for other in others):
        return best
    warning = (
        f"The checkpoint does not say which version of {type(load.module).__name__} saved it, and that changes the "
        f"weights. It was taken for {'the current' if best.load is current else 'the oldest'} version. "
        "torch.save(model.state_dict()) keeps the versions."
    )
    return replace(best, warnings=(*best.warnings, warning))


def refusal(load: HookedLoad, failure: HookFailure, where: object) -> CheckpointError:
    return CheckpointError(
        f"The loading code of {load.name or 'the model'} ({type(load.module).__name__}) refused {where}, with "
        f"{failure}. Check that this is the model that was trained."
    )


def _try(load: HookedLoad) -> Outcome:
    own = load.in_place().state_dict(keep_vars=True)
    values: dict[str, LazyTensor] = {}
    skipped = []
    with Reader() as reader, torch.inference_mode(False), on_trial(load.module):
        before = {name: _writes(value) for name, value in load.in_place().state_dict(keep_vars=True).items()}
        missing, unexpected = load.run(reader)
        for name, result in load.in_place().state_dict(keep_vars=True).items():
            saved = load.state.get(name)
            if saved is not None and (not isinstance(result, torch.Tensor) or _equal(saved.read(reader), result)):
                values[name] = saved
            elif name in missing or not isinstance(result, torch.Tensor):
                continue
            elif _writes(result) != before.get(name) or not _is_as_before(own[name], result):
                values[name] = InMemory.of(result.detach())
            elif result.requires_grad:
                skipped.append(name)
    warning = f"The model's loading code goes without {some(skipped)}. They keep the values they had."
    return Outcome(load, values, missing, unexpected, (warning,) if skipped else ())


def _writes(value: Any) -> tuple[int, int]:
    return id(value), 0 if nn.parameter.is_lazy(value) else getattr(value, "_version", 0)


def _is_as_before(original: torch.Tensor, result: torch.Tensor) -> bool:
    """A write through `.data` shows only in the values."""
    return not result.any() if original.is_meta else _equal(original.detach().cpu(), result)


def _misfits(outcome: Outcome) -> int:
    return sum(not name.endswith(BATCH_COUNT) for name in outcome.missing + outcome.unexpected)


def _differ(one: Outcome, other: Outcome) -> bool:
    pairs = [(value, other.values[name]) for name, value in one.values.items() if name in other.values]
    with Reader() as reader:
        return any(a != b and not _equal(a.read(reader), b.read(reader)) for a, b in pairs)


def _equal(saved: Any, result: torch.Tensor) -> bool:
    if not isinstance(saved, torch.Tensor) or result.is_quantized or result.layout != torch.strided:
        return False
    return saved.layout == torch.strided and torch.equal(saved.to(result.dtype), result)
