"""A layer's units. In a feature map a unit is a channel, which the session's own pooling may spread over a grid."""

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import LayerError
from explorer.modules.layers import Pool
from explorer.sources.source import Source

_ONE_VALUE_A_CHANNEL = ("mean", "max", "cls", "last", "mean of tokens", "last token")


def channel_pool(source: Source, name: str) -> Pool | None:
    """The pooling that gives one column for each unit: the session's own if that does, and else the mean."""
    layer = next((layer for layer in source.layers if layer.name == name), None)
    if layer is not None and sum(side > 1 for side in layer.shape) <= 1:
        return None
    own = layer.auto_pooling if layer is not None and source.pool == "auto" else source.pool
    return None if own in _ONE_VALUE_A_CHANNEL or (layer is None and source.input_kind is None) else "mean"


def require_channels(source: Source, name: str) -> Pool | None:
    """`channel_pool`, or an error if that cannot be had."""
    pool = channel_pool(source, name)
    if pool is not None and source.input_kind is None and name not in source.captured(pool):
        raise LayerError(
            f"a unit of {name!r} is a channel, and this session holds that layer only by position. Pick a later layer, "
            "or call top_rows for it in the session that has the model, and save that again."
        )
    return pool


def unit_values(source: Source, name: str) -> NDArray[np.float32]:
    """(rows, units). The layer must be captured with `channel_pool`."""
    return source.activations(name, require_channels(source, name))
