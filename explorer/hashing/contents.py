"""What an object holds that could change what it does: its data, its code, and the files that it names."""

import array
import collections
import functools
import os
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, os.PathLike, np.generic)
_ENTRY_POINTS = ("forward", "__call__", "__getitem__", "__getitems__", "__iter__")
_MODULE_STATE = frozenset({"_parameters", "_buffers", "_modules"})
_NOT_THE_MODEL = frozenset({"_trainer", "_fabric", "_compiled_call_impl", "_flat_weight_refs"})
_STANDARD_LIBRARY = str(Path(os.__file__).parent)

Children = list[tuple[Any, Any]]


def children(value: Any) -> Children:
    """The named parts of anything but a plain value, a tensor or a numeric array."""
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if isinstance(value, dict):
        return [(key if is_plain(key) else at, item) for at, (key, item) in enumerate(value.items())]
    if isinstance(value, types.CodeType):
        return [("code", value.co_code), ("names", value.co_names), ("constants", value.co_consts)]
    if isinstance(value, types.FunctionType):
        return _of_function(value)
    if isinstance(value, types.MethodType):
        return [("function", value.__func__), ("self", value.__self__)]
    if isinstance(value, functools.partial):
        return [("function", value.func), ("args", value.args), ("keywords", value.keywords)]
    return _of_container(value) or _of_object(value)


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing: nothing is a tensor in a process that has no torch."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_plain(value: Any) -> bool:
    return isinstance(value, PLAIN) or (isinstance(value, tuple | list) and all(isinstance(v, PLAIN) for v in value))


def file_stamps(entries: Sequence[Any], folder: Any = "") -> str:
    """Sizes and times for a list of files, or of (file, label) pairs as ImageFolder keeps. Empty for other lists."""
    heads = (entry[0] if isinstance(entry, tuple | list) and entry else entry for entry in entries)
    if isinstance(entries, tuple) or not (first := stamp(next(heads, None), folder)):
        return ""
    return xxhash.xxh3_128_hexdigest(repr([first, *(stamp(head, folder) for head in heads)]).encode())


def stamp(path: Any, folder: Any = "") -> str:
    if not isinstance(path, str | os.PathLike) or "." not in str(path)[-12:]:
        return ""
    try:
        file = Path(folder, path)
        return f"{path} {file.stat().st_size} {file.stat().st_mtime_ns}" if file.suffix and file.is_file() else ""
    except (ValueError, OSError):
        return ""


def _of_container(value: Any) -> Children:
    """Containers that keep their data out of their attributes."""
    if isinstance(value, np.ndarray):
        return [("items", value.tolist())]
    if isinstance(value, collections.deque):
        return [("items", list(value))]
    if isinstance(value, bytearray | memoryview | array.array) or is_a(value, "pyarrow", "Buffer"):
        return [("bytes", np.frombuffer(value, np.uint8))]
    if is_a(value, "pandas", "DataFrame"):
        return [("index", value.index.to_numpy()), *((f"column {name}", c.to_numpy()) for name, c in value.items())]
    if is_a(value, "pandas", "Series"):
        return [("index", value.index.to_numpy()), ("values", value.to_numpy())]
    if is_a(value, "datasets", "Dataset"):  # Its table may be larger than memory, and it keeps a hash of its own.
        return [(name, part) for name, part in vars(value).items() if name.startswith(("_fingerprint", "_format"))]
    if is_a(value, "pyarrow", "Table"):
        return [("names", value.column_names), ("columns", value.columns)]
    if is_a(value, "pyarrow", "ChunkedArray"):
        return [("chunks", value.chunks)]
    if is_a(value, "pyarrow", "Array"):
        return [("span", (value.offset, len(value))), ("buffers", value.buffers())]
    if is_a(value, "polars", "DataFrame") or is_a(value, "polars", "Series"):
        return [("arrow", value.to_arrow())]
    return []


def _of_object(value: Any) -> Children:
    fields = dict(getattr(value, "__dict__", {}))
    slots = getattr(type(value), "__slots__", ())
    fields |= {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    if is_a(value, "torch.nn", "Module"):
        return [
            *((name, part) for name, part in fields.items() if name not in _module_machinery()),
            *_methods(type(value)),
        ]
    return [*fields.items(), *_methods(type(value)), *_files_under_root(fields.values())]


@functools.cache
def _module_machinery() -> frozenset[str]:
    """Hooks and the training flag. What a hook does to the output shows when a few items are run."""
    return (frozenset(vars(sys.modules["torch.nn"].Module())) | _NOT_THE_MODEL) - _MODULE_STATE


def _methods(kind: type) -> Children:
    """The user's own methods and class attributes that calling, indexing or iterating can reach."""
    own = [base for base in kind.__mro__ if base is not object and not _is_installed(base)]
    found: Children = []
    names = list(_ENTRY_POINTS)
    for name in names if own else ():
        for base in (base for base in own if name in vars(base)):
            member = vars(base)[name]
            member = getattr(member, "fget", None) or getattr(member, "__func__", None) or member
            found.append((f"{base.__qualname__}.{name}", member))
            code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
            names += [used for used in dict.fromkeys(_names_in(code) if code else ()) if used not in names]
    return found


def _files_under_root(fields: Iterable[Any]) -> Children:
    """The files of a data set that keeps a folder and a list or a table of names in it."""
    fields = [part for part in fields if hasattr(part, "__class__")]  # Some proxies break even isinstance.
    roots = [part for part in fields if isinstance(part, str | Path) and os.path.isdir(part)]  # noqa: PTH112
    tables = [[column for _, column in part.items()] for part in fields if roots and is_a(part, "pandas", "DataFrame")]
    lists = [part for part in fields if isinstance(part, list) or is_a(part, "pandas", "Series")]
    stamps = [file_stamps(names, root) for root in roots for names in sum(tables, lists)]
    return [("files", stamps)] if any(stamps) else []


def _of_function(function: types.FunctionType) -> Children:
    code = function.__code__
    outside = {} if _is_installed(function) else function.__globals__
    used = {name: outside[name] for name in _names_in(code) if name in outside}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            used[name] = cell.cell_contents
        except ValueError:  # The enclosing function has not assigned it yet.
            continue
    return [("code", code), ("defaults", function.__defaults__), ("keywords", function.__kwdefaults__), *used.items()]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_installed(thing: Any) -> bool:
    """Whether it belongs to a library, whose globals are registries and caches rather than the user's settings."""
    file = getattr(sys.modules.get(thing.__module__), "__file__", None) or ""
    return "-packages" in file or file.startswith(_STANDARD_LIBRARY)
