"""`explorer.Monitor` as a Lightning callback."""

import inspect
from typing import Any

from torch import Tensor

from explorer.base.errors import ExplorerError
from explorer.lightning.compat import Callback
from explorer.monitor.monitor import Monitor, TrainerMonitor

# The trainer knows these.
_NOT_OPTIONS = ("model", "scaler", "start")


class MonitorCallback(Callback):
    """Layer statistics, the NaN guard and freezing for `Trainer.fit`.

        callback = explorer.lightning.MonitorCallback(every=20, log="monitor.jsonl", dashboard=True)
        Trainer(callbacks=[callback]).fit(module, loader)
        callback.monitor.table()

    Args:
        dashboard: Whether a notebook shows the live dashboard when training starts.
        **options: `Monitor`'s: layers, every, metrics, freeze, log, tensorboard, guard, check_inputs,
            gradient_limits, keep and group. The trainer supplies scaler and start.
    """

    def __init__(self, *, dashboard: bool = False, **options: Any) -> None:
        known = [name for name in inspect.signature(Monitor).parameters if name not in _NOT_OPTIONS]
        if unknown := options.keys() - known:
            raise ExplorerError(f"MonitorCallback has no option {min(unknown)!r}. It takes {', '.join(known)}.")
        self._options = options
        self._dashboard = dashboard
        self._monitor: TrainerMonitor | None = None
        self._training = False
        self._loss: Tensor | None = None

    @property
    def monitor(self) -> TrainerMonitor:
        """The monitor of the latest `fit`."""
        if self._monitor is None:
            raise ExplorerError(
                "This callback has seen no training in this process. Ask once fit() has started; if the strategy "
                "spawns its workers, pass log= and read that with explorer.Monitor.open()."
            )
        return self._monitor

    def __getstate__(self) -> dict[str, Any]:
        """Pickling the trainer, as spawning does, takes the options alone."""
        return {**vars(self), "_monitor": None, "_training": False, "_loss": None}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # Only now is the model wrapped, and a resumed run's step known.
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        monitor = TrainerMonitor(trainer.strategy.model, scaler=scaler, start=trainer.global_step, **self._options)
        # To reach training_step through DDP or FSDP, Lightning swaps the module's forward for the length of a call.
        monitor.ignore_calls(lambda module: getattr(module.forward, "__name__", "") == "wrapped_forward")
        self._monitor, self._training, self._loss = monitor.register(), True, None
        if self._options.get("check_inputs"):
            self._watch_loader(trainer.precision_plugin)
        if self._dashboard and trainer.is_global_zero:
            from IPython.display import display

            display(monitor)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self.monitor.start_batch()

    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Tensor) -> None:
        # Lightning has divided each accumulated batch's loss by their number.
        self._loss = loss.detach() if self._loss is None else self._loss + loss.detach()

    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        loss, self._loss = self._loss, None
        self.monitor.step(loss)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self._monitor:
            self._monitor.end_batch()

    on_validation_batch_end = on_test_batch_end = on_train_batch_end

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._enter("validation")

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        self._enter("test")

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        self._enter("train")

    on_test_end = on_validation_end

    def on_train_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if self._training:
            self._training = False
            self.monitor.unregister()
            if self._options.get("check_inputs"):
                del trainer.precision_plugin.convert_input

    on_exception = on_train_end

    def _enter(self, phase: str) -> None:
        if self._monitor:
            self._monitor.phase(phase)

    def _watch_loader(self, plugin: Any) -> None:
        """No callback sees a batch before the trainer has cast and moved it, but this method of the plugin does."""
        convert = plugin.convert_input

        def convert_input(batch: Any) -> Any:
            self.monitor.start_batch(batch)
            return convert(batch)

        plugin.convert_input = convert_input
