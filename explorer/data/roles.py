"""Which part of a batch goes into the model, and which is the label."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from explorer.data.feed import Batch
from explorer.data.tree import describe, fields, first_tensor, shape_of
from explorer.errors import DataError

_LABEL_KEYS = (
    "label",
    "labels",
    "target",
    "targets",
    "y",
    "class",
    "cls",
    "class_id",
    "class_idx",
    "category",
    "digit",
)
_INPUT_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "input_ids", "data", "features")
_FILE_NAME = re.compile(r"\.(jpe?g|png|tiff?|bmp|webp|np[yz]|wav|flac|mp[34]|pt|txt|dcm|nii|gz)$", re.I)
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


def main_input(batch: Any, used: Collection[Any] = ()) -> Any:
    """The part of a batch that a thumbnail should show, among the entries that the model is known to have `used`."""
    parts = fields(batch)
    if 0 in parts:
        key = next((key for key in parts if key in used), 0) if isinstance(parts[0], Tensor) else 0
    else:
        key = _input_key({key: part for key, part in parts.items() if key in used})
        key = _input_key(parts) if key is None else key
    part = first_tensor(batch) if key is None else parts[key]
    return main_input(part) if isinstance(part, Mapping) else part


def label_key(sample: Batch, signature: Signature, used: Collection[Any], *, own_forward: bool) -> tuple[Any, str]:
    """Where a batch keeps its labels, or None and the reason."""
    parts = fields(sample.content)
    inputs = main_input(sample.content, used)
    if 0 not in parts:
        lowered = {str(key).lower(): key for key in parts}
        keys = [lowered[name] for name in _LABEL_KEYS if name in lowered][:1]
    else:
        keys = list(parts)[_input_count(parts, signature) :]
        if own_forward:
            keys = [key for key in parts if key not in used and parts[key] is not inputs] or keys
    likely = [key for key in keys if _may_be_labels(parts[key], len(sample), first_tensor(inputs))]
    if keys and not likely:
        return None, f"the batch's {describe(parts[keys[0]])} is not one label an item"
    numeric = [key for key in likely if isinstance(parts[key], Tensor)]
    # Beside other candidates, the items' own numbers and names are not the labels.
    likely = [key for key in numeric if parts[key].tolist() != sample.items.tolist()] or numeric or likely
    if len(likely) > 1 and own_forward:
        return None, f"entries {likely} of the batch could each be the labels, so pass labels=lambda batch: batch[...]"
    if not likely and len(parts) > 1:
        return None, "no entry of the batch is known to be the labels; labels=lambda batch: batch[...] names one"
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
        if part and isinstance(part[0], str) and _FILE_NAME.search(part[0]):
            return False
        return len(part) == size and not any(isinstance(entry, Mapping) or len(shape_of(entry)) > 1 for entry in part)
    if not isinstance(part, Tensor) or part.shape[:1] != (size,) or part.ndim > 2:
        return False
    if part.ndim == 1 or part.shape[1] == 1:
        return True
    # A target for each token, a mask, or the input again.
    if inputs is not None and inputs.shape == part.shape and (not inputs.is_floating_point() or part.equal(inputs)):
        return False
    return part.is_floating_point() or bool((part <= 1).all())
