"""Plain data with arrays in it, as the bytes that `unpack` in static/packing.js reads.

The layout is the JSON's length (uint32), the JSON, then the arrays, little-endian, each at a multiple of 8 bytes.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_TYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64")


def pack(data: Any, *, for_gzip: bool = False) -> bytes:
    """Arrays arrive as flat typed arrays, bytes as Uint8Array, and NaN or infinity outside an array as null.

    `for_gzip` stores each array's first bytes together, then its second bytes, and so on, which compresses better.
    """
    body = bytearray()

    def plain(value: Any) -> Any:
        if isinstance(value, bytes | memoryview):
            value = np.frombuffer(value, np.uint8)
        if isinstance(value, np.ndarray):
            if value.dtype.name not in _TYPES:
                raise TypeError(f"a browser has no array of {value.dtype}; use one of {', '.join(_TYPES)}")
            body.extend(bytes(-len(body) % 8))
            split = for_gzip and value.itemsize > 1
            place = [value.dtype.name, len(body), value.size, split]
            stored = value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes()
            body.extend(np.frombuffer(stored, np.uint8).reshape(-1, value.itemsize).T.tobytes() if split else stored)
            return {"\0array": place}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [item if type(item) is str else plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    head = json.dumps(plain(data), separators=(",", ":")).encode()
    head += b" " * (-(len(head) + 4) % 8)
    return b"".join([len(head).to_bytes(4, "little"), head, body])
