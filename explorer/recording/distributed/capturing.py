"""`capture`: a saved session from a live model, on any number of ranks."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from explorer.base.errors import ExplorerError, StoreError
from explorer.base.wording import did_you_mean
from explorer.data.feed import Feed
from explorer.data.kinds import as_data_module, open_feed
from explorer.modules.ranks import joined_ranks
from explorer.modules.selectors import Selectors
from explorer.recording.capture_plan import CaptureOptions
from explorer.recording.distributed.rank_runner import RankRunner
from explorer.recording.distributed.rounds import Rounds
from explorer.store import check_target


def capture(
    model: nn.Module,
    data: Any,
    folder: str | os.PathLike[str],
    *,
    layers: Selectors | None = None,
    overwrite: bool = False,
    **session_options: Any,
) -> Path:
    """Capture layers of a live model that may be sharded over many ranks, and save them as a session.

        explorer.capture(model, val_loader, "runs/digits", layers=["global_pool"])      # on every rank

    The model stays sharded, the ranks split the batches, and the rows equal those of one process with the weights of
    `gather_state_dict(model)`. An error on one rank is raised on all of them.

    Args:
        model: The model, with any DDP or FSDP wrapper.
        data: Anything that `Session` takes. Every rank passes the whole of it.
        folder: Where rank 0 writes the session.
        layers: Names, patterns such as "layer3.*", or module types. By default, the main layers.
        overwrite: Whether to replace a session that is in the folder already.
        **session_options: `Session`'s: pool, limit, forward, labels, images, task, class_names, metadata, batch_size,
            device and cache.

    Returns:
        The folder, for `Session.open`.
    """
    with joined_ranks() as ranks:
        with ranks.together():
            settings = LiveCaptureOptions.parse(layers, session_options)
            runner = RankRunner(model, settings.options.forward, as_data_module(data))
            settings.check_device(runner.device)
            path = local_folder(folder)
            if ranks.rank == 0:
                try:
                    check_target(path, overwrite=overwrite)
                except OSError as error:
                    raise StoreError(f"cannot read {path}: {error}. Choose another folder.") from error
            feed = settings.open(data)
        with runner.as_on_rank_zero(ranks):
            Rounds(ranks, runner, feed, settings.options).write(path, overwrite=overwrite)
    return path


@dataclass(frozen=True)
class LiveCaptureOptions:
    """`Session`'s options, as they apply to a model that stays where it is."""

    options: CaptureOptions
    limit: int | None = None
    batch_size: int | None = None
    device: Any = None
    cache: Any = None
    """For what is computed from the rows afterward. The rows themselves go straight to their folder."""

    @classmethod
    def parse(cls, layers: Selectors | None, given: Mapping[str, Any]) -> Self:
        own = {field.name for field in dataclasses.fields(cls)} - {"options"}
        known = sorted(own | {field.name for field in dataclasses.fields(CaptureOptions)})
        if given.get("checkpoint") is not None:
            raise ExplorerError(
                "a live model is captured with the weights that it has, so checkpoint= does not apply. "
                "Load the checkpoint into the model first, or use Session(model, data, checkpoint=...)."
            )
        for name in given.keys() - {*known, "checkpoint"}:
            advice = did_you_mean(name, known) or f" The options are {', '.join(known)}."
            raise ExplorerError(f"no option {name!r}.{advice}")
        options = CaptureOptions(layers, **{name: given[name] for name in given.keys() - {*own, "checkpoint"}})
        return cls(options, **{name: given[name] for name in given.keys() & own})

    def open(self, data: Any) -> Feed:
        return open_feed(data, limit=self.limit, batch_size=self.batch_size)

    def check_device(self, actual: torch.device) -> None:
        if self.device is not None and str(self.device).partition(":")[0] != actual.type:
            raise ExplorerError(
                f"a live model runs where it is, on {actual}, and not on {self.device}. Move it, or leave device= out."
            )


def local_folder(folder: str | os.PathLike[str]) -> Path:
    if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
        raise StoreError(f"{folder!r} is not a local folder. Pass folder= with a path on rank 0's machine.")
    return Path(folder).expanduser()
