"""A model's parameters under their unwrapped names, whole, however FSDP has cut them up."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from explorer.modules.fsdp import whole_tensor


@dataclass(frozen=True)
class PlainParameter:
    """A parameter that its module holds: a whole tensor, or FSDP2's DTensor."""

    module: nn.Module
    attribute: str

    @property
    def leaf(self) -> Tensor:
        """What the optimizer sees. Looked up each time, since FSDP2 swaps it."""
        return self.module._parameters[self.attribute]  # type: ignore[return-value]

    def whole(self, gradient: bool) -> Tensor | None:
        tensor: Any = self.leaf.grad if gradient else self.leaf
        if tensor is None or nn.parameter.is_lazy(tensor) or tensor.is_meta:
            return None
        tensor = whole_tensor(tensor.detach())
        return tensor.to_dense() if tensor.is_sparse else tensor


@dataclass(frozen=True)
class FlatSlice:
    """A parameter that FSDP1 has joined with others into one flat parameter, of which each rank holds a stretch."""

    handle: Any
    index: int

    @property
    def leaf(self) -> Tensor:
        flat = self.handle.flat_param
        return flat._params[self.index] if self.handle._use_orig_params else flat

    def whole(self, gradient: bool) -> Tensor | None:
        flat = self.handle.flat_param
        shard = flat.grad if gradient else getattr(flat, "_local_shard", flat)
        # Under no_sync() the gradient is not yet reduced, and so has another size.
        if shard is None or shard.shape != flat._sharded_size or (gradient and not self.leaf.requires_grad):
            return None
        shape, place = flat._shapes[self.index], flat._shard_param_infos[self.index]
        whole = torch.zeros(shape.numel(), dtype=shard.dtype, device=self.handle.device)
        if place.in_shard:
            stretch = shard.detach().narrow(0, place.offset_in_shard, place.numel_in_shard)
            whole.narrow(0, place.intra_param_start_idx, place.numel_in_shard).copy_(stretch)
        if self.handle.uses_sharded_strategy:
            dist.all_reduce(whole, group=self.handle.process_group)
        return whole.view(shape)


Parameter = PlainParameter | FlatSlice
LayerParameters = Mapping[str, Mapping[str, Parameter]]
"""By layer, then by attribute."""


def find_parameters(model: nn.Module) -> dict[nn.Module, dict[str, Parameter]]:
    """Each module's own parameters, by attribute. `model` is the outermost wrapper."""
    found: dict[nn.Module, dict[str, Parameter]] = {module: {} for module in model.modules()}
    for module in found:
        # Not getattr: wrappers pass unknown names on to what they wrap.
        handle: Any = vars(module).get("_handle")
        if hasattr(handle, "flat_param"):
            for index, info in enumerate(handle.flat_param._param_infos):
                found[info.module][info.param_name] = FlatSlice(handle, index)
            for tied in handle.flat_param._shared_param_infos:
                found[tied.module][tied.param_name] = found[tied.prim_module][tied.prim_param_name]
    for module, own in found.items():
        for attribute, parameter in module._parameters.items():
            if parameter is not None and attribute != "_flat_param":
                own.setdefault(attribute, PlainParameter(module, attribute))
    return found


def count_parameters(module: nn.Module, found: Mapping[nn.Module, Mapping[str, Parameter]]) -> int:
    """The values in a module's parameters and its children's, at their full sizes. Tied ones count once."""
    sizes: dict[object, int] = {}
    for part in module.modules():
        for parameter in found.get(part, {}).values():
            if isinstance(parameter, FlatSlice):
                sizes[parameter] = parameter.handle.flat_param._shapes[parameter.index].numel()
            else:
                sizes[id(parameter.leaf)] = getattr(parameter.leaf, "ds_numel", parameter.leaf.numel())  # ZeRO 3
    return sum(sizes.values())
