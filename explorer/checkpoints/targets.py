"""What a model needs from a checkpoint."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from explorer.base.errors import CheckpointError
from explorer.base.wording import dtype_name
from explorer.checkpoints.tensors import LazyTensor
from explorer.checkpoints.values import ExtraState, Shapeless
from explorer.modules.fsdp import is_sharded
from explorer.modules.offloading import offloaded_tensors
from explorer.modules.wrappers import check_model


@dataclass(frozen=True, eq=False)
class Target:
    """One value of the model's state dict, under all its names: a tied weight has several.

    It is `direct` if it is the model's own dense tensor, and not something that a hook made on the way out.
    """

    names: tuple[str, ...]
    value: Any
    direct: bool

    def mismatch(self, saved: LazyTensor) -> str | None:
        """Why `saved` cannot be this value, if it cannot."""
        if isinstance(saved, ExtraState) and self.direct:
            return "no tensor in the checkpoint"
        if isinstance(saved, Shapeless) or not isinstance(self.value, torch.Tensor) or nn.parameter.is_lazy(self.value):
            return None
        if self.names[0].endswith("_extra_state"):
            return None
        shape, dtype = tuple(self.value.shape), self.value.dtype
        if saved.shape != shape and (saved.shape, shape) != ((1,), ()):  # Scalars were vectors before torch 0.4.
            return f"{saved.shape} in the checkpoint, {shape} in the model"
        # Integers in place of weights are quantized ones, and casting them would give nonsense.
        requantized = isinstance(self.value, nn.Parameter) and saved.dtype.is_floating_point != dtype.is_floating_point
        if requantized or (saved.dtype.is_complex and not dtype.is_complex):
            return f"{dtype_name(saved.dtype)} in the checkpoint, {dtype_name(dtype)} in the model"
        return None


def targets_of(model: nn.Module) -> list[Target]:
    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    state = model.state_dict(keep_vars=True)
    names: dict[object, list[str]] = {}
    for name, value in state.items():
        names.setdefault(_identity(value) if id(value) in own else name, []).append(name)
    return [Target(tuple(same), state[same[0]], _is_direct(state[same[0]], own)) for same in names.values()]


def _is_direct(value: Any, own: set[int]) -> bool:
    return id(value) in own and (
        nn.parameter.is_lazy(value) or (value.layout == torch.strided and not value.is_quantized)
    )


def _identity(tensor: torch.Tensor) -> object:
    """Weights are tied by being one parameter, or by `b.data = a.data`."""
    if nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.layout != torch.strided or not tensor.numel():
        return id(tensor)
    return (tensor.device, tensor.data_ptr() or id(tensor), tensor.shape, tensor.stride(), tensor.dtype)


def check_loadable(model: nn.Module) -> None:
    check_model(model)
    if is_sharded(model):
        raise CheckpointError(
            "The model is itself sharded. Build a fresh copy without FSDP or DeepSpeed, and load the checkpoint "
            "into that."
        )
    if offloaded := next(offloaded_tensors(model), None):
        raise CheckpointError(
            f"The model is offloaded: before each call, accelerate would put its own copy of {offloaded.name} back. "
            "Load into a model without a device_map and dispatch that, or use Session(model, data, checkpoint=...)."
        )


def transient_buffers(model: nn.Module) -> dict[str, torch.Tensor]:
    """The buffers that the model leaves out of its state dict."""
    return {
        f"{prefix}.{name}" if prefix else name: buffer
        for prefix, module in model.named_modules(remove_duplicate=False)
        for name, buffer in module.named_buffers(recurse=False)
        if name in module._non_persistent_buffers_set
    }
