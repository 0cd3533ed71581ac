"""Whole tensors spread over several files, as Hugging Face saves them, with or without the index."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from explorer.base.errors import CheckpointError
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.files import File, damaged, inside, parsing
from explorer.checkpoints.formats.envelope import Key
from explorer.checkpoints.layouts.single import parse, restore_aliases
from explorer.checkpoints.tensors import LazyTensor

PART = re.compile(r"(?P<stem>.*?)(?P<number>[0-9]+)-of-(?P<count>[0-9]+)(?P<suffix>\..*)")


def _load(index: Path) -> tuple[dict[str, Path], dict[str, Any]]:
    File.at(index)
    with parsing(index):
        content = json.loads(index.read_bytes())
        paths = {name: inside(index, name) for name in set(content["weight_map"].values())}
        containers = {tensor: paths[name] for tensor, name in content["weight_map"].items()}
        return containers, dict(content.get("metadata") or {})


def listed_files(index: Path) -> list[Path]:
    return sorted(set(_load(index)[0].values()))


def read(paths: Sequence[Path]) -> Contents:
    """`paths` begins with the index."""
    index = paths[0]
    containers, metadata = _load(index)
    files = {}
    for path in sorted(set(containers.values())):
        with parsing(index):
            if not path.exists():
                raise CheckpointError(f"{index} lists {path.name}, which is missing. Copy or download it again.")
        files[path] = parse(path)
    if not files:
        raise damaged(index, "it lists no tensors")
    tensors: dict[Key, LazyTensor] = {}
    for name, path in containers.items():
        if (name,) not in files[path].envelope.tensors:
            raise CheckpointError(f"{index} says that {name} is in {path.name}, and it is not. Use one save's files.")
        tensors[(name,)] = files[path].envelope.tensors[(name,)]
    for file in files.values():
        metadata |= file.metadata
    restore_aliases(tensors, metadata)
    return Contents(f"{next(iter(files.values())).format} files with an index", (index, *files), tensors)


def read_parts(paths: Sequence[Path]) -> Contents:
    """Files named like model-00001-of-00004, whose index is lost."""
    parts = [match for path in paths if (match := PART.fullmatch(path.name))]
    present, count = {int(part["number"]) for part in parts}, int(parts[0]["count"])
    if len(present) < count:
        number = next(n for n in range(min(*present, 1), count + 1) if n not in present)
        name = "{stem}{0:0{1}}-of-{count}{suffix}".format(number, len(parts[0]["number"]), **parts[0].groupdict())
        raise CheckpointError(f"{paths[0].parent / name} is missing, one of {count} parts. Copy or download it again.")
    files = [parse(path) for path in paths]
    tensors: dict[Key, LazyTensor] = {}
    for file in files:
        if repeated := [key for key in file.envelope.tensors if key in tensors]:
            raise CheckpointError(
                f"{file.path} and another part both hold {'.'.join(repeated[0])}, and neither says how they join. "
                "Use the files of one save."
            )
        tensors |= file.envelope.tensors
    for file in files:
        restore_aliases(tensors, file.metadata)
    return Contents(f"numbered {files[0].format} files", tuple(paths), tensors)
