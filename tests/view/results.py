"""Read what a view has sent, as its browser would."""

import json

import numpy as np
from ipywidgets.widgets.widget import _instances


def unpack(packed):
    packed = bytes(packed)
    body = 4 + int.from_bytes(packed[:4], "little")

    def array(entry):
        if "\0array" not in entry:
            return entry
        kind, offset, size, split = entry["\0array"]
        stored = np.frombuffer(packed, np.uint8, size * np.dtype(kind).itemsize, body + offset)
        return (stored.reshape(np.dtype(kind).itemsize, size).T.copy().ravel() if split else stored).view(kind)

    return json.loads(packed[4:body], object_hook=array)


def sent(view, kind, **address):
    """The results of this kind whose address has these fields. A failure comes as its message."""
    wanted = {"kind": kind, **address}.items()
    return [
        entry.get("failure") or unpack(_instances[entry["widget"]].value)
        for entry in view._channel.results
        if wanted <= entry["address"].items()
    ]


def coordinates(layout):
    grid = layout["grid"].reshape(layout["dimensions"], -1).T
    return np.where(grid == 65535, np.nan, grid.astype(float))
