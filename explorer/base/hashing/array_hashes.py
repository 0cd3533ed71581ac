"""Hashing a tensor or an array without making a whole copy of it."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

_SLAB = 1 << 20
"""How many values are copied at a time, where they are not contiguous or not on the CPU."""


def array_digest(array: Any) -> str:
    """A hash of a tensor's or an array's type, shape and every value, however they are laid out in memory."""
    if getattr(array, "is_nested", False):
        return xxhash.xxh3_128_hexdigest("".join(map(array_digest, array.unbind())).encode())
    state = xxhash.xxh3_128(f"{array.dtype}{tuple(array.shape)}".encode())
    for part in _dense_parts(array):
        for slab in byte_slabs(part):
            state.update(slab)
    return state.hexdigest()


def stored_bytes(array: Any) -> int:
    """How much `array_digest` has to read."""
    return sum(part.nbytes for part in _dense_parts(array))


def _dense_parts(array: Any) -> list[Any]:
    if isinstance(array, np.ndarray):
        return [array, np.ma.getmaskarray(array)] if np.ma.is_masked(array) else [array]
    if array.is_meta:
        return []
    if array.is_nested:
        return list(array.unbind())
    array = array.detach()
    if array.is_mkldnn:
        return [array.to_dense()]
    if array.layout != sys.modules["torch"].strided:
        entries = array.to_sparse().coalesce()
        return [entries.indices(), entries.values()]
    return [array.dequantize() if array.is_quantized else array]


def byte_slabs(array: Any) -> Iterator[memoryview]:
    """A dense tensor's or an array's bytes in C order, a few megabytes at a time."""
    size = math.prod(array.shape)
    if 0 < size <= _SLAB:
        yield _as_bytes(array).data
    elif size:
        step = _SLAB * len(array) // size
        for start in range(0, len(array), max(1, step)):
            yield from byte_slabs(array[start : start + step] if step else array[start])


def _as_bytes(slab: Any) -> Any:
    if isinstance(slab, np.ndarray):
        return np.ascontiguousarray(slab).reshape(-1).view(np.uint8)
    dense = slab.cpu().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(sys.modules["torch"].uint8).numpy()
