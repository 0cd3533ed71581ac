"""One file from `torch.save` or safetensors."""

import pickle
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from explorer.base.errors import CheckpointError
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.files import File, Reader, Window, damaged
from explorer.checkpoints.formats.envelope import Envelope, Key, open_envelope, open_live_envelope
from explorer.checkpoints.formats.safetensors_file import is_safetensors, read_header
from explorer.checkpoints.formats.torch_file import is_torch_file, read_torch_file
from explorer.checkpoints.tensors import LazyTensor
from explorer.checkpoints.values import Unreadable

_PLAIN_PICKLE = "a plain pickle, not a file from torch.save"


@dataclass(frozen=True, eq=False)
class ParsedFile:
    """`root` is a torch file's inert pickle. Only a safetensors file has `metadata`."""

    path: Path
    format: str
    root: Any
    envelope: Envelope
    metadata: dict[str, str] = field(default_factory=dict)


def parse(path: Path) -> ParsedFile:
    with Reader() as reader:
        window = Window(reader, File.at(path))
        head = window.read(32)
        if is_safetensors(head):
            stored, metadata = read_header(window)
            envelope = Envelope({(name,): tensor for name, tensor in stored.items()})
            return ParsedFile(path, "safetensors", None, envelope, metadata)
        if is_torch_file(head):
            source = read_torch_file(window)
            return ParsedFile(path, "torch.save", source.root, open_envelope(source))
    if _is_plain_pickle(head):
        return ParsedFile(path, "pickle", None, Envelope({(): Unreadable(path, "", _PLAIN_PICKLE)}))
    if not head:
        raise damaged(path, "it is empty")
    if head.startswith(b"version https://git-lfs"):
        raise CheckpointError(f"{path} is a Git LFS pointer, not the checkpoint. Fetch that with `git lfs pull`.")
    raise CheckpointError(
        f"{path} is damaged, or is no checkpoint: it does not begin as files from torch.save or safetensors do. "
        "Check the path, and unpack the file if it is compressed."
    )


def _is_plain_pickle(head: bytes) -> bool:
    return len(head) == 32 and head[0] == pickle.PROTO[0] and 2 <= head[1] <= pickle.HIGHEST_PROTOCOL


def restore_aliases(tensors: dict[Key, LazyTensor], metadata: Mapping[str, Any]) -> None:
    """safetensors keeps one name of a tied weight, and its writers list the others as {dropped: kept}."""
    for dropped, kept in metadata.items():
        if isinstance(kept, str) and (kept,) in tensors and dropped != "format":
            tensors.setdefault((dropped,), tensors[(kept,)])


def contents_of(parsed: ParsedFile, layout: str = "") -> Contents:
    envelope = parsed.envelope
    tensors = dict(envelope.tensors)
    restore_aliases(tensors, parsed.metadata)
    return Contents(
        layout or f"single file ({parsed.format})",
        (parsed.path,),
        tensors,
        skipped=tuple(envelope.skipped),
        counters=envelope.counters,
        module_metadata=envelope.module_metadata,
    )


def read(paths: Sequence[Path]) -> Contents:
    return contents_of(parse(paths[0]))


def unpickle(path: Path) -> Contents:
    """Load the file as torch would, running its code."""
    file = File.at(path)
    try:
        with warnings.catch_warnings(), path.open("rb") as stream:
            warnings.simplefilter("ignore")  # torch warns as it hands a TorchScript archive on to torch.jit.load.
            from_torch = is_torch_file(stream.read(32))
            stream.seek(0)
            root = torch.load(stream, map_location="cpu", weights_only=False) if from_torch else pickle.load(stream)
    except Exception as error:
        file.check_unchanged()
        raise CheckpointError(
            f"Unpickling {path} failed with {error!r}. The classes in it must be importable as when it was saved."
        ) from error
    file.check_unchanged()
    return contents_of(ParsedFile(path, "unpickled", root, open_live_envelope(path, root)))
