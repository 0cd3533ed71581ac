"""Bringing many small tensors from a GPU in one transfer."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def to_arrays(tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    """Those on the CPU are not copied. The others take one transfer for each device."""
    arrays: dict[int, NDArray[Any]] = {}
    for device in {tensor.device for tensor in tensors}:
        # The widest types first, so that each tensor starts at a multiple of its own.
        own = sorted(
            (at for at, one in enumerate(tensors) if one.device == device), key=lambda at: -tensors[at].itemsize
        )
        parts = [tensors[at] for at in own]
        arrays.update(
            zip(own, (part.numpy() for part in (parts if device.type == "cpu" else fetched(parts))), strict=True)
        )
    return [arrays[at] for at in range(len(tensors))]


def fetched(tensors: Sequence[Tensor]) -> list[Tensor]:
    joined = torch.cat(
        [tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8) for tensor in tensors]
    ).cpu()
    parts = joined.split([tensor.nbytes for tensor in tensors])
    return [part.view(tensor.dtype).view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
