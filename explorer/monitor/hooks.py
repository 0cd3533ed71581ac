"""The hooks on a model. They tell listeners of each module call, once, and never change a value."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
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
        """A module has returned. If it raised or ran fused, `output` is None."""

    def recomputed(self, name: str, inputs: Any, output: Any) -> None:
        """Activation checkpointing ran a module again, during the backward pass."""


class Hooks:
    """Hooks on `modules`, whose first is the model itself."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        self.listeners: list[Listener] = []
        self.is_detour: Callable[[nn.Module], bool] = lambda module: False
        """Whether this call of the model is a trainer's way into something other than `forward`."""
        self._names = {module: name for name, module in modules.items()}
        self._root = next(iter(modules.values()))
        self._handles: dict[nn.Module, tuple[RemovableHandle, ...]] = {}
        self._lifted: list[nn.Module] = []
        self._counts: Counter[str] = Counter()
        self._current: Call | None = None

    def register(self) -> None:
        self._attach(self._names)

    def remove(self) -> None:
        self._lifted.clear()
        self._detach(self._names)
        self.new_pass()

    def new_pass(self) -> None:
        """Count calls from one again. The model's own call does this, but some loops call only its parts."""
        self._counts.clear()
        self._current = None
        if self._lifted:
            self._put_back()

    def _attach(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            if module not in self._handles and not isinstance(module, torch.jit.ScriptModule):
                name = self._names[module]
                self._handles[module] = (
                    module.register_forward_pre_hook(_Hook(self._enter, name), with_kwargs=True),
                    module.register_forward_hook(_Hook(self._leave, name), with_kwargs=True, always_call=True),
                )

    def _detach(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            for handle in self._handles.pop(module, ()):
                handle.remove()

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
        for listener in self.listeners:
            listener.enter(call)
        if isinstance(module, nn.TransformerEncoderLayer) and may_be_fused(module):
            # It leaves its fused kernel, which rounds differently, if it finds a hook on itself or on a child.
            self._leave(name, module, args, kwargs)
            self._lifted = [part for part in module.modules() if part in self._handles]
            self._detach(self._lifted)

    def _leave(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: Any, output: Any = None) -> None:
        if _graph_task() != -1:
            for listener in self.listeners:
                listener.recomputed(name, (args, kwargs), output)
            return
        if self._lifted:
            self._put_back()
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


def may_be_fused(module: nn.Module) -> bool:
    """Whether this is one of torch's attention modules, about to take its path for inference."""
    return (
        isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer | nn.MultiheadAttention)
        and not module.training
        and not (torch.is_grad_enabled() and any(parameter.requires_grad for parameter in module.parameters()))
    )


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
