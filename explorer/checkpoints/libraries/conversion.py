"""transformers saves other names and shapes than its models have. Its own conversion code turns them back."""

import copy
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from explorer.checkpoints.entries import Entry
from explorer.checkpoints.files import Reader
from explorer.checkpoints.values import Computed, Shapeless


def convert_saved(saved: Mapping[str, Entry], model: Any, names: Mapping[str, str]) -> dict[str, Entry]:
    """The steps of transformers' `convert_and_load_state_dict_in_model`, short of reading and loading."""
    try:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key
    except ImportError:
        return _without_clashes([(_rename_as_version_4(name, model), name, entry) for name, entry in saved.items()])
    transforms: list[Any] = get_model_conversion_mapping(model)
    converters = [one for one in transforms if isinstance(one, WeightConverter)]
    renamings = [one for one in transforms if not isinstance(one, WeightConverter)]
    by_pattern = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    known: Any = names
    results: list[tuple[str, str, Entry]] = []
    groups: dict[str, list[tuple[str, str, Entry]]] = {}
    for name in sorted(saved, key=dot_natural_key):
        new, pattern = rename_source_key(name, renamings, converters, model.base_model_prefix, known)
        if new not in names and name in names:
            new, pattern = name, None
        if pattern is not None and new in names and not isinstance(saved[name].tensor, Shapeless):
            groups.setdefault(new, []).append((name, pattern, saved[name]))
        else:
            results.append((new, name, saved[name]))
    for new, group in groups.items():
        results += _convert_group(by_pattern[group[0][1]], model, new, group)
    return _without_clashes(results)


def _rename_as_version_4(name: str, model: Any) -> str:
    """transformers 4 only renames."""
    if hasattr(model, "_fix_state_dict_key_on_load"):
        fixed = model._fix_state_dict_key_on_load(name)
        name = fixed if isinstance(fixed, str) else fixed[0]
    for pattern, replacement in (getattr(model, "_checkpoint_conversion_mapping", None) or {}).items():
        if re.search(pattern, name):
            return re.sub(pattern, replacement, name)
    return name


def _without_clashes(results: Sequence[tuple[str, str, Entry]]) -> dict[str, Entry]:
    """Of two tensors that get one name, the second keeps its saved name, and so turns up as unexpected."""
    converted: dict[str, Entry] = {}
    for new, old, entry in sorted(results, key=lambda result: result[0] != result[1]):
        converted[old if new in converted else new] = entry
    return converted


def _convert_group(
    converter: Any, model: Any, name: str, group: Sequence[tuple[str, str, Entry]]
) -> list[tuple[str, str, Entry]]:
    """What one converter makes of its inputs, such as all experts' weights. It is run without data to learn shapes."""
    inputs = tuple(entry.tensor for _, _, entry in group)

    def convert(*tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        own = copy.deepcopy(converter)
        for (old, pattern, _), tensor in zip(group, tensors, strict=True):
            own.add_tensor(name, old, pattern, tensor)
        made = own.convert(name, model=model, config=model.config)
        return {new: value[0] if isinstance(value, list) else value for new, value in made.items()}

    def one_result(new: str, *tensors: torch.Tensor) -> torch.Tensor:
        return convert(*tensors)[new]

    with torch.inference_mode(False):  # So that writes to them are counted.
        given = [torch.empty(tensor.shape, dtype=tensor.dtype, device="meta") for tensor in inputs]
    try:
        try:
            made = convert(*given)
        except NotImplementedError:  # It looks at the values.
            with Reader() as reader:
                made = convert(*(tensor.read(reader) for tensor in inputs))
    except (RuntimeError, ValueError, LookupError, AttributeError):  # They do not fit together, so they are reported.
        return [(old, old, entry) for old, _, entry in group]
    first_name, _, first = group[0]
    results = []
    for new, value in made.items():
        computed = Computed(tuple(value.shape), value.dtype, inputs, functools.partial(one_result, new))
        is_untouched = value is given[0] and not value._version
        results.append((new, first_name, first if is_untouched else replace(first, tensor=computed)))
    return results
