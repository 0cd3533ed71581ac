"""Finding why a row is not what its item gives alone: the layers that are random, and those that mix their batch."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from explorer.data.batch import Batch
from explorer.modules.calls import following, unpack
from explorer.modules.layers import INPUT, OUTPUT, RECEIVED
from explorer.modules.outputs import value_at
from explorer.recording.runner import Runner
from explorer.recording.survey.axes import as_float
from explorer.recording.survey.probing import Survey

_VALUES = 64
_SLICES = 256


@dataclass(frozen=True)
class Diagnosis:
    """Layers and their inputs, in running order."""

    random: list[str]
    mixing: list[str]


def diagnose(runner: Runner, survey: Survey, batch: Batch, longest: int, other: int, *, padded: bool) -> Diagnosis:
    """Run two of the batch's rows as (a, b, b), and then in other mixes that are padded alike.

    Unless it mixes them, a layer gives no slice for those that it did not give for the first, in whatever order.
    """
    first = batch.part([longest, other, other] if len(batch) > 1 else [0])
    slices = layer_slices(runner, survey, first)

    def changed_by(part: Batch) -> set[str]:
        found = layer_slices(runner, survey, part)
        return {name for name in found if name in slices and not are_among(found[name], slices[name], survey)}

    random = changed_by(dataclasses.replace(first, number=first.number + 1))
    # The first changes the batch's mean, and one of the others its extremes.
    mixes = [[longest, longest, other], [longest] * 3, *([] if padded else [[other] * 3])] if len(batch) > 1 else []
    mixing = set().union(*(changed_by(batch.part(rows)) for rows in mixes)) - random
    return Diagnosis([name for name in slices if name in random], [name for name in slices if name in mixing])


def are_among(ours: Tensor, theirs: Tensor, survey: Survey) -> bool:
    """Whether each of our rows is one of theirs."""
    # Batches of one shape take the same kernels, so they agree more closely than others do.
    slack = max(1e-4, survey.tolerance / 4) * theirs.abs().max()
    some = ours[:: len(ours) // _SLICES + 1]
    return ours.shape[1] == theirs.shape[1] and bool(torch.cdist(some, theirs, p=torch.inf).amin(1).max() <= slack)


def layer_slices(runner: Runner, survey: Survey, batch: Batch) -> dict[str, Tensor]:
    """For every layer, a few values and the mean of each slice along its batch axis."""

    def sample(name: str, tensor: Tensor) -> Tensor | None:
        axis = survey.layouts[name].batch_axis
        if tensor.ndim <= axis or not tensor.numel():
            return None
        rows = as_float(tensor).movedim(axis, 0).reshape(tensor.shape[axis], -1).nan_to_num(0, 0, 0)
        return torch.cat([rows[:, :: rows.shape[1] // _VALUES | 1], rows.mean(1, keepdim=True)], 1).cpu()

    return look_at_layers(runner, survey, batch, sample)


def look_at_layers(runner: Runner, survey: Survey, batch: Batch, look: Callable[[str, Tensor], Any]) -> dict[str, Any]:
    """What `look` makes of every layer's tensor in one run of the whole model, where that is not None."""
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
    return {name: result for name, result in found.items() if result is not None}
