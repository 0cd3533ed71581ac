"""Where an object keeps its state."""

import collections.abc
import copyreg
import functools
import sys
import threading
import types
import weakref
from typing import Any

from explorer.base.hashing.code import is_library

_MODULE_STATE = ("_parameters", "_buffers", "_modules")
_NOT_THE_MODEL = frozenset({"_trainer", "_fabric", "_compiled_call_impl", "_flat_weight_refs", "_metric_attributes"})
_METRIC_TOTALS = ("_forward_cache", "_computed", "_update_count")
_STATELESS_PACKAGES = ("_thread.", "threading.", "logging.", "tqdm.", "filelock.", "torch._C._distributed", "_abc.")
"""Their objects have no say in what a model or a data set computes."""
_OBSERVERS = ("explorer.", "transformers.utils.output_capturing")
"""transformers adds hooks for good the first time that a model is asked for its hidden states."""
_PICKLE_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__")


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing: nothing is a tensor in a process that has no torch."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def is_stateless(value: Any) -> bool:
    return f"{type(value).__module__}.".startswith(_STATELESS_PACKAGES) and not isinstance(value, threading.local)


def state_of(value: Any) -> dict[str, Any]:
    """The named parts that make up an object. Raises if it keeps some where Python cannot read them."""
    if isinstance(value, types.MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType):
        return {"name": value.__qualname__, "self": value.__self__}
    if isinstance(value, property | staticmethod | classmethod):
        return {"function": value.fget if isinstance(value, property) else value.__func__}
    if isinstance(value, functools._lru_cache_wrapper):
        return {"function": value.__wrapped__}
    if isinstance(value, weakref.ref):
        return {"target": value()}
    if isinstance(value, types.MappingProxyType | collections.abc.MappingView):
        return {"items": dict(value) if isinstance(value, types.MappingProxyType) else list(value)}  # type: ignore[call-overload]
    if is_a(value, "datasets", "Dataset"):  # Its table may be larger than memory, and it keeps a hash of its own.
        return {name: part for name, part in vars(value).items() if name.startswith(("_fingerprint", "_format"))}
    if is_a(value, "torch.jit", "ScriptModule") or is_a(value, "torch.jit", "ScriptFunction"):
        return {"archive": getattr(value, "_c", value).save_to_buffer()}
    if is_a(value, "torch._dynamo.eval_frame", "OptimizedModule"):  # The rest is the compiler's own.
        return {"_modules": value._modules}
    if is_a(value, "transformers.generation.configuration_utils", "GenerationConfig"):
        # That is Python's hash of a string, which differs by process.
        return {name: part for name, part in vars(value).items() if name != "_original_object_hash"}
    if is_a(value, "torch.nn", "Module"):
        machinery = _module_machinery()
        if is_a(value, "torchmetrics", "Metric"):
            machinery |= {*value._defaults, *_METRIC_TOTALS}
        return {name: part for name, part in vars(value).items() if name not in machinery}
    return _as_pickled(value) if _has_own_pickling(type(value)) else _attributes(value)  # type: ignore[arg-type]


def forward_hooks(module: Any) -> list[Any]:
    """A module's forward hooks and pre-hooks, but for those that are known only to look."""
    hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    return [hook for hook in hooks if not str(getattr(hook, "__module__", "")).startswith(_OBSERVERS)]


def is_only_read_by_name(value: Any) -> bool:
    """Whether it is the user's own model or data module, whose attributes no library's forward pass looks at."""
    bases = [base for base in type(value).__mro__ if is_library(base) and not is_lightnings(base)]
    names = {base.__name__ for base in bases} - {"object", "ABC", "Generic"}
    return not is_library(type(value)) and (names == {"Module"} or (not names and hasattr(value, "prepare_data")))


def is_lightnings(kind: type) -> bool:
    return kind.__module__.startswith(("lightning", "pytorch_lightning"))


@functools.cache
def _module_machinery() -> frozenset[str]:
    return (frozenset(vars(sys.modules["torch.nn"].Module())) | _NOT_THE_MODEL).difference(_MODULE_STATE)


@functools.lru_cache(1024)
def _has_own_pickling(kind: type) -> bool:
    """Whether the class is written in C, or is a library's that says itself what its state is."""
    in_c = any(isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in kind.__mro__[:-1])
    in_c = in_c or (not hasattr(kind, "__slots__") and not kind.__dictoffset__)
    return in_c or (
        is_library(kind) and any(getattr(kind, name) is not getattr(object, name) for name in _PICKLE_METHODS)
    )


def _as_pickled(value: Any) -> dict[str, Any]:
    """What pickle would store. Nothing is written or loaded."""
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return {"name": reduced}
    return {"arguments": reduced[1], "state": reduced[2:3], "items": [list(part or ()) for part in reduced[3:5]]}


def _attributes(value: Any) -> dict[str, Any]:
    state = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return {**(own or {}), **(slots or {})}
