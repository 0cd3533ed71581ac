"""Which checkpoints make a series: their order, the one to start at, and those of an earlier save that belong."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from explorer.base.errors import ExplorerError

_Loaded = TypeVar("_Loaded")
_COUNTER = re.compile(r"(?:epoch|step|iter)s?[-_= ]?(\d+)(k\b)?", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"(?<!\d)(?<!\d\.)(\d+)(?!\.?\d)(k\b)?")
_OVERWRITTEN = re.compile(r"last|latest|best|final", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """The file or folder that a checkpoint was loaded from, and its modification time when the session was saved."""

    path: str
    modified: int | None

    @classmethod
    def at(cls, path: str) -> Self:
        try:
            files = [Path(path), *Path(path).glob("*")]
            return cls(path, max(file.stat().st_mtime_ns for file in files))
        except OSError:
            return cls(path, None)

    def is_unchanged(self) -> bool:
        return self.modified is not None and Origin.at(self.path) == self

    def run_folder(self, name: str) -> str:
        """A checkpoint is named for the part of its path that differs from the others', so the rest is the run's."""
        return str(Path(self.path.rpartition(name)[0] or Path(self.path).parent))


@dataclass(frozen=True)
class Earlier:
    """A checkpoint that was saved before, and that the new save lacks."""

    name: str
    origin: Origin | None
    same_rows: bool
    """Its items and labels are those of the new save."""
    same_setup: bool
    """So are its inputs and its model's layers, as far as a saved session shows them."""


def first_sound(
    names: Sequence[str], load: Callable[[str], _Loaded], fault: type[ExplorerError]
) -> tuple[str, _Loaded]:
    """The first name that loads, with a warning for each before it. If none does, the first one's error."""
    failures: dict[str, ExplorerError] = {}
    for name in names:
        try:
            loaded = load(name)
        except fault as error:
            failures[name] = error
            continue
        for skipped, why in failures.items():
            warnings.warn(f"Starting at checkpoint {name}, since {skipped} does not load: {why}", stacklevel=4)
        return name, loaded
    raise failures[names[0]]


def training_order(name: str) -> tuple[bool, list[int], str]:
    """A sort key, by the numbers in a name. Names without any go last."""
    numbers = [int(number) for number in re.findall(r"\d+", name)]
    return not numbers, numbers, name


def trained_before(first: str, second: str) -> bool:
    """Whether the names show it."""
    return [] < _counters(first) < _counters(second)


def sort_out(
    earlier: Sequence[Earlier], order: Sequence[str], matches: Mapping[str, bool | None], origins: Mapping[str, Origin]
) -> tuple[list[str], list[str]]:
    """The earlier checkpoints that are of this run and rows, and those that may be. The rest are another run's.

    `order` is the earlier save's. `matches` says, for the names in both saves, whether the weights are the same.
    `origins` are the new save's.
    """
    matched = [order.index(name) for name, match in matches.items() if match]
    # Other weights under "last" or "best" are to be expected within one run.
    diverged = any(match is False and _counters(name) for name, match in matches.items())
    run_folders = {origin.run_folder(name) for name, origin in origins.items()}
    all_on_disk = all(one.origin is not None and one.origin.is_unchanged() for one in earlier)
    if all_on_disk and not matched:
        return [], []
    kept, doubtful = [], []
    for one in earlier:
        here = one.origin.run_folder(one.name) in run_folders if one.origin and origins else None
        if matched:
            # Two runs may share their first checkpoints, but not a later one.
            belongs = order.index(one.name) < max(matched) or (not diverged and here is not False)
        else:
            continued = not any(trained_before(name, one.name) for name in origins)
            belongs = bool(here) and one.same_setup and continued and not diverged
        if belongs and one.same_rows:
            kept.append(one.name)
        elif matched or here or (one.same_setup and not diverged):
            doubtful.append(one.name)
    return kept, doubtful


def interleave(old: Sequence[str], new: Sequence[str], precedes: Callable[[str, str], bool]) -> list[str]:
    """All names, keeping each list's order. Where that leaves it open, the old go first unless `precedes(new, old)`."""
    merged, waiting = [], list(old)
    for name in new:
        if name in waiting:
            count = waiting.index(name)
        else:
            count = next(
                (at for at, other in enumerate(waiting) if other in new or precedes(name, other)), len(waiting)
            )
        merged += [*(other for other in waiting[:count] if other not in new), name]
        waiting = [other for other in waiting[count:] if other != name]
    return merged + waiting


def _counters(name: str) -> list[int]:
    """The epoch and step in a name. A metric, or the version of a `last`, is neither."""
    found = _COUNTER.findall(name) or ([] if _OVERWRITTEN.search(name) else _WHOLE_NUMBER.findall(name))
    return [int(digits) * (1000 if thousands else 1) for digits, thousands in found]
