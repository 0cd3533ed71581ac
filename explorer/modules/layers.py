"""What a layer is called, and finding the layer or checkpoint that a user means. It needs no torch."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from explorer.base.errors import CheckpointError, LayerError
from explorer.base.wording import did_you_mean, some

INPUT = "(input)"
OUTPUT = "(output)"
RECEIVED = ":input"

Pool: TypeAlias = str | Callable[..., Any]
POOLS = ("auto", "mean", "max", "cls", "last", "flatten")


@dataclass(frozen=True)
class Layer:
    """One call of one module."""

    name: str
    type: str
    shape: tuple[int, ...]
    """One item's output before pooling."""
    main: bool = False
    """Whether it is one of the dozen or so that the first pass captures."""
    auto_pooling: str = ""
    """What `pool="auto"` does with it, such as "last token". Empty where that is not known."""


def call_name(module: str, number: int) -> str:
    """A module's first call in a pass goes by the module's name, and its second by `name#2`."""
    return module if number == 1 else f"{module}#{number}"


def module_of(call: str) -> str:
    name, mark, number = call.rpartition("#")
    return name if mark and number.isdigit() else call


def prefixes(name: str) -> list[str]:
    """What the modules around a dotted name put before it: for "a.b.c", that is "", "a." and "a.b."."""
    return ["", *(name[: at + 1] for at, letter in enumerate(name) if letter == ".")]


def resolve(name: str, names: Collection[str], absent: Mapping[str, str] | None = None) -> str:
    """The one of `names` that is `name` or ends in it. `absent` says why other known names cannot be had."""
    if not isinstance(name, str):
        raise LayerError(f"a layer is given by its name, not by {name!r}. session.layers lists the names.")
    absent = absent or {}
    if name in names:
        return name
    name = re.sub(r"#1(?=:input$|$)", "", name)
    base = name.removesuffix(RECEIVED)
    for wanted, suffix in ((name, ""), (base, name[len(base) :])):
        for known in (names, absent):
            exact = wanted in names or wanted in absent
            matches = [full for full in known if full == wanted or (not exact and full.endswith(f".{wanted}"))]
            if len(matches) > 1:
                raise LayerError(
                    f"{wanted!r} could be {len(matches)} layers: {some(matches, 12)}. Give more of the name."
                )
            if matches and known is absent:
                raise LayerError(f"layer {matches[0]!r} {absent[matches[0]]}")
            if matches:
                return matches[0] + suffix
    raise LayerError(f"no layer {name!r}.{_suggest(base, names)} session.layers lists all {len(names)}.")


def find_checkpoint(name: str, names: Sequence[str]) -> str:
    if name in names:
        return name
    if not names:
        raise CheckpointError("this session has no checkpoints. Pass checkpoint= a list, a glob or a run folder.")
    raise CheckpointError(f"no checkpoint {name!r}. session.checkpoints lists all {len(names)}, such as {names[-1]!r}.")


def _suggest(name: str, names: Collection[str]) -> str:
    parts = name.count(".") + 1
    by_ending: dict[str, str] = {}
    for full in names:
        by_ending.setdefault(".".join(full.split(".")[-parts:]).lower(), full)
    by_ending |= {full.lower(): full for full in names}
    return did_you_mean(name.lower(), by_ending, lambda match: repr(by_ending[match]), 3)
