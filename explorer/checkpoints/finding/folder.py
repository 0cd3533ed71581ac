"""The checkpoints that lie directly in one folder."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from explorer.base.errors import CheckpointError
from explorer.base.training_order import natural_order, position
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.filenames import RANK
from explorer.checkpoints.files import File, Reader, Window, parsing
from explorer.checkpoints.finding.grouping import group_ranks, split
from explorer.checkpoints.finding.roles import NOT_WEIGHTS, Role, Roles, probe
from explorer.checkpoints.layouts import dcp, deepspeed, fairscale, index_file, rank_files, single, sliced

# A run folder may hold thousands of these, and opening each would be slow.
_NEVER = re.compile(
    r"\.(png|jpe?g|gif|webp|svg|pdf|mp4|wav|txt|log|csv|tsv|md|html|jsonl?|ya?ml|toml|py|pyc|ipynb|sh|np[yz]"
    r"|parquet|onnx|ot|gz|zip|lock|tmp|part|partial|incomplete)$|^\.|^events\.out",
    re.IGNORECASE,
)
_USUAL_INDEX = re.compile(r"\.(safetensors|bin)\.index\.json$")
_DEEPSPEED = re.compile(r"(model|optim)_states")
_LAYOUTS = {
    Role.RANK: rank_files.read,
    Role.FAIRSCALE: fairscale.read,
    Role.SHARD_LIST: fairscale.read_list,
    Role.DEEPSPEED_MODEL: deepspeed.read,
    Role.SLICES: sliced.read,
}


@dataclass(frozen=True)
class FoundCheckpoint:
    """One checkpoint, unopened. Giving `handle` as a path finds it again; `label` is what to call it."""

    paths: tuple[Path, ...]
    layout: Callable[[Sequence[Path]], Contents]
    handle: Path
    label: Path
    loose: bool = False
    forms: tuple["FoundCheckpoint", ...] = ()
    """The ways in which a folder holds one step, such as safetensors beside FSDP's shards. This one is the first."""

    def read(self) -> Contents:
        return self.layout(self.paths)


def lone_file(path: Path, role: Role = Role.WHOLE, *, loose: bool = False) -> FoundCheckpoint:
    """One file as a checkpoint, read by the layout that its role calls for."""
    return FoundCheckpoint((path,), _LAYOUTS.get(role, single.read), path, path, loose)


def children(folder: Path) -> list[Path]:
    with parsing(folder):
        return sorted(folder.iterdir(), key=lambda path: natural_order(path.name))


def is_rank_folder(path: Path) -> bool:
    """Some runs give each rank a folder of its own."""
    return bool(RANK.fullmatch(path.name)) and path.is_dir()


def is_index(path: Path) -> bool:
    """torch's writer of Hugging Face files calls its JSON index .metadata."""
    if _USUAL_INDEX.search(path.name):
        return True
    if not (path.name == ".metadata" or path.match("*index*.json")) or not path.is_file():
        return False
    with Reader() as reader:
        head = Window(reader, File.at(path)).read(2**16)
    return head.lstrip().startswith(b"{") and b'"weight_map"' in head


def distributed(folder: Path, paths: Sequence[Path]) -> FoundCheckpoint | None:
    """The folder itself, if torch.distributed.checkpoint wrote it."""
    own = [path for path in paths if path.suffix == ".distcp" or dcp.METADATA.fullmatch(path.name)]
    own = [path for path in own if not path.is_dir()]
    if not own or any(map(is_index, own)):
        return None
    return FoundCheckpoint(tuple(own), dcp.read, folder, folder)


def scan(folder: Path, paths: Sequence[Path], roles: Roles) -> list[FoundCheckpoint]:
    """`paths` are the folder's children."""
    found = [_indexed(path) for path in paths if is_index(path)]
    candidates = [*paths, *(path for inner in paths if is_rank_folder(inner) for path in children(inner))]
    claimed = {path for checkpoint in found for path in checkpoint.paths}
    files: dict[Role, list[Path]] = defaultdict(list)
    for path in candidates:
        if path not in claimed and not _NEVER.search(path.name) and not path.is_dir():
            files[roles.of(path)].append(path)

    def take(checkpoints: list[FoundCheckpoint]) -> None:
        found.extend(checkpoints)
        taken = {path for checkpoint in checkpoints for path in checkpoint.paths}
        for paths in files.values():
            paths[:] = [path for path in paths if path not in taken]

    take([_shard_list(path) for path in files[Role.SHARD_LIST]])
    take(_deepspeed(folder, files))
    take(_slices(folder, files))
    for role in (Role.RANK, Role.FAIRSCALE):
        groups = group_ranks(folder, files[role], files[Role.DAMAGED])
        take([_of_ranks(folder, group, role) for group in groups])
    take(_parts(folder, files))
    found += [lone_file(path) for path in files[Role.WHOLE] + files[Role.SLICES]]
    found += [lone_file(path) for path in files[Role.DAMAGED] if not NOT_WEIGHTS.search(path.name)]
    return found + [lone_file(path, loose=True) for path in files[Role.LOOSE]]


def _indexed(index: Path) -> FoundCheckpoint:
    try:
        listed = index_file.listed_files(index)
    except CheckpointError:  # Loading will raise it again.
        stem = index.name.partition(".")[0]
        listed = [path for path in children(index.parent) if path.name.startswith(f"{stem}-0")]
    stem = index.name.removesuffix(".index.json")
    label = index.parent if stem == ".metadata" else index.with_name(stem)
    return FoundCheckpoint((index, *listed), index_file.read, index, label)


def _shard_list(path: Path) -> FoundCheckpoint:
    try:
        shards = fairscale.listed_shards(single.parse(path))
    except CheckpointError:  # Loading will raise it again.
        shards = []
    return FoundCheckpoint((path, *shards), fairscale.read_list, path, path)


def _deepspeed(folder: Path, files: dict[Role, list[Path]]) -> list[FoundCheckpoint]:
    models, optimizers = files[Role.DEEPSPEED_MODEL], files[Role.DEEPSPEED_OPTIMIZER]
    damaged = [path for path in files[Role.DAMAGED] if _DEEPSPEED.search(path.name)]
    if not optimizers and not damaged and not all(_DEEPSPEED.search(path.name) for path in models):
        return [lone_file(path, Role.DEEPSPEED_MODEL) for path in models]
    paths = (*models, *optimizers, *damaged)
    return [FoundCheckpoint(paths, deepspeed.read, paths[0], folder)] if paths else []


def _slices(folder: Path, files: dict[Role, list[Path]]) -> list[FoundCheckpoint]:
    damaged = [path for path in files[Role.DAMAGED] if files[Role.SLICES] and path.suffix == ".safetensors"]
    groups = split(files[Role.SLICES] + damaged, lambda path: tuple(position(path.name).items()))
    return [
        FoundCheckpoint(tuple(group), sliced.read, group[0], folder if len(groups) == 1 else group[0])
        for group in groups
        if any(sliced.FILE_NAME.match(path.name) or probe(path).offset for path in group)
    ]


def _of_ranks(folder: Path, group: list[Path], role: Role) -> FoundCheckpoint:
    paths = sorted(group, key=natural_order)
    label = paths[0]
    if len(paths) > 1 and RANK.search(str(label.relative_to(folder))):
        name = re.sub(rf"[-_.]?{RANK.pattern}", "", label.name, flags=re.IGNORECASE).lstrip("-_")
        label = folder / name if name[:1] not in ("", ".") else folder
    return FoundCheckpoint(tuple(paths), _LAYOUTS[role], paths[0], label)


def _parts(folder: Path, files: dict[Role, list[Path]]) -> list[FoundCheckpoint]:
    def whole_name(path: Path) -> str:
        return index_file.PART.sub(lambda part: part["stem"].rstrip("-_.") + part["suffix"], path.name)

    unclaimed = (path for role in (Role.WHOLE, Role.LOOSE, Role.SLICES, Role.DAMAGED) for path in files[role])
    # "epoch-3-of-10.pt" is a whole checkpoint.
    parts = [path for path in unclaimed if (part := index_file.PART.fullmatch(path.name)) and not _counts(part)]
    groups = split(sorted(parts), lambda path: (whole_name(path), path.name.rpartition("-of-")[2]))
    return [
        FoundCheckpoint(tuple(group), index_file.read_parts, group[0], folder / whole_name(group[0]))
        for group in groups
    ]


def _counts(part: re.Match[str]) -> bool:
    return position(part["stem"] + part["number"]) != position(part["stem"]) or "fold" in part["stem"][-6:]
