"""The callback that saves a session from a running fit."""

import contextlib
import itertools
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from explorer.base.errors import DataError, ExplorerError, StoreError
from explorer.base.progress import Progress, silent
from explorer.data.feed import Feed
from explorer.data.seeding import seeded
from explorer.lightning.compat import Callback, check_versions, namespace
from explorer.lightning.trainer_runner import TrainerRunner, validation_data
from explorer.modules.ranks import FatalCaptureError, Ranks, joined_ranks
from explorer.modules.selectors import Selectors
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.distributed.capturing import local_folder
from explorer.recording.distributed.rounds import Rounds
from explorer.recording.runner import has_lazy_layers
from explorer.session import Session
from explorer.store import Staging, is_record

_PAGE = "explorer.html"
_CAPTURE = re.compile(r"epoch=\d+-step=(\d+)")


class ExplorerCallback(Callback):
    """Capture layers when training ends, and every n epochs if asked, under any strategy.

        callback = ExplorerCallback(layers=["global_pool"])
        Trainer(..., callbacks=[callback]).fit(module, datamodule)
        explorer.Session.open(callback.folder)

    Each capture is a saved session, named like Lightning's checkpoints. A TensorBoard logger also gets the
    projector's files.

    Args:
        layers: Names, patterns such as "layer3.*", or module types. By default, the main layers.
        data: Anything that `Session` takes, the same on every rank. By default, the validation loader.
        folder: Where rank 0 writes the captures. By default, `explorer` in the log folder.
        every_n_epochs: Also capture after every so many epochs.
        html: Whether to write `explorer.html`, with every captured epoch, when training ends.
        **session_options: `Session`'s: pool, limit, forward, labels, images, task, class_names, metadata, batch_size,
            device and cache.
    """

    def __init__(
        self,
        *,
        layers: Selectors | None = None,
        data: Any = None,
        folder: str | os.PathLike[str] | None = None,
        every_n_epochs: int | None = None,
        html: bool = False,
        **session_options: Any,
    ) -> None:
        if every_n_epochs is not None and (not isinstance(every_n_epochs, int) or every_n_epochs < 1):
            raise ExplorerError(f"every_n_epochs={every_n_epochs!r} is not a whole number of 1 or more.")
        self._options = CaptureOptions.parse(layers, session_options)
        self._data, self._every, self._html = data, every_n_epochs, html
        self._given_folder = self._folder = None if folder is None else local_folder(folder)
        self._fit_data: Any = None
        self._stream: Feed | None = None
        self._epoch = 0

    @property
    def folder(self) -> Path:
        """What `Session.open` takes."""
        if self._folder is None:
            raise ExplorerError("the callback's folder is known once a fit has started in this process. Pass folder=.")
        return self._folder

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        check_versions(trainer)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Rehearse, so that a wrong layer, option or folder costs seconds and not the whole run."""
        self._epoch, self._stream = trainer.current_epoch, None
        self._folder = self._given_folder or local_folder(trainer.log_dir) / "explorer"
        with self._ranks(trainer) as ranks:
            with ranks.together():
                self._options.check_device(trainer.strategy.root_device)
                self._fit_data = validation_data(trainer) if self._data is None else self._data
            # Running lazy layers would draw their weights from our random numbers, and change the training.
            if not has_lazy_layers(pl_module):
                with self._rounds(trainer, ranks) as rounds:
                    rounds.rehearse()
            with ranks.together():
                if ranks.rank == 0:
                    _prepare_folder(self._folder, trainer.global_step)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._epoch = trainer.current_epoch
        # The last one is left to on_train_end, by when weight averaging may have swapped its weights in.
        if self._every and (self._epoch + 1) % self._every == 0 and self._epoch + 1 != trainer.max_epochs:
            self._capture(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        # Not on_fit_end: by then Lightning has moved the model off its device.
        self._capture(trainer)
        if self._html and trainer.is_global_zero:
            with _warning(trainer, _PAGE), seeded(0), Session.open(self.folder, cache=self._options.cache) as session:
                session.export_html(self.folder / _PAGE, progress=_progress(trainer))
        self._fit_data = self._stream = None

    def _capture(self, trainer: Any) -> None:
        name = f"epoch={self._epoch}-step={trainer.global_step}"
        with _warning(trainer, f"the capture of {name}"):
            with self._ranks(trainer) as ranks, self._rounds(trainer, ranks) as rounds:
                rounds.write(self.folder / name, overwrite=True, checkpoint=name, progress=_progress(trainer))
            if trainer.is_global_zero:
                self._export_to_loggers(trainer, self.folder / name)
        if trainer.is_global_zero:
            with contextlib.suppress(OSError):
                (self.folder / name).rmdir()  # Only a failed capture's is empty.

    def _export_to_loggers(self, trainer: Any, saved: Path) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, namespace(trainer).loggers.TensorBoardLogger):
                with (
                    _warning(trainer, f"the projector's files for {saved.name}"),
                    Session.open(saved, cache=self._options.cache) as session,
                ):
                    session.export_tensorboard(logger.log_dir, step=trainer.global_step)

    @contextlib.contextmanager
    def _ranks(self, trainer: Any) -> Iterator[Ranks]:
        # Seeded, because whatever draws a random number in here would otherwise change the training.
        with seeded(0, trainer.strategy.root_device), contextlib.ExitStack() as stack:
            yield stack.enter_context(joined_ranks()) if trainer.world_size > 1 else Ranks()

    @contextlib.contextmanager
    def _rounds(self, trainer: Any, ranks: Ranks) -> Iterator[Rounds]:
        with ranks.together():
            runner = TrainerRunner(trainer, self._options.forward, self._data)
            feed = self._stream or self._options.open(self._fit_data)
            if isinstance(self._fit_data, Iterator):
                if self._every and not feed.replayable:
                    raise DataError("this data can be read only once, so every_n_epochs cannot work. Pass a loader.")
                self._stream = feed  # It holds the batches that the rehearsal took.
        with runner.as_on_rank_zero(ranks):
            yield Rounds(ranks, runner, feed, self._options)


@contextlib.contextmanager
def _warning(trainer: Any, what: str) -> Iterator[None]:
    """Let the run go on. The ranks have agreed on the error, so rank 0 speaks for all."""
    try:
        yield
    except FatalCaptureError:
        raise
    except Exception as error:
        if trainer.is_global_zero:
            warnings.warn(f"ExplorerCallback skipped {what}. {type(error).__name__}: {error}", stacklevel=3)


def _progress(trainer: Any) -> Progress | None:
    return silent if trainer.progress_bar_callback is None else None


def _prepare_folder(folder: Path, step: int) -> None:
    """Check that it can be written, and set aside another run's captures, which would open as epochs of this one."""
    if is_record(folder):
        raise StoreError(f"{folder} holds a saved session, which would hide this run's. Pass another folder=.")
    with Staging(folder):
        pass
    try:
        captures = {path: int(match[1]) for path in folder.iterdir() if (match := _CAPTURE.fullmatch(path.name))}
        stale = [path for path, taken in captures.items() if taken > step or step == 0]
        if stale:
            aside = next(path for number in itertools.count(1) if not (path := folder / f"earlier-{number}").exists())
            aside.mkdir()
            for path in (*stale, *folder.glob(_PAGE)):
                path.rename(aside / path.name)
    except OSError as error:
        raise StoreError(
            f"cannot set aside the earlier captures in {folder}: {error}. Pass another folder=."
        ) from error
