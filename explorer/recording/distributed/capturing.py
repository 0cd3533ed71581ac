"""`capture`: a saved session from a live model, on any number of ranks."""

import os
from pathlib import Path
from typing import Any

from torch import nn

from explorer.base.errors import StoreError
from explorer.data.kinds import as_data_module
from explorer.modules.ranks import joined_ranks
from explorer.modules.selectors import Selectors
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.distributed.rank_runner import RankRunner
from explorer.recording.distributed.session_writer import SessionWriter, open_splits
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
        data: Anything that `Session` takes, named splits too. Every rank passes the whole of it.
        folder: Where rank 0 writes the session.
        layers: Names, patterns such as "layer3.*", or module types. By default, the main layers.
        overwrite: Whether to replace a session that is in the folder already.
        **session_options: `Session`'s: pool, limit, forward, labels, images, task, class_names, metadata,
            metadata_key, batch_size, device and cache.

    Returns:
        The folder, for `Session.open`.
    """
    with joined_ranks() as ranks:
        with ranks.together():
            options = CaptureOptions.parse(layers, session_options)
            runner = RankRunner(model, options, as_data_module(data))
            options.check_device(runner.device)
            path = local_folder(folder)
            if ranks.rank == 0:
                try:
                    check_target(path, overwrite=overwrite)
                except OSError as error:
                    raise StoreError(f"cannot read {path}: {error}. Choose another folder.") from error
            splits = open_splits(data, options)
        with runner.as_on_rank_zero(ranks):
            SessionWriter(ranks, runner, splits).write(path, overwrite=overwrite)
    return path


def local_folder(folder: str | os.PathLike[str]) -> Path:
    if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
        raise StoreError(f"{folder!r} is not a local folder. Pass folder= with a path on rank 0's machine.")
    return Path(folder).expanduser()
