"""Where in the whole tensor a pickled ShardedTensor's or DTensor's local data belongs."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from explorer.checkpoints.formats.pickles import InertObject
from explorer.checkpoints.tensors import Piece, Shape, Stored, natural, naturals
from explorer.checkpoints.values import Sharded

Local = Callable[[Any], Stored]
Runs = list[tuple[int, int]]
"""The indices along one dimension that a rank holds, as (start, length), in the order it holds them."""

_MAX_RANKS = 2**20
_MAX_PIECES = 2**10


class Unsupported(Exception):
    """A sound tensor that cannot be gathered by placing its shards. The message follows the tensor's class."""


def sharded_tensor(shape: Shape, dtype: torch.dtype, state: Any, local: Local) -> Sharded:
    shards, _, group = state[:3]
    if len(shards) > _MAX_PIECES:
        raise ValueError("a rank claims too many shards of one tensor")
    pieces = []
    for shard in shards:
        tensor, place = local(shard.fields["tensor"]), shard.fields["metadata"].fields
        if tensor.shape != naturals(place["shard_sizes"]):
            raise ValueError("a shard's size differs from its description")
        pieces.append((naturals(place["shard_offsets"]), tensor))
    rank, world = natural(group.fields["global_rank"]), _world(group.fields["global_world_size"])
    # Under hybrid sharding each group holds a whole copy, and often only one group saves.
    hybrid = natural(group.fields["local_world_size"]) < world
    ranks = frozenset({rank}) if hybrid else range(world)
    return Sharded(shape, dtype, "ShardedTensor", tuple(pieces), rank, ranks, replicated=hybrid)


def dtensor(shape: Shape, dtype: torch.dtype, state: dict[str, Any], local: Local) -> Sharded:
    spec = state["_spec"].fields
    mesh, tensor = spec["mesh"].fields, local(state["_local_tensor"])
    sizes = _mesh_shape(mesh, local)
    if mesh["_coordinate_on_dim"] is None:
        raise Unsupported("saved by a rank outside its mesh")
    coordinate = naturals(mesh["_coordinate_on_dim"])
    if not len(sizes) == len(coordinate) == len(spec["placements"]) or any(map(int.__ge__, coordinate, sizes)):
        raise ValueError("a DTensor's placements do not match its mesh")

    held: list[Runs] = [[(0, length)] for length in shape]
    for mesh_axis in _sharding_order(spec):
        placement = spec["placements"][mesh_axis]
        if placement.name in ("Shard", "_StridedShard"):
            axis = placement.fields["dim"]
            stride = placement.fields["split_factor"] if placement.name == "_StridedShard" else 1
            if not 0 < natural(stride) * len(held[axis]) <= _MAX_PIECES:
                raise ValueError("a DTensor's split factor is out of range")
            blocks = [_chunk(held[axis], stride, block) for block in range(stride)]
            shares = (_chunk(block, sizes[mesh_axis], coordinate[mesh_axis]) for block in blocks)
            held[axis] = [run for share in shares for run in share] or [(0, 0)]
        elif placement.name != "Replicate":
            raise Unsupported(f"with the placement {placement.name}, whose ranks' values were never reduced")

    expected = tuple(sum(length for _, length in runs) for runs in held)
    if (tensor.shape != expected and (tensor.numel or math.prod(expected))) or math.prod(map(len, held)) > _MAX_PIECES:
        raise ValueError(f"a DTensor's shard has the shape {tensor.shape}, where its placements give {expected}")
    rank, ranks = _ranks(mesh, sizes, coordinate)
    pieces = tuple(_pieces(tensor, held)) if tensor.numel else ()
    return Sharded(shape, dtype, "DTensor", pieces, rank, ranks, replicated=True)


def _world(size: Any) -> int:
    if not 0 < natural(size) <= _MAX_RANKS:
        raise ValueError(f"it claims {size:,} ranks")
    return int(size)


def _mesh_shape(mesh: dict[str, Any], local: Local) -> Shape:
    if "_layout" not in mesh:
        return local(mesh["mesh"] if "mesh" in mesh else mesh["_mesh"]).shape
    layout = mesh["_layout"].fields
    axes = [axis.fields["shape"] for axis in layout["axes"][:64]] if "axes" in layout else layout["shape"]
    axes = axes if isinstance(axes, list | tuple) else [axes]
    return tuple(math.prod(naturals(axis if isinstance(axis, list | tuple) else [axis])) for axis in axes[:64])


def _ranks(mesh: dict[str, Any], sizes: Shape, coordinate: Shape) -> tuple[int, frozenset[int] | range]:
    """This rank's number, and those of all the ranks that are known to have taken part."""
    place = sum(index * math.prod(sizes[axis + 1 :]) for axis, index in enumerate(coordinate))
    count = _world(math.prod(sizes))
    members = mesh.get("_flatten_mesh_list") or mesh.get("_flatten_rank_map") or range(count)
    rank = natural(mesh["_rank"] if "_rank" in mesh else members[place] if len(members) == count else place)
    # A mesh that is a slice of a larger one does not always list its own ranks. Gaps show when shards are joined.
    starts_at_zero = natural(members[0]) == 0 and natural(members[-1]) == len(members) - 1
    return rank, range(count) if starts_at_zero and len(members) == count else frozenset({rank})


def _sharding_order(spec: dict[str, Any]) -> list[int]:
    """Mesh dimensions split a tensor from left to right, unless the spec gives another order."""
    axes = list(range(len(spec["placements"])))
    if any(placement.name == "_StridedShard" for placement in spec["placements"]):
        return axes
    entries: list[InertObject] = (spec.get("shard_order") or [])[:64]
    listed = [axis for entry in entries for axis in naturals(entry.args[1])]
    return list(dict.fromkeys(listed + axes))


def _chunk(runs: Runs, count: int, index: int) -> Runs:
    """What `torch.chunk` gives to `index` of `count`: equal shares rounded up, so the last may be short or empty."""
    share = -(-sum(length for _, length in runs) // count)
    taken, position = [], 0
    for start, length in runs:
        low, high = max(position, index * share), min(position + length, (index + 1) * share)
        if low < high:
            taken.append((start + low - position, high - low))
        position += length
    return taken


def _pieces(tensor: Stored, held: list[Runs]) -> Iterator[Piece]:
    by_axis = [list(zip(runs, itertools.accumulate([0] + [n for _, n in runs]), strict=False)) for runs in held]
    for block in itertools.product(*by_axis):
        piece = tensor
        for axis, ((_, length), local_start) in enumerate(block):
            if length != piece.shape[axis]:
                piece = piece.narrow(axis, local_start, length)
        yield tuple(start for (start, _), _ in block), piece
