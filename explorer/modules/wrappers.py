"""A model's modules under the names that they had before any wrapping."""

from collections.abc import Callable

import torch
from torch import nn

from explorer.base.errors import ExplorerError

WRAPPERS = frozenset(
    {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_fpw_module", "_forward_module"}
)
"""The parts of a name that only wrappers add. DDP's "module" is not among them: a model may have a child so named."""

is_compiling = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        advice = "Call the class to build one." if isinstance(model, type) else "The model comes first."
        raise ExplorerError(f"the model must be a torch.nn.Module, not a {type(model).__name__}. {advice}")


def clean_name(model: nn.Module, name: str) -> str:
    """The name of one of the model's modules or tensors, without the parts that wrappers put in."""
    kept, owner = [], model
    for part in name.split("."):
        if part not in WRAPPERS and not (part == "module" and _is_replicated(owner)):
            kept.append(part)
        owner = getattr(owner, part, owner)
    return ".".join(kept)


def type_name(module: nn.Module) -> str:
    """The name of the module's class, less the prefix that FSDP2 gives it."""
    return type(module).__name__.removeprefix("FSDP")


def compiled_child(module: nn.Module) -> nn.Module | None:
    """What `torch.compile` was given, if this is what it returned."""
    return dict(module._modules.items()).get("_orig_mod")  # A ScriptModule's table has no `get`.


def hides_its_calls(module: nn.Module) -> bool:
    """Whether it is compiled or scripted, so that hooks do not see the calls inside it."""
    compiled = compiled_child(module) is not None or getattr(module, "_compiled_call_impl", None) is not None
    return compiled or isinstance(module, torch.jit.ScriptModule)


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside DDP, DeepSpeed and compile wrappers. FSDP's stays, since only it can run the weights."""
    while (inner := _wrapped(model)) in ("module", "_orig_mod"):
        model = model.get_submodule(inner)
    return model


def named_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Each module once, by clean name, with every wrapper skipped. The root's name is ""."""
    names: dict[nn.Module, str] = {}

    def visit(name: str, module: nn.Module) -> None:
        while inner := _wrapped(module):
            module = module.get_submodule(inner)
        if module not in names:
            names[module] = name
            for part, child in module.named_children():
                visit(f"{name}.{part}" if name else part, child)

    visit("", model)
    return {name: module for module, name in names.items()}


def outermost(model: nn.Module, wanted: Callable[[nn.Module], bool]) -> list[tuple[str, nn.Module]]:
    """The wanted modules that are not inside another such, by their names in the state dict."""
    found: dict[str, nn.Module] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if not any(not outer or name.startswith(f"{outer}.") for outer in found) and wanted(module):
            found[name] = module
    # Activation checkpointing takes its part out of the state dict's names again.
    return [(f".{name}".replace("._checkpoint_wrapped_module", "")[1:], module) for name, module in found.items()]


def is_replica(module: nn.Module) -> bool:
    """Whether nn.DataParallel made this copy, to run a part of one batch on a thread. It has the original's hooks."""
    return "_is_replica" in module.__dict__


def _is_replicated(module: nn.Module) -> bool:
    is_engine = type(module).__name__ == "DeepSpeedEngine"  # By name, since DeepSpeed need not be installed.
    return is_engine or isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)


def _wrapped(module: nn.Module) -> str | None:
    """The name of the child that `module` only wraps."""
    if _is_replicated(module):
        return "module"
    return next((part for part, _ in module.named_children() if part in WRAPPERS), None)
