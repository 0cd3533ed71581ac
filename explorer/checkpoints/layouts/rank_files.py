"""A file for each rank, of ShardedTensors or DTensors. Each says which rank it is and where its shards belong."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from explorer.base.errors import CheckpointError
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.files import parsing
from explorer.checkpoints.formats.envelope import Key
from explorer.checkpoints.layouts import agreement
from explorer.checkpoints.layouts.single import ParsedFile, parse
from explorer.checkpoints.tensors import LazyTensor, Piece, Shape, tile
from explorer.checkpoints.values import Sharded


def shards_of(file: ParsedFile) -> dict[Key, Sharded]:
    return {key: tensor for key, tensor in file.envelope.tensors.items() if isinstance(tensor, Sharded)}


def rank_of(file: ParsedFile) -> tuple[int, frozenset[int] | range]:
    """The file's rank, and all the ranks that it knows to have saved."""
    shards = shards_of(file).values()
    if not shards:
        raise CheckpointError(
            f"{file.path} is named like the ranks' files beside it, but holds no shards. Use the files of one save."
        )
    widest = max(shards, key=lambda shard: len(shard.ranks))
    return widest.rank, widest.ranks


def read(paths: Sequence[Path]) -> Contents:
    files = sorted(map(parse, paths), key=lambda file: rank_of(file)[0])
    _check_ranks(files)
    agreement.check_same_save(files)
    holders: dict[Key, list[tuple[Path, Sharded]]] = defaultdict(list)
    for file in files:
        for key, shard in shards_of(file).items():
            holders[key].append((file.path, shard))
    tensors, notes = agreement.whole_copies(files, set(holders))
    with parsing(paths[0]):
        tensors |= {key: _join(".".join(key), shards) for key, shards in holders.items()}
    first = files[0].envelope
    kinds = " and ".join(sorted({f"{shards[0][1].kind}s" for shards in holders.values()}))
    ordered = {key: tensors[key] for key in first.tensors} | tensors
    layout = f"a file for each rank ({kinds})"
    return Contents(layout, tuple(paths), ordered, len(files), tuple(first.skipped), first.counters, notes)


def _check_ranks(files: Sequence[ParsedFile]) -> None:
    owners: dict[int, Path] = {}
    worlds: dict[int, Path] = {}
    for file in files:
        rank, ranks = rank_of(file)
        if rank in owners:
            raise agreement.different_saves(owners[rank], file.path, f"both hold rank {rank}, so their shards overlap")
        owners[rank] = file.path
        if isinstance(ranks, range):
            worlds.setdefault(len(ranks), file.path)
    if len(worlds) > 1:
        (one, first), (other, second) = list(worlds.items())[:2]
        raise agreement.different_saves(first, second, f"one was saved by {one} ranks and the other by {other}")
    world = max(worlds, default=0)
    only_replicas = all(shard.whole for shard in shards_of(files[0]).values())
    if (missing := set(range(world)) - set(owners)) and not (only_replicas and len(files) == 1):
        raise agreement.missing_ranks([file.path for file in files], world, missing)


def _join(name: str, shards: Sequence[tuple[Path, Sharded]]) -> LazyTensor:
    first_path, first = shards[0]
    pieces: list[Piece] = []
    seen: dict[tuple[Shape, Shape], tuple[Path, LazyTensor]] = {}
    for path, shard in shards:
        if (shard.shape, shard.dtype) != (first.shape, first.dtype):
            evidence = f"{name} is {first.shape} {first.dtype} in one and {shard.shape} {shard.dtype} in the other"
            raise agreement.different_saves(first_path, path, evidence)
        for corner, piece in shard.pieces:
            owner, copy = seen.setdefault((corner, piece.shape), (path, piece))
            if owner == path or not shard.replicated:
                pieces.append((corner, piece))
            elif "running_" not in name.rpartition(".")[2] and not agreement.same_values(copy, piece):
                raise agreement.different_saves(owner, path, f"their replicas of {name} differ")
    return tile(f"{name} in {first_path} and the other ranks' files", first.shape, first.dtype, pieces)
