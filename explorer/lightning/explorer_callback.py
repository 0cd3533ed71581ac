"""The callback that saves a session from a running fit."""

from typing import Any

from explorer.base.progress import silent
from explorer.lightning.compat import Callback, namespace
from explorer.lightning.trainer_runner import TrainerRunner, validation_data
from explorer.training_capture import TrainingCapture, TrainingRun


class ExplorerCallback(TrainingCapture, Callback):
    """Capture layers when training ends, and every n epochs if asked, under any strategy.

        callback = ExplorerCallback(layers=["global_pool"])
        Trainer(..., callbacks=[callback]).fit(module, datamodule)
        explorer.Session.open(callback.folder)

    Each capture is a saved session, named like Lightning's checkpoints. A TensorBoard logger also gets the
    projector's files.

    Args:
        layers: Names, patterns such as "layer3.*", or module types. By default, the main layers.
        data: Anything that `Session` takes, named splits too, the same on every rank. By default, the validation
            loader.
        folder: Where rank 0 writes the captures. By default, `explorer` in the log folder.
        every_n_epochs: Also capture after every so many epochs.
        html: Whether to write `explorer.html`, with every captured epoch, when training ends.
        **session_options: `Session`'s: pool, limit, forward, labels, images, task, class_names, metadata,
            metadata_key, batch_size, device and cache.
    """

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._start(self._run(trainer), trainer.current_epoch, trainer.log_dir, lambda: validation_data(trainer))

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_epoch(self._run(trainer), trainer.current_epoch, last=trainer.current_epoch + 1 == trainer.max_epochs)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        # Not on_fit_end: by then Lightning has moved the model off its device.
        self._finish(self._run(trainer))

    def _run(self, trainer: Any) -> TrainingRun:
        tensorboard = namespace(trainer).loggers.TensorBoardLogger
        return TrainingRun(
            model=trainer.lightning_module,
            make_runner=lambda: TrainerRunner(trainer, self._options, self._data),
            device=trainer.strategy.root_device,
            step=trainer.global_step,
            world_size=trainer.world_size,
            is_rank_zero=trainer.is_global_zero,
            progress=silent if trainer.progress_bar_callback is None else None,
            tensorboard_folders=[logger.log_dir for logger in trainer.loggers if isinstance(logger, tensorboard)],
        )
