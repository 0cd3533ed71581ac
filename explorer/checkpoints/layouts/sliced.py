"""safetensors files from a distributed save: each holds slices under the full names, and their offsets."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from explorer.base.errors import CheckpointError
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.files import parsing
from explorer.checkpoints.formats.envelope import Key
from explorer.checkpoints.layouts import agreement
from explorer.checkpoints.layouts.single import parse
from explorer.checkpoints.tensors import LazyTensor, Piece, Shape, naturals, tile

OFFSETS = "DCP_SHARDING_INFO"
FILE_NAME = re.compile(r"shard-([0-9]+)-model-[0-9]+-of-[0-9]+")


def read(paths: Sequence[Path]) -> Contents:
    ranks = {int(match[1]) - 1 for path in paths if (match := FILE_NAME.match(path.name))}
    if ranks and (missing := set(range(min(max(ranks), 2**20))) - ranks):
        raise agreement.missing_ranks(paths, max(ranks) + 1, missing)
    slices: dict[Key, dict[tuple[Shape, Shape], tuple[Path, LazyTensor]]] = defaultdict(dict)
    for file in map(parse, paths):
        with parsing(file.path):
            offsets = json.loads(file.metadata[OFFSETS])
            for key, piece in file.envelope.tensors.items():
                corner = naturals(offsets[key[0]]["saved_offsets"])
                owner, copy = slices[key].setdefault((corner, piece.shape), (file.path, piece))
                if owner != file.path and piece.numel:  # The writer saves each replica once.
                    same = agreement.same_values(copy, piece)
                    fault = f"both hold the same slice of {key[0]}" + (", so they overlap" if same else "")
                    raise agreement.different_saves(owner, file.path, fault)
    folder = paths[0].parent
    pieces = {key: [(corner, piece) for (corner, _), (_, piece) in own.items()] for key, own in slices.items()}
    with parsing(folder):
        tensors = {key: _join(f"{key[0]} in {folder}", own) for key, own in pieces.items()}
    _check_statistics(folder, tensors)

    # No file gives the world size or a whole shape. Only a short last slice proves that no rank follows.
    proven = any(len({piece.shape for _, piece in own}) > 1 for own in pieces.values())
    note = (
        "These files do not say how many ranks saved them. Without the model's shapes, a lost last rank can't be told."
    )
    caveat = ""
    if ranks == {0}:
        caveat = (
            f"{folder} has only the first rank's slices, and they do not say whether other ranks' files are missing"
        )
    notes = () if proven or not (ranks or len(paths) > 1) else (note,)
    world = len(ranks) or (len(paths) if any(len(own) > 1 for own in pieces.values()) else 1)
    return Contents(
        "safetensors slices from a distributed save", tuple(paths), tensors, world, notes=notes, caveat=caveat
    )


def _join(what: str, pieces: list[Piece]) -> LazyTensor:
    filled = [piece for piece in pieces if piece[1].numel] or pieces[:1]
    ends = ([start + length for start, length in zip(corner, piece.shape, strict=True)] for corner, piece in filled)
    shape = tuple(max(column) for column in zip(*ends, strict=True))
    return tile(what, shape, filled[0][1].dtype, filled)


def _check_statistics(folder: Path, tensors: dict[Key, LazyTensor]) -> None:
    """A normalisation's weight is sharded and its running mean is not, so a lost rank shows in their lengths."""
    for (name,), mean in tensors.items():
        weight = tensors.get((name.removesuffix("running_mean") + "weight",)) if name.endswith("running_mean") else None
        if weight is not None and len(weight.shape) == len(mean.shape) == 1 and weight.numel < mean.numel:
            raise CheckpointError(
                f"A rank's file is missing from {folder}: {name} has {mean.numel} values, but the slices of its "
                f"weight add up to {weight.numel}. Copy it from the node that ran the last rank."
            )
