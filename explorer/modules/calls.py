"""Following a forward pass call by call, with hooks that cannot be left behind."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from explorer.base.cleanup import Cleanup

Enter = Callable[[str, nn.Module, tuple[Any, ...], dict[str, Any]], None]
Leave = Callable[[str, nn.Module, Any], None]


def following(modules: Mapping[str, nn.Module], enter: Enter, leave: Leave) -> Cleanup:
    """For `with`, around one forward pass: report each call of these modules as `name`, `name#2` and so on."""
    counts: Counter[str] = Counter()
    running: dict[str, list[str]] = {}

    def before(name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        counts[name] += 1
        call = name if counts[name] == 1 else f"{name}#{counts[name]}"
        running.setdefault(name, []).append(call)
        enter(call, module, args, kwargs)

    def after(name: str, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        leave(running[name].pop(), module, output)

    def attach(hooks: Cleanup) -> None:
        for name, module in modules.items():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.add(module.register_forward_pre_hook(functools.partial(before, name), with_kwargs=True).remove)
                hooks.add(module.register_forward_hook(functools.partial(after, name)).remove)

    return Cleanup().start(attach)


def module_of(call: str) -> str:
    name, mark, number = call.rpartition("#")
    return name if mark and number.isdigit() else call


def unpack(value: Tensor | PackedSequence) -> tuple[Tensor, Tensor | None]:
    """A plain tensor, and for sequences of several lengths the mask of the steps that are real."""
    if isinstance(value, PackedSequence):
        padded, lengths = nn.utils.rnn.pad_packed_sequence(value, batch_first=True)
    elif value.is_nested:
        padded, lengths = value.to_padded_tensor(0.0), torch.tensor([len(row) for row in value.unbind()])
    else:
        whole = value.full_tensor() if hasattr(value, "full_tensor") else value
        whole = whole.trigger_wait() if hasattr(whole, "trigger_wait") else whole  # Tensor parallelism's lazy sums.
        return (whole.dequantize() if whole.is_quantized else whole.to_dense()), None
    return padded, (torch.arange(padded.shape[1]) < lengths[:, None]).to(padded.device)
