"""What a function refers to, and whose code it is."""

import dis
import functools
import inspect
import os
import sys
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

_LIBRARY_FOLDERS = (str(Path(os.__file__).parent) + os.sep, str(Path(__file__).parents[2]) + os.sep, "<frozen")


@dataclass(frozen=True)
class References:
    """What a piece of code names, with the functions that are defined inside it."""

    global_names: tuple[str, ...]
    imports: tuple[str, ...]
    names: frozenset[str]
    """Attributes and globals alike, and strings that could be passed to `getattr`."""
    strings: tuple[str, ...]
    branches: bool
    assigned: frozenset[str]
    """The attributes that its own body sets."""


@functools.lru_cache(4096)
def references(code: types.CodeType) -> References:
    steps = list(dis.get_instructions(code))
    inner = [references(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    global_names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    imports = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    strings = [constant for constant in code.co_consts if isinstance(constant, str)]
    return References(
        tuple(dict.fromkeys([*global_names, *(name for part in inner for name in part.global_names)])),
        (*imports, *(name for part in inner for name in part.imports)),
        frozenset([*code.co_names, *strings]).union(*(part.names for part in inner)),
        (*strings, *(text for part in inner for text in part.strings)),
        any("JUMP" in step.opname for step in steps) or any(part.branches for part in inner),
        frozenset(step.argval for step in steps if step.opname == "STORE_ATTR"),
    )


def code_digest(code: types.CodeType) -> str:
    """A hash of what the code does, wherever it stands in its file."""
    constants = [
        code_digest(each)
        if isinstance(each, types.CodeType)
        else sorted(each, key=repr)
        if type(each) is frozenset
        else each
        for each in code.co_consts
    ]
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return xxhash.xxh3_128_hexdigest(ascii((code.co_code, code.co_names, arguments, constants)).encode())


def outside_values(function: types.FunctionType) -> dict[str, Any]:
    """The closure of any function, and the globals and local imports that one of the user's reads."""
    values = {}
    if not is_library(function):  # A library's globals are registries and caches rather than the user's settings.
        named = references(function.__code__)
        values = {name: function.__globals__[name] for name in named.global_names if name in function.__globals__}
        for name in named.imports:
            for full in (name, f"{function.__globals__.get('__package__')}.{name}".rstrip(".")):
                if full in sys.modules:
                    values[f"import {full}"] = sys.modules[full]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # The enclosing function has not assigned it yet.
            continue
    return values


def is_library(thing: types.FunctionType | type | types.ModuleType) -> bool:
    """Whether it is part of Python, of an installed package or of explorer, and so not the user's own."""
    if isinstance(thing, types.FunctionType):
        file = thing.__code__.co_filename
    else:
        name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
        if name in sys.builtin_module_names:
            return True
        # Some of a library's modules are made in C or on the fly, and have no file of their own.
        files = (vars(sys.modules.get(part, object)).get("__file__") for part in (name, name.partition(".")[0]))
        file = next(filter(None, files), "")
    return "site-packages" in file or "dist-packages" in file or file.startswith(_LIBRARY_FOLDERS)


def compiled_function(function: types.FunctionType) -> Any:
    """What `torch.compile` made this function of, or None. Its closure is the compiler's, and runs change it."""
    by_dynamo = function.__globals__.get("__name__") == "torch._dynamo.eval_frame"
    return vars(function).get("_torchdynamo_orig_callable") if by_dynamo else None


def constructors(kind: type) -> list[types.FunctionType]:
    """The user's functions that calling a class may run."""
    methods = [inspect.unwrap(method) for base in kind.__mro__ for method in (base.__new__, base.__init__)]  # type: ignore[misc]
    return [method for method in methods if isinstance(method, types.FunctionType) and not is_library(method)]


def is_method(member: Any) -> bool:
    """Whether a member of a class is a function, or what a decorator such as `staticmethod` or `cache` made of one."""
    return hasattr(type(member), "__get__") and not isinstance(member, types.GetSetDescriptorType)


def patched_methods(kind: type) -> dict[str, types.FunctionType]:
    """The user's functions that have been set on a library's class. Those that dataclasses make are not."""
    methods = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    functions = {name: member for name, member in methods.items() if isinstance(member, types.FunctionType)}
    return {name: f for name, f in functions.items() if not is_library(f) and f.__code__.co_filename != "<string>"}


def library_name(thing: Any) -> str:
    """The name of a library's module, class or function, with the library's version."""
    module = thing.__name__ if isinstance(thing, types.ModuleType) else str(getattr(thing, "__module__", ""))
    version = vars(sys.modules.get(module.partition(".")[0], object)).get("__version__", "")
    return f"{module} {getattr(thing, '__qualname__', '')} {version}"
