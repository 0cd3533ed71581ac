"""What the name of a checkpoint says of when it was saved."""

import re
from pathlib import Path

NUMBER = re.compile(r"[0-9]+")
FIRST = re.compile(r"(?<![a-z])(init|initial|untrained)(?![a-z])", re.IGNORECASE)
LAST = re.compile(r"(?<![a-z])(last|latest|final)(?![a-z])", re.IGNORECASE)
_LABELS = {
    "epoch": re.compile(r"(?:epochs?|(?<![a-z0-9])(?:ep|e)|phase)[-_= ]?([0-9]+(?:\.[0-9]+(?![0-9]))?)", re.IGNORECASE),
    "step": re.compile(r"(?:steps?|iter(?:ation)?s?|updates?|(?<![a-z])(?:it|ba))[-_= ]?([0-9]+)(k\b)?", re.IGNORECASE),
}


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


def without_decimals(name: str) -> str:
    """A loss or an accuracy in a name says nothing about order."""
    return re.sub(r"[0-9]+\.[0-9]+", "", name)


def counters(name: str) -> list[float]:
    """The epoch and step in a name, or else its whole numbers. The version of a `last` or a `best` is neither."""
    overwritten = LAST.search(name) or "best" in name.lower()
    plain = [] if overwritten else re.findall(r"([0-9]+)(k\b)?", without_decimals(name))
    return list(position(name).values()) or [int(digits) * (1000 if thousands else 1) for digits, thousands in plain]


def training_order(name: str) -> tuple[bool, list[float], list[tuple[str, int]]]:
    """A sort key for names alone. Those that say nothing go last."""
    return not counters(name), counters(name), natural_order(name)
