"""Telling the user's forward hooks that only look from those that may change what the model computes."""

from typing import Any

import torch
from torch import Tensor, nn

from explorer.base.cleanup import Cleanup
from explorer.base.hashing import forward_hooks, has_branches
from explorer.modules.autograd import version
from explorer.modules.trees import leaves


class HookWatcher:
    """Run the model inside `watching()`, and then ask for the `observers`."""

    def __init__(self, model: nn.Module) -> None:
        hooks = {module: forward_hooks(module) for module in model.modules()}
        self._hooks = {m: found for m, found in hooks.items() if found and not isinstance(m, torch.jit.ScriptModule)}
        self.hooks = [hook for found in self._hooks.values() for hook in found]
        self._before: dict[nn.Module, list[Any]] = {}
        self._changed: dict[nn.Module, bool] = {}

    def watching(self) -> Cleanup:
        def attach(cleanup: Cleanup) -> None:
            for module in self._hooks:
                for register in (module.register_forward_pre_hook, module.register_forward_hook):
                    cleanup.add(register(self._note, prepend=True, with_kwargs=True).remove)
                    cleanup.add(register(self._compare, with_kwargs=True).remove)

        return Cleanup().start(attach)

    def observers(self) -> set[int]:
        """The ids of the hooks that changed nothing, and have no branch that might."""
        active = {id(hook) for m, hooks in self._hooks.items() if self._changed.get(m, True) for hook in hooks}
        return {id(hook) for hook in self.hooks if id(hook) not in active and not has_branches(hook)}

    def _note(self, module: nn.Module, *values: Any) -> None:
        self._before[module] = _state(values)

    def _compare(self, module: nn.Module, *values: Any) -> None:
        before, after = self._before.pop(module, []), _state(values)
        same = len(before) == len(after) and all(
            a is b and m == n for (a, m), (b, n) in zip(before, after, strict=True)
        )
        self._changed[module] = self._changed.get(module, False) or not same


def _state(values: Any) -> list[tuple[Any, int]]:
    return [(leaf, version(leaf)) for leaf in leaves(values) if isinstance(leaf, Tensor)]
