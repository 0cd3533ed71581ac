"""Which part of a batch goes into the model, and which is the label."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from explorer.base.errors import DataError
from explorer.base.notes import Note
from explorer.data.batch import Batch
from explorer.data.file_names import is_file_name
from explorer.modules.trees import describe, fields, first_tensor, shape_of

LABEL_KEYS = (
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

Optionals = Mapping[Any, str]
"""The entries of a batch that go to optional arguments, each with its argument's name."""


@dataclass(frozen=True)
class Signature:
    """The arguments that a model's forward takes."""

    names: tuple[str, ...]
    required: int
    any_keyword: bool
    optional_inputs: tuple[str, ...] = ()
    """The arguments that default to None, and so may take a tensor."""

    @classmethod
    def of(cls, forward: Callable[..., Any]) -> "Signature":
        try:
            parameters = list(inspect.signature(forward).parameters.values())
        except (TypeError, ValueError):  # Traced models have none to show.
            return cls((), 1, False)
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = sum(p.default is p.empty and p.kind is not p.KEYWORD_ONLY for p in named)
        return cls(
            tuple(p.name for p in named),
            max(1, required),
            any(p.kind is p.VAR_KEYWORD for p in parameters),
            tuple(p.name for p in named if p.default is None),
        )


def arguments(batch: Any, signature: Signature, optionals: Optionals) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """How to call the model when the user gave no `forward`."""
    if signature.names[:1] == ("batch",) and isinstance(batch, Mapping):
        return (batch,), {}
    parts = _input_parts(batch, signature)
    positional, named = _required_keys(parts, signature, batch)
    keywords = {key: key for key in named} | {key: name for key, name in optionals.items() if key in parts}
    return tuple(parts[key] for key in positional), {name: parts[key] for key, name in keywords.items()}


def find_optionals(sample: Sequence[Batch], signature: Signature) -> Optionals:
    """The other entries that the model seems to have a place for. Whether it really takes them is yet to be tried."""
    parts, spare = _input_parts(sample[0].content, signature), _spare_keys(sample, signature)
    if not spare:
        return {}
    if 0 in parts:
        return _optionals_by_position(sample, signature, spare)
    size, inputs = len(sample[0]), first_tensor(main_input(parts))

    def has_place(key: Any) -> bool:
        if str(key).lower() in LABEL_KEYS:  # Targets for each token are what a decoder's input is made from.
            return key in signature.names and not _may_be_labels(parts[key], size, inputs)
        return key in signature.names or (signature.any_keyword and parts[key].ndim > 1)

    return {key: key for key in spare if has_place(key)}


def unused_entries(sample: Sequence[Batch], signature: Signature, optionals: Optionals, label: Any) -> list[Note]:
    """What to tell the user about the entries that the model is not given."""
    parts, size = _input_parts(sample[0].content, signature), len(sample[0])
    if not (spare := [key for key in _spare_keys(sample, signature) if key not in optionals]):
        return []
    given = [*_required_keys(parts, signature, parts)[1], *optionals.values()]
    free = [name for name in signature.optional_inputs if name not in given and name.lower() not in LABEL_KEYS]
    unused = [key for key in spare if key != label and str(key).lower() not in LABEL_KEYS]
    how = "Pass forward=lambda model, batch: ... if the model needs it"
    notes = []
    for key in unused:
        entry, flat = f"The batch's entry {key!r} ({_outline(parts[key])})", parts[key].ndim == 1
        if isinstance(label, int) and label in spare and _may_be_labels(parts[key], size, None):
            text = (
                f"{entry} is not used, and entry {label} is taken as the label. {how}, or labels= if it is the label."
            )
            notes.append(Note(text, warning=True))
        else:
            has_place = (bool(free) or signature.any_keyword) and (0 in parts or not flat)
            notes.append(Note(f"{entry} is not given to the model. {how}.", warning=has_place))
    if isinstance(label, int) and label in spare and (name := _next_optional(signature, optionals)):
        values = parts[label]
        if values.ndim > 1 and "mask" not in name and not ((values == 0) | (values == 1)).all():
            text = f"The batch's entry {label} ({_outline(values)}) is taken as the label, not as {name}=. {how}."
            notes.append(Note(text, warning=True))
    return notes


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


def label_key(
    sample: Batch, signature: Signature, optionals: Optionals, used: Collection[Any], *, own_forward: bool
) -> tuple[Any, str]:
    """Where a batch keeps its labels, or None and the reason."""
    parts = fields(sample.content)
    inputs = main_input(sample.content, used)
    if 0 not in parts:
        lowered = {str(key).lower(): key for key in parts}
        keys = [lowered[name] for name in LABEL_KEYS if name in lowered][:1]
    else:
        keys = [key for key in list(parts)[signature.required :] if key not in optionals]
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


def _input_parts(batch: Any, signature: Signature) -> dict[Any, Any]:
    """The entries that the arguments come from: the batch's own, or those of a dict that it starts with."""
    parts = fields(batch)
    inner = parts.get(0) if signature.required == 1 else None
    return dict(inner) if isinstance(inner, Mapping) and _keywords(dict(inner), signature) else parts


def _required_keys(parts: dict[Any, Any], signature: Signature, batch: Any) -> tuple[list[Any], list[str]]:
    """The entries that go in by position and those that go in by name, whatever else does."""
    if 0 in parts:
        return list(parts)[: signature.required], []
    if keywords := _keywords(parts, signature):
        return [], keywords
    if (key := _input_key(parts)) is None:
        raise DataError(
            f"cannot tell which part of the batch {describe(batch)} the model takes. "
            "Pass forward=lambda model, batch: model(batch[...]), or for text tokenizer=."
        )
    return [key], [name for name in signature.names[1 : signature.required] if name in parts and name != key]


def _spare_keys(sample: Sequence[Batch], signature: Signature) -> list[Any]:
    """The batch's other tensors, but for the items' own numbers."""
    first = sample[0]
    if signature.names[:1] == ("batch",) and isinstance(first.content, Mapping):
        return []
    parts = _input_parts(first.content, signature)
    positional, named = _required_keys(parts, signature, first.content)

    def numbers_items(key: Any) -> bool:
        columns = ((_input_parts(batch.content, signature).get(key, ()), batch.items) for batch in sample)
        return all(shape_of(column) == items.shape and column.tolist() == items.tolist() for column, items in columns)

    tensors = [key for key, part in parts.items() if isinstance(part, Tensor) and part.ndim]
    return [key for key in tensors if key not in (*positional, *named) and not numbers_items(key)]


def _optionals_by_position(sample: Sequence[Batch], signature: Signature, spare: list[Any]) -> Optionals:
    parts, optionals = fields(sample[0].content), dict[Any, str]()
    inputs = first_tensor(parts[0])
    for key in spare:
        if (name := _next_optional(signature, optionals)) is None:
            break
        part, later = parts[key], [parts[other] for other in spare if other > key]
        label_follows = any(_may_be_labels(other, len(sample[0]), inputs) for other in later)
        if "mask" in name:
            fits = part.ndim > 1 and (bool(later) or (inputs is not None and part.shape == inputs.shape[: part.ndim]))
        elif "len" in name:
            fits = part.ndim == 1 and _are_lengths(sample, key, sure=label_follows)
        elif part.ndim == 1 and label_follows and not (part.is_floating_point() and not later[-1].is_floating_point()):
            raise DataError(
                f"entry {key} of the batch {describe(sample[0].content)} could be the label, or the model's {name}=. "
                "Pass forward=lambda model, batch: ... and labels=lambda batch: batch[...]."
            )
        else:
            fits = label_follows and (part.ndim > 1 or part.is_floating_point())
        if not fits:
            break
        optionals[key] = name
    return optionals


def _next_optional(signature: Signature, optionals: Optionals) -> str | None:
    """The argument that one more entry of a tuple would fill, if that may take an input."""
    at = signature.required + len(optionals)
    name = signature.names[at] if at < len(signature.names) else ""
    return name if name in signature.optional_inputs and name.lower() not in LABEL_KEYS else None


def _are_lengths(sample: Sequence[Batch], key: int, *, sure: bool) -> bool:
    """Where they could be the labels too, it takes none below 1 and none past the end of the input."""
    for batch in sample:
        inputs, lengths = first_tensor(fields(batch.content)[0]), fields(batch.content)[key]
        if not sure and (inputs is None or lengths.min() < 1 or lengths.max() > max(inputs.shape[:2])):
            return False
    return True


def _outline(entry: Tensor) -> str:
    return f"{describe(entry[0])} an item" if entry.ndim > 1 else "a number an item"


def _keywords(parts: dict[Any, Any], signature: Signature) -> list[str]:
    inputs = [
        key for key in parts if str(key).lower() not in LABEL_KEYS or key in signature.names[: signature.required]
    ]
    if not signature.names and signature.any_keyword:
        tensors = [key for key in inputs if isinstance(parts[key], Tensor)]
        return tensors if len(tensors) > 1 else []
    taken = [key for key in inputs if key in signature.names]
    return taken if signature.names and (signature.names[0] in taken or _input_key(parts) in taken) else []


def _input_key(parts: dict[Any, Any]) -> Any:
    lowered = {str(key).lower(): key for key in parts}
    tensors = [key for name, key in lowered.items() if name not in LABEL_KEYS and len(shape_of(parts[key])) > 1]
    return next((lowered[name] for name in _INPUT_KEYS if name in lowered), tensors[0] if len(tensors) == 1 else None)


def _may_be_labels(part: Any, size: int, inputs: Tensor | None) -> bool:
    if isinstance(part, list | tuple):
        if part and is_file_name(part[0].rstrip() if isinstance(part[0], str) else part[0]):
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
