"""What a file's name says: its rank, its epoch, its step."""

import re
from collections.abc import Sequence
from pathlib import Path

from explorer.base.errors import CheckpointError
from explorer.base.wording import some

NUMBER = re.compile(r"[0-9]+")
RANK = re.compile(r"(?<![a-z])(?<!mp_)(?:global_?)?(?:rank|shard)[-_=. ]?([0-9]+)", re.IGNORECASE)

_LABELS = {
    "epoch": re.compile(r"(?:epochs?|(?<![a-z0-9])(?:ep|e)|phase)[-_= ]?([0-9]+(?:\.[0-9]+(?![0-9]))?)", re.IGNORECASE),
    "step": re.compile(r"(?:steps?|iter(?:ation)?s?|updates?|(?<![a-z])(?:it|ba))[-_= ]?([0-9]+)(k\b)?", re.IGNORECASE),
}


def template(path: Path | str) -> str:
    """The path with its numbers blanked. Files of one kind in a run share it."""
    return NUMBER.sub("#", str(path))


def numbers(path: Path | str) -> list[int]:
    return [int(digits) for digits in NUMBER.findall(str(path))]


def natural_order(path: Path | str) -> list[tuple[str, int]]:
    """A sort key that puts shard2 before shard10."""
    return list(zip(NUMBER.split(str(path)), [*numbers(path), -1], strict=True))


def position(name: str) -> dict[str, float]:
    """The "epoch" and the "step" that a name gives, if it does."""
    found = {}
    for kind, pattern in _LABELS.items():
        if matches := list(pattern.finditer(name)):
            found[kind] = float(matches[-1][1]) * (1000 if matches[-1][0].lower().endswith("k") else 1)
    return found


def by_rank(paths: Sequence[Path]) -> dict[int, Path]:
    """Number files whose contents do not give their rank, by the one number in which their names differ."""
    labelled = [RANK.findall(path.name) for path in paths]
    if all(labelled) and len({int(found[-1]) for found in labelled}) == len(paths):
        ranks = [int(found[-1]) for found in labelled]
    elif len(paths) == 1:
        ranks = [0]
    else:
        columns = list(zip(*(numbers(path) for path in paths), strict=False))
        varying = [column for column in columns if len(set(column)) > 1]
        if len({template(path) for path in paths}) > 1 or len(varying) != 1 or len(set(varying[0])) < len(paths):
            raise CheckpointError(
                f"Only their names can give the ranks of {some(paths)}, and they do not. "
                "Name them alike, but for the number of the rank: shard0.pt, shard1.pt."
            )
        ranks = list(varying[0])
    return dict(sorted(zip(ranks, paths, strict=True)))
