"""Running a LightningModule in the middle of a fit, the way its validation loop would."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest.mock import patch

from torch import nn
from torch.utils.data import DataLoader

from explorer.base.errors import DataError, ExplorerError
from explorer.data.batch import Batch
from explorer.data.kinds import as_data_module
from explorer.lightning.compat import namespace
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.distributed.rank_runner import RankRunner


class TrainerRunner(RankRunner):
    """Goes through the strategy's wrapper, the module's batch hooks and the trainer's precision."""

    def __init__(self, trainer: Any, options: CaptureOptions, data: Any) -> None:
        data_module = as_data_module(data) or trainer.datamodule
        super().__init__(
            trainer.strategy.model, options, data_module, "" if options.forward else _only_network(trainer)
        )
        self.device = trainer.strategy.root_device
        self._trainer = trainer

    def run(self, batch: Batch, moved: Callable[[Any], None] | None = None) -> Any:
        with _as_if_validating(self._trainer):
            return super().run(batch, moved)

    def _move(self, batch: Batch) -> Any:
        with _as_if_validating(self._trainer):
            content = self._trainer.precision_plugin.convert_input(batch.content)
            return super()._move(dataclasses.replace(batch, content=content))

    def _call(self, model: nn.Module, content: Any) -> Any:
        with self._trainer.precision_plugin.forward_context():
            return super()._call(model, content)


def validation_data(trainer: Any) -> Any:
    """The validation loader as the user made it, even where the trainer has been told not to validate."""
    source = trainer.fit_loop.epoch_loop.val_loop._data_source
    loader = source.dataloader() if source.is_defined() else None
    several = getattr(loader, "flattened", None) or (list(loader.values()) if isinstance(loader, Mapping) else loader)
    if isinstance(several, list | tuple) and several and isinstance(several[0], DataLoader):
        if len(several) > 1:
            raise DataError(f"the fit has {len(several)} validation loaders. Pass one as ExplorerCallback(data=...).")
        return several[0]
    if loader is None:
        raise DataError("the fit has no validation loader to capture. Pass ExplorerCallback(data=...).")
    return loader


@contextlib.contextmanager
def _as_if_validating(trainer: Any) -> Iterator[None]:
    """Hooks often augment only while `trainer.training`, and what a `forward` logs must not reach the run's metrics."""
    with (
        patch.object(trainer.state, "stage", namespace(trainer).trainer.states.RunningStage.VALIDATING),
        patch.object(trainer.lightning_module, "log", lambda *args, **kwargs: None),
    ):
        yield


def _only_network(trainer: Any) -> str:
    """The child to call, for a module that has no `forward` and calls its one network from its steps."""
    module = trainer.lightning_module
    if type(module).forward is not namespace(trainer).LightningModule.forward:
        return ""
    networks = [name for name, child in module.named_children() if _has_weights(child)]
    if len(networks) != 1:
        raise ExplorerError(
            f"{type(module).__name__} has no forward method, and holds {len(networks)} networks. Say how to run it: "
            f"ExplorerCallback(forward=lambda module, batch: module.{next(iter(networks), 'net')}(batch[0]))."
        )
    return networks[0]


def _has_weights(module: nn.Module) -> bool:
    # FSDP may have taken the parameters out, and left plain tensors under their names.
    return any(part._parameters or getattr(part, "weight", None) is not None for part in module.modules())
