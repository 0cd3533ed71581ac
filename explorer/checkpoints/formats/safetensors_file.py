"""The safetensors format: the length of a JSON header, the header, then the data.

The library maps whole files and writes from memory. Merging a model larger than RAM needs byte ranges and a stream.
"""

import json
import math
from collections.abc import Mapping

import torch

from explorer.base.errors import CheckpointError
from explorer.base.wording import dtype_name
from explorer.checkpoints.files import Window, damaged, parsing
from explorer.checkpoints.tensors import LazyTensor, Storage, Stored, naturals, row_major

_TORCH_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_DTYPES = {code: getattr(torch, name) for code, name in _TORCH_NAMES.items() if hasattr(torch, name)}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_MAX_HEADER = 100_000_000  # The format's own limit.


def is_safetensors(head: bytes) -> bool:
    """Judge by a file's first 32 bytes."""
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= _MAX_HEADER


def read_header(window: Window) -> tuple[dict[str, Stored], dict[str, str]]:
    """The tensors and the metadata."""
    path = window.file.path
    with parsing(path):
        length = int.from_bytes(window.peek_at(0, 8), "little")
        if 8 + length > window.length:
            raise damaged(path, f"it is truncated: its header claims {length:,} bytes, and it has {window.length:,}")
        entries = json.loads(window.read(length))
        metadata = {key: text for key, text in (entries.pop("__metadata__", 0) or {}).items() if isinstance(text, str)}
        tensors, end = {}, 0
        for name, entry in sorted(entries.items(), key=lambda item: naturals(item[1]["data_offsets"])):
            (start, stop), shape = naturals(entry["data_offsets"]), naturals(entry["shape"])
            if entry["dtype"] not in _DTYPES:
                raise CheckpointError(
                    f"{name} in {path} has the dtype {entry['dtype']!s:.20}, which cannot be read. "
                    "Use a checkpoint in a standard dtype."
                )
            dtype = _DTYPES[entry["dtype"]]
            if stop - start != math.prod(shape) * dtype.itemsize:
                raise damaged(path, f"it claims that {name} has the shape {shape}, in {stop - start:,} bytes")
            if start != end:
                raise damaged(path, f"{name} {'overlaps' if start < end else 'leaves a gap after'} the data before it")
            storage = Storage(window.file, 8 + length + start, stop - start)
            tensors[name], end = Stored(shape, dtype, storage, 0, row_major(shape)), stop
        return {name: tensors[name] for name in entries}, metadata


def write_header(tensors: Mapping[str, LazyTensor]) -> tuple[bytes, list[str]]:
    """The start of a file, and the order in which the tensors' bytes must follow: widest first keeps all aligned."""
    order = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in order:
        tensor = tensors[name]
        if tensor.dtype not in _CODES:
            raise CheckpointError(f"safetensors cannot hold {name}, a {dtype_name(tensor.dtype)}. Write a .pt file.")
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": _CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, order
