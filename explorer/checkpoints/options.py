"""A checkpoint's path, with how to read it."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from explorer.base.errors import CheckpointError
from explorer.checkpoints.renaming import Rename, check_rename


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's path with how to read it, for `Session(checkpoint=...)`.

        explorer.Session(model, data, checkpoint=explorer.Checkpoint("runs/last.ckpt", key="ema"))

    Args:
        path: A file, a folder, any one rank's file, a glob, or a list of those.
        key: Which of several sets of weights to take, such as "ema". It may leave out leading parts.
        rename: A dict of prefixes to replace, or a function from a name to a new name. None drops a tensor.
        strict: If False, load what fits and report the rest. True by default.
        allow_pickle: Whether a file that holds a whole pickled module may run its code. False by default.
    """

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    key: str | None = None
    rename: Rename | None = field(default=None, hash=False)
    strict: bool = True
    allow_pickle: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.key, str | None):
            raise CheckpointError(f"key= takes a name, such as 'ema' or 'state_dict.teacher', not {self.key!r}.")
        check_rename(self.rename)
