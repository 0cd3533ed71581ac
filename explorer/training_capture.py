"""Saving sessions from a run while it trains: all that the callbacks for Lightning and for transformers share."""

import contextlib
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from explorer.base.errors import DataError, ExplorerError, StoreError
from explorer.base.progress import Progress
from explorer.data.feed import Feed
from explorer.data.seeding import seeded
from explorer.modules.ranks import FatalCaptureError, Ranks, joined_ranks
from explorer.modules.selectors import Selectors
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.distributed.capturing import local_folder
from explorer.recording.distributed.rank_runner import RankRunner
from explorer.recording.distributed.session_writer import SessionWriter, open_splits
from explorer.recording.runner import has_lazy_layers
from explorer.recording.split_captures import split_inputs
from explorer.session import Session
from explorer.store import Staging, is_record

_PAGE = "explorer.html"
_CAPTURE = re.compile(r"epoch=\d+-step=(\d+)")


@dataclass(frozen=True)
class TrainingRun:
    """What a callback knows of its trainer at one moment."""

    model: nn.Module
    make_runner: Callable[[], RankRunner]
    device: torch.device
    step: int
    world_size: int
    is_rank_zero: bool
    progress: Progress | None
    tensorboard_folders: Sequence[str]


class TrainingCapture:
    """A callback calls `_start`, then `_end_epoch` after each epoch, then `_finish`, on every rank."""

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
        self._streams: dict[str, Feed] = {}
        self._epoch = 0

    @property
    def folder(self) -> Path:
        """What `Session.open` takes."""
        if self._folder is None:
            raise ExplorerError(
                "the callback's folder is known once training has started in this process. Pass folder=."
            )
        return self._folder

    def _start(self, run: TrainingRun, epoch: int, log_folder: str, validation_data: Callable[[], Any]) -> None:
        """Rehearse, so that a wrong layer, option or folder costs seconds and not the whole run."""
        self._epoch, self._streams = epoch, {}
        self._folder = self._given_folder or local_folder(log_folder) / "explorer"
        with _joined(run) as ranks:
            with ranks.together():
                self._options.check_device(run.device)
                self._fit_data = validation_data() if self._data is None else self._data
            # Running lazy layers would draw their weights from our random numbers, and change the training.
            if not has_lazy_layers(run.model):
                with self._writer(run, ranks) as writer:
                    writer.rehearse()
            with ranks.together():
                if ranks.rank == 0:
                    _prepare_folder(self._folder, run.step)

    def _end_epoch(self, run: TrainingRun, epoch: int, *, last: bool) -> None:
        """The last one is left to `_finish`, by when weight averaging may have swapped its weights in."""
        self._epoch = epoch
        if self._every and (epoch + 1) % self._every == 0 and not last:
            self._capture(run)

    def _finish(self, run: TrainingRun) -> None:
        self._capture(run)
        if self._html and run.is_rank_zero:
            with _warning(run, _PAGE), seeded(0), Session.open(self.folder, cache=self._options.cache) as session:
                session.export_html(self.folder / _PAGE, progress=run.progress)
        self._fit_data, self._streams = None, {}

    def _capture(self, run: TrainingRun) -> None:
        name = f"epoch={self._epoch}-step={run.step}"
        with _warning(run, f"the capture of {name}"):
            with _joined(run) as ranks, self._writer(run, ranks) as writer:
                writer.write(self.folder / name, overwrite=True, checkpoint=name, progress=run.progress)
            for log_folder in run.tensorboard_folders if run.is_rank_zero else ():
                with (
                    _warning(run, f"the projector's files for {name}"),
                    Session.open(self.folder / name, cache=self._options.cache) as session,
                ):
                    session.export_tensorboard(log_folder, step=run.step)
        if run.is_rank_zero:
            with contextlib.suppress(OSError):
                (self.folder / name).rmdir()  # Only a failed capture's is empty.

    @contextlib.contextmanager
    def _writer(self, run: TrainingRun, ranks: Ranks) -> Iterator[SessionWriter]:
        with ranks.together():
            runner = run.make_runner()
            splits = open_splits(self._fit_data, self._options, self._streams)
            for name, (feed, _) in splits.items():
                if self._every and not feed.replayable:
                    raise DataError("this data can be read only once, so every_n_epochs cannot work. Pass a loader.")
                if isinstance(split_inputs(self._fit_data, self._options)[name][0], Iterator):
                    self._streams[name] = feed  # It holds the batches that the rehearsal took.
        with runner.as_on_rank_zero(ranks):
            yield SessionWriter(ranks, runner, splits)


@contextlib.contextmanager
def _joined(run: TrainingRun) -> Iterator[Ranks]:
    # Seeded, because whatever draws a random number in here would otherwise change the training.
    with seeded(0, run.device), contextlib.ExitStack() as stack:
        yield stack.enter_context(joined_ranks()) if run.world_size > 1 else Ranks()


@contextlib.contextmanager
def _warning(run: TrainingRun, what: str) -> Iterator[None]:
    """Let the run go on. The ranks have agreed on the error, so rank 0 speaks for all."""
    try:
        yield
    except FatalCaptureError:
        raise
    except Exception as error:
        if run.is_rank_zero:
            warnings.warn(f"ExplorerCallback skipped {what}. {type(error).__name__}: {error}", stacklevel=3)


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
