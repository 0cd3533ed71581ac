"""Weights that mean nothing without their scales. They are multiplied out or refused, and never merely cast."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from explorer.base.errors import CheckpointError
from explorer.base.wording import counted, dtype_name, some
from explorer.checkpoints.entries import Entry, Parts
from explorer.checkpoints.targets import Target
from explorer.checkpoints.tensors import Shape
from explorer.checkpoints.translation import Translation
from explorer.checkpoints.values import Computed

_SCALES = ("{}_scale", "{}_scale_inv", "scale_{}")
"""What a weight's multiplier is called. `_inv` is the inverse of what the weight was multiplied by to save it."""
_OTHER_FACTORS = ("{}_zero_point", "{}_offset", "{}_scale_2", "{}_global_scale", "pre_quant_scale")
_ACTIVATION_SCALES = frozenset(
    {"input_scale", "input_scale_ub", "activation_scale", "scale_input", "output_scale", "k_scale", "v_scale"}
)
_ADVICE = (
    "Load it with the library that quantized it and use that model without a checkpoint, "
    "or save it again in 16 or 32 bits."
)


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def apply_scales(entries: Sequence[Entry], targets: Sequence[Target], config: dict[str, Any]) -> Translation:
    """Multiply fp8 weights by their scales, unless the model is itself quantized. `config` is from config.json."""
    if not any(is_float8(entry.tensor.dtype) for entry in entries) or any(map(_is_float8_target, targets)):
        return Translation(list(entries))
    own = {name.rpartition(".")[2] for target in targets for name in target.names}
    factors = (e for e in entries if e.parts[-1] not in own and re.search("scale|amax|zero_point|SCB", e.name))
    if "quantization_config" not in config and next(factors, None) is None:
        return _without_scales(entries)
    by_name = {entry.parts: entry for entry in entries}
    scaled: dict[Entry, Entry] = {}
    used: set[Entry] = set()
    for entry in entries:
        scales = _beside(entry, _SCALES, by_name) if is_float8(entry.tensor.dtype) else []
        if len(scales) != 1 or _beside(entry, _OTHER_FACTORS, by_name) or not scales[0].tensor.dtype.is_floating_point:
            continue
        scale = scales[0].tensor
        if (block := _block(entry.tensor.shape, scale.shape, _stated_block(config))) is not None:
            multiply = functools.partial(_multiply, block)
            tensor = Computed(entry.tensor.shape, torch.float32, (entry.tensor, scale), multiply)
            scaled[entry] = replace(entry, tensor=tensor)
            used.add(scales[0])
    if not scaled:
        return Translation(list(entries))
    left = [entry for entry in entries if entry.parts[-1] in _ACTIVATION_SCALES - own]
    used.update(left)
    return Translation(
        [scaled.get(entry, entry) for entry in entries if entry not in used],
        left=tuple(entry.name for entry in left),
        notes=(f"Multiplied {counted(len(scaled), 'fp8 weight')} by their scales. Activations are not quantized.",),
    )


def refuse_unscaled(placed: Sequence[tuple[Target, Entry]], entries: Sequence[Entry], where: str) -> None:
    """Even a load that is not strict must neither cast a quantized weight nor go on without it."""
    by_name = {entry.parts: entry for entry in entries}
    loaded = {entry for _, entry in placed}
    for target, entry in placed:
        if not isinstance(target.value, torch.Tensor):
            continue
        saved, wanted = entry.tensor.dtype, target.value.dtype
        if saved == wanted and (not is_float8(saved) or loaded.issuperset(_beside(entry, _SCALES, by_name))):
            continue
        if is_float8(wanted) and saved != wanted:
            raise CheckpointError(
                f"The model holds {target.names[0]} as {dtype_name(wanted)} and {where} as {dtype_name(saved)}, so "
                "the model's scales would not fit it. Build the model without quantization."
            )
        scales = _beside(entry, (*_SCALES, *_OTHER_FACTORS, "scale", "SCB"), by_name)
        if is_float8(saved) or (scales and wanted.is_floating_point and not saved.is_floating_point):
            factors = some(f"{scale.name} {scale.tensor.shape}" for scale in scales)
            cause = f"it is not clear how {factors} would scale it" if scales else "no scale was found beside it"
            raise CheckpointError(
                f"{entry.name} {entry.tensor.shape} in {where} is quantized to {dtype_name(saved)}, and {cause}. "
                f"The model is unchanged. {_ADVICE}"
            )


def packed_weights_error(config: dict[str, Any], where: str) -> CheckpointError | None:
    """For a checkpoint that does not fit, if its config.json says that it is quantized."""
    settings = config.get("quantization_config")
    if not isinstance(settings, dict):
        return None
    method = str(settings.get("quant_method", "an unnamed method"))[:40]
    return CheckpointError(f"{where} is quantized with {method}, and does not fit the model as it is. {_ADVICE}")


def _without_scales(entries: Sequence[Entry]) -> Translation:
    """Some files are merely rounded to fp8, to save room."""
    widened = {
        entry: replace(entry, tensor=Computed(entry.tensor.shape, torch.float32, (entry.tensor,), torch.Tensor.float))
        for entry in entries
        if is_float8(entry.tensor.dtype)
    }
    warning = (
        f"The checkpoint has {counted(len(widened), 'fp8 weight')} and no scales, so the values are taken as they are. "
        "If its scales were saved elsewhere, the weights are wrong."
    )
    return Translation([widened.get(entry, entry) for entry in entries], warnings=(warning,))


def _is_float8_target(target: Target) -> bool:
    return isinstance(target.value, torch.Tensor) and is_float8(target.value.dtype)


def _beside(entry: Entry, patterns: Sequence[str], by_name: dict[Parts, Entry]) -> list[Entry]:
    names = [(*entry.parts[:-1], pattern.format(entry.parts[-1])) for pattern in patterns]
    return [by_name[name] for name in names if name in by_name]


def _stated_block(config: dict[str, Any]) -> Shape:
    settings = config.get("quantization_config")
    sizes = settings.get("weight_block_size") if isinstance(settings, dict) else None
    valid = isinstance(sizes, list) and all(isinstance(size, int) and size > 0 for size in sizes)
    return tuple(sizes or ()) if valid else ()


def _block(shape: Shape, scales: Shape, stated: Shape) -> Shape | None:
    """How many values share a scale along each axis, if that is certain. A vector of scales runs down the rows."""
    if len(scales) > len(shape) or 0 in shape or 0 in scales:
        return None
    if len(scales) < len(shape) and any(count not in (1, length) for count, length in zip(scales, shape, strict=False)):
        return None
    counts = (*scales, *[1] * (len(shape) - len(scales)))
    hints = ((0,) * len(shape) + stated)[-len(shape) :] if shape else ()
    sizes = [_block_length(*axis) for axis in zip(shape, counts, hints, strict=True)]
    return None if 0 in sizes else tuple(sizes)


def _block_length(length: int, count: int, stated: int) -> int:
    """The last block may be short: two scales for 192 rows could be for 96 rows each, or for 128 and 64."""
    if count in (1, length):
        return length // count
    sizes = {stated} if stated else {length // count, *(2**power for power in range(1, 13))}
    fitting = [size for size in sizes if size and -(-length // size) == count]
    return fitting[0] if len(fitting) == 1 else 0


def _multiply(block: Shape, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    factors = scale.float().reshape([-(-length // size) for length, size in zip(weight.shape, block, strict=True)])
    for axis, size in enumerate(block):
        if factors.shape[axis] > 1:
            factors = factors.repeat_interleave(size, axis).narrow(axis, 0, weight.shape[axis])
    return weight.float() * factors
