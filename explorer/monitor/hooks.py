"""The hooks on a model. They tell listeners of each module call, once, and never change a value."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from explorer.monitor.chains import HARMLESS
from explorer.monitor.guard import Guard

is_compiling = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
_graph_task = torch._C._current_graph_task_id
_GLOBAL_HOOKS = nn.modules.module._global_forward_pre_hooks, nn.modules.module._global_forward_hooks


@dataclass(slots=True)
class Call:
    """A module call in progress."""

    name: str
    number: int
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    parent: "Call | None"
    evaluating: bool
    """Whether this belongs to a pass that cannot train the model."""

    @property
    def layer(self) -> str:
        return self.name if self.number == 1 else f"{self.name}#{self.number}"


class Listener:
    layers: Collection[str] | None = None
    """The modules that it must hear of, or None for all. It may hear of others too."""

    def enter(self, call: Call) -> None:
        """A module is about to run."""

    def leave(self, call: Call, output: Any) -> None:
        """A module has returned. If it raised or ran fused, `output` is None."""

    def recomputed(self, name: str, inputs: Any, output: Any) -> None:
        """Activation checkpointing ran a module again, during the backward pass."""


class Hooks:
    """Hooks on `modules`, whose first is the model itself.

    Most steps have no listener. They get only what the guard needs, since a small model feels every hook.
    """

    def __init__(self, modules: Mapping[str, nn.Module], guard: Guard | None) -> None:
        self.guard = guard
        self.is_detour: Callable[[nn.Module], bool] = lambda module: False
        """Whether this call of the model is a trainer's way into something other than `forward`."""
        self._names = {module: name for name, module in modules.items()}
        self._root = next(iter(modules.values()))
        self._has_fusable = any(isinstance(module, nn.TransformerEncoderLayer) for module in self._names)
        self._listeners: list[Listener] = []
        self._registered = self.is_detailed = False
        self._risky: set[nn.Module] = set()
        self._guarded: set[nn.Module] = set()
        self._heard: set[nn.Module] = set()
        self._before: dict[nn.Module, RemovableHandle] = {}
        self._after: dict[nn.Module, RemovableHandle] = {}
        self._others: list[int] = []
        self._next_id = -1
        self._lifted: list[nn.Module] = []
        self._counts: Counter[str] = Counter()
        self._current: Call | None = None

    def register(self, listeners: list[Listener]) -> None:
        """Put the hooks on, or change who listens."""
        self._listeners = listeners
        self.is_detailed = bool(listeners) or self._has_fusable or _has_compiled()
        if self._registered and not self._is_overtaken():
            self._arrange()
        else:
            self._registered = True
            self._renew()

    def remove(self) -> None:
        self._registered = False
        self._lifted.clear()
        self._detach(self._names)
        self.new_pass()

    def new_pass(self) -> None:
        """Count calls from one again. The model's own call does this, but some loops call only its parts."""
        self._counts.clear()
        self._current = None
        if self._lifted:
            self._put_back()

    def stay_last(self) -> None:
        """A hook that was added after ours may change an output, and what counts is what the next layer gets."""
        if self._registered and self._is_overtaken():
            self._renew()

    def _is_overtaken(self) -> bool:
        # Every hook that anyone adds, to a module or to a tensor, takes the next id.
        unchanged, self._next_id = self._next_id == RemovableHandle.next_id, RemovableHandle.next_id
        return not unchanged and _foreign_hooks(self._names) != self._others

    def _renew(self) -> None:
        self._detach(self._names)
        self._others = _foreign_hooks(self._names)
        self._risky = {module for module in self._names if module is self._root or not _is_harmless(module)}
        self._arrange()

    def _arrange(self) -> None:
        """Add and remove only the hooks that differ from what is needed now."""
        if any(listener.layers is None for listener in self._listeners) or self._has_fusable or _has_compiled():
            self._heard = set(self._names)
        elif self._listeners:
            self._heard = {
                module
                for module, name in self._names.items()
                if module in self._risky
                or module._modules
                or any(name in (listener.layers or ()) for listener in self._listeners)
            }
        else:
            self._heard = set()
        if self.guard:
            self._fold_chains(self.guard)
        self._attach(self._names)

    def _fold_chains(self, guard: Guard) -> None:
        self._guarded = self._risky.copy()
        for chain in guard.chains.values():
            chain.is_folded = not self._heard and chain.may_fold() and not _foreign_hooks(chain.layers)
            if chain.is_suitable:
                self._guarded.add(chain.module)
            if chain.is_folded:
                self._guarded.difference_update(chain.layers)
        guard.on_trial = [chain for chain in guard.chains.values() if chain.is_suitable and not chain.is_folded]

    def _attach(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            if isinstance(module, torch.jit.ScriptModule):
                continue
            name, heard = self._names[module], module in self._heard
            guarded = module in self._guarded
            if not (heard or (guarded and module is self._root)):
                _drop(self._before, module)
            elif module not in self._before:
                self._before[module] = module.register_forward_pre_hook(_Before(self, name), with_kwargs=True)
            if not (heard or guarded):
                _drop(self._after, module)
            elif module not in self._after:
                after = _After(self, name)
                self._after[module] = module.register_forward_hook(after, with_kwargs=True, always_call=True)

    def _detach(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            _drop(self._before, module)
            _drop(self._after, module)

    def _put_back(self) -> None:
        self._attach(self._lifted)
        self._lifted.clear()

    def _enter(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if _graph_task() != -1:
            return
        if self._lifted:
            self._put_back()
        is_root = module is self._root
        if is_root:
            if self.is_detour(module):
                return
            self.new_pass()
        parent = self._current
        if parent:
            evaluating = parent.evaluating
        else:
            # A part may run without gradients in training: a frozen backbone, or a teacher.
            evaluating = not (torch.is_grad_enabled() or will_be_recomputed()) and (is_root or not self._root.training)
        self._counts[name] += 1
        call = self._current = Call(name, self._counts[name], module, args, kwargs, parent, evaluating)
        for listener in self._listeners:
            listener.enter(call)
        if isinstance(module, nn.TransformerEncoderLayer) and may_be_fused(module):
            # It leaves its fused kernel, which rounds differently, if it finds a hook on itself or on a child.
            self._leave(name, module, args, kwargs)
            self._lifted = [part for part in module.modules() if part in self._after]
            self._detach(self._lifted)

    def _leave(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: Any, output: Any = None) -> None:
        if _graph_task() != -1:
            for listener in self._listeners:
                listener.recomputed(name, (args, kwargs), output)
            return
        if self._lifted:
            self._put_back()
        call = self._current
        if call is None or call.module is not module:
            return
        self._current = call.parent
        for listener in self._listeners:
            listener.leave(call, output)
        if call.evaluating and not call.parent:
            self._counts.clear()


def _drop(handles: dict[nn.Module, RemovableHandle], module: nn.Module) -> None:
    if module in handles:
        handles.pop(module).remove()


def _foreign_hooks(modules: Iterable[nn.Module]) -> list[int]:
    """The ids of other people's hooks that run with these modules."""
    tables = [table for module in modules for table in (module._forward_pre_hooks, module._forward_hooks) if table]
    return [key for table in (*_GLOBAL_HOOKS, *tables) for key, hook in table.items() if not isinstance(hook, _Hook)]


def will_be_recomputed() -> bool:
    """Whether this runs inside an autograd Function, as the first pass of reentrant checkpointing does."""
    return not (torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _has_compiled() -> bool:
    """Whether torch.compile is in use. It would compile the model again whenever its hooks changed."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters.get("stats"))


def _is_harmless(module: nn.Module) -> bool:
    """Whether the module cannot turn a finite input into anything else."""
    return type(module) in HARMLESS and not module._forward_hooks and "forward" not in vars(module)


def may_be_fused(module: nn.Module) -> bool:
    """Whether this is one of torch's attention modules, about to take its path for inference."""
    return (
        isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer | nn.MultiheadAttention)
        and not module.training
        and not (torch.is_grad_enabled() and any(parameter.requires_grad for parameter in module.parameters()))
    )


class _Hook:
    """A hook that stays behind when its model is copied or pickled: an averaged copy must not report as the model.

    Under torch.compile it does nothing. Anything more would split the graph, and so change its speed and rounding.
    """

    __slots__ = "hooks", "name"

    def __init__(self, hooks: Hooks | None = None, name: str = "") -> None:
        self.hooks = hooks
        self.name = name

    def __call__(self, *args: Any) -> None:
        pass

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Hook, ()


class _Before(_Hook):
    __slots__ = ()

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if is_compiling() or (hooks := self.hooks) is None:
            return
        if module is hooks._root and hooks._next_id != RemovableHandle.next_id:
            hooks.stay_last()
        if hooks.is_detailed:
            hooks._enter(self.name, module, args, kwargs)


class _After(_Hook):
    __slots__ = ()

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: Any, output: Any = None) -> None:
        if is_compiling() or (hooks := self.hooks) is None:
            return
        if hooks.is_detailed:
            hooks._leave(self.name, module, args, kwargs, output)
        if hooks.guard and _graph_task() == -1:
            hooks.guard.see(self.name, args[0] if args else kwargs, output)
