"""Following a forward pass call by call, with hooks that cannot be left behind."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from explorer.base.cleanup import Cleanup
from explorer.modules.fsdp import whole_tensor
from explorer.modules.layers import call_name, module_of

Enter = Callable[[str, nn.Module, tuple[Any, ...], dict[str, Any]], Any]
Leave = Callable[[str, nn.Module, Any], Any]


class StopForward(BaseException):
    """Ends a pass early. Not an Exception, which the model's own code or the user's `forward` might catch."""


@dataclass(slots=True, eq=False)
class ModuleCall:
    """A module call in progress."""

    name: str
    number: int
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    parent: "ModuleCall | None"
    evaluating: bool = False
    """Whether the monitor found that this belongs to a pass that cannot train the model."""

    @property
    def layer(self) -> str:
        return call_name(self.name, self.number)


class CallStack:
    """The calls in progress in one pass, each numbered among its module's."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._running: list[ModuleCall] = []

    def fork(self) -> "CallStack":
        """A stack that goes on from here, for another thread."""
        forked = CallStack()
        forked._counts, forked._running = self._counts.copy(), self._running.copy()
        return forked

    def push(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ModuleCall:
        self._counts[name] += 1
        call = ModuleCall(name, self._counts[name], module, args, kwargs, self._running[-1] if self._running else None)
        self._running.append(call)
        return call

    def pop(self, name: str) -> ModuleCall | None:
        """The module's latest call. It need not be on top, since a model may catch the error of a call inside it."""
        call = next((call for call in reversed(self._running) if call.name == name), None)
        if call:
            self._running.remove(call)
        return call


def following(
    modules: Mapping[str, nn.Module],
    enter: Enter = lambda *call: None,
    leave: Leave = lambda *call: None,
    *,
    only: Iterable[str] | None = None,
) -> Cleanup:
    """For `with`, around one forward pass: report each call of these modules as `name`, `name#2` and so on.

    `only` names calls, and leaves all modules but theirs unhooked. As with torch's hooks, whatever `enter` or `leave`
    returns replaces the (args, kwargs) or the output.
    """
    stack = CallStack()
    hooked = modules if only is None else {name: modules[name] for name in map(module_of, only)}

    def before(name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return enter(stack.push(name, module, args, kwargs).layer, module, args, kwargs)

    def after(name: str, module: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
        call = stack.pop(name)
        return leave(call.layer, module, output) if call else None

    def attach(hooks: Cleanup) -> None:
        for name, module in hooked.items():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.add(module.register_forward_pre_hook(functools.partial(before, name), with_kwargs=True).remove)
                hooks.add(module.register_forward_hook(functools.partial(after, name)).remove)

    return Cleanup().start(attach)


def unpack(value: Tensor | PackedSequence) -> tuple[Tensor, Tensor | None]:
    """A plain tensor, and for sequences of several lengths the mask of the steps that are real."""
    if isinstance(value, PackedSequence):
        padded, lengths = nn.utils.rnn.pad_packed_sequence(value, batch_first=True)
    elif value.is_nested:
        padded, lengths = value.to_padded_tensor(0.0), torch.tensor([len(row) for row in value.unbind()])
    else:
        whole: Any = whole_tensor(value)
        whole = whole.trigger_wait() if hasattr(whole, "trigger_wait") else whole  # Tensor parallelism's lazy sums.
        return (whole.dequantize() if whole.is_quantized else whole.to_dense()), None
    return padded, (torch.arange(padded.shape[1]) < lengths[:, None]).to(padded.device)
