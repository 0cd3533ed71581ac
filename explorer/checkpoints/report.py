"""What a load did."""

from dataclasses import dataclass
from pathlib import Path

from explorer.base.wording import counted, printable, size, some


@dataclass(frozen=True, repr=False)
class Report:
    """Print it for a summary. Names are the model's, but for `unexpected`, `left` and the keys of `renamed`."""

    path: Path
    layout: str
    ranks: int
    files: tuple[Path, ...]
    key: str
    """The prefix under which the weights were found."""
    loaded: tuple[str, ...]
    nbytes: int
    renamed: dict[str, str]
    """The checkpoint's name to the model's, wherever more changed than dropping `key`."""
    tied: tuple[str, ...]
    """Names that the checkpoint lacks, filled through another name of the same weight."""
    cast: dict[str, str]
    missing: tuple[str, ...]
    mismatched: dict[str, str]
    unexpected: tuple[str, ...]
    """In the same state dict as the weights, with no place in the model."""
    left: tuple[str, ...]
    """Other tensors, and training state, that were not read."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    """Why the model may not compute what it did in training, though the checkpoint fits."""

    def __repr__(self) -> str:
        lines = [
            f"Loaded {counted(len(self.loaded), 'tensor')} ({size(self.nbytes)}) from {self.path}",
            f"layout: {self.layout}, {counted(self.ranks, 'rank')}",
        ]
        if self.key:
            lines.append(f"found under: {self.key}")
        sections = (
            ("renamed", [f"{old} -> {new}" for old, new in self.renamed.items()], 2),
            ("tied", self.tied, 5),
            ("cast", [f"{name} ({change})" for name, change in self.cast.items()], 2),
            ("skipped, missing", self.missing, 8),
            ("skipped, mismatched", [f"{name} ({cause})" for name, cause in self.mismatched.items()], 8),
            ("skipped, unexpected", self.unexpected, 8),
            ("left unread", self.left, 5),
        )
        lines += [f"{title}: {some(items, limit)}" for title, items, limit in sections if items]
        return printable("\n  ".join([*lines, *self.notes, *self.warnings]))
