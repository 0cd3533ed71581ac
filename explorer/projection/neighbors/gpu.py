"""Brute force on a GPU, through torch. It only proposes candidates, so reduced precision there distorts no distance."""

import shutil
from pathlib import Path

import numpy as np

from explorer.base.threads import ThreadPool, spans
from explorer.projection.neighbors.exact import NeighborLists, nearest_of
from explorer.projection.neighbors.sketch import Sketch

_SPEEDUP = 16
"""How many times the CPU's speed a GPU is taken to have. A guess, not a measurement."""
_PAIR_COST = 100
_PAIRS_AT_ONCE = 2**26


def find_device() -> str | None:
    """The GPU that torch can use. Importing torch takes seconds, so that waits for some sign of one.

    Never MPS: the view searches on a thread while cells run, and torch aborts when two threads use MPS.
    """
    drivers = Path("/dev/nvidiactl"), Path("/dev/kfd")
    if not (shutil.which("nvidia-smi") or any(map(Path.exists, drivers))):
        return None
    import torch

    return "cuda" if torch.cuda.is_available() else None


def search(sketch: Sketch, k: int, exact_cost: float, stage: str, pool: ThreadPool) -> NeighborLists | None:
    """Every row's neighbors, or None where there is no GPU, it has no room, or exact search costs less."""
    values = sketch.values
    count, features = values.shape
    if count**2 * (features + _PAIR_COST) / _SPEEDUP > exact_cost or (device := find_device()) is None:
        return None
    import torch

    found = NeighborLists.blank(count, k)
    try:
        rows = torch.tensor(values, device=device)
        rows -= torch.tensor(sketch.center, device=device)
        lengths = torch.linalg.vector_norm(rows, dim=1).square()
        for span in spans(count, _PAIRS_AT_ONCE // count):
            pool.report(stage, span.start / count)
            nearest = torch.addmm(lengths, rows[span], rows.T, alpha=-2).topk(min(2 * k + 1, count), largest=False)
            candidates = nearest.indices.cpu().numpy()
            found.indices[span], found.squares[span] = nearest_of(values, np.arange(count)[span], candidates, k)
    except RuntimeError:
        # torch's way of saying that memory ran out, as it may while a model trains there.
        return None
    return found
