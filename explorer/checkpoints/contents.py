"""What a checkpoint holds, whichever layout it was in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from explorer.checkpoints.formats.envelope import Key
from explorer.checkpoints.tensors import LazyTensor


@dataclass(frozen=True)
class Contents:
    """`ranks` is how many ranks saved it. `caveat` says why the tensors cannot be trusted without a model."""

    layout: str
    files: tuple[Path, ...]
    tensors: dict[Key, LazyTensor]
    ranks: int = 1
    skipped: tuple[str, ...] = ()
    counters: dict[Key, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    caveat: str = ""
    module_metadata: dict[Key, Any] = field(default_factory=dict)
    """The state dicts' `_metadata`, with each module's version."""
