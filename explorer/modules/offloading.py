"""Models that accelerate has spread over devices with a `device_map`, or offloaded to memory or disk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_HOOK = "_hf_hook"


@dataclass(frozen=True)
class OffloadedTensor:
    """A parameter or buffer that is on the meta device between calls of its module."""

    name: str
    placeholder: Tensor
    store: Any
    key: str

    def read(self) -> Tensor:
        """The values as the module gets them. They may be the store's own memory."""
        return self.store[self.key].detach().to("cpu", self.placeholder.dtype)


def execution_device(model: nn.Module) -> torch.device | None:
    """Where a dispatched model takes its input."""
    devices = (hook.execution_device for module in model.modules() for hook in _device_hooks(module))
    return next((torch.empty(0, device=device).device for device in devices if device is not None), None)


def offloaded_tensors(model: nn.Module) -> Iterator[OffloadedTensor]:
    for prefix, module in model.named_modules(remove_duplicate=False):
        for hook in _device_hooks(module):
            if getattr(hook, "offload", False) is True:
                options = {"recurse": hook.place_submodules, "remove_duplicate": False}
                for key, tensor in (*module.named_parameters(**options), *module.named_buffers(**options)):
                    if tensor.is_meta:
                        yield OffloadedTensor(f"{prefix}.{key}".lstrip("."), tensor, hook.weights_map, key)


def dispatch_hooks(model: nn.Module) -> list[Any]:
    """The hooks that hold a dispatched model's devices and offloaded weights. Any other model has none."""
    return [vars(module)[_HOOK] for module in model.modules() if _device_hooks(module)]


def undispatch_copy(model: nn.Module) -> None:
    """Make a deep copy, in which `dispatch_hooks` became None, a plain model.

    accelerate's `remove_hook_from_module` needs the hooks, and the `to` that it leaves moves the original model.
    """
    for module in model.modules():
        own = vars(module)
        if own.get(_HOOK, module) is None:
            del own[_HOOK]
            own["forward"] = own.pop("_old_forward")
            if getattr(own["forward"], "__func__", None) is type(module).forward:
                del own["forward"]
        if own.pop("hf_device_map", None) is not None:
            for method in ("to", "cuda", "xpu", "npu", "mlu", "musa"):
                own.pop(method, None)


def _device_hooks(module: nn.Module) -> list[Any]:
    hook = vars(module).get(_HOOK)  # Not getattr: wrappers pass unknown names on to what they wrap.
    return [one for one in getattr(hook, "hooks", [hook]) if hasattr(one, "execution_device")]
