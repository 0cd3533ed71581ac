"""Listing all that a value holds, and all the user's code that it can reach, as (path, text) pairs."""

import contextlib
import io
import json
import math
import os
import re
import sys
import types
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from explorer.base.hashing.array_hashes import array_digest, stored_bytes
from explorer.base.hashing.code import (
    code_digest,
    compiled_function,
    constructors,
    is_library,
    is_method,
    library_name,
    outside_values,
    patched_methods,
    references,
)
from explorer.base.hashing.file_stamps import files_listed_in, files_under, stamp
from explorer.base.hashing.object_state import (
    forward_hooks,
    is_a,
    is_lightnings,
    is_only_read_by_name,
    is_stateless,
    state_of,
)

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice, os.PathLike, np.generic)
_CALLED_BY_LIBRARIES = ("forward", "on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_READS_ANY_NAME = frozenset({"getattr", "vars", "__dict__", "get_submodule", "get_buffer", "_modules", "children"})
_READS_ANY_NAME |= {"modules", "named_children", "named_modules", "buffers", "named_buffers"}
_NUMBERS = frozenset({type(None), bool, int, float})
_CLASS_OF_AN_OBJECT = re.compile(r"/(class|__class__|\(bases\)/\d+)$")
_DEEPEST = 100
_FEW = 32

Hashed = dict[Any, tuple[Any, str]]
"""Arrays by identity and files by path, once they are hashed. Walks that share one read each of them once."""


@dataclass(frozen=True)
class Budget:
    """The most that a walk may look at before it gives up."""

    objects: float = 2e6
    nbytes: float = math.inf
    files: float = math.inf


class _OverBudget(BaseException):
    """Not an Exception, which would be taken for a fault of the object being read."""


class Walk:
    """Walks `value` when made. Addresses never appear in `parts`, since they differ by process.

    With `files`, a string that names a file brings that file's size and time; with `folders`, one that names a
    folder brings those of every file in it. `ignored_hooks` holds the ids of forward hooks to leave out.
    """

    def __init__(
        self,
        value: Any,
        *,
        hashed: Hashed | None = None,
        budget: Budget | None = None,
        files: bool = False,
        folders: bool = False,
        ignored_hooks: Collection[int] = (),
    ) -> None:
        self.parts: dict[str, str] = {}
        self.unhashable: dict[str, str] = {}
        """The types of the objects whose state could not be read, by path."""
        self.names = set(_CALLED_BY_LIBRARIES)
        """The attributes that the code met so far may read."""
        self.branches = False
        self._hashed = {} if hashed is None else hashed
        self._left = dict(vars(budget or Budget()))
        self._files, self._folders, self._ignored_hooks = files, folders, ignored_hooks
        self._seen: dict[int, tuple[Any, str]] = {}
        self._texts: set[str] = set()
        """The strings met so far, any of which code may pass to `getattr`."""
        self._with_parts: set[type] = set()
        self._is_only_read_by_name: dict[type, bool] = {}
        self._unread: list[tuple[str, dict[str, Any], bool]] = []
        try:
            self._visit(value, "", 0)
            while self._visit_named_members():
                pass
        except _OverBudget:
            self.unhashable[""] = "very large object"

    def _visit(self, value: Any, path: str, depth: int) -> None:
        self._spend("objects", 1)
        # Beside the value and not under it, since a dict that grows is left out with all that it holds.
        for number, maker in enumerate(_makers(value, path)):
            self._visit(maker, f"{path}({number})", depth + 1)
        if id(value) in self._seen:
            self.parts[path] = f"see {self._seen[id(value)][1]}"
            return
        children: Mapping[Any, Any] = {}
        try:
            if depth > _DEEPEST:
                raise RecursionError
            text = self._leaf(value)
            if text is None:
                if not isinstance(value, tuple):  # Whether equal tuples are one object is up to the interpreter.
                    self._seen[id(value)] = value, path
                text, children = self._open(value, path)
        except Exception:
            text = self.unhashable[path] = type(value).__qualname__
        self.parts[path] = text
        for name, child in children.items():
            self._visit(child, f"{path}/{name}", depth + 1)

    def _visit_named_members(self) -> bool:
        """Visit the members of the user's classes, modules and models that some code has named since the last call."""
        found = False
        for path, members, is_state in list(self._unread):
            any_name = not self.names.isdisjoint(_READS_ANY_NAME)
            read = [name for name in members if name in self.names or (any_name and (is_state or name in self._texts))]
            for name in read:
                self._visit(members.pop(name), f"{path}/{name}", 0)
                found = True
        return found

    def _leaf(self, value: Any) -> str | None:
        if type(value) in _NUMBERS:
            return repr(value)
        if type(value) in self._with_parts:
            return None
        if isinstance(value, str | os.PathLike):
            self._texts.add(os.fspath(value))
            return repr(value) + self._stamps(os.fspath(value))
        if isinstance(value, _PLAIN) or is_a(value, "torch", "dtype") or is_a(value, "torch._ops", "OpOverloadPacket"):
            return xxhash.xxh3_128_hexdigest(value) if type(value) is bytes else repr(value)
        if isinstance(value, np.memmap) and value.mode == "r" and self._files:
            return f"{value.dtype}{value.shape}{value.strides}{value.offset}{_start(value)}{stamp(value.filename)}"
        if is_a(value, "torch", "Tensor") or (isinstance(value, np.ndarray) and value.dtype.kind not in "OT"):
            writes = 0 if isinstance(value, np.ndarray) or value.is_inference() else value._version
            if (key := (id(value), writes)) not in self._hashed:
                self._spend("nbytes", stored_bytes(value))
                self._hashed[key] = value, array_digest(value)
            return self._hashed[key][1]
        if is_a(value, "PIL.Image", "Image"):
            self._spend("nbytes", value.width * value.height)
            return array_digest(np.asarray(value)) + str(value.getpalette() or "")
        if isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO):
            return "standard stream" if value in (sys.stdout, sys.stderr) else self._held_file(getattr(value, "name"))  # noqa: B009
        if is_a(value, "h5py", "HLObject"):
            return f"{value.name} {self._held_file(value.file.filename)}"
        if isinstance(value, types.ModuleType) and is_library(value):
            return library_name(value)
        if is_stateless(value):
            return type(value).__qualname__
        if not isinstance(value, np.ndarray | types.ModuleType):  # For those it depends on the value.
            self._with_parts.add(type(value))
        return None

    def _open(self, value: Any, path: str) -> tuple[str, Mapping[Any, Any]]:
        """A line on the value itself, and its parts."""
        kind = type(value)
        if kind is dict and not value:  # Most of what a model's modules hold.
            return "dict of 0", {}
        if isinstance(value, list | tuple | dict | set | frozenset):
            text, children = self._open_container(value)
            return text, children if is_library(kind) else {**children, "class": kind, **getattr(value, "__dict__", {})}
        if isinstance(value, np.ndarray):
            self._spend("objects", value.size / _FEW)
            return "objects", {"items": value.tolist()}
        if isinstance(value, types.FunctionType):
            return self._open_function(value)
        if isinstance(value, types.ModuleType):
            self._unread.append((path, dict(vars(value)), False))
            return value.__name__, {}
        if isinstance(value, type):
            return (library_name(value), patched_methods(value)) if is_library(value) else self._open_class(value, path)
        if isinstance(size := getattr(kind, "nbytes", None) and value.nbytes, int):
            self._spend("nbytes", size)
        state = state_of(value)
        if kind not in self._is_only_read_by_name:
            self._is_only_read_by_name[kind] = is_only_read_by_name(value)
        if self._is_only_read_by_name[kind]:
            members = {**state.pop("_buffers", {}), **state.pop("_modules", {}), **state}
            state = {"_parameters": members.pop("_parameters", None)}
            self._unread.append((path, members, True))
        hooks = forward_hooks(value) if is_a(value, "torch.nn", "Module") else []
        hooks = [hook for hook in hooks if id(hook) not in self._ignored_hooks]
        return f"{kind.__qualname__} {len(hooks)}", {"class": kind, **state, **({"hooks": hooks} if hooks else {})}

    def _open_container(self, value: Any) -> tuple[str, Mapping[Any, Any]]:
        text = f"{type(value).__qualname__} of {len(value)}"
        if isinstance(value, set | frozenset):
            value = sorted(value, key=repr)
        if len(value) > _FEW:
            self._spend("objects", len(value) / _FEW)
            try:
                written = json.dumps(value, ensure_ascii=False, default=_as_json)
            except (TypeError, ValueError):
                pass  # It holds more than numbers and text.
            else:
                self._spend("nbytes", len(written))
                stamps = self._stamp_all(files_listed_in(written)) if self._files else ""
                return f"{text} {xxhash.xxh3_128_hexdigest(written.encode(errors='surrogatepass'))}{stamps}", {}
        if not isinstance(value, dict):
            return text, dict(enumerate(value))
        if all(type(key) is str for key in value):
            return text, value
        return text, {"keys": list(value), "values": list(value.values())}

    def _open_function(self, function: types.FunctionType) -> tuple[str, Mapping[Any, Any]]:
        if (compiled := compiled_function(function)) is not None:
            return "compiled", {"function": compiled}
        named = references(function.__code__)
        self.branches |= named.branches
        parts = {"(defaults)": (function.__defaults__, function.__kwdefaults__), **outside_values(function)}
        if is_library(function):
            return f"{library_name(function)} {function.__code__.co_firstlineno}", parts
        self.names |= named.names
        for name, value in vars(function).items():
            # A memo is no setting, nor is an attribute that the function sets itself, such as a count of its calls.
            if isinstance(value, _PLAIN) and not name.startswith("__") and name not in named.assigned:
                parts[f"({name})"] = value
        stamps = "".join(self._stamps(text) for text in named.strings if any(map(str.isalnum, text)))
        return f"{code_digest(function.__code__)}{stamps}", parts

    def _open_class(self, kind: type, path: str) -> tuple[str, Mapping[Any, Any]]:
        """Special methods and overrides count. The other members do once some code names them."""
        libraries = [base for base in kind.__mro__ if is_library(base) and not is_lightnings(base)]
        members = {name: part for name, part in vars(kind).items() if not isinstance(part, types.MemberDescriptorType)}
        called = {
            name: members.pop(name)
            for name, member in list(members.items())
            if is_method(member)
            and name not in ("__init__", "__new__")
            and (name.startswith("__") or any(name in vars(base) for base in libraries))
        }
        self._unread.append((path, {name: part for name, part in members.items() if not name.endswith("__")}, False))
        return kind.__qualname__, {"(bases)": kind.__bases__, **called}

    def _held_file(self, name: Any) -> str:
        if not stamp(name):
            raise OSError("an open file that has no path")
        return f"{name} {stamp(name)}"

    def _stamps(self, text: Any) -> str:
        if not self._files or not isinstance(text, str):
            return ""
        if text not in self._hashed:
            self._hashed[text] = None, stamp(text) or (self._stamp_all(files_under(text)) if self._folders else "")
        return self._hashed[text][1]

    def _stamp_all(self, paths: Iterable[str]) -> str:
        stamps = []
        for path in paths:
            if (key := ("file", path)) not in self._hashed:
                self._spend("files", 1)
                self._hashed[key] = None, stamp(path)
            stamps.append((path, self._hashed[key][1]))
        return xxhash.xxh3_128_hexdigest(ascii(stamps).encode()) if stamps else ""

    def _spend(self, what: str, amount: float) -> None:
        self._left[what] -= amount
        if self._left[what] < 0:
            raise _OverBudget


def _makers(value: Any, path: str) -> list[Any]:
    """What makes new objects: a dict's default, and the constructors of a class that code may call.

    Those of an object that exists, and of layers, have run already, and what they did is in its state.
    """
    if issubclass(type(value), defaultdict):
        return [value.default_factory]
    if issubclass(type(value), type) and not _CLASS_OF_AN_OBJECT.search(path):
        with contextlib.suppress(Exception):  # A class that cannot be read is noted when it is opened.
            return [] if is_library(value) or hasattr(value, "forward") else constructors(value)
    return []


def _start(mapped: np.memmap[Any, Any]) -> int:
    """Where a slice starts in its mapping, which `offset` does not say."""
    whole = mapped.base if isinstance(mapped.base, np.ndarray) else mapped
    return mapped.ctypes.data - whole.ctypes.data


def _as_json(value: Any) -> Any:
    if not isinstance(value, _PLAIN):
        raise TypeError
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)
