"""What part a file plays, judged by what it holds."""

import enum
import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from explorer.base.errors import CheckpointError
from explorer.checkpoints.entries import looks_like_weights
from explorer.checkpoints.filenames import template
from explorer.checkpoints.files import File, Reader, Window, parsing
from explorer.checkpoints.formats.envelope import Key
from explorer.checkpoints.formats.safetensors_file import is_safetensors
from explorer.checkpoints.formats.torch_file import Archive, NotTorchArchive, is_torch_file
from explorer.checkpoints.layouts import deepspeed, fairscale, rank_files, sliced
from explorer.checkpoints.layouts.single import ParsedFile, parse

NOT_WEIGHTS = re.compile(r"(?<![a-z])(optim|optimizer|scheduler|rng|random_states|training_args)(?![a-z])")
"""Decides only about files too damaged to speak for themselves."""

_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".torch", ".pth.tar", ".pt.tar", "model.bin")
_MARKS = (b"ShardedTensor", b"DTensor", b"param_metadata", b"shard_list", b"dp_world_size", b"param_groups", b"weight")


class Role(enum.Enum):
    WHOLE = enum.auto()
    LOOSE = enum.auto()  # Tensors whose names are not like a state dict's.
    RANK = enum.auto()
    FAIRSCALE = enum.auto()
    SHARD_LIST = enum.auto()
    DEEPSPEED_MODEL = enum.auto()
    DEEPSPEED_OPTIMIZER = enum.auto()
    SLICES = enum.auto()
    DAMAGED = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True)
class Probe:
    """`signature` is equal for files that could be ranks of one save. `offset` marks slices that start past zero."""

    role: Role
    rank: int | None = None
    world: int = 0
    counters: tuple[tuple[Key, float], ...] = ()
    signature: int = 0
    offset: bool = False


def probe(path: Path) -> Probe:
    try:
        return _probe(File.at(path))
    except CheckpointError:
        return Probe(Role.DAMAGED)


@lru_cache(maxsize=4096)
def _probe(file: File) -> Probe:
    parsed = parse(file.path)
    role, counters = _role(parsed), tuple(parsed.envelope.counters.items())
    if role is Role.SLICES:
        with parsing(file.path):
            places = json.loads(parsed.metadata[sliced.OFFSETS]).values()
            return Probe(role, offset=any(any(place["saved_offsets"]) for place in places))
    if role is not Role.RANK:
        return Probe(role, counters=counters)
    rank, all_ranks = rank_files.rank_of(parsed)
    signature = hash(frozenset((key, shard.shape) for key, shard in rank_files.shards_of(parsed).items()))
    return Probe(role, rank, len(all_ranks), counters, signature)


def _role(file: ParsedFile) -> Role:
    if sliced.OFFSETS in file.metadata:
        return Role.SLICES
    if fairscale.is_shard_list(file.root):
        return Role.SHARD_LIST
    if deepspeed.is_model_states(file.root):
        return Role.DEEPSPEED_MODEL
    if deepspeed.is_optimizer_states(file.root):
        return Role.DEEPSPEED_OPTIMIZER
    if file.envelope.descriptions:
        return Role.FAIRSCALE
    if rank_files.shards_of(file):
        return Role.RANK
    tensors = file.envelope.tensors
    if any(looks_like_weights(key, tensor) for key, tensor in tensors.items()):
        return Role.WHOLE
    return Role.LOOSE if any(tensor.dtype.is_floating_point for tensor in tensors.values()) else Role.OTHER


class Roles:
    """Gives the roles of a run's many files while parsing only one of each kind."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[str, tuple[bool, ...]], Role] = {}

    def of(self, path: Path) -> Role:
        claims_to_be_one = path.name.endswith(_SUFFIXES)
        try:
            with Reader() as reader, parsing(path):
                window = Window(reader, File.at(path))
                head = window.read(32)
                if not is_torch_file(head) and not is_safetensors(head):
                    return Role.DAMAGED if claims_to_be_one else Role.OTHER
                if not head.startswith(b"PK"):
                    return probe(path).role
                claims_to_be_one = True
                pickled = Archive(window).read("data.pkl")
        except NotTorchArchive:
            return Role.DAMAGED if path.name.endswith(_SUFFIXES) else Role.OTHER
        except CheckpointError:
            return Role.DAMAGED if claims_to_be_one else Role.OTHER
        kind = template(path.name), tuple(mark in pickled for mark in _MARKS)
        if self._kinds.get(kind, Role.DAMAGED) is Role.DAMAGED:
            self._kinds[kind] = probe(path).role
        return self._kinds[kind]
