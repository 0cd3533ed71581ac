"""Let a model's own loading code run, and then undo whatever it did."""

import copy
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn


@contextmanager
def restoring_attributes(model: nn.Module) -> Iterator[None]:
    """Afterwards, each module has the attributes, children and tensors that it had. Their values are not guarded."""
    with ExitStack() as stack:
        for module in list(model.modules()):
            attributes = vars(module)
            for container in (attributes, *attributes.values()):
                if type(container) in (dict, OrderedDict, list, set):  # A subclass may be frozen.
                    stack.callback(_refill, container, copy.copy(container))
        yield


@contextmanager
def on_trial(model: nn.Module) -> Iterator[None]:
    """For the block, the model holds CPU copies of its tensors, so its own are never written to."""
    copies: dict[int, Any] = {}
    with ExitStack() as stack:
        stack.enter_context(restoring_attributes(model))
        for module in list(model.modules()):
            tables: tuple[Any, ...] = (module._parameters, module._buffers, vars(module))
            for table in tables:
                for name, tensor in list(table.items()):
                    if isinstance(tensor, torch.Tensor):
                        if id(tensor) not in copies:
                            copies[id(tensor)] = _copy(tensor)
                        stack.callback(table.__setitem__, name, tensor)  # A ScriptModule's tables are no dicts.
                        table[name] = copies[id(tensor)]
        yield


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
    else:
        container.clear()
        container.update(contents)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    if nn.parameter.is_lazy(tensor):
        return type(tensor)(requires_grad=tensor.requires_grad, dtype=tensor.dtype)  # type: ignore[call-arg]
    values = torch.zeros_like(tensor, device="cpu") if tensor.is_meta else tensor.detach().to("cpu", copy=True)
    return nn.Parameter(values, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else values
