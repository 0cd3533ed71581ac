"""The hooks on a model. They tell listeners of each module call, once, and never change a value."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
_graph_task = torch._C._current_graph_task_id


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
    def enter(self, call: Call) -> None:
        """A module is about to run."""

    def leave(self, call: Call, output: Any) -> None:
        """A module has returned. If it raised, `output` is None."""

    def recomputed(self, name: str, inputs: Any, output: Any) -> None:
        """Activation checkpointing ran a module again, during the backward pass."""


class Hooks:
    """Hooks on `modules`, whose first is the model itself."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        self.listeners: list[Listener] = []
        self.is_detour: Callable[[nn.Module], bool] = lambda module: False
        """Whether this call of the model is a trainer's way into something other than `forward`."""
        self._modules = modules
        self._root = next(iter(modules.values()))
        self._handles: list[RemovableHandle] = []
        self._counts: Counter[str] = Counter()
        self._current: Call | None = None

    def register(self) -> None:
        if self._handles:
            return
        for name, module in self._modules.items():
            if not isinstance(module, torch.jit.ScriptModule):
                enter, leave = _Hook(self._enter, name), _Hook(self._leave, name)
                self._handles.append(module.register_forward_pre_hook(enter, with_kwargs=True))
                self._handles.append(module.register_forward_hook(leave, with_kwargs=True, always_call=True))

    def remove(self) -> None:
        while self._handles:
            self._handles.pop().remove()
        self.new_pass()

    def new_pass(self) -> None:
        """Count calls from one again. The model's own call does this, but some loops call only its parts."""
        self._counts.clear()
        self._current = None

    def _enter(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if _graph_task() != -1:
            return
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
        for listener in self.listeners:
            listener.enter(call)

    def _leave(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: Any, output: Any = None) -> None:
        if _graph_task() != -1:
            for listener in self.listeners:
                listener.recomputed(name, (args, kwargs), output)
            return
        call = self._current
        if call is None or call.module is not module:
            return
        self._current = call.parent
        for listener in self.listeners:
            listener.leave(call, output)
        if call.evaluating and not call.parent:
            self._counts.clear()


def will_be_recomputed() -> bool:
    """Whether this runs inside an autograd Function, as the first pass of reentrant checkpointing does."""
    return not (torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


class _Hook:
    """A hook that stays behind when its model is copied or pickled: an averaged copy must not report as the model."""

    def __init__(self, method: Callable[..., None] | None = None, name: str = "") -> None:
        self._method = method
        self._name = name

    def __call__(self, *args: Any) -> None:
        # Anything more would split a compiled graph, and so change its speed and its rounding.
        if not is_compiling() and self._method:
            self._method(self._name, *args)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Hook, ()
