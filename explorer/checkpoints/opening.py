"""From a path to the named tensors that the user's options select."""

from dataclasses import dataclass
from pathlib import Path

from explorer.base.errors import CheckpointError
from explorer.base.wording import some
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.entries import Entry, Parts, entries_of, select
from explorer.checkpoints.files import File, check_claim, damaged, parsing
from explorer.checkpoints.finding.search import find_one
from explorer.checkpoints.layouts import single
from explorer.checkpoints.options import Checkpoint
from explorer.checkpoints.values import InMemory, Sharded, Unreadable

_MAX_NAME_PARTS = 100  # Matching tries every prefix of every name.


@dataclass(frozen=True)
class OpenedCheckpoint:
    """`entries` are those under `key=`, and `root` is that key in full."""

    path: Path
    contents: Contents
    root: Parts | None
    entries: list[Entry]


def open_checkpoint(checkpoint: Checkpoint) -> OpenedCheckpoint:
    found = find_one(checkpoint.path)
    path = found.label if found.label.exists() else found.handle
    with parsing(path):
        contents = found.read()
    if checkpoint.allow_pickle and found.layout is single.read and _needs_pickle(contents):
        contents = single.unpickle(found.handle)
    values = contents.tensors.values()
    if any(isinstance(value, Sharded) for value in values):
        raise CheckpointError(f"{path} holds one rank's shards, in a layout that does not join them. Give one save.")
    claimed = sum(value.nbytes for value in set(values) if not isinstance(value, InMemory))
    check_claim(path, claimed, sum(File.at(file).size for file in set(contents.files)))
    if any(sum(part.count(".") + 1 for part in key) > _MAX_NAME_PARTS for key in contents.tensors):
        raise damaged(path, f"it claims a name of more than {_MAX_NAME_PARTS} parts")
    entries = entries_of(contents.tensors)
    if not entries:
        only = f", only {some(contents.skipped)}" if contents.skipped else ""
        raise CheckpointError(f"{path} holds no model weights{only}. Give the file or folder that has the model's.")
    if not entries[0].parts and not isinstance(entries[0].tensor, Unreadable):
        raise CheckpointError(f"{path} holds a lone tensor, not a state dict. Give a model's checkpoint.")
    if checkpoint.key is None:
        return OpenedCheckpoint(path, contents, None, entries)
    return OpenedCheckpoint(path, contents, *select(entries, checkpoint.key, str(path)))


def _needs_pickle(contents: Contents) -> bool:
    values = contents.tensors.values()
    if not values:
        return "safetensors" not in contents.layout
    return any(isinstance(value, Unreadable) and value.needs_pickle for value in values)
