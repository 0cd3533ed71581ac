"""The callback for Hugging Face's Trainer.

Trainer(..., callbacks=[ExplorerCallback(every_n_epochs=1)])
"""

import dataclasses
import inspect
import math
from collections.abc import Mapping
from typing import Any

from explorer.base.errors import DataError, ExplorerError, LibraryMissing
from explorer.base.progress import silent
from explorer.recording.distributed.rank_runner import RankRunner
from explorer.training_capture import TrainingCapture, TrainingRun

try:
    from transformers import Trainer, TrainerCallback
except ImportError as error:
    raise LibraryMissing(
        f"explorer.transformers needs transformers, which could not be imported ({error}). "
        "Install it with: pip install transformers accelerate"
    ) from error

__all__ = ["ExplorerCallback"]


class ExplorerCallback(TrainingCapture, TrainerCallback):
    """Capture layers when training ends, and every n epochs if asked, also under DDP and FSDP.

        callback = ExplorerCallback(every_n_epochs=1)
        Trainer(model, args, train_dataset=train, eval_dataset=val, callbacks=[callback]).train()
        explorer.Session.open(callback.folder)

    Each capture is a saved session, named like `epoch=0-step=500`. If the Trainer reports to TensorBoard, that also
    gets the projector's files.

    Args:
        layers: Names, patterns such as "layer.*", or module types. By default, the main layers.
        data: Anything that `Session` takes, the same on every rank. By default, the evaluation data, whose
            named sets become splits.
        folder: Where rank 0 writes the captures. By default, `explorer` in the Trainer's `output_dir`.
        every_n_epochs: Also capture after every so many epochs.
        html: Whether to write `explorer.html`, with every captured epoch, when training ends.
        **session_options: `Session`'s: pool, limit, forward, labels, images, task, class_names, metadata,
            metadata_key, batch_size, device, cache and tokenizer, which by default is the Trainer's.
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        trainer = _calling_trainer()
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        if self._options.tokenizer is None and hasattr(tokenizer, "decode"):
            self._options = dataclasses.replace(self._options, tokenizer=tokenizer)
        # Asked now, since TensorBoard's callback has closed its writer by the time that ours hears of the end.
        writers = (getattr(callback, "tb_writer", None) for callback in trainer.callback_handler.callbacks)
        self._tensorboard_folders = [writer.get_logdir() for writer in writers if writer is not None]
        self._start(self._run(trainer), _epoch(state.epoch), args.output_dir, lambda: _evaluation_data(trainer))

    def on_epoch_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        # Where the best weights replace the last before training ends, the last epoch is captured now.
        last = control.should_training_stop and not args.load_best_model_at_end
        self._end_epoch(self._run(_calling_trainer()), _epoch(state.epoch), last=last)

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        run = self._run(_calling_trainer())
        if args.load_best_model_at_end and state.best_model_checkpoint is not None:
            step = int(state.best_model_checkpoint.rpartition("-")[2])
            epochs = (entry["epoch"] for entry in state.log_history if entry["step"] == step and "epoch" in entry)
            run, self._epoch = dataclasses.replace(run, step=step), _epoch(next(epochs, state.epoch))
        self._finish(run)

    def _run(self, trainer: Any) -> TrainingRun:
        return TrainingRun(
            model=trainer.model,
            make_runner=lambda: RankRunner(trainer.model, self._options),
            device=trainer.args.device,
            step=trainer.state.global_step,
            world_size=trainer.args.world_size,
            is_rank_zero=trainer.is_world_process_zero(),
            progress=silent if trainer.args.disable_tqdm else None,
            tensorboard_folders=self._tensorboard_folders,
        )


def _calling_trainer() -> Any:
    """Callbacks are not given their Trainer, nor its evaluation data before it first evaluates."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(trainer := frame.f_locals.get("self"), Trainer):
            return trainer
        frame = frame.f_back
    raise ExplorerError("this callback is for transformers' Trainer. In a loop of your own, call explorer.capture.")


def _epoch(epochs_done: float | None) -> int:
    """The epoch that the latest step belongs to, from 0."""
    return max(math.ceil(epochs_done or 0) - 1, 0)


def _evaluation_data(trainer: Any) -> Any:
    dataset = trainer.eval_dataset
    if dataset is None:
        raise DataError("the Trainer has no eval_dataset to capture. Pass ExplorerCallback(data=...).")
    if not isinstance(dataset, Mapping):
        return trainer.get_eval_dataloader()
    if len(dataset) > 1:
        return {name: trainer.get_eval_dataloader(name) for name in dataset}
    return trainer.get_eval_dataloader(next(iter(dataset)))
