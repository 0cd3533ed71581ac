"""Content hashes of tensors, arrays, code, and the objects that hold them."""

import functools
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, os.PathLike, np.generic)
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
    """Like `digest`, without the parts of `value` that `use()` changes, such as a counter or an open file."""
    arrays = {} if hashed is None else hashed
    before = dict(_Walk(arrays).parts(value, "", _DEPTH))
    use()
    after = dict(_Walk(arrays).parts(value, "", _DEPTH))
    # A container that grew is dropped with all that it holds.
    changed = {path for path in before.keys() & after.keys() if before[path] != after[path]}
    within = tuple(f"{path}/" for path in changed)
    return digest(repr([part for part in before.items() if part[0] not in changed and not part[0].startswith(within)]))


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

    def __init__(self, arrays: Hashed) -> None:
        self._arrays = arrays
        self._seen: dict[int, tuple[Any, str]] = {}

    def parts(self, value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
        if (text := self._leaf(value)) is not None:
            yield path, text
        elif id(value) in self._seen:
            yield path, f"see {self._seen[id(value)][1]}"
        elif depth > 0:
            self._seen[id(value)] = value, path
            children = _children(value)
            yield path, f"{type(value).__qualname__} of {len(children)}"
            # Only steps from object to object count, which keeps the walk out of trainers and loggers.
            depth -= not isinstance(value, list | tuple | dict) and not _is(value, "torch.nn", "Module")
            if len(children) > _FEW and isinstance(value, list | tuple):
                state = xxhash.xxh3_128()
                for _, child in children:
                    state.update(repr(list(self.parts(child, "", depth))).encode())
                yield f"{path}/*", state.hexdigest()
            else:
                for name, child in children:
                    yield from self.parts(child, f"{path}/{name}", depth)

    def _leaf(self, value: Any) -> str | None:
        if isinstance(value, _PLAIN) or _is(value, "torch", "dtype"):
            return repr(value)
        if isinstance(value, np.memmap) and value.filename:
            return f"{value.dtype}{value.shape}{value.strides}{value.offset}{_stamp(value.filename)}"
        if _is(value, "torch", "Tensor") or (isinstance(value, np.ndarray) and value.dtype.kind not in "OT"):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = value, array_digest(value)
            return self._arrays[id(value)][1]
        if isinstance(value, list | tuple) and len(value) > _FEW and all(map(_is_plain, value)):
            return xxhash.xxh3_128_hexdigest(repr((value, _file_stamps(value))).encode())
        if isinstance(value, set | frozenset):
            return repr(sorted(repr(item) for item in value if _is_plain(item)))
        if isinstance(value, type | types.BuiltinFunctionType | types.ModuleType):
            return str(value.__name__)
        if _is(value, "PIL.Image", "Image"):
            return array_digest(np.asarray(value))
        return None


def _children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        return [*enumerate(value), *([("files", stamps)] if (stamps := _file_stamps(value)) else [])]
    if isinstance(value, dict):
        return [(key if _is_plain(key) else at, item) for at, (key, item) in enumerate(value.items())]
    if isinstance(value, np.ndarray):
        return [("items", value.tolist())]
    if _is(value, "pandas", "DataFrame"):
        return [(name, column.to_numpy()) for name, column in value.items()]
    if _is(value, "pandas", "Series"):
        return [("values", value.to_numpy())]
    if isinstance(value, types.CodeType):
        return [("code", value.co_code), ("names", value.co_names), ("constants", value.co_consts)]
    if isinstance(value, types.FunctionType):
        return _function_children(value)
    if isinstance(value, types.MethodType):
        return [("function", value.__func__), ("self", value.__self__)]
    if isinstance(value, functools.partial):
        return [("function", value.func), ("args", value.args), ("keywords", value.keywords)]
    fields = dict(getattr(value, "__dict__", {}))
    slots = getattr(type(value), "__slots__", ())
    fields |= {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    if _is(value, "torch.nn", "Module"):
        kept = ("_parameters", "_buffers", "_modules")
        fields = {k: v for k, v in fields.items() if k in kept or not (k.startswith("_") or k == "training")}
    if not _is_installed(type(value)):
        for name in ("forward", "__call__", "__getitem__", "__iter__"):
            if isinstance(method := getattr(type(value), name, None), types.FunctionType):
                fields[f"{name}()"] = method
    return list(fields.items())


def _function_children(function: types.FunctionType) -> list[tuple[Any, Any]]:
    code = function.__code__
    children = [("code", code), ("defaults", function.__defaults__), ("keywords", function.__kwdefaults__)]
    outside: Mapping[str, Any] = {} if _is_installed(function) else function.__globals__
    used = {name: outside[name] for name in code.co_names if name in outside}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            used[name] = cell.cell_contents
        except ValueError:  # The enclosing function has not assigned it yet.
            continue
    return [*children, *used.items()]


def _is(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing: nothing is a tensor in a process that has no torch."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN) or (isinstance(value, tuple | list) and all(isinstance(v, _PLAIN) for v in value))


def _is_installed(thing: Any) -> bool:
    """Whether it belongs to a library, whose globals are registries and caches rather than the user's settings."""
    file = getattr(sys.modules.get(thing.__module__), "__file__", None) or ""
    return "-packages" in file or file.startswith(str(Path(os.__file__).parent))


def _file_stamps(entries: list[Any] | tuple[Any, ...]) -> str:
    """Sizes and times for a list of files, or of (file, label) pairs as ImageFolder keeps."""
    heads = (entry[0] if isinstance(entry, tuple | list) and entry else entry for entry in entries)
    first = next(heads, None)
    if not isinstance(entries, list) or not _stamp(first):
        return ""
    return xxhash.xxh3_128_hexdigest(repr([_stamp(first), *map(_stamp, heads)]).encode())


def _stamp(path: Any) -> str:
    try:
        file = Path(path)
        return f"{path} {file.stat().st_size} {file.stat().st_mtime_ns}" if file.suffix and file.is_file() else ""
    except (TypeError, ValueError, OSError):
        return ""
