"""A checkpoint's path, with how to read it."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from explorer.base.errors import CheckpointError
from explorer.checkpoints.renaming import Rename, check_rename


@dataclass(frozen=True)
class Checkpoint:
    """What `checkpoint=` takes when a path is not enough. The options are those of `load_checkpoint`.

    explorer.Session(model, data, checkpoint=explorer.Checkpoint("runs/last.ckpt", key="ema"))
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
