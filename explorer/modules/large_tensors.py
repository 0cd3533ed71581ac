"""Memory for a large batch. NumPy asks Linux for huge pages and torch does not, so its arrays fill 3 times as fast."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LARGE = 16 << 20
"""Below it, the allocator mostly hands back memory that is mapped already."""
_ALIGNMENT = 64


def room_for(like: Tensor, shape: Sequence[int]) -> Tensor | None:
    """An empty tensor of that type, or None where torch's own allocation does as well."""
    size = math.prod(shape) * like.element_size()
    plain = type(like) is Tensor and like.is_cpu and like.layout is torch.strided and not like.is_quantized
    if size < _LARGE or not plain or like.requires_grad or torch.utils.data.get_worker_info():
        return None
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return torch.frombuffer(memory[start : start + size], dtype=like.dtype).view(*shape).detach()


def stack(tensors: Sequence[Tensor], otherwise: Callable[..., Tensor] = torch.stack, **options: Any) -> Tensor:
    """Unless they are large and alike, it is left to `otherwise`, which gets the `options`."""
    first = tensors[0]
    room = None if first.is_nested else room_for(first, (len(tensors), *first.shape))
    alike = room is not None and all(
        type(one) is Tensor and (one.dtype, one.shape, one.requires_grad) == (first.dtype, first.shape, False)
        for one in tensors
    )
    return torch.stack(list(tensors), out=room) if alike else otherwise(tensors, **options)
