"""Finding which axis of each tensor holds the channels.

Shapes cannot tell (batch, 7, 7, 768) from (batch, 7, 768, 7) in general, and class names lie (a LayerNorm2d is a
LayerNorm). But a convolution or a linear map says where its channels are, and views and sums carry that along.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from explorer.modules.trees import leaves

_FIRST = ("conv", "batch_norm", "group_norm", "instance_norm", "pixel_shuffle", "pixel_unshuffle")
_LAST = ("linear", "embedding", "lstm", "gru", "rnn_", "multi_head_attention", "scaled_dot_product", "rms_norm")
_SPATIAL = ("pool2d", "pool3d", "pool2d_with_indices", "interpolate")
_RESIZING = ("cat", "concat", "concatenate", "pad", "glu", "chunk", "split", "__getitem__")


@dataclass
class Channel:
    """Where a tensor's channels are. An input's may be found only later, by the operation that takes it."""

    axis: int | None = None
    transposed: bool = False
    """Whether channels and positions have changed roles, as inside an MLP-Mixer's token mixing."""


class ChannelTracker(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._channels = WeakTensorKeyDictionary()

    def of(self, tensor: Tensor) -> Channel:
        if (channel := self._channels.get(tensor)) is None:
            channel = self._channels[tensor] = Channel()
        return channel

    @staticmethod
    def paused() -> AbstractContextManager[Any]:
        """For our own look at a tensor, which is no part of the model."""
        return torch._C.DisableTorchFunction()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        with self.paused():
            self._follow(getattr(func, "__name__", ""), args, kwargs, result)
        return result

    def _follow(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any] | None, result: Any) -> None:
        if outputs := [leaf for leaf in leaves(result) if _is_plain(leaf)]:
            inputs = [leaf for leaf in leaves([args, kwargs]) if _is_plain(leaf) and not isinstance(leaf, nn.Parameter)]
            stated = _stated_axis(name, args)
            if stated is not None and inputs and name != "embedding" and args and args[0] is inputs[0]:
                transposed = self._transposed_after(inputs[0], stated)
                self._set(inputs[0], stated)
            else:
                transposed = {known.transposed for known in map(self._channels.get, inputs) if known} == {True}
            for output in outputs:
                self._set(output, stated if stated is not None else self._inherit(name, output, inputs), transposed)

    def _set(self, tensor: Tensor, axis: int | None, transposed: bool = False) -> None:
        channel = self.of(tensor)
        if channel.axis is None and axis is not None:
            channel.axis, channel.transposed = axis % tensor.ndim, transposed

    def _transposed_after(self, tensor: Tensor, axis: int) -> bool:
        """Whether the result is `transposed`, for an operation that takes this axis of the tensor as its channels."""
        known = self.of(tensor)
        if tensor.ndim != 3 or known.axis in (None, axis % 3):
            return known.transposed
        # The known axis may be a guess from its size, as where attention joins its heads. Here it cannot be one.
        transposed_view = not tensor.is_contiguous() or (tensor._base is not None and tensor._base.ndim == 3)
        certain = transposed_view or tensor.shape[1] == tensor.shape[2]
        return certain and not known.transposed

    def _inherit(self, name: str, output: Tensor, inputs: list[Tensor]) -> int | None:
        if name.endswith(("matmul", "bmm", "einsum", "__matmul__")):
            return None
        alike = [tensor for tensor in inputs if tensor.shape == output.shape]
        axes = {_carried(name, tensor, self.of(tensor).axis, output) for tensor in alike or inputs} - {None}
        if not axes and name.endswith(_SPATIAL):
            return 1
        if not axes and len(alike) == 1 and not _is_view(alike[0], output) and output not in self._channels:
            self._channels[output] = self.of(alike[0])  # Whichever of the two is placed first settles both.
        return axes.pop() if len(axes) == 1 else None


def _stated_axis(name: str, args: tuple[Any, ...]) -> int | None:
    if name.startswith(_FIRST):
        return 1
    by_weight = name in ("matmul", "__matmul__", "addmm") and isinstance(args[-1], nn.Parameter)
    normed = name == "layer_norm" and len(args) > 1 and (isinstance(args[1], int) or len(args[1]) == 1)
    return -1 if name.startswith(_LAST) or by_weight or normed else None


def _carried(name: str, source: Tensor, axis: int | None, output: Tensor) -> int | None:
    """Where the source's channel axis is in the output."""
    if axis is None:
        return None
    size = source.shape[axis]
    if _is_view(source, output):
        stride = source.stride(axis)
        same = [at for at in range(output.ndim) if (output.shape[at], output.stride(at)) == (size, stride)]
        if len(same) == 1:
            return same[0]
    if source.ndim == output.ndim and (output.shape[axis] == size or name in _RESIZING):
        return axis
    same = [at for at in range(1, output.ndim) if output.shape[at] == size]
    return same[0] if len(same) == 1 else None


def _is_view(source: Tensor, output: Tensor) -> bool:
    return (
        source is not output
        and output._base is not None
        and output._base is (source if source._base is None else source._base)
    )


def _is_plain(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and not leaf.is_nested and not leaf.is_sparse and leaf.ndim > 1
