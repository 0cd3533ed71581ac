"""The checkpoints of a run, named and in the order of training."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from explorer.base.errors import CheckpointError
from explorer.base.training_order import FIRST, LAST, natural_order, numbers, position, without_decimals
from explorer.checkpoints.filenames import template
from explorer.checkpoints.finding.folder import FoundCheckpoint
from explorer.checkpoints.finding.roles import Role, probe
from explorer.checkpoints.finding.search import Search, unique
from explorer.checkpoints.formats.envelope import counter_kind
from explorer.checkpoints.layouts import dcp
from explorer.checkpoints.options import Checkpoint

_SUFFIX = re.compile(r"(\.(pt|pth|ckpt|safetensors|torch|bin|tar|pkl))+$")
_KINDS = ("epoch", "step")
_ONE = (str, os.PathLike, Checkpoint)

Position = dict[str, float]


@dataclass(eq=False)
class _Item:
    found: FoundCheckpoint
    options: Checkpoint
    name: str = ""

    @cached_property
    def inside(self) -> Position:
        """The epoch and step that the files record. A damaged checkpoint has none, and fails when it is loaded."""
        try:
            if self.found.layout is dcp.read:
                counters = dcp.counters(self.found.paths)
            else:
                probes = (found for found in map(probe, self.found.paths[:3]) if found.role is not Role.DAMAGED)
                counters = next((dict(found.counters) for found in probes if found.counters), {})
        except CheckpointError:
            return {}
        shallowest_last = sorted(counters.items(), key=lambda counter: -len(counter[0]))
        return {kind: value for key, value in shallowest_last if (kind := counter_kind(key))}


def find_series(spec: Any) -> list[tuple[str, Checkpoint]]:
    """The checkpoints at a path, a glob, a run folder, a `Checkpoint` or a list of those, each with a short name.

    They are ordered by the epoch or step in their names or else in their files. Where there is none, a list keeps its
    order. A dict gives the names and the order itself. No weights are read, and a damaged checkpoint is listed like
    the others.
    """
    given = spec.path if isinstance(spec, Checkpoint) else spec
    if isinstance(given, Mapping) and given and all(isinstance(one, _ONE) for one in given.values()):
        return [_named(name, one, spec if isinstance(spec, Checkpoint) else None) for name, one in given.items()]
    search = Search()
    items: list[_Item] = []
    for options in _each(spec, Checkpoint("")):
        found = sorted(search.find(options.path), key=lambda one: natural_order(one.label))  # type: ignore[arg-type]
        items += [_Item(one, options) for one in found]
    if not items:
        raise CheckpointError("The list of checkpoints is empty. Give at least one path.")
    items = _without_repeats(items)
    _name(items)
    ordered = _in_training_order(items, is_list=isinstance(given, list | tuple))
    return [(item.name, dataclasses.replace(item.options, path=item.found.handle.absolute())) for item in ordered]


def _named(name: Any, spec: Any, options: Checkpoint | None) -> tuple[str, Checkpoint]:
    if not isinstance(name, str) or not name.strip():
        raise CheckpointError(f'A dict of checkpoints has names as its keys, such as "before", not {name!r}.')
    found = find_series(spec if options is None else dataclasses.replace(options, path=spec))
    if len(found) > 1:
        raise CheckpointError(
            f"{name!r} names {len(found)} checkpoints, from {found[0][0]} to {found[-1][0]}. Give the path of one."
        )
    return name, found[0][1]


def _each(spec: Any, options: Checkpoint) -> list[Checkpoint]:
    if isinstance(spec, Checkpoint):
        return _each(spec.path, spec)
    if isinstance(spec, list | tuple | Set | Iterator):
        return [one for member in spec for one in _each(member, options)]
    return [dataclasses.replace(options, path=spec)]


def _without_repeats(items: list[_Item]) -> list[_Item]:
    """One file may be listed twice on purpose, with another `key` or `rename`."""
    choices = [(item.options.key, item.options.rename or None) for item in items]
    alike: dict[int, dict[FoundCheckpoint, _Item]] = {}
    for item, choice in zip(items, choices, strict=True):
        alike.setdefault(choices.index(choice), {}).setdefault(item.found, item)  # A mapping has no hash.
    kept = {group[found] for group in alike.values() for found in unique(group)}
    return [item for item in items if item in kept]


def _name(items: list[_Item]) -> None:
    """Keep the parts of the paths that tell the checkpoints apart."""
    paths = [Path(os.path.abspath(item.found.label)).parts for item in items]  # noqa: PTH100  Links keep their names.
    if len(set(paths)) == 1:
        # A lone checkpoint-500/model.safetensors is better known by its folder.
        last = paths[0][-2:]
        paths = [last[:1] if position(last[0]) and not position(last[-1]) else last[-1:]] * len(paths)
    for end in (0, -1):
        while min(map(len, paths)) > 1 and len({path[end] for path in paths}) == 1:
            paths = [path[1:] if end == 0 else path[:-1] for path in paths]
    full = ["/".join(path) for path in paths]
    short = [_SUFFIX.sub("", name) or name for name in full]
    names = short if len(set(short)) == len(set(full)) else full
    repeats, seen = Counter(names), Counter[str]()
    for item, name in zip(items, names, strict=True):
        if repeats[name] > 1 and item.options.key:
            name = f"{name} ({item.options.key})"
        seen[name] += 1
        item.name = name if seen[name] == 1 else f"{name} ({seen[name]})"


def _in_training_order(items: list[_Item], *, is_list: bool) -> list[_Item]:
    if len(items) == 1:
        return items
    places = _places(items)
    known = [place for place in places.values() if place]
    if not known and is_list:
        return items
    kinds = [kind for kind in _KINDS if all(kind in place for place in known)]
    kinds = kinds or [max(_KINDS, key=lambda kind: sum(kind in place for place in known))]

    def order(item: _Item) -> tuple[object, ...]:
        place, is_last = places[item], bool(LAST.search(item.name))
        if place and all(kind in place for kind in kinds):
            return (1, [place[kind] for kind in kinds], is_last, place.get("step", 0))
        return (0 if FIRST.search(item.name) else 3 if is_last else 2,)

    # In a list, a checkpoint that nothing places stays where the user put it.
    fixed = {item for item in items if is_list and order(item) == (2,)}
    movable = iter(sorted((item for item in items if item not in fixed), key=order))
    return [item if item in fixed else next(movable) for item in items]


def _places(items: list[_Item]) -> dict[_Item, Position]:
    """Names are quick to read, so files are opened only for the checkpoints whose names say nothing."""
    places = {item: position(item.name) for item in items}
    if not any(places.values()):
        places |= _numbered(items)
    named = [item for item in items if places[item]]
    shared = [kind for kind in _KINDS if all(kind in places[item] for item in named)]
    if len(named) == len(items) and shared:
        return places
    # Names may count from one where the files count from zero.
    shift: Position = {}
    if sample := next((item for item in named[:3] if item.inside), None):
        shift = {kind: n - sample.inside[kind] for kind, n in places[sample].items() if kind in sample.inside}
    for item in items:
        if not places[item] or not shared:
            places[item] = {kind: n + shift.get(kind, 0) for kind, n in item.inside.items()} | places[item]
    return places


def _numbered(items: list[_Item]) -> dict[_Item, Position]:
    """Positions from names like model_10 or checkpoint-500, unless the files contradict them."""
    usual = Counter(template(item.name) for item in items if numbers(item.name)).most_common(1)
    family = [item for item in items if usual and template(item.name) == usual[0][0]]
    columns = zip(*(numbers(without_decimals(item.name)) for item in family), strict=True)
    varying = [column for column in columns if len(set(column)) > 1]
    if not varying:
        return {}
    values = dict(zip(family, varying[0], strict=True))
    if len(varying) > 1:  # A date and a time, say: their order is all that they give.
        ordered = sorted(family, key=lambda item: numbers(without_decimals(item.name)))
        values = {item: rank for rank, item in enumerate(ordered)}
    low, high = min(family, key=values.__getitem__), max(family, key=values.__getitem__)
    recorded = [kind for kind in _KINDS if kind in low.inside and kind in high.inside]
    agreeing = [kind for kind in recorded if high.inside[kind] - low.inside[kind] == values[high] - values[low]]
    if recorded and not agreeing and all(item.inside for item in family):
        return {}
    kind = (agreeing or ["step"])[0]
    return {item: {kind: value} for item, value in values.items()}
