"""A model's parameters under their unwrapped names, whole, however FSDP has cut them up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from explorer.base.errors import ExplorerError
from explorer.monitor.tensors import is_dtensor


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
        tensor = tensor.detach()
        if is_dtensor(tensor):
            return tensor.to(tensor.device_mesh.device_type).full_tensor()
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


def find_parameters(model: nn.Module, modules: Mapping[str, nn.Module]) -> dict[str, dict[str, Parameter]]:
    """Each layer's own parameters. `model` is the outermost wrapper, and `modules` are its layers by name."""
    slices: dict[nn.Module, dict[str, Parameter]] = {}
    for handle in _flat_handles(model):
        flat = handle.flat_param
        for index, info in enumerate(flat._param_infos):
            slices.setdefault(info.module, {})[info.param_name] = FlatSlice(handle, index)
        for tied in flat._shared_param_infos:
            slices.setdefault(tied.module, {})[tied.param_name] = slices[tied.prim_module][tied.prim_param_name]

    def own(module: nn.Module) -> dict[str, Parameter]:
        found = dict(slices.get(module, {}))
        for attribute, parameter in module._parameters.items():
            if parameter is None or attribute in found or (slices and attribute == "_flat_param"):
                continue
            if attribute == "_flat_param" or getattr(parameter, "_fsdp_flattened", False):
                raise ExplorerError(
                    "This model is inside an FSDP wrapper, which alone knows where its weights are. "
                    "Wrap it first, and give the monitor what FullyShardedDataParallel returned."
                )
            found[attribute] = PlainParameter(module, attribute)
        return found

    return {name: own(module) for name, module in modules.items()}


def weights(
    name: str, module: nn.Module, parameters: Mapping[str, Mapping[str, Parameter]]
) -> dict[str, list[Parameter]]:
    """A layer's weights, by the name of their row. The matrices of a recurrent layer share the row "weight"."""
    own = {attribute: parameter for attribute, parameter in parameters[name].items() if "bias" not in attribute}
    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return {"weight": list(own.values())}
    # Reading `module.weight` would run the parametrization, and spectral norm's moves its buffers.
    originals = parameters.get(f"{name}.parametrizations.weight".lstrip("."), {})
    own |= {f"weight_{attribute}": parameter for attribute, parameter in originals.items()}
    return {attribute: [parameter] for attribute, parameter in own.items()}


def _flat_handles(model: nn.Module) -> Iterator[Any]:
    for module in model.modules():
        # Not getattr: wrappers pass unknown names on to what they wrap.
        if hasattr(handle := vars(module).get("_handle"), "flat_param"):
            yield handle
