"""Finding the token masks in a batch or among a call's arguments, and the tokens that each is for.

These are guesses from names, shapes and values. `checking` tests what comes of them.
"""

import functools
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from explorer.data.token_padding import IGNORED_LABEL
from explorer.modules.trees import Path

_KINDS = re.compile(r"(?:attention_|attn_|key_padding_|padding_|pad_)?masks?|lengths?$|lens$")
_LENGTHS = re.compile(r"(\w+_)?(lengths?|lens)")
_TOKEN_NAMES = ("input_ids", "inputs_embeds", "input_values", "input_features", "key")
_AXES = ((0, 1), (1, 0), (0, -1))
"""Where a tensor may have its items and its tokens."""


@dataclass(frozen=True)
class Mask:
    real: Tensor
    """(items, tokens), true for real tokens."""
    given: Tensor
    """The tensor that says so: a mask, lengths or labels."""
    tokens: list[Tensor]
    """The entries beside it that it is for."""
    of_labels: bool = False


def named_arguments(module: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {**dict(zip(_argument_names(type(module)), args, strict=False)), **kwargs}  # type: ignore[arg-type]


def find_masks(named: Mapping[Any, Any], size: int) -> dict[Path, Mask]:
    """The masks for `size` items among these entries, and in any dict that is one of them."""
    tensors = {str(key): value for key, value in named.items() if isinstance(value, Tensor) and _is_dense(value)}
    others = {name: value for name, value in tensors.items() if not _KINDS.search(name) and value.ndim > 1}
    masks = {(name,): mask for name, value in tensors.items() if (mask := _read(name, value, others, size))}
    for key, inner in named.items():
        if isinstance(inner, Mapping):
            masks |= {(key, *path): mask for path, mask in find_masks(inner, size).items()}
    return masks


def token_axes(tensor: Tensor, real: Tensor) -> Iterator[tuple[int, int]]:
    """Each way in which the tensor could run along the mask, as its item axis and its token axis."""
    for items, tokens in _AXES if tensor.ndim > 1 else ():
        if (tensor.shape[items], tensor.shape[tokens]) == real.shape:
            yield items, tokens % tensor.ndim


def is_padded(tensor: Tensor, axes: tuple[int, int], real: Tensor) -> bool:
    """Whether it holds one and the same value wherever the mask says padding."""
    padding = tensor.movedim(axes, (0, 1))[~real.to(tensor.device)].flatten()
    return bool(((padding == padding[:1]) | (padding != padding)).all())


def look_padded(inputs: Sequence[Tensor]) -> bool:
    """Whether a usual padding value fills several steps at one end of some items, and no other step of any."""
    steps = [batch.reshape(*batch.shape[:2], -1) for batch in inputs if _is_dense(batch)]
    for value, left in itertools.product((0, 1, -1), (False, True)):
        masks = [(batch.flip(1) if left else batch).ne(value).any(2) for batch in steps]
        if all(_is_one_run(real) and real.all(1).any() for real in masks) and any((~r).sum(1).max() > 1 for r in masks):
            return True
    return False


def _read(name: str, value: Tensor, others: Mapping[str, Tensor], size: int) -> Mask | None:
    if value.shape[:1] != (size,):
        return None
    if value.ndim == 2 and name == "labels" and value.dtype == torch.int64:
        # Not every ignored label is padding, only those after the last real one.
        real = (value != IGNORED_LABEL).flip(1).cumsum(1).flip(1) > 0
        shifted = [part for key, part in others.items() if key.startswith("decoder_") and part.shape == value.shape]
        return Mask(real, value, [value, *shifted], of_labels=True)
    for real, sure in _readings(name, value, others):
        tokens = _tokens(name, real, others)
        if sure or any(is_padded(part, axes, real) for part in tokens for axes in token_axes(part, real)):
            return Mask(real, value, tokens)
    return None


def _readings(name: str, value: Tensor, others: Mapping[str, Tensor]) -> Iterator[tuple[Tensor, bool]]:
    """What the value may say of the tokens, and whether that holds whatever they are."""
    if value.ndim == 1 and _LENGTHS.fullmatch(name) and not value.is_floating_point():
        stem = _KINDS.sub("", name).strip("_")
        parts = sorted(others.items(), key=lambda entry: not entry[0].startswith(stem))
        for _, part in parts[:1]:
            lengths = [part.shape[axis] for items, axis in _AXES if part.shape[items] == len(value)]
            fitting = [steps for steps in dict.fromkeys(lengths) if value.max() <= steps]
            masks = [torch.arange(steps, device=value.device) < value[:, None] for steps in fitting]
            yield from ((mask, False) for mask in masks)
            yield from ((mask, True) for mask in masks)
    elif value.ndim == 2 and name.endswith("key_padding_mask"):
        yield value == 0, True
    elif value.ndim == 2 and re.fullmatch(r"(\w+_)?attention_mask(_\w+)?", name) and "global" not in name:
        if not (value < 0).any():
            yield value != 0, True
    elif value.ndim == 2 and "mask" in name and ((value == 0) | (value == 1)).all():
        # Under any other name, true may mean either. The tokens tell which, or else padding on the right does.
        usual = value == 0 if "pad" in name else value != 0
        yield from ((real, False) for real in (usual, ~usual) if _is_one_run(real) or _is_one_run(real.flip(1)))
        if name in ("mask", "padding_mask", "pad_mask") and not value.is_floating_point() and _is_one_run(usual):
            yield usual, True


def _tokens(name: str, real: Tensor, others: Mapping[str, Tensor]) -> list[Tensor]:
    fitting = {key: part for key, part in others.items() if any(token_axes(part, real))}
    affixes = set(_KINDS.sub("", name).split("_")) - {""}
    by_affix = [key for key in fitting if affixes and affixes <= set(key.split("_"))]
    by_name = [key for key in fitting if key in _TOKEN_NAMES]
    padded = [key for key, part in fitting.items() if any(is_padded(part, at, real) for at in token_axes(part, real))]
    ids_first = sorted(padded or fitting, key=lambda key: fitting[key].is_floating_point())
    return [fitting[key] for key in by_affix or by_name or ids_first[:1]]


def _is_one_run(real: Tensor) -> bool:
    """Whether each row starts with a real token, and has none after its first padding."""
    return bool(real[:, :1].all() and not (real[:, 1:] & ~real[:, :-1]).any())


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not hasattr(tensor, "device_mesh")


@functools.lru_cache(1024)
def _argument_names(kind: type[nn.Module]) -> tuple[str, ...]:
    try:
        return tuple(inspect.signature(kind.forward).parameters)[1:]
    except (TypeError, ValueError):
        return ()
