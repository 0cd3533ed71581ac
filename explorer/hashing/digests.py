"""Hashing a value by walking all that it holds."""

import io
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash

from explorer.hashing.contents import PLAIN, children, file_stamps, is_a, is_plain, stamp

_DEPTH = 8
_FEW = 32

Hashed = dict[int, tuple[Any, str]]
"""Arrays that are already hashed, by identity. Calls that share one read each array once."""


def digest(*values: Any, hashed: Hashed | None = None) -> str:
    """A hash of the values' content that is the same in every process."""
    state = xxhash.xxh3_128()
    for path, part in _Walk({} if hashed is None else hashed).parts(values, "", _DEPTH):
        state.update(f"{path}={part};".encode(errors="backslashreplace"))
    return state.hexdigest()


def steady_digest(value: Any, use: Callable[[], object], *, hashed: Hashed | None = None) -> str:
    """Like `digest`, with the sizes and times of the files that `value` names, and without what `use()` changes.

    That leaves out counters, logs and handles that are opened on first use.
    """
    arrays = {} if hashed is None else hashed
    before = dict(_Walk(arrays, stamps=True).parts(value, "", _DEPTH))
    use()
    after = dict(_Walk(arrays, stamps=True).parts(value, "", _DEPTH))
    # A container that grew is dropped with all that it holds.
    changed = {path for path in before.keys() & after.keys() if before[path] != after[path]}
    within = tuple(f"{path}/" for path in changed)
    return digest(
        repr(
            [
                part
                for part in before.items()
                if part[0] in after and part[0] not in changed and not part[0].startswith(within)
            ]
        )
    )


def array_digest(array: Any) -> str:
    """A hash of a tensor's or an array's type, shape and every byte."""
    label = f"{array.dtype}{tuple(array.shape)}"
    if not isinstance(array, np.ndarray):
        torch = sys.modules["torch"]
        if array.is_meta:
            return label
        if array.is_quantized:
            array = array.dequantize()
        if array.is_nested:
            return digest(array.unbind())
        dense = array.detach().cpu().to_dense().resolve_conj().contiguous()
        array = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()
    state = xxhash.xxh3_128(label.encode())
    if array.size:
        state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return state.hexdigest()


class _Walk:
    """Lists what an object holds as (path, text) pairs. Addresses never appear, since they differ by process."""

    def __init__(self, arrays: Hashed, *, stamps: bool = False) -> None:
        self._arrays, self._stamps = arrays, stamps
        self._seen: dict[int, tuple[Any, str]] = {}

    def parts(self, value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
        try:
            text = self._leaf(value)
            inner = children(value) if text is None and depth > 0 and id(value) not in self._seen else []
        except Exception:  # Proxies and closed handles may raise on any look at them.
            text = type(value).__qualname__
        if text is not None:
            yield path, text
        elif id(value) in self._seen:
            yield path, f"see {self._seen[id(value)][1]}"
        elif depth > 0:
            self._seen[id(value)] = value, path
            yield (
                path,
                f"{type(value).__qualname__} of {len(inner) if isinstance(value, list | tuple | dict) else 'fields'}",
            )
            # Only steps from object to object count, which keeps the walk out of trainers and loggers.
            depth -= not isinstance(value, list | tuple | dict) and not is_a(value, "torch.nn", "Module")
            if len(inner) > _FEW and isinstance(value, list | tuple):
                state = xxhash.xxh3_128()
                for _, child in inner:
                    state.update(repr(list(self.parts(child, "", depth))).encode())
                yield f"{path}/*", state.hexdigest()
            else:
                for name, child in inner:
                    yield from self.parts(child, f"{path}/{name}", depth)

    def _leaf(self, value: Any) -> str | None:
        if isinstance(value, PLAIN) or is_a(value, "torch", "dtype"):
            return repr(value) + (stamp(value) if self._stamps else "")
        if isinstance(value, io.IOBase) or is_a(value, "h5py", "HLObject"):
            return stamp(value.file.filename if hasattr(value, "file") else getattr(value, "name", None))
        if isinstance(value, np.memmap) and value.filename:
            return f"{value.dtype}{value.shape}{value.strides}{value.offset}{stamp(value.filename)}"
        if is_a(value, "torch", "Tensor") or (isinstance(value, np.ndarray) and value.dtype.kind not in "OT"):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = value, array_digest(value)
            return self._arrays[id(value)][1]
        if isinstance(value, list | tuple) and len(value) > _FEW and all(map(is_plain, value)):
            return xxhash.xxh3_128_hexdigest(repr((value, self._stamps and file_stamps(value))).encode())
        if isinstance(value, set | frozenset):
            return repr(sorted(repr(item) for item in value if is_plain(item)))
        if isinstance(value, type | types.BuiltinFunctionType | types.ModuleType):
            return str(value.__name__)
        if is_a(value, "PIL.Image", "Image"):
            return array_digest(np.asarray(value))
        return None
