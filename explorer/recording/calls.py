"""Following a forward pass call by call, with hooks that cannot be left behind."""

import contextlib
import functools
import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from explorer.data.tree import fields, first_tensor, leaves

_OUTPUT_KEYS = ("logits", "last_hidden_state", "out", "output", "sample")
_LENGTHS = re.compile(r"(\w+_)?(lengths?|lens)")

Enter = Callable[[str, nn.Module, tuple[Any, ...], dict[str, Any]], None]
Leave = Callable[[str, nn.Module, Any], None]


@contextlib.contextmanager
def following(modules: Mapping[str, nn.Module], enter: Enter, leave: Leave) -> Iterator[Callable[[], None]]:
    """Report each call of these modules as `name`, `name#2` and so on. Call what it yields to start a new pass."""
    counts: Counter[str] = Counter()
    running: dict[str, list[str]] = {}

    def before(name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        counts[name] += 1
        call = name if counts[name] == 1 else f"{name}#{counts[name]}"
        running.setdefault(name, []).append(call)
        enter(call, module, args, kwargs)

    def after(name: str, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        leave(running[name].pop(), module, output)

    def restart() -> None:
        counts.clear()
        running.clear()

    with contextlib.ExitStack() as hooks:
        for name, module in modules.items():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(functools.partial(before, name), with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(functools.partial(after, name)))
        yield restart


def module_of(call: str) -> str:
    name, mark, number = call.rpartition("#")
    return name if mark and number.isdigit() else call


def main_value(output: Any) -> Tensor | PackedSequence | None:
    """The tensor that stands for an output: one with a usual name, else the first that is no scalar."""
    named = (
        output._asdict() if hasattr(output, "_asdict") and not isinstance(output, PackedSequence) else fields(output)
    )
    ordered = [*(named[key] for key in _OUTPUT_KEYS if key in named), output]
    found = (leaf for part in ordered for leaf in leaves(part))
    return next((v for v in found if isinstance(v, PackedSequence) or (isinstance(v, Tensor) and v.ndim)), None)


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


def token_masks(module: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Tensor]:
    """The (rows, tokens) masks among a call's arguments, true for real tokens, by "encoder" or "decoder"."""
    return masks_among({**dict(zip(_argument_names(type(module)), args, strict=False)), **kwargs})  # type: ignore[arg-type]


def masks_among(named: Mapping[Any, Any]) -> dict[str, Tensor]:
    masks = {}
    first = first_tensor(list(named.values()))
    for key, value in named.items():
        name = str(key)
        if isinstance(value, Tensor) and (mask := _as_mask(name, value, first)) is not None:
            masks["decoder" if name.startswith(("decoder_", "tgt_")) else "encoder"] = mask
    return masks


def _as_mask(name: str, value: Tensor, inputs: Tensor | None) -> Tensor | None:
    if value.ndim == 2 and name.endswith("key_padding_mask"):
        return value == 0
    if value.ndim == 2 and name in ("attention_mask", "decoder_attention_mask") and not (value < 0).any():
        return value != 0
    # Under any other name, true may mean either. Only padding on the right, after a real token, tells which.
    if value.ndim == 2 and name in ("mask", "padding_mask", "pad_mask") and not value.is_floating_point():
        real = value != 0 if name == "mask" else value == 0
        return real if real[:, 0].all() and not (real[:, 1:] & ~real[:, :-1]).any() else None
    if value.ndim == 1 and _LENGTHS.fullmatch(name) and inputs is not None and inputs.ndim > 1:
        steps = inputs.shape[1] if len(inputs) == len(value) else len(inputs)
        return torch.arange(steps, device=value.device) < value[:, None] if value.max() <= steps else None
    return None


@functools.lru_cache(1024)
def _argument_names(kind: type[nn.Module]) -> tuple[str, ...]:
    try:
        return tuple(inspect.signature(kind.forward).parameters)[1:]
    except (TypeError, ValueError):
        return ()
