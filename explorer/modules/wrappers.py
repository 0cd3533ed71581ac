"""A model's modules under the names that they had before any wrapping."""

import sys

from torch import nn

_WRAPPER_PARTS = frozenset({"_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod", "_forward_module"})


def clean_name(name: str) -> str:
    """A module's or a parameter's name without the parts that FSDP, checkpointing and compile put in."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPER_PARTS)


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside DDP and compile wrappers. An FSDP wrapper stays, since only it can run the weights."""
    while (inner := _wrapped(model)) in ("module", "_orig_mod"):
        model = model.get_submodule(inner)
    return model


def named_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Each module once, by clean name, with every wrapper skipped. The root's name is ""."""
    found: dict[str, nn.Module] = {}
    seen: set[nn.Module] = set()

    def visit(name: str, module: nn.Module) -> None:
        while inner := _wrapped(module):
            module = module.get_submodule(inner)
        if module not in seen:
            seen.add(module)
            found[name] = module
            for part, child in module.named_children():
                visit(f"{name}.{part}" if name else part, child)

    visit("", model)
    return found


def is_sharded(model: nn.Module) -> bool:
    """Whether this process holds only its own part of the weights."""
    if "torch.distributed.fsdp" not in sys.modules and "torch.distributed.tensor" not in sys.modules:
        return False
    kinds = {kind.__name__ for thing in (*model.modules(), *model.parameters()) for kind in type(thing).__mro__}
    return bool(kinds & {"FullyShardedDataParallel", "FSDPModule", "FlatParameter", "DTensor"}) or any(
        "_flat_param" in module._parameters or getattr(parameter, "_fsdp_flattened", False)
        for module in model.modules()
        for parameter in (None, *module.parameters(recurse=False))
    )


def _wrapped(module: nn.Module) -> str | None:
    """The name of the child that `module` only wraps."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return "module"
    return next((part for part, _ in module.named_children() if part in _WRAPPER_PARTS), None)
