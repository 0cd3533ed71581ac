"""Write a checkpoint's weights as one file."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import torch
from torch import nn

from explorer.base.atomic import replacing
from explorer.base.errors import CheckpointError, StoreError
from explorer.base.progress import Progress, silent
from explorer.base.wording import counted, printable, size, some
from explorer.checkpoints.files import Reader
from explorer.checkpoints.formats.safetensors_file import write_header
from explorer.checkpoints.options import Checkpoint
from explorer.checkpoints.planning import open_for, plan_read
from explorer.checkpoints.tensors import LazyTensor, raw_bytes
from explorer.checkpoints.values import ExtraState

_STAGE = "merging"


def merge(
    checkpoint: Checkpoint,
    out: Path,
    *,
    model: nn.Module | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> str:
    """Write `out` whole or not at all, and return a summary. A .safetensors file is written a tensor at a time."""
    out = Path(os.path.expanduser(out))  # noqa: PTH111  Path.expanduser raises on an unknown user.
    if out.suffix not in (".safetensors", ".pt", ".pth"):
        raise StoreError(f"Cannot tell what format {out} should be. End its name in .safetensors or .pt.")
    _refuse_existing(out, overwrite)
    opened = open_for(model, checkpoint)
    if os.path.exists(out) and any(out.samefile(file) for file in opened.contents.files):  # noqa: PTH110
        raise StoreError(f"{out} is part of the checkpoint being merged. Choose another name for the output.")
    sources = plan_read(opened, model, checkpoint)
    write = _write_safetensors if out.suffix == ".safetensors" else _write_torch
    with replacing(out) as stream, Reader() as reader:
        write(sources, stream, reader, progress)
        _refuse_existing(out, overwrite)  # One may have appeared while this one was being written.
    progress(_STAGE, 1.0)
    contents = opened.contents
    lines = [
        f"Wrote {counted(len(sources), 'tensor')} ({size(out.stat().st_size)}) to {out}",
        f"from {opened.path}: {contents.layout}, {counted(contents.ranks, 'rank')}",
    ]
    written = set(sources.values())
    left = [entry.name for entry in opened.entries if entry.tensor not in written and model is None]
    if left or contents.skipped:
        lines.append(f"left out: {some([*left, *contents.skipped])}")
    return printable("\n  ".join([*lines, *contents.notes]))


def _refuse_existing(out: Path, overwrite: bool) -> None:
    if os.path.lexists(out) and not overwrite:
        raise StoreError(f"{out} already exists. Pass --overwrite to replace it, or choose another name.")


def _tracked(sources: list[LazyTensor], progress: Progress, share: float) -> Iterator[LazyTensor]:
    total, done = sum(source.nbytes for source in sources), 0
    for source in sources:
        yield source
        done += source.nbytes
        progress(_STAGE, share * done / max(total, 1))


def _write_safetensors(sources: Mapping[str, LazyTensor], stream: BinaryIO, reader: Reader, progress: Progress) -> None:
    """Tied weights are written under each name, so that a plain `load_state_dict` takes the result."""
    for name, source in sources.items():
        if isinstance(source, ExtraState):
            raise CheckpointError(f"safetensors cannot hold {name}, which is not a tensor. Write a .pt file.")
    header, order = write_header(sources)
    stream.write(header)
    # One buffer serves all tensors, which spares the system from zeroing fresh pages for each.
    largest = max((source.nbytes for source in sources.values()), default=0)
    buffer = torch.empty(largest, dtype=torch.uint8, device="cpu")
    for source in _tracked([sources[name] for name in order], progress, 0.95):
        source.verify(reader)
        if source.nbytes:
            source.fill(buffer[: source.nbytes].view(source.dtype).view(source.shape), reader)
            stream.write(raw_bytes(buffer[: source.nbytes]))


def _write_torch(sources: Mapping[str, LazyTensor], stream: BinaryIO, reader: Reader, progress: Progress) -> None:
    values = {source: source.read(reader) for source in _tracked(list(dict.fromkeys(sources.values())), progress, 0.5)}
    try:
        torch.save({name: values[source] for name, source in sources.items()}, stream)
    except RuntimeError as error:  # How torch reports a full disk.
        raise OSError(str(error.__context__ or error)) from error
