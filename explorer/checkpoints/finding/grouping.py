"""Sort a folder's per-rank files into saves. Contents give the ranks; names tell one save from the next."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from explorer.base.training_order import NUMBER, numbers, position
from explorer.checkpoints.filenames import RANK, template
from explorer.checkpoints.finding.roles import Role, probe

Group = list[Path]

_WORD = re.compile(r"[^\W_]+")


def split(paths: Iterable[Path], by: Callable[[Path], Hashable]) -> list[Group]:
    groups: dict[Hashable, Group] = defaultdict(list)
    for path in paths:
        groups[by(path)].append(path)
    return list(groups.values())


def group_ranks(container: Path, paths: Sequence[Path], damaged: Sequence[Path]) -> list[Group]:
    """A damaged file joins the save that its name points to, so that loading that save names it."""

    def name(path: Path) -> str:
        return str(path.relative_to(container))

    templates = {template(name(path)) for path in paths}
    members = [*paths, *(path for path in damaged if template(name(path)) in templates)]
    groups: list[Group] = []
    unnumbered: Group = []
    for family in split(members, lambda path: template(name(path))):
        if (found := _by_number(family, name)) is not None:
            groups += found
        else:
            unnumbered += _readable(family)
    for alike in split(unnumbered, lambda path: (probe(path).signature, _progress(path))):
        groups += _by_word(alike, name)
    return groups


def _readable(paths: Iterable[Path]) -> Group:
    return [path for path in paths if probe(path).role is not Role.DAMAGED]


def _progress(path: Path) -> tuple[object, ...]:
    return (*probe(path).counters, *position(path.name).items())


def _distinct(paths: Group) -> bool:
    ranks = [probe(path).rank for path in _readable(paths)]
    return len(set(ranks)) == len(ranks)


def _complete(paths: Group) -> bool:
    return len(paths) >= max(probe(path).world for path in paths)


def _by_number(family: Group, name: Callable[[Path], str]) -> list[Group] | None:
    """Group files whose names differ only in numbers, or give None if no number there is a rank."""
    sample = next((found for found in map(probe, family) if found.role is not Role.DAMAGED), None)
    if sample is None:
        return [family]
    labelled = split(family, lambda path: RANK.sub("", name(path))) if RANK.search(name(family[0])) else None
    if labelled and (sample.rank is None or all(len(group) == sample.world for group in labelled)):
        return labelled  # The usual case, settled by opening one file.

    def without(field: int) -> list[Group]:
        return split(family, lambda path: tuple(n for at, n in enumerate(numbers(name(path))) if at != field))

    fields = range(len(NUMBER.findall(name(family[0]))))[::-1]
    readable = _readable(family)
    if sample.rank is not None:
        for field in fields:
            if all(numbers(name(path))[field] == probe(path).rank for path in readable):
                return _rejoin(without(field))
        if len(family) > 1 and _distinct(family) and len({_progress(path) for path in readable}) == 1:
            return [family]
    for field in fields:
        groups = without(field)
        one_moment = all(len({tuple(position(name(path)).items()) for path in group}) == 1 for group in groups)
        if len(groups) < len(family) and one_moment and (sample.rank is None or all(map(_distinct, groups))):
            return groups
    return labelled


def _rejoin(groups: list[Group]) -> list[Group]:
    """Rejoin a save whose ranks each put their own loss or clock in the name, if they agree on the epoch or step."""
    rejoined = [group for group in groups if _complete(group) or not _progress(group[0])]
    partial = [group for group in groups if group not in rejoined]
    for leaders in split((group[0] for group in partial), _progress):
        parts = [group for group in partial if group[0] in leaders]
        joined = [path for group in parts for path in group]
        rejoined += [joined] if _distinct(joined) else parts
    return rejoined


def _by_word(paths: Group, name: Callable[[Path], str]) -> list[Group]:
    """Group files of one model at one step, whose names follow no numbering."""
    if probe(paths[0]).rank is None or _distinct(paths):
        return [paths]
    if len({probe(path).rank for path in paths}) == 1:
        return [[path] for path in paths]
    words = {path: _WORD.findall(name(path)) for path in paths}
    for at in range(min(map(len, words.values()))):
        groups = split(paths, {path: own[at] for path, own in words.items()}.get)
        if all(_distinct(group) and _complete(group) for group in groups):
            return groups
    return [paths]  # Loading will say which two files hold the same rank.
