"""Finding why a row is not what its item gives alone: the layers that are random, and those that mix their batch."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from explorer.data.batch import Batch
from explorer.naming import INPUT, OUTPUT, RECEIVED
from explorer.recording.calls import following, unpack
from explorer.recording.layout import as_float
from explorer.recording.runner import Runner
from explorer.recording.survey import Survey
from explorer.recording.values import value_at

_VALUES = 64
_SLICES = 256


@dataclass(frozen=True)
class Diagnosis:
    """Layers and their inputs, in running order."""

    random: list[str]
    mixing: list[str]


def diagnose(runner: Runner, survey: Survey, batch: Batch, longest: int, other: int) -> Diagnosis:
    """Run two of the batch's rows as (a, b, b) and as (a, a, b), which are padded alike.

    Unless it mixes them, a layer gives the same slices for both, in whatever order it holds them.
    """
    first = batch.part([longest, other, other] if len(batch) > 1 else [0])
    slices = layer_slices(runner, survey, first)
    reseeded = layer_slices(runner, survey, dataclasses.replace(first, number=first.number + 1))
    swapped = layer_slices(runner, survey, batch.part([longest, longest, other])) if len(batch) > 1 else slices
    random = [name for name in slices if name in reseeded and not same_slices(slices[name], reseeded[name], survey)]
    mixing = [name for name in slices if name in swapped and not same_slices(slices[name], swapped[name], survey)]
    return Diagnosis(random, [name for name in mixing if name not in random])


def same_slices(ours: Tensor, theirs: Tensor, survey: Survey) -> bool:
    """Whether each row of one is somewhere in the other."""
    if ours.shape[1] != theirs.shape[1]:
        return False
    # Batches of one shape take the same kernels, so they agree more closely than others do.
    slack = max(1e-4, survey.tolerance / 4) * ours.abs().max()
    pairs = ((ours, theirs), (theirs, ours))
    return all(torch.cdist(a[:: len(a) // _SLICES + 1], b, p=torch.inf).amin(1).max() <= slack for a, b in pairs)


def layer_slices(runner: Runner, survey: Survey, batch: Batch) -> dict[str, Tensor]:
    """For every layer, a few values and the mean of each slice along its batch axis."""

    def sample(name: str, tensor: Tensor) -> Tensor | None:
        axis = survey.layouts[name].batch_axis
        if tensor.ndim <= axis or not tensor.numel():
            return None
        rows = as_float(tensor).movedim(axis, 0).reshape(tensor.shape[axis], -1).nan_to_num(0, 0, 0)
        return torch.cat([rows[:, :: rows.shape[1] // _VALUES | 1], rows.mean(1, keepdim=True)], 1).cpu()

    return {name: found for name, found in look_at_layers(runner, survey, batch, sample).items() if found is not None}


def look_at_layers(runner: Runner, survey: Survey, batch: Batch, look: Callable[[str, Tensor], Any]) -> dict[str, Any]:
    """What `look` makes of every layer's tensor in one run of the whole model."""
    found = {}

    def see(name: str, tree: Any) -> None:
        if name in survey.layouts and (value := value_at(tree, survey.paths[name])) is not None:
            found[name] = look(name, unpack(value)[0])

    def enter(call: str, module: nn.Module, *arguments: Any) -> None:
        if call == survey.first_call:
            see(INPUT, arguments)
        see(call + RECEIVED, arguments)

    with following(runner.layers, enter, lambda call, module, output: see(call, output)):
        see(OUTPUT, runner.run(batch))
    return found
