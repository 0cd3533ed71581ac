"""Line a checkpoint's names up with a model's: drop one prefix from all of the first, and add one of the second."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from explorer.base.errors import CheckpointError
from explorer.checkpoints.entries import Entry, Parts, ambiguous, common_prefix, parts_of, without_wrappers
from explorer.checkpoints.renaming import Rename, Renamed, readings
from explorer.checkpoints.targets import Target
from explorer.modules.wrappers import WRAPPERS

WRAPPERS_AND_DDP = WRAPPERS | {"module"}

_MIN_SHARE_OF_MODEL = 0.05
"""Smaller submodules are not tried as the place for a whole checkpoint, which keeps the search linear."""


@dataclass(frozen=True, eq=False)
class Match:
    """`pairs` maps the model's names to entries. `unmatched` are in the same state dict, with no place in the model.

    `root` is the prefix dropped from the checkpoint's names, and `added` the one put in its place.
    """

    pairs: dict[str, Entry]
    unmatched: dict[Entry, Parts]
    root: Parts
    added: Parts
    renamed: frozenset[Entry]


def best_match(
    entries: Sequence[Entry], targets: Sequence[Target], rename: Rename | None, chosen: Parts | None, where: str
) -> tuple[Match | None, list[Match]]:
    """The alignment that fills most of the model, if any does, and those that fill it nearly as well.

    `chosen` is the root that the user named with `key=`.
    """
    owners = {name: target for target in targets for name in target.names}
    ways = list(readings(entries, rename)) if rename else []
    ways = ways or [((), {entry: (entry.parts, False) for entry in entries})]
    matches = [match for root, names in ways for match in _alignments(root, names, list(owners), where)]

    def score(match: Match) -> tuple[int, int, bool]:
        fitting = {owners[name] for name, entry in match.pairs.items() if not owners[name].mismatch(entry.tensor)}
        return len({owners[name] for name in match.pairs}), len(fitting), bool(match.renamed)

    scores = {match: score(match) for match in matches}
    if not scores:
        return None, []
    top = max(scores.values())
    tied = _distinct([match for match in matches if scores[match] == top], owners)
    tied = [match for match in tied if match.root == chosen] or tied
    # The same tensors fit in two places only by accident if one place needs no new prefix.
    plain = {entry for match in tied if not match.added for entry in match.pairs.values()}
    tied = [match for match in tied if not match.added or plain.isdisjoint(match.pairs.values())]
    roots = list(dict.fromkeys(match.root for match in tied))
    if len(roots) > 1 and top[1]:
        raise ambiguous(where, roots)
    if len(tied) > 1 and top[1]:
        places = [".".join(match.added) for match in tied]
        raise CheckpointError(
            f"The weights in {where} fit {len(tied)} parts of the model: {', '.join(places[:5])}. "
            f"Load them into that submodule, or say which with rename=, as in rename={{'': '{places[0]}.'}}."
        )
    used = {entry.tensor for entry in tied[0].pairs.values()}
    near = [match for match in matches if 2 * scores[match][1] > top[1]]
    return tied[0], [match for match in near if used.isdisjoint(entry.tensor for entry in match.pairs.values())]


def _distinct(matches: list[Match], owners: dict[str, Target]) -> list[Match]:
    """Alignments that put the same bytes in the same places are one."""
    first: dict[object, Match] = {}
    for match in matches:
        first.setdefault(frozenset((owners[name], entry.tensor) for name, entry in match.pairs.items()), match)
    return list(first.values())


def unwrapped(name: Parts, wrappers: frozenset[str] = WRAPPERS_AND_DDP) -> Parts:
    return without_wrappers(name[:-1], wrappers) + name[-1:]


def _harmless_wrappers(*sides: Iterable[Parts]) -> frozenset[str]:
    """The most wrapper parts that can be dropped from every name with no two names becoming one."""
    distinct = [set(side) for side in sides]
    for wrappers in (WRAPPERS_AND_DDP, WRAPPERS):
        if all(len({unwrapped(name, wrappers) for name in side}) == len(side) for side in distinct):
            return wrappers
    return frozenset()


def _prefix_counts(names: Iterable[Parts]) -> Counter[Parts]:
    return Counter(name[:length] for name in names for length in range(len(name)))


def _alignments(base: Parts, names: Renamed, model_names: list[str], where: str) -> Iterator[Match]:
    """`names` begin below `base`."""
    is_renamed = bool(base) or any(changed for _, changed in names.values())
    wrappers = _harmless_wrappers((name for name, _ in names.values()), map(parts_of, model_names))
    model = {unwrapped(parts_of(name), wrappers): name for name in model_names}
    saved: dict[Parts, Entry] = {}
    for entry, (name, changed) in names.items():
        other = saved.setdefault(unwrapped(name, wrappers), entry)
        if other is not entry and other.tensor != entry.tensor and (changed or names[other][1]):
            raise CheckpointError(
                f"rename= gives both {other.name} and {entry.name} in {where} the name {'.'.join(name)}. "
                "Map one of them elsewhere, or to None to drop it."
            )
    in_model, in_saved = _prefix_counts(model), _prefix_counts(saved)

    for (dropped, added), pairs in _votes(saved, model, in_model).items():
        first, entry = next(iter(pairs.items()))
        container = () if is_renamed else without_wrappers(entry.container, wrappers)
        if not _is_credible(dropped, added, container, list(pairs), in_saved, in_model):
            continue
        containers = {entry.container for entry in pairs.values()}
        renamed = frozenset(entry for entry in pairs.values() if names[entry][1])
        all_renamed = len(renamed) == len(pairs)  # Then rename= has picked the model out from among the rest.
        unmatched = {
            other: (*added, *name[len(dropped) :])
            for name, other in saved.items()
            if name[: len(dropped)] == dropped
            and name not in pairs
            and other.container in containers
            and (names[other][1] or not all_renamed)
        }
        root = base if is_renamed else _root(entry, len(first) - len(dropped), wrappers)
        root = max(root, common_prefix(containers), key=len)
        matched = {model[(*added, *name[len(dropped) :])]: entry for name, entry in pairs.items()}
        yield Match(matched, unmatched, root, added, renamed)


def _is_credible(
    dropped: Parts,
    added: Parts,
    container: Parts,
    matched: list[Parts],
    in_saved: Counter[Parts],
    in_model: Counter[Parts],
) -> bool:
    """Names such as conv1.weight agree by chance, so more evidence is needed the more an alignment assumes."""
    is_envelope = len(dropped) <= len(container)
    share_of_saved = 1.0 if is_envelope else in_saved[dropped] / in_saved[container]
    mostly_matched = 2 * len(matched) > max(in_saved[dropped], in_model[added])
    if not added:
        return share_of_saved > 0.5 or mostly_matched
    if is_envelope:
        return mostly_matched
    # One attribute stands for another only around (nearly) the whole of a network, and never around a single layer.
    around_all = share_of_saved > 0.9 or (share_of_saved > 0.5 and in_model[added] > 0.9 * in_model[()])
    return mostly_matched and around_all and any(len(name) > len(dropped) + 1 for name in matched)


def _votes(
    saved: dict[Parts, Entry], model: dict[Parts, str], in_model: Counter[Parts]
) -> dict[tuple[Parts, Parts], dict[Parts, Entry]]:
    """For each (prefix to drop, prefix to add), the saved names that then are names of the model."""
    prefixes: dict[Parts, list[Parts]] = defaultdict(list)
    for name in model:
        for length in range(len(name)):
            if in_model[name[:length]] >= _MIN_SHARE_OF_MODEL * len(model):
                prefixes[name[length:]].append(name[:length])
    deepest = max(map(len, model), default=0)
    votes: dict[tuple[Parts, Parts], dict[Parts, Entry]] = defaultdict(dict)
    for name, entry in saved.items():
        for length in range(max(0, len(name) - deepest), len(name)):
            for added in prefixes.get(name[length:], ()):
                if not (length and added and added[-1] == name[length - 1]):  # Else shorter prefixes do the same.
                    votes[name[:length], added][name] = entry
    return votes


def _root(entry: Entry, kept: int, wrappers: frozenset[str]) -> Parts:
    """The entry's name, as saved, before its last `kept` parts that are not wrappers'."""
    end = len(entry.parts) - 1
    for _ in range(kept - 1):
        end -= 1
        while entry.parts[end] in wrappers:
            end -= 1
    return entry.parts[:end]
