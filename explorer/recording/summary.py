"""Each layer's type, shape, parameters, FLOPs and activations."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import nn

from explorer.base.cleanup import Cleanup
from explorer.data.batch import Batch
from explorer.modules.calls import following, module_of
from explorer.modules.layers import INPUT, OUTPUT
from explorer.recording.runner import Runner
from explorer.recording.survey.probing import Survey

TOTAL = "(total)"


@dataclass(frozen=True)
class Cost:
    """One call's figures for one item. `params` and `flops` include its children's."""

    name: str
    type: str
    shape: tuple[int, ...]
    params: int
    flops: int | None
    innermost: bool
    """Whether it calls no other module. Only these count toward the total of activations."""


def summary_table(costs: Iterable[Cost], *, params: int, flops: int | None) -> pd.DataFrame:
    """A row for each call, and a last one with the model's totals. FLOPs that are None are left blank."""
    costs = list(costs)
    rows = [(c.name, c.type, c.shape, c.params, c.flops, math.prod(c.shape)) for c in costs]
    rows.append((TOTAL, "", (), params, flops, sum(math.prod(c.shape) for c in costs if c.innermost)))
    table = pd.DataFrame(rows, columns=["layer", "type", "shape", "params", "flops", "activations"]).set_index("layer")
    return table.astype({"flops": "float64"}) if flops is None else table


def summarize(runner: Runner, survey: Survey, probe: Batch) -> pd.DataFrame:
    flops = runner.attempt(lambda: _count_flops(runner, probe))
    flat = flat_parameters(runner.model)

    def params(name: str) -> int:
        return 0 if name in (INPUT, OUTPUT) else count_parameters(runner.layers[name], flat)

    costs = []
    for call in survey.calls:
        layout, seen = survey.layouts.get(call.name), survey.probed.get(call.name)
        shape = layout.shape if layout else seen.shape if seen else (0,)
        innermost = not call.inside and call.name not in (INPUT, OUTPUT) and layout is not None
        costs.append(
            Cost(
                call.name,
                call.type,
                shape,
                params(module_of(call.name)),
                None if flops is None else flops.get(call.name, 0),
                innermost,
            )
        )
    return summary_table(costs, params=params(""), flops=None if flops is None else flops[TOTAL])


def _count_flops(runner: Runner, probe: Batch) -> dict[str, int]:
    """For one item, by call. torch's counter takes seconds to import, and so is no part of the survey."""
    from torch.utils.flop_counter import FlopCounterMode

    counter = FlopCounterMode(display=False)
    flops: dict[str, int] = {}

    def enter(call: str, module: nn.Module, *inputs: Any) -> None:
        flops[call] = counter.get_total_flops()

    def leave(call: str, module: nn.Module, output: Any) -> None:
        flops[call] = counter.get_total_flops() - flops[call]

    with runner.evaluating(), Cleanup().start(_use_countable_kernels), counter, following(runner.layers, enter, leave):
        runner.run(probe)
    return {call: count // len(probe) for call, count in (flops | {TOTAL: counter.get_total_flops()}).items()}


def _use_countable_kernels(cleanup: Cleanup) -> None:
    """The counter takes a fused LSTM or attention for no work at all."""
    for backend in (torch.backends.mkldnn, torch.backends.cudnn):
        cleanup.add(setattr, backend, "enabled", backend.enabled)
        backend.enabled = False  # type: ignore[attr-defined]
    cleanup.add(torch.backends.cuda.enable_flash_sdp, torch.backends.cuda.flash_sdp_enabled())
    torch.backends.cuda.enable_flash_sdp(False)


def flat_parameters(model: nn.Module) -> list[Any]:
    """FSDP1's flat parameters, which alone know the shapes that they were made from."""
    handles = (vars(module).get("_handle") for module in model.modules())
    return [handle.flat_param for handle in handles if hasattr(handle, "flat_param")]  # type: ignore[union-attr]


def count_parameters(module: nn.Module, flat: list[Any]) -> int:
    """A module's parameters at their full sizes, tied ones once, given the model's `flat_parameters`."""
    inside = set(module.modules())
    count = 0
    flattened: set[tuple[nn.Module, str]] = set()
    for parameter in flat:
        flattened |= {
            (info.module, info.param_name) for info in (*parameter._param_infos, *parameter._shared_param_infos)
        }
        count += sum(
            shape.numel()
            for info, shape in zip(parameter._param_infos, parameter._shapes, strict=True)
            if info.module in inside
        )
    whole = {
        id(p): p.numel()
        for m in inside
        for name, p in m._parameters.items()
        if p is not None and name != "_flat_param" and (m, name) not in flattened
    }
    return count + sum(whole.values())
