"""Lightning's batch transfer hooks, run as a Trainer runs them when it validates."""

import types
from collections.abc import Callable
from typing import Any

import torch

from explorer.base.cleanup import Cleanup
from explorer.modules.trees import own_copy, to_device

_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_STAGES = {"training": False, "validating": True, "evaluating": True, "testing": False, "predicting": False}


class TransferHooks:
    """The hooks that the model or the data module overrides. Where both do, the data module's is the one that runs."""

    def __init__(self, model: Any, data_module: Any) -> None:
        if isinstance(data_module, torch.nn.Module):  # A LightningModule that makes its own loaders.
            data_module = None
        self._model, self._data_module = model, data_module
        self.hooks: dict[str, Callable[..., Any]] = {
            name: getattr(owner, name) for owner in (model, data_module) for name in _HOOKS if _overrides(owner, name)
        }

    def __call__(self, content: Any, device: torch.device) -> Any:
        before, transfer, after = map(self.hooks.get, _HOOKS)
        with Cleanup() as cleanup:
            self._lend_trainer(cleanup)
            content = own_copy(content)
            content = before(content, 0) if before else content
            content = transfer(content, device, 0) if transfer else to_device(content, device)
            return after(content, 0) if after else content

    def _lend_trainer(self, cleanup: Cleanup) -> None:
        """Hooks ask their trainer whether it is training, and there may be none."""
        trainer = types.SimpleNamespace(
            **_STAGES, sanity_checking=False, lightning_module=self._model, datamodule=self._data_module
        )
        for owner, name in ((self._model, "_trainer"), (self._data_module, "trainer")):
            if getattr(owner, name, False) is None:
                cleanup.add(setattr, owner, name, None)
                setattr(owner, name, trainer)


def _overrides(owner: Any, name: str) -> bool:
    hook = getattr(owner, name, None) if hasattr(type(owner), name) else None
    return hook is not None and not getattr(hook, "__qualname__", "").startswith("DataHooks.")
