"""The table of each layer's type, shape, parameters, FLOPs and activations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from torch import nn

from explorer.modules.layers import module_of
from explorer.modules.parameters import count_parameters, find_parameters
from explorer.modules.wrappers import named_layers

TOTAL = "(total)"


@dataclass(frozen=True)
class CallOutput:
    """What one call gives for one item."""

    name: str
    type: str
    shape: tuple[int, ...]
    innermost: bool
    """Whether it calls no other module. Only these count toward the total of activations."""


def summary_table(model: nn.Module, calls: Sequence[CallOutput], flops: Mapping[str, int | None]) -> pd.DataFrame:
    """A row for each call, children included, then the model's totals. FLOPs that `flops` lacks are left blank."""
    parameters = find_parameters(model)
    params = {name: count_parameters(module, parameters) for name, module in named_layers(model).items()}
    rows = [(call.name, call.type, call.shape, params.get(module_of(call.name), 0)) for call in calls]
    table = pd.DataFrame([*rows, (TOTAL, "", (), params[""])], columns=["layer", "type", "shape", "params"])
    table["flops"] = pd.to_numeric([flops.get(layer) for layer in table["layer"]])
    total = sum(math.prod(call.shape) for call in calls if call.innermost)
    table["activations"] = [*(math.prod(call.shape) for call in calls), total]
    return table.set_index("layer")
