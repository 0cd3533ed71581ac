"""A k-d tree that is no more than an order of the rows."""

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import ThreadPool


def tree_order(points: NDArray[np.float32], leaf: int, pool: ThreadPool) -> NDArray[np.int32]:
    """An order in which every aligned run of `leaf`, 2 * `leaf`, 4 * `leaf`... rows is a node of the tree."""
    order = np.arange(len(points), dtype=np.int32)
    axes = np.ascontiguousarray(points.T)
    half = leaf << max(0, ((len(points) - 1) // leaf).bit_length() - 1)
    while half >= leaf:
        pool.check()
        whole = len(order) - len(order) % (2 * half)
        for nodes in order[:whole].reshape(-1, 2 * half), order[None, whole:]:
            if nodes.size > half:
                _halve(axes, nodes, half)
        half //= 2
    return order


def _halve(axes: NDArray[np.float32], nodes: NDArray[np.int32], half: int) -> None:
    """Bring to each node's front the `half` rows that are lowest along its widest axis."""
    sample = axes.take(nodes[:, :: max(1, half // 16)].T, axis=1)
    widest = sample.var(axis=1).argmax(axis=0)
    keys = axes.take(nodes + widest[:, None] * axes.shape[1])
    nodes[:] = np.take_along_axis(nodes, np.argpartition(keys, half, axis=1), axis=1)
