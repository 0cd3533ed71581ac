"""Watching tensors during training without disturbing it: their changes in place, and their gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from explorer.modules.trees import tensors

# Selective checkpointing counts a pass's operations to match them up when it runs again, and must not count ours.
unobserved = torch._C._DisableTorchDispatch


def version(tensor: Tensor) -> int:
    """A number that grows with each change in place. Tensors made under `inference_mode` have none."""
    try:
        return tensor._version
    except RuntimeError:
        return -1


def on_gradient(output: Tensor, inputs: Any, receive: Callable[[Tensor], None]) -> None:
    """Call `receive` in the backward pass with the gradient of `output` as it is now, whatever overwrites it later.

    A module's own backward hooks will not do: they forbid the in-place ReLU that follows.
    """
    if output.grad_fn is None:
        # A hook on a leaf would outlive the pass.
        return
    base = output._base
    if base is None or not _is_private_base(base, output, inputs):
        output.register_hook(lambda gradient: None if gradient is None else receive(gradient))
        return
    # Changing a view in place drops its hooks, and Linear returns a view for any input of more than two dimensions.
    geometry = output.shape, output.stride()
    base.register_hook(
        lambda gradient: None if gradient is None else receive(gradient.contiguous().as_strided(*geometry))
    )


def _is_private_base(base: Tensor, view: Tensor, inputs: Any) -> bool:
    """Whether the module made `base` itself and `view` shows all of it, so that the two have one gradient."""
    return (
        base.grad_fn is not None
        and base.is_contiguous()
        and (base.numel(), base.dtype) == (view.numel(), view.dtype)
        and 0 not in view.stride()
        and not any(base is tensor or base is tensor._base for tensor in tensors(inputs))
    )
