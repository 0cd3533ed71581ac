"""Sequentials that the guard can watch as one layer.

torch's own stateless layers give the same result when they run again. So a Sequential of them needs no hooks inside:
its output is tested, and only a bad one is worked out again layer by layer. That halves the guard's cost on an MLP.
"""

from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from explorer.monitor.tensors import unobserved

HARMLESS = frozenset({nn.Sequential, nn.Identity, nn.Flatten, nn.ReLU, nn.ReLU6, nn.Tanh, nn.Sigmoid, nn.MaxPool2d})
"""Modules that cannot turn a finite input into anything else."""

_REPEATABLE = (
    HARMLESS - {nn.Sequential}
    | {nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.LayerNorm, nn.AvgPool2d, nn.AdaptiveAvgPool2d}
    | {nn.GELU, nn.SiLU, nn.ELU, nn.LeakyReLU, nn.Softmax, nn.LogSoftmax}
)
# A loop may call a chain's layers by themselves on some steps only.
_TRIAL_STEPS = 32


class Chain:
    def __init__(self, module: nn.Sequential, names: Mapping[nn.Module, str]) -> None:
        self.module, self.name = module, names[module]
        self.layers = list(module)
        self.risky = {layer: names[layer] for layer in module if type(layer) not in HARMLESS}
        self.calls = [*(self.risky[layer] for layer in module if layer in self.risky), self.name]
        """Who returns in one call, in order."""
        self.is_suitable = True
        self.is_folded = False
        """Whether the hooks inside are off."""
        self._steps = 0

    def may_fold(self) -> bool:
        """Apart from other people's hooks."""
        return (
            self.is_suitable
            and self._steps >= _TRIAL_STEPS
            and list(self.module) == self.layers
            and _is_repeatable(self.module)
        )

    def audit(self, calls: Counter[str]) -> None:
        """Take note of one step's calls. A layer that ran outside its chain needs a hook of its own."""
        self._steps += 1
        self.is_suitable &= all(calls[name] == calls[self.name] * self.calls.count(name) for name in self.calls)

    def repeat(self, given: Tensor) -> list[tuple[str, Tensor, Tensor]]:
        """The name, input and output of each layer that could have gone bad."""
        found = []
        with torch.no_grad(), unobserved():
            for layer in self.module:
                output = layer.forward(given.clone())
                if layer in self.risky:
                    found.append((self.risky[layer], given, output))
                given = output
        return found


def find_chains(modules: Mapping[str, nn.Module]) -> dict[str, Chain]:
    """Those with enough hooks inside to be worth it, by name."""
    names = {module: name for name, module in modules.items()}
    chains = [
        Chain(module, names)
        for module in names
        if isinstance(module, nn.Sequential) and _is_repeatable(module) and all(layer in names for layer in module)
    ]
    return {chain.name: chain for chain in chains if len(chain.risky) > 1}


def _is_repeatable(module: nn.Sequential) -> bool:
    return (
        type(module) is nn.Sequential
        and all(type(layer) in _REPEATABLE for layer in module)
        and not any("forward" in vars(part) for part in (module, *module))
    )
