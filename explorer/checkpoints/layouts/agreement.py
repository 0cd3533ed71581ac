"""Checks that every layout with a file for each rank shares: all ranks are there, and from one save."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from explorer.base.errors import CheckpointError
from explorer.base.wording import counted, some
from explorer.checkpoints.files import Reader
from explorer.checkpoints.formats.envelope import BATCH_COUNT, Key
from explorer.checkpoints.layouts.single import ParsedFile
from explorer.checkpoints.tensors import LazyTensor, Stored, raw_bytes
from explorer.checkpoints.values import Sharded


def missing_ranks(paths: Sequence[Path], world: int, missing: Iterable[int]) -> CheckpointError:
    absent = sorted(missing)
    whose = f"rank {absent[0]}'s file is" if len(absent) == 1 else f"the files of ranks {some(absent, 8)} are"
    return CheckpointError(
        f"The checkpoint in {paths[0].parent} was saved by {counted(world, 'rank')}, but {whose} missing. "
        f"Found: {some(path.name for path in paths)}. Copy the rest from the nodes that ran them."
    )


def different_saves(first: Path, second: Path, evidence: str) -> CheckpointError:
    return CheckpointError(
        f"{first} and {second} come from different runs or steps: {evidence}. Use the files of one save."
    )


def same_values(first: LazyTensor, second: LazyTensor) -> bool:
    """Compare two copies, by the checksums in their archives where those cover just these tensors."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if _checksum(first) is not None and _checksum(first) == _checksum(second):
        return True
    with Reader() as reader:
        left, right = (raw_bytes(copy.read(reader)) for copy in (first, second))
    return torch.equal(*(torch.frombuffer(data, dtype=torch.uint8) for data in (left, right))) if len(left) else True


def _checksum(tensor: LazyTensor) -> int | None:
    whole = isinstance(tensor, Stored) and tensor.contiguous and tensor.nbytes == tensor.storage.nbytes
    return tensor.storage.crc if whole and isinstance(tensor, Stored) else None


def check_same_save(files: Sequence[ParsedFile]) -> None:
    """Ranks train in step, so they agree on the epoch, the step and how many batches each BatchNorm has seen."""
    first = files[0]
    for other in files[1:]:
        for key, value in first.envelope.counters.items():
            if (theirs := other.envelope.counters.get(key, value)) != value:
                raise different_saves(first.path, other.path, f"{key[-1]} is {value} in one and {theirs} in the other")
        for key, tensor in first.envelope.tensors.items():
            copy = other.envelope.tensors.get(key)
            counts = key and key[-1].endswith(BATCH_COUNT) and tensor.numel == 1
            if counts and isinstance(tensor, Stored) and isinstance(copy, Stored) and not same_values(tensor, copy):
                raise different_saves(first.path, other.path, f"they differ in {key[-1]}")


def whole_copies(files: Sequence[ParsedFile], shards: set[Key]) -> tuple[dict[Key, LazyTensor], tuple[str, ...]]:
    """The tensors that are not among `shards`, each from the first rank that has it, and a note if copies differ."""
    tensors: dict[Key, LazyTensor] = {}
    differing: dict[str, None] = {}
    for file in files:
        for key, tensor in file.envelope.tensors.items():
            if key not in shards and not isinstance(tensor, Sharded):
                checksums = _checksum(tensors.setdefault(key, tensor)), _checksum(tensor)
                if None not in checksums and checksums[0] != checksums[1] and key and "running_" in key[-1]:
                    differing[key[-1]] = None
    note = f"The ranks' running statistics differ ({some(differing, 2)}). Those of the first rank are used."
    return tensors, (note,) if differing else ()
