"""fairscale's `local_state_dict()` beside its `local_metadata_dict()`, a file for each rank, as VISSL also saves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from explorer.base.errors import CheckpointError
from explorer.base.wording import some
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.filenames import by_rank
from explorer.checkpoints.files import File, damaged, inside, parsing
from explorer.checkpoints.formats.envelope import Key
from explorer.checkpoints.formats.pickles import MAX_NAME
from explorer.checkpoints.layouts import agreement
from explorer.checkpoints.layouts.single import ParsedFile, parse
from explorer.checkpoints.tensors import LazyTensor, Shape, concatenate, natural, naturals, unflatten


@dataclass(frozen=True)
class _Flat:
    """One sharded vector: the parameters in it, and how much of this rank's shard is padding."""

    name: str
    shapes: dict[str, Shape]
    padding: int
    per_rank: bool


def is_shard_list(root: Any) -> bool:
    return isinstance(root, dict) and root.get("type") == "shard_list"


def listed_shards(file: ParsedFile) -> list[Path]:
    """The files that a VISSL shard list names, in the order of their ranks."""
    with parsing(file.path):
        return [inside(file.path, name) for name in file.root["shards"]]


def read_list(paths: Sequence[Path]) -> Contents:
    shards = listed_shards(parse(paths[0]))
    if not shards or len(set(shards)) < len(shards):
        raise damaged(paths[0], "it lists no shards, or one twice")
    for rank, path in enumerate(shards):
        if not path.exists():
            raise CheckpointError(
                f"{paths[0]} lists {len(shards)} shards, but rank {rank}'s file ({path.name}) is missing. "
                "Copy it from the node that ran that rank."
            )
    return _read(dict(enumerate(shards)))


def read(paths: Sequence[Path]) -> Contents:
    return _read(by_rank(paths))


def _read(paths: dict[int, Path]) -> Contents:
    files = [parse(path) for path in paths.values()]
    agreement.check_same_save(files)
    first = files[0].envelope
    joined: dict[Key, LazyTensor] = {}
    shards: set[Key] = set()
    notes: list[str] = []
    for where, description in first.descriptions.items():
        flats = [_flats(file, where) for file in files]
        for file, theirs in zip(files, flats, strict=True):
            if [(flat.name, flat.shapes) for flat in theirs] != [(flat.name, flat.shapes) for flat in flats[0]]:
                raise agreement.different_saves(files[0].path, file.path, "they describe different parameters")
        with parsing(files[0].path):
            for holder in _holders(files[0], where, flats[0]):
                for copies in zip(*flats, strict=True):
                    shards.add((*holder, copies[0].name))
                    joined |= _split(holder, copies, files, list(paths))
                for kept, dropped in _ties(description):
                    if (*holder, kept) in joined:
                        joined[(*holder, dropped)] = joined[(*holder, kept)]
        if experts := [flat.name for flat in flats[0] if flat.per_rank]:
            notes.append(f"Each rank has its own {some(experts)}. Those of the first rank are used.")
    buffers, differing = agreement.whole_copies(files, shards)
    layout = "a file for each rank (fairscale)"
    found = tuple(paths.values())
    return Contents(
        layout, found, buffers | joined, len(files), tuple(first.skipped), first.counters, (*notes, *differing)
    )


def _within(unit: dict[str, Any], name: Any) -> str:
    if not all(isinstance(part, str) and len(part) < MAX_NAME for part in (name, unit["fsdp_path"])):
        raise ValueError("a parameter has no proper name")
    return f"{unit['fsdp_path']}.{name}" if unit["fsdp_path"] else name


def _flats(file: ParsedFile, where: Key) -> list[_Flat]:
    if where not in file.envelope.descriptions:
        raise CheckpointError(f"{file.path} lacks the other ranks' description of its shards. Use one save's files.")
    flats: list[_Flat] = []
    budget = max(File.at(file.path).size // len(file.envelope.descriptions), 1000)
    with parsing(file.path):
        for unit in file.envelope.descriptions[where]["param_metadata"]:
            for name, flat in unit["params"].items():
                members = zip(flat["names"], flat["shapes"], strict=True)
                shapes = {_within(unit, member): naturals(shape) for member, shape in members}
                per_rank = bool(unit.get("no_broadcast_optim_state"))
                flats.append(_Flat(_within(unit, name), shapes, natural(flat["padding"]), per_rank))
                budget -= 1 + len(flat["names"])
                if budget < 0:
                    raise ValueError("it describes more parameters than it could hold")
    return flats


def _ties(description: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for unit in {id(unit): unit for unit in description["param_metadata"]}.values():
        for kept, dropped in unit.get("shared_param_info", ()):
            yield _within(unit, kept), _within(unit, dropped)


def _holders(file: ParsedFile, where: Key, flats: Sequence[_Flat]) -> list[Key]:
    """The dicts that the description at `where` is about: VISSL's meta/trunk describes model/trunk."""
    tensors = file.envelope.tensors
    holders = [
        holder
        for holder in dict.fromkeys(key[:-1] for key in tensors)
        if all((*holder, flat.name) in tensors for flat in flats)
    ]
    if not holders:
        raise damaged(file.path, f"it describes shards that it does not hold, such as {flats[0].name}")

    def kinship(holder: Key) -> int:
        return len(set(enumerate(holder)) & set(enumerate(where))) + (holder[-1:] == where[-1:])

    closest = max(map(kinship, holders))
    return [holder for holder in holders if kinship(holder) == closest]


def _split(holder: Key, flats: Sequence[_Flat], files: Sequence[ParsedFile], ranks: list[int]) -> dict[Key, LazyTensor]:
    name, shapes = flats[0].name, flats[0].shapes
    total = sum(math.prod(shape) for shape in shapes.values())
    if flats[0].per_rank:
        flats, files = flats[:1], files[:1]
    shards = [file.envelope.tensors.get((*holder, name)) for file in files]
    parts = []
    for file, flat, shard in zip(files, flats, shards, strict=True):
        if shard is None or shards[0] is None or (shard.shape, shard.dtype) != (shards[0].shape, shards[0].dtype):
            raise agreement.different_saves(files[0].path, file.path, f"their shards of {name} differ in size or dtype")
        parts.append(shard.run(0, shard.numel - flat.padding))
    share = parts[0].numel + flats[0].padding
    if [part.numel for part in parts] != [max(0, min(share, total - at * share)) for at in range(len(parts))] or (
        share != -(-total // len(parts))
    ):
        raise _incomplete([file.path for file in files], ranks, name, total, share)
    vector, start, tensors = concatenate(parts, parts[0].dtype), 0, {}
    for member, shape in shapes.items():
        tensors[(*holder, member)] = unflatten(vector, start, shape)
        start += math.prod(shape)
    return tensors


def _incomplete(paths: list[Path], ranks: list[int], name: str, total: int, share: int) -> CheckpointError:
    world = -(-total // share) if share else 0
    if len(paths) < world < 2**20:
        world = max(world, min(ranks[-1] + 1, 2 * world))
        return agreement.missing_ranks(paths, world, set(range(world)) - set(ranks))
    return CheckpointError(
        f"The shards of {name} in {some(paths, 3)} do not add up to its {total:,} values. "
        "A rank's file is missing, repeated, misnumbered or from another run."
    )
