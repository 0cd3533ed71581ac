"""A folder from `torch.distributed.checkpoint`: `.metadata` says where in the .distcp files each chunk lies."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from explorer.base.errors import CheckpointError
from explorer.base.wording import counted
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.files import File, Reader, Window, damaged, inside, parsing
from explorer.checkpoints.formats import pickles
from explorer.checkpoints.formats.envelope import EXTRA_STATE, TRAINING_STATE, Key, counter_kind, plain_value
from explorer.checkpoints.formats.rebuild import dtype_of, rebuild
from explorer.checkpoints.formats.torch_file import read_torch_file
from explorer.checkpoints.layouts import single
from explorer.checkpoints.tensors import LazyTensor, Piece, Shape, Storage, Stored, natural, naturals, tile
from explorer.checkpoints.values import ExtraState

METADATA = re.compile(r"(__\d+)?\.metadata")
"""A save without collectives leaves one for each rank."""

_DATA_FILE = re.compile(r"__(\d{1,7})_\d+\.distcp")
_MAX_COUNTER_BYTES = 2**12


@dataclass(frozen=True)
class _Chunk(LazyTensor):
    """A `torch.save` blob inside a data file. It is opened only if its tensor is wanted."""

    name: str
    blob: Storage

    @cached_property
    def _stored(self) -> Stored:
        path = self.blob.file.path
        with Reader() as reader, parsing(path):
            source = read_torch_file(Window(reader, self.blob.file, self.blob.start, self.blob.nbytes))
            tensor = rebuild(source.root, source)
        if not isinstance(tensor, Stored) or (tensor.shape, tensor.dtype) != (self.shape, self.dtype):
            raise damaged(path, f"its shard of {self.name} is not what .metadata describes, as if from another save")
        return tensor

    def verify(self, reader: Reader) -> None:
        self._stored.verify(reader)

    def fill(self, out: torch.Tensor, reader: Reader) -> None:
        self._stored.fill(out, reader)

    def run(self, start: int, count: int) -> LazyTensor:
        return self._stored.run(start, count)


def read(paths: Sequence[Path]) -> Contents:
    folder = paths[0].parent
    listings = [path for path in paths if METADATA.fullmatch(path.name)]
    if not listings:
        raise CheckpointError(
            f"{folder} has .distcp files but no .metadata, which is written last. "
            "The save did not finish, or the hidden file was left out of a copy."
        )
    index = _Index()
    for listing in [path for path in listings if path.name == ".metadata"] or listings:
        with parsing(listing):
            index.add(listing)
    with parsing(listings[0]):
        return index.contents(folder, listings)


def holds_weights(listing: Path) -> bool:
    """False for a folder of optimizer state, such as accelerate writes beside the model's."""
    with parsing(listing):
        keys = _keys(_load(listing))
        return len(_training_state(keys)) < len(keys)


def counters(paths: Sequence[Path]) -> dict[Key, float]:
    """The epoch and step, from Lightning's file beside the shards if there is one, which is quicker."""
    return _lightning_counters(paths[0].parent / "meta.pt") or read(paths).counters


def _load(listing: Path) -> dict[str, Any]:
    File.at(listing)
    metadata = pickles.load(io.BytesIO(listing.read_bytes()))
    if not isinstance(metadata, pickles.InertObject) or "state_dict_metadata" not in metadata.fields:
        raise damaged(listing, "it does not describe a distributed checkpoint")
    return metadata.fields


def _keys(metadata: dict[str, Any]) -> dict[str, Key]:
    """The planner records the nesting that each dotted name was flattened from."""
    nesting = metadata.get("planner_data")
    keys = {}
    for name in metadata["state_dict_metadata"]:
        parts = nesting.get(name, ())[:64] if isinstance(nesting, dict) else ()
        key = tuple(str(part) for part in parts if isinstance(part, str | int))
        if not key or sum(map(len, key)) > len(name) or ".".join(key) != name:
            first, _, rest = name.partition(".")
            key = (first, rest) if rest and TRAINING_STATE.fullmatch(first) else (name,)
        keys[name] = key
    return keys


def _training_state(keys: dict[str, Key]) -> dict[str, str]:
    """For each name that belongs to an optimizer or the like, the name of that."""
    optimizers = {key[: key.index("param_groups")] for key in keys.values() if "param_groups" in key}
    owners = {}
    for name, key in keys.items():
        for depth in range(len(key) - 1):
            if TRAINING_STATE.fullmatch(key[depth]):
                owners[name] = ".".join(key[: depth + 1])
                break
            if key[:depth] in optimizers and key[depth] in ("state", "param_groups"):
                owners[name] = ".".join(key[:depth]) or "optimizer"
                break
    return owners


class _Index:
    """Everything that the metadata says, checked against the sizes of the files."""

    def __init__(self) -> None:
        self._files: dict[str, File] = {}
        self._ranks = 1
        self._keys: dict[str, Key] = {}
        self._skipped: dict[str, str] = {}
        self._types: dict[str, tuple[Shape, torch.dtype]] = {}
        self._pieces: dict[str, list[Piece]] = defaultdict(list)
        self._objects: dict[str, Storage] = {}

    def add(self, listing: Path) -> None:
        metadata = _load(listing)
        keys = _keys(metadata)
        self._keys |= keys
        self._skipped |= _training_state(keys)
        blobs = self._locate(listing, metadata["storage_data"])
        seen = {(name, corner) for name, pieces in self._pieces.items() for corner, _ in pieces}
        budget = listing.stat().st_size
        for name, entry in metadata["state_dict_metadata"].items():
            if name in self._skipped:
                continue
            if entry.name == "BytesStorageMetadata":
                if (name, None) in blobs:
                    self._objects.setdefault(name, blobs[name, None])
                continue
            properties = entry.fields["properties"]
            dtype = dtype_of(properties.fields["dtype"] if properties.fields else properties.state[0])
            self._types[name] = naturals(entry.fields["size"]), dtype
            budget -= len(entry.fields["chunks"])
            if budget < 0:
                raise damaged(listing, "it refers to the same shards over and over")
            for described in entry.fields["chunks"]:
                corner, shape = naturals(described.fields["offsets"]), naturals(described.fields["sizes"])
                if 0 in shape or (name, corner) in seen:  # Without collectives, each rank saves its replicas.
                    continue
                if (name, corner) not in blobs:
                    raise damaged(listing, f"it does not say where the shard of {name} at {corner} is")
                chunk = _Chunk(shape, dtype, name, blobs[name, corner])
                if chunk.nbytes > chunk.blob.nbytes:
                    raise damaged(listing, f"it claims a shard of {name} of {shape} in {chunk.blob.nbytes:,} bytes")
                self._pieces[name].append((corner, chunk))

    def _locate(self, listing: Path, places: dict[Any, Any]) -> dict[tuple[str, Shape | None], Storage]:
        names = {_file_name(listing, place) for place in places.values()}
        paths = {name: inside(listing, name) for name in sorted(names)}
        ranks = {name: int(match[1]) for name in names if (match := _DATA_FILE.fullmatch(name))}
        self._ranks = max(self._ranks, 1 + max(ranks.values(), default=len(names) - 1))
        for name, path in paths.items():
            if not path.exists():
                whose = f"rank {ranks[name]}'s file ({name})" if name in ranks else f"the file {name}"
                raise CheckpointError(
                    f"{listing.parent} was saved by {counted(self._ranks, 'rank')}, but {whose} is missing. "
                    "Copy it from the node that ran that rank."
                )
            self._files[name] = File.at(path)
        blobs = {}
        for index, place in places.items():
            name, corner, where = index.fields["fqn"], index.fields.get("offset"), place.fields
            if not isinstance(name, str):
                raise damaged(listing, "a shard has no name")
            blob = Storage(self._files[where["relative_path"]], natural(where["offset"]), natural(where["length"]))
            blobs[name, None if corner is None else naturals(corner)] = blob
        return blobs

    def contents(self, folder: Path, listings: list[Path]) -> Contents:
        values: dict[str, LazyTensor] = {
            name: tile(f"{name} in {folder}", shape, dtype, self._pieces[name])
            for name, (shape, dtype) in self._types.items()
        }
        tensors: dict[Key, LazyTensor] = {}
        extra: dict[Key, dict[Key, LazyTensor | Storage]] = defaultdict(dict)
        counters: dict[Key, float] = {}
        for name, key in self._keys.items():
            value = values.get(name) or self._objects.get(name)
            depth = next((at + 1 for at, part in enumerate(key) if part.rpartition(".")[2] == EXTRA_STATE), 0)
            if depth and value and (depth < len(key) or isinstance(value, Storage)):
                extra[key[:depth]][key[depth:]] = value
            elif isinstance(value, LazyTensor):
                tensors[key] = value
                if value.numel == 1 and counter_kind(key):
                    counters |= _counter(key, value)
            elif value and value.nbytes < _MAX_COUNTER_BYTES and counter_kind(key):
                counters |= _counter(key, value)
        tensors |= {key: ExtraState(partial(_nest, ".".join(key), parts)) for key, parts in extra.items()}
        files = (*listings, *(file.path for file in self._files.values()))
        skipped = tuple(dict.fromkeys(self._skipped.values()))
        counters |= _lightning_counters(folder / "meta.pt")
        return Contents("distributed checkpoint", files, tensors, self._ranks, skipped, counters)


def _file_name(listing: Path, place: pickles.InertObject) -> str:
    if place.fields.get("transform_descriptors"):
        raise CheckpointError(
            f"{listing.parent} was saved through a stream transform, such as compression, which is not supported. "
            "Convert it with torch.distributed.checkpoint.format_utils."
        )
    if not isinstance(name := place.fields["relative_path"], str):
        raise damaged(listing, "it lists a file without a proper name")
    return name


def _object(name: str, blob: Storage, reader: Reader) -> Any:
    source = read_torch_file(Window(reader, blob.file, blob.start, blob.nbytes))
    return plain_value(source.root, source, name, reader)


def _nest(name: str, parts: dict[Key, LazyTensor | Storage], reader: Reader) -> Any:
    """Undo the flattening of one module's extra state."""
    top: dict[str, Any] = {}
    for key, part in parts.items():
        holder, path = top, ("", *key)
        for step in path[:-1]:
            holder = holder.setdefault(step, {})
        holder[path[-1]] = part.read(reader) if isinstance(part, LazyTensor) else _object(name, part, reader)
    return top[""]


def _counter(key: Key, part: LazyTensor | Storage) -> dict[Key, float]:
    try:
        with Reader() as reader:
            value = part.read(reader).item() if isinstance(part, LazyTensor) else _object(key[-1], part, reader)
    except CheckpointError:  # The weights do not depend on it.
        return {}
    return {key: value} if isinstance(value, int | float) and 0 <= value < 2**60 else {}


def _lightning_counters(meta: Path) -> dict[Key, float]:
    try:
        return single.parse(meta).envelope.counters
    except CheckpointError:  # Only Lightning and Fabric write the file, and the weights do not depend on it.
        return {}
