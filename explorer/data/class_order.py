"""Which of the data's classes each of the model's outputs stands for, where both name their classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from explorer.data.labels import ClassNames, by_label


@dataclass(frozen=True)
class ClassOrder:
    names: ClassNames | None
    """The data's, with any class that only the model has."""
    model_names: Sequence[str] | None = None
    by_output: list[Any] | None = None
    """The label that each output stands for, where that is not the output's own number."""
    conflict: str = ""
    """Why the outputs cannot be matched with the labels."""
    note: str = ""


def match_classes(names: ClassNames | None, model_names: Sequence[str] | None) -> ClassOrder:
    if names is None or model_names is None or not all(str(label).isdigit() for label in by_label(names)):
        return ClassOrder(names, model_names)
    ours = {plain_name(name): int(label) for label, name in by_label(names).items()}
    theirs = {plain_name(name): output for output, name in enumerate(model_names)}
    shared = ours.keys() & theirs.keys()
    moved = sorted(name for name in shared if ours[name] != theirs[name])
    if not shared:
        note = "The data and the model name their classes differently, so they are matched by number."
        return ClassOrder(names, model_names, note=note)
    if not moved:
        return ClassOrder(names, model_names)
    distinct = len(ours) == len(names) and len(theirs) == len(model_names)
    if distinct and len(shared) == min(len(ours), len(theirs)):
        extra = [name for name in model_names if plain_name(name) not in ours]
        added = dict(enumerate(extra, max(ours.values()) + 1))
        ours |= {plain_name(name): label for label, name in added.items()}
        note = "The model numbers its classes otherwise than the data, so they are matched by name."
        return ClassOrder(by_label(names) | added, model_names, [ours[name] for name in theirs], note=note)
    if len(moved) * 10 < len(shared):  # Long lists hold a few names that mean two things.
        return ClassOrder(names, model_names)
    conflict = (
        f"{model_names[theirs[moved[0]]]!r} is class {ours[moved[0]]} of the data and {theirs[moved[0]]} of the model, "
        "and not all of their names match; pass class_names= with the model's names in the data's order"
    )
    return ClassOrder(names, model_names, conflict=conflict)


def plain_name(name: Any) -> str:
    return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()
