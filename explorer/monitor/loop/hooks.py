"""The hooks on a model. They tell listeners of each module call, once, and never change a value."""

import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from explorer.modules.calls import CallStack, ModuleCall
from explorer.modules.wrappers import is_compiling, is_replica
from explorer.monitor.guard.output_watcher import OutputWatcher

FUSABLE = nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention
_KEEPS_FINITE = frozenset(
    {nn.Sequential, nn.Identity, nn.Flatten, nn.ReLU, nn.ReLU6, nn.Tanh, nn.Sigmoid, nn.MaxPool2d}
)
_graph_task = torch._C._current_graph_task_id
_GLOBAL_HOOKS = nn.modules.module._global_forward_pre_hooks, nn.modules.module._global_forward_hooks
REPLICA_LOCK = threading.RLock()
"""nn.DataParallel runs its replicas on a thread each, forward and backward."""


class Listener:
    hears_every_replica = False
    """Under nn.DataParallel, the others hear only the first replica of the whole model."""

    def enter(self, call: ModuleCall) -> None:
        """A module is about to run."""

    def leave(self, call: ModuleCall, output: Any) -> None:
        """A module has returned. If it raised or ran fused, `output` is None."""

    def recomputed(self, name: str, inputs: Any, output: Any) -> None:
        """Activation checkpointing ran a module again, during the backward pass."""


class MonitorHooks:
    """Hooks on `modules`, whose first is the model itself.

    Most steps have no listener. They get only what the guard needs, since a small model feels every hook.
    """

    def __init__(self, modules: Mapping[str, nn.Module], guard: OutputWatcher | None) -> None:
        self.guard = guard
        self.is_redirected: Callable[[nn.Module], bool] = lambda module: False
        """Whether a trainer has redirected this call of the model to something other than `forward`."""
        self._names = {module: name for name, module in modules.items()}
        self._root = next(iter(modules.values()))
        self._has_fusable = any(isinstance(module, nn.TransformerEncoderLayer) for module in self._names)
        self._listeners: list[Listener] = []
        self._registered = self._follows_calls = False
        self._handles: dict[nn.Module, list[RemovableHandle]] = {}
        self._others: list[int] = []
        self._next_id = -1
        self._unhooked: list[nn.Module] = []
        """The parts of a layer that is running fused."""
        self._stack = CallStack()
        self._replicas: dict[threading.Thread, tuple[CallStack, list[Listener]]] = {}

    def register(self, listeners: list[Listener]) -> None:
        """Put the hooks on, or change who listens."""
        follows_calls = bool(listeners) or self._has_fusable or _has_compiled()
        unchanged = self._registered and follows_calls == self._follows_calls and not self._others_changed()
        self._listeners, self._follows_calls, self._registered = listeners, follows_calls, True
        if not unchanged:
            self._renew()

    def remove(self) -> None:
        self._registered = False
        self._unhooked.clear()
        self._detach(self._names)
        self.new_pass()

    def new_pass(self) -> None:
        """Count calls from one again. The model's own call does this, but some loops call only its parts."""
        self._stack, self._replicas = CallStack(), {}
        self._hook_again()

    def stay_last(self) -> None:
        """A hook that was added after ours may change an output, and what counts is what the next layer gets."""
        if self._registered and self._others_changed():
            self._renew()

    def _others_changed(self) -> bool:
        # Every hook that anyone adds, to a module or to a tensor, takes the next id.
        unchanged, self._next_id = self._next_id == RemovableHandle.next_id, RemovableHandle.next_id
        return not unchanged and _foreign_hooks(self._names) != self._others

    def _renew(self) -> None:
        self._detach(self._names)
        self._others = _foreign_hooks(self._names)
        self._unhooked.clear()
        self._attach(self._names)

    def _attach(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            if isinstance(module, torch.jit.ScriptModule):
                continue
            name, handles = self._names[module], self._handles.setdefault(module, [])
            if self._follows_calls or (self.guard and module is self._root):
                handles.append(module.register_forward_pre_hook(_Before(self, name), with_kwargs=True))
            if handles or (self.guard and not _keeps_finite(module)):
                handles.append(module.register_forward_hook(_After(self, name), with_kwargs=True, always_call=True))

    def _detach(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            for handle in self._handles.pop(module, ()):
                handle.remove()

    def _hook_again(self) -> None:
        self._attach(self._unhooked)
        self._unhooked.clear()

    def _enter(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if _graph_task() != -1:
            return
        self._hook_again()
        is_root = name == self._names[self._root]
        if module is self._root:
            if self.is_redirected(module):
                return
            self.new_pass()
        elif is_root:
            self._start_replica(CallStack(), leads=self._is_first_replica(module))
        stack, listeners = self._pass_of(module)
        call = stack.push(name, module, args, kwargs)
        if call.parent:
            call.evaluating = call.parent.evaluating
        elif is_root or not self._root.training:
            # A part may run without gradients in training: a frozen backbone, or a teacher.
            call.evaluating = not (torch.is_grad_enabled() or will_be_recomputed())
        for listener in listeners:
            listener.enter(call)
        if isinstance(module, nn.TransformerEncoderLayer) and may_be_fused(module):
            # It leaves its fused kernel, which rounds differently, if it finds a hook on itself or on a child.
            self._leave(name, module, args, kwargs)
            self._unhooked = [part for part in module.modules() if part in self._handles]
            self._detach(self._unhooked)

    def _leave(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: Any, output: Any = None) -> None:
        if _graph_task() != -1:
            for listener in self._listeners:
                listener.recomputed(name, (args, kwargs), output)
            return
        self._hook_again()
        stack, listeners = self._pass_of(module)
        if (call := stack.pop(name)) is None:
            return
        for listener in listeners:
            listener.leave(call, output)
        if call.evaluating and not call.parent and stack is self._stack:
            self.new_pass()

    def _pass_of(self, module: nn.Module) -> tuple[CallStack, list[Listener]]:
        """Each replica numbers its calls apart, so that its part of the batch goes into the same rows."""
        if not is_replica(module):
            return self._stack, self._listeners
        if threading.current_thread() not in self._replicas:
            self._start_replica(self._stack.fork(), leads=False)
        return self._replicas[threading.current_thread()]

    def _start_replica(self, stack: CallStack, *, leads: bool) -> None:
        listeners = [listener for listener in self._listeners if leads or listener.hears_every_replica]
        self._replicas[threading.current_thread()] = stack, listeners

    def _is_first_replica(self, replica: nn.Module) -> bool:
        """That one stays on the model's device, and shares its weights."""
        name, weight = next(self._root.named_parameters(), ("", None))
        return weight is None or attrgetter(name)(replica).data_ptr() == weight.data_ptr()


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


def _keeps_finite(module: nn.Module) -> bool:
    """Whether the module cannot turn a finite input into anything else."""
    return type(module) in _KEEPS_FINITE and not module._forward_hooks and "forward" not in vars(module)


def may_be_fused(module: nn.Module) -> bool:
    """Whether this is one of torch's attention modules, about to take its path for inference."""
    return (
        isinstance(module, FUSABLE)
        and not module.training
        and not (torch.is_grad_enabled() and any(parameter.requires_grad for parameter in module.parameters()))
    )


class _Hook:
    """A hook that stays behind when its model is copied or pickled: an averaged copy must not report as the model.

    Under torch.compile it does nothing. Anything more would split the graph, and so change its speed and rounding.
    """

    __slots__ = "hooks", "name"

    def __init__(self, hooks: MonitorHooks | None = None, name: str = "") -> None:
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
        if hooks._follows_calls:
            hooks._enter(self.name, module, args, kwargs)


class _After(_Hook):
    __slots__ = ()

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: Any, output: Any = None) -> None:
        if is_compiling() or (hooks := self.hooks) is None:
            return
        if hooks._follows_calls:
            hooks._leave(self.name, module, args, kwargs, output)
        if hooks.guard and _graph_task() == -1:
            received = args[0] if args else kwargs
            if is_replica(module):
                with REPLICA_LOCK:
                    hooks.guard.record(self.name, received, output, threading.current_thread())
            else:
                hooks.guard.record(self.name, received, output)
