"""Choosing the one tensor that stands for a module's input or output."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from explorer.modules.trees import Path, leaf_at, leaves_by_path

Value = Tensor | PackedSequence

_OUTPUT_KEYS = ("logits", "last_hidden_state", "out", "output", "sample")


def choose_output(output: Any, made: Callable[[Any], int], started: int) -> Path | None:
    """The path of the tensor with a usual name, or else of the first that is no scalar.

    What a call only hands on is passed over. Of a dict that gathers results on its way through the model, the latest
    is taken. `made` tells when a tensor was written, and the call `started` by the same clock.
    """
    if isinstance(output, Tensor):
        return () if output.ndim else None
    found = _candidates(output)
    if not any(isinstance(key, str) for path in found for key in path):
        computed = [path for path, value in found.items() if _is_floating(value) or made(value) > started]
        return _by_name(output, computed) or next(iter(computed or found), None)
    floats = [path for path, value in found.items() if _is_floating(value)] or list(found)
    fresh = [path for path in floats if made(found[path]) > started] or floats
    handed_on = any(made(value) < started for value in found.values()) or not _is_floating(next(iter(found.values())))
    return _by_name(output, fresh) or (max(fresh, key=lambda path: made(found[path])) if handed_on else fresh[0])


def choose_input(arguments: tuple[Any, ...], made: Callable[[Any], int], started: int) -> Path | None:
    """The path of the first tensor among (args, kwargs). Of a dict that gathers results, that of the latest."""
    found = _candidates(arguments)
    first = next(iter(found), None)
    beside = [path for path in found if first and path[:2] == first[:2] and isinstance(path[-1], str) and path[2:]]
    results = [path for path in beside if _is_floating(found[path]) and made(found[path]) > started]
    return max(results, key=lambda path: made(found[path]), default=first)


def main_value(output: Any) -> Value | None:
    """What `choose_output` takes where nothing is known of when the tensors were made."""
    path = choose_output(output, lambda value: 1, 0)
    return None if path is None else value_at(output, path)


def value_at(tree: Any, path: Path) -> Value | None:
    """What a later pass has there. It may be a scalar, which a batch of one becomes in a model that squeezes."""
    value = leaf_at(tree, path)
    return value if isinstance(value, Value) else None


def _candidates(tree: Any) -> dict[Path, Value]:
    return {
        path: leaf
        for path, leaf in leaves_by_path(tree).items()
        if isinstance(leaf, PackedSequence) or (isinstance(leaf, Tensor) and leaf.ndim)
    }


def _by_name(output: Any, paths: list[Path]) -> Path | None:
    names = getattr(output, "_fields", None) if not isinstance(output, PackedSequence) else None
    named = [(names[path[0]] if names else path[0], path) for path in paths if path]
    return next((path for key in _OUTPUT_KEYS for name, path in named if name == key), None)


def _is_floating(value: Value) -> bool:
    tensor = value.data if isinstance(value, PackedSequence) else value
    return tensor.is_floating_point() or tensor.is_complex()
