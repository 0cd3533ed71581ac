"""What has to be known of sharded models: FSDP's units, in both of its generations, DTensors and ZeRO 3."""

import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from explorer.modules.trees import map_leaves


def is_fsdp1(module: nn.Module) -> bool:
    return _is_a(module, "FullyShardedDataParallel")


def is_fsdp2(module: nn.Module) -> bool:
    return _is_a(module, "FSDPModule")


def is_dtensor(tensor: object) -> bool:
    return _is_a(tensor, "DTensor")


def is_zero3(tensor: object) -> bool:
    """Whether DeepSpeed ZeRO 3 has partitioned this parameter. It is empty but while its module runs."""
    return hasattr(tensor, "ds_id")


def is_sharded(model: nn.Module) -> bool:
    """Whether this process holds only its own part of the weights."""
    return any(is_fsdp1(module) or is_fsdp2(module) or _has_flat_weights(module) for module in model.modules()) or any(
        is_dtensor(weight) or is_zero3(weight) or _is_a(weight, "ShardedTensor") for weight in model.parameters()
    )


def lacks_its_wrapper(module: nn.Module) -> bool:
    """Whether it has flat weights that no FSDP1 unit inside it will gather."""
    return not is_fsdp1(module) and (_has_flat_weights(module) or any(map(lacks_its_wrapper, module.children())))


def local(tensor: Any) -> Tensor:
    """This rank's values, outside autograd."""
    tensor = tensor.detach()
    return tensor.to_local() if type(tensor) is not Tensor and is_dtensor(tensor) else tensor


def whole_tensor(tensor: Any) -> Tensor:
    """A DTensor or ZeRO 3's parameter gathered from all its ranks, which must all call this. Anything else as it is."""
    if is_zero3(tensor):
        import deepspeed

        with deepspeed.zero.GatheredParameters([tensor]):
            return tensor.detach().clone()
    # Under CPU offloading the shards are not on the device that their group communicates from.
    return tensor.to(tensor.device_mesh.device_type).full_tensor() if is_dtensor(tensor) else tensor


def compute_device(model: nn.Module) -> torch.device | None:
    """Where a sharded model runs, which under CPU offloading is not where its weights rest."""
    unit: Any = next(filter(is_fsdp1, model.modules()), None)
    if unit is not None:
        return unit.compute_device
    weight: Any = next(filter(is_dtensor, model.parameters()), None)
    return None if weight is None else torch.empty(0, device=weight.device_mesh.device_type).device


def reshard(model: nn.Module) -> None:
    """Free the whole weights that FSDP keeps for a backward pass. After an optimizer's step they would be stale."""
    unit: Any
    for unit in model.modules():
        if is_fsdp2(unit):
            unit.reshard()
        elif is_fsdp1(unit) and unit._is_root is not None:
            handle = unit._handle
            if handle is not None and handle.uses_sharded_strategy and not handle.needs_unshard():
                handle.reshard(free_unsharded_flat_param=True)


def inside_root(forward: Callable[[Any, Any], Any], root: Any, batch: Any) -> Any:
    """Run the user's function where the root unit's `forward` would run, so that any method finds whole weights."""

    def run(module: Any, placeholder: Tensor) -> Any:
        # Mixed precision has cast the placeholder as it would have cast the model's inputs.
        def cast(leaf: Any) -> Any:
            return leaf.to(placeholder.dtype) if isinstance(leaf, Tensor) and leaf.is_floating_point() else leaf

        vars(module).pop("_call_impl", None)
        return forward(module, batch if placeholder.dtype == torch.float32 else map_leaves(cast, batch))

    # For FSDP1, the inner module's call and not its `forward`, whose hooks would take the placeholder for the input.
    module, method = (root, "_explorer_forward") if is_fsdp2(root) else (root.module, "_call_impl")
    setattr(module, method, types.MethodType(run, module))
    try:
        if is_fsdp2(root):
            torch.distributed.fsdp.register_fsdp_forward_method(root, method)
            root = getattr(root, method)
        return root(torch.zeros(1, dtype=torch.float32))
    finally:
        vars(module).pop(method, None)


def _has_flat_weights(module: nn.Module) -> bool:
    own = module._parameters.items()
    return any(name == "_flat_param" or getattr(weight, "_fsdp_flattened", False) for name, weight in own)


def _is_a(thing: object, kind: str) -> bool:
    # By name, since these classes have moved between versions, and some builds of torch lack them.
    return any(base.__name__ == kind and base.__module__.startswith("torch.") for base in type(thing).__mro__)
