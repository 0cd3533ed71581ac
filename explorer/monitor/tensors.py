"""Find the tensors in what a module takes and returns, and catch their gradients."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

# Selective checkpointing counts a pass's operations to match them up when it runs again, and must not count ours.
unobserved = torch._C._DisableTorchDispatch


def named_tensors(value: Any, path: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor in a nest of sequences, mappings and dataclasses, with the way to it, such as `[0]['image']`."""
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, PackedSequence):
        yield f"{path}.data", value.data
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_tensors(item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from named_tensors(item, f"{path}[{index}]")
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from named_tensors(getattr(value, field.name, None), f"{path}.{field.name}")


def tensors(value: Any) -> list[Tensor]:
    """The tensors in a nest whose values can be read, in order."""
    found = [value] if isinstance(value, Tensor) else [tensor for _, tensor in named_tensors(value)]
    return [tensor for tensor in found if is_readable(tensor)]


def first_input(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    if args and isinstance(args[0], Tensor):
        return args[0] if is_readable(args[0]) else None
    return next(iter(tensors((args, kwargs))), None)


def is_readable(tensor: Tensor) -> bool:
    """False for what has no plain array of values: empty, sparse, nested, quantized and meta tensors, and vmap's."""
    return (
        tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and tensor.numel() > 0
    )


def is_dtensor(tensor: Tensor) -> bool:
    # Whoever made one has imported its module, which takes a second.
    module = sys.modules.get("torch.distributed.tensor") or sys.modules.get("torch.distributed._tensor")
    return isinstance(tensor, getattr(module, "DTensor", ()))


def local(tensor: Any) -> Tensor:
    """This rank's values, outside autograd."""
    tensor = tensor.detach()
    return tensor.to_local() if type(tensor) is not Tensor and is_dtensor(tensor) else tensor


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
