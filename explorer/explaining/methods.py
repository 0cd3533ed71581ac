"""The published methods, on a function that scores versions of one item."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from explorer.explaining.places import Places

Score = Callable[[Tensor], Tensor]
"""From (versions, *the item's shape) to a number for each version."""

_WINDOWS_A_SIDE = 7
_MOST_WINDOWS = 256


def integrated_gradients(score: Score, item: Tensor, baseline: Tensor, steps: int, per_pass: int) -> Tensor | None:
    """Sundararajan et al. 2017, by Gauss-Legendre quadrature. None if no gradient reaches the item."""
    nodes, weights = np.polynomial.legendre.leggauss(steps)
    shares, weights_ = (
        torch.tensor(values / 2, dtype=torch.float32, device=item.device).reshape(-1, *[1] * item.ndim)
        for values in (nodes + 1, weights)
    )
    change, total = item.float() - baseline.float(), torch.zeros_like(item, dtype=torch.float32)
    for share, weight in zip(shares.split(per_pass), weights_.split(per_pass), strict=True):
        with torch.enable_grad():
            versions = (baseline + share * change).requires_grad_()
            if (found := gradient(score(versions), versions)) is None:
                return None
        total += (weight * found).sum(0)
    return total * change if total.any() and total.isfinite().all() else None


def gradient(scores: Tensor, inputs: Tensor) -> Tensor | None:
    """Of the scores' sum. No parameter's `.grad` is touched."""
    if not scores.requires_grad:
        return None
    try:
        return torch.autograd.grad(scores.sum(), inputs, allow_unused=True)[0]
    except torch.cuda.OutOfMemoryError:
        raise
    except RuntimeError:  # An operation with no derivative, or a tensor that the model has overwritten.
        return None


def grad_cam(activations: Tensor, gradients: Tensor) -> Tensor:
    """Selvaraju et al. 2017. Both are (channels, positions), and the result is by position."""
    return (gradients.mean(1) @ activations).relu()


def hires_cam(activations: Tensor, gradients: Tensor) -> Tensor:
    """Draelos and Carin 2020: as `grad_cam`, with each position's own gradient."""
    return (gradients * activations).sum(0).relu()


def occlusion(score: Score, item: Tensor, baseline: Tensor, places: Places, per_pass: int) -> Tensor:
    """Zeiler and Fergus 2014: at each place, the mean drop in the score when a window over it is blanked."""
    whole = score(item[None])
    drops, counts = torch.zeros(2, *places.shape, device=item.device)
    windows = list(itertools.product(*(_window_spans(side, places) for side in places.shape)))
    for start in range(0, len(windows), per_pass):
        covered = torch.zeros(len(windows[start : start + per_pass]), *places.shape, device=item.device)
        for mask, window in zip(covered, windows[start:], strict=False):
            mask[window] = 1
        versions = torch.stack([torch.where(places.spread(mask, item) > 0, baseline, item) for mask in covered])
        drops += torch.tensordot(whole - score(versions), covered, 1)
        counts += covered.sum(0)
    return drops / counts


def _window_spans(side: int, places: Places) -> list[slice]:
    """Along one side. A picture's windows overlap by half."""
    is_picture = len(places.shape) > 1
    length = math.ceil(side / (_WINDOWS_A_SIDE if is_picture else _MOST_WINDOWS))
    stride = math.ceil(length / 2) if is_picture else length
    return [slice(start, start + length) for start in range(0, side - length + stride, stride)]
