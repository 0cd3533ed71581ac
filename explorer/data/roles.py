"""Which part of a batch goes into the model, and which is the label."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from explorer.data.feed import Batch
from explorer.data.tree import describe, fields, first_tensor, shape_of
from explorer.errors import DataError

_LABEL_KEYS = ("label", "labels", "target", "targets", "y", "class", "cls", "class_id", "category", "digit")
_INPUT_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "input_ids", "data", "features")
_COMPANION = re.compile("mask|len")
"""Optional arguments that a tuple's middle entries fill."""


@dataclass(frozen=True)
class Signature:
    """The arguments that a model's forward takes."""

    names: tuple[str, ...]
    required: int
    any_keyword: bool

    @classmethod
    def of(cls, forward: Callable[..., Any]) -> "Signature":
        try:
            parameters = list(inspect.signature(forward).parameters.values())
        except (TypeError, ValueError):  # Traced models have none to show.
            return cls((), 1, False)
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = sum(p.default is p.empty and p.kind is not p.KEYWORD_ONLY for p in named)
        return cls(tuple(p.name for p in named), max(1, required), any(p.kind is p.VAR_KEYWORD for p in parameters))


def arguments(batch: Any, signature: Signature) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """How to call the model when the user gave no `forward`."""
    parts = fields(batch)
    if signature.names[:1] == ("batch",) and isinstance(batch, Mapping):
        return (batch,), {}
    if 0 in parts:
        inputs = tuple(parts.values())[: _input_count(parts, signature)]
        if len(inputs) == 1 and isinstance(inputs[0], Mapping) and _keywords(dict(inputs[0]), signature):
            return (), _keywords(dict(inputs[0]), signature)
        return inputs, {}
    if keywords := _keywords(parts, signature):
        return (), keywords
    if (key := _input_key(parts)) is None:
        raise DataError(
            f"cannot tell which part of the batch {describe(batch)} the model takes. "
            "Pass forward=lambda model, batch: model(batch[...])."
        )
    return (parts[key],), {}


def main_input(batch: Any) -> Any:
    """The part of a batch that a thumbnail should show."""
    parts = fields(batch)
    key = 0 if 0 in parts else _input_key(parts)
    part = first_tensor(batch) if key is None else parts[key]
    return main_input(part) if isinstance(part, Mapping) else part


def label_key(sample: Batch, signature: Signature, *, own_forward: bool) -> tuple[Any, str]:
    """Where a batch keeps its labels, or None and the reason."""
    parts = fields(sample.content)
    if 0 in parts:
        keys = list(parts)[_input_count(parts, signature) :]
    else:
        lowered = {str(key).lower(): key for key in parts}
        keys = [lowered[name] for name in _LABEL_KEYS if name in lowered][:1]
    tokens = first_tensor(main_input(sample.content))
    likely = [key for key in keys if _may_be_labels(parts[key], len(sample), tokens)]
    if len(likely) > 1 and own_forward:
        numeric = [k for k in likely if isinstance(parts[k], Tensor) and parts[k].tolist() != sample.items.tolist()]
        if len(numeric) > 1:
            return (
                None,
                f"entries {numeric} of the batch could each be the labels, so pass labels=lambda batch: batch[...]",
            )
        likely = numeric or likely
    if keys and not likely:
        return None, f"the batch's targets, {describe(parts[keys[0]])}, are not one label an item"
    return (likely[0] if likely else None), ""


def _input_count(parts: dict[Any, Any], signature: Signature) -> int:
    count = signature.required
    while count < len(parts) - 1 and count < len(signature.names) and _COMPANION.search(signature.names[count]):
        count += 1
    return count


def _keywords(parts: dict[Any, Any], signature: Signature) -> dict[str, Any]:
    inputs = {key: value for key, value in parts.items() if str(key).lower() not in _LABEL_KEYS}
    if not signature.names and signature.any_keyword:
        tensors = {key: value for key, value in inputs.items() if isinstance(value, Tensor)}
        return tensors if len(tensors) > 1 else {}
    taken = {key: value for key, value in inputs.items() if key in signature.names}
    return taken if signature.names and (signature.names[0] in taken or _input_key(parts) in taken) else {}


def _input_key(parts: dict[Any, Any]) -> Any:
    lowered = {str(key).lower(): key for key in parts}
    tensors = [key for name, key in lowered.items() if name not in _LABEL_KEYS and len(shape_of(parts[key])) > 1]
    return next((lowered[name] for name in _INPUT_KEYS if name in lowered), tensors[0] if len(tensors) == 1 else None)


def _may_be_labels(part: Any, size: int, inputs: Tensor | None) -> bool:
    if isinstance(part, list | tuple):
        return len(part) == size and not any(isinstance(entry, Mapping) or len(shape_of(entry)) > 1 for entry in part)
    if not isinstance(part, Tensor) or part.shape[:1] != (size,) or part.ndim > 2:
        return False
    if part.ndim == 1 or part.shape[1] == 1:
        return True
    # A target for each token, a mask, or the input again.
    if inputs is not None and inputs.shape == part.shape and (not inputs.is_floating_point() or part.equal(inputs)):
        return False
    return part.is_floating_point() or bool((part <= 1).all())
