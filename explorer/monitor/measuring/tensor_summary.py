"""One tensor's statistics, and how those of its parts add up to the whole's."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from explorer.base.errors import ExplorerError

Values = NDArray[np.floating]
Metric = Callable[[Tensor], float | Tensor]

STATISTICS = ("median", "zeros", "mean", "std", "min", "max", "nonfinite", "count")
SAMPLE_SIZE = 2**16
# Medians are found on the CPU, where a tensor that needs no copying can be larger.
_EXACT_ON_CPU = 2**20


@dataclass(frozen=True)
class TensorSummary:
    """What is kept of a tensor. All but `count`, `zeros` and `metrics` describe its finite values."""

    count: int
    finite: int = 0
    zeros: int = 0
    mean: float = math.nan
    spread: float = math.nan
    """The root mean square distance from the mean."""
    low: float = math.nan
    high: float = math.nan
    median: float = math.nan
    sample: Values = field(default_factory=lambda: np.empty(0, np.float32))
    metrics: Mapping[str, float] = field(default_factory=dict)
    estimated: frozenset[str] = frozenset()

    @property
    def norm(self) -> float:
        return math.hypot(self.mean, self.spread) * math.sqrt(self.finite)

    def values(self) -> list[float]:
        """The `STATISTICS`, then the metrics."""
        std = self.spread * math.sqrt(self.finite / (self.finite - 1)) if self.finite > 1 else math.nan
        shares = self.median, self.zeros / self.count, self.mean, std, self.low, self.high
        return [*shares, self.count - self.finite, self.count, *self.metrics.values()]

    def thinned(self, size: int) -> "TensorSummary":
        """The same, with at most `size` values kept for medians."""
        return self if len(self.sample) <= size else replace(self, sample=_thin(self.sample, size))


def summarize(tensor: Tensor, metrics: Mapping[str, Metric], whole: bool = False) -> TensorSummary:
    """Describe a dense tensor with at least one element. Unless it is `whole`, keep what `merge` needs."""
    measured = {name: _measure(name, metric, tensor) for name, metric in metrics.items()}
    if tensor.dtype not in (torch.float32, torch.float64):
        tensor = tensor.abs() if tensor.is_complex() else tensor
        tensor = tensor if tensor.dtype == torch.float64 else tensor.float()
    values = tensor.detach().ravel()
    count = finite = values.numel()
    low, high = map(Tensor.item, values.aminmax())
    if not (math.isfinite(low) and math.isfinite(high)):
        values = values[values.isfinite()]
        if not (finite := values.numel()):
            return TensorSummary(count, metrics=measured)
        low, high = map(Tensor.item, values.aminmax())
    mean, spread = _moments(values, max(-low, high))
    step = _stride(finite, SAMPLE_SIZE)
    if values.is_cpu:
        array = values.numpy()
        zeros = int(np.count_nonzero(array == 0))
        sample = array[::step]
        ranked = array if finite <= _EXACT_ON_CPU else sample.copy()
    else:
        zeros = finite - int(torch.count_nonzero(values))
        ranked = sample = values[::step].cpu().numpy()
    sample = (sample[:0] if whole else sample).copy()
    estimated = frozenset([] if len(ranked) == finite else ["median"])
    return TensorSummary(count, finite, zeros, mean, spread, low, high, median(ranked), sample, measured, estimated)


def merge(a: TensorSummary, b: TensorSummary) -> TensorSummary:
    """The summary of two tensors joined end to end. A metric can only be averaged, so it becomes an estimate."""
    count, finite = a.count + b.count, a.finite + b.finite
    metrics = {name: (value * a.count + b.metrics[name] * b.count) / count for name, value in a.metrics.items()}
    if not (a.finite and b.finite):
        only = a if a.finite else b
        return replace(only, count=count, metrics=metrics, estimated=only.estimated.union(metrics))
    share_a, share_b = a.finite / finite, b.finite / finite
    spread = math.hypot(
        a.spread * math.sqrt(share_a), b.spread * math.sqrt(share_b), (a.mean - b.mean) * math.sqrt(share_a * share_b)
    )
    # Each part must weigh in the joint sample as it does in the whole.
    density = min(len(a.sample) / a.finite, len(b.sample) / b.finite, SAMPLE_SIZE / finite)
    sample = np.concatenate([_thin(part.sample, max(1, round(part.finite * density))) for part in (a, b)])
    estimated = frozenset(metrics).union(["median"] if len(sample) < finite else [])
    mean = a.mean * share_a + b.mean * share_b
    low, high = min(a.low, b.low), max(a.high, b.high)
    return TensorSummary(
        count, finite, a.zeros + b.zeros, mean, spread, low, high, median(sample), sample, metrics, estimated
    )


def _measure(name: str, metric: Metric, tensor: Tensor) -> float:
    # A copy and a forked generator, so that no metric can change the run.
    devices = [tensor.device] if tensor.is_cuda else []
    try:
        with torch.no_grad(), torch.random.fork_rng(devices):
            return float(metric(tensor.clone() if tensor.is_floating_point() else tensor.to(torch.float32, copy=True)))
    except Exception as error:
        raise ExplorerError(
            f"The metric {name!r} failed on a tensor of shape {tuple(tensor.shape)}: {error}. "
            "A metric takes any one tensor and returns one number, or NaN where it does not apply."
        ) from error


def _moments(values: Tensor, largest: float) -> tuple[float, float]:
    if largest and not 1e-12 < largest < 1e12:
        # Vanishing and exploding gradients are the point, and their squares do not fit in float32.
        root = math.sqrt(largest)
        mean, spread = _moments(values / root / root, 1.0)
        return mean * largest, spread * largest
    count = values.numel()
    mean = values.sum().item() / count
    if values.is_cpu and count <= _EXACT_ON_CPU:
        # One pass and no copy. It loses digits only in a long sum, or if the mean is large beside the spread.
        variance = values.dot(values).item() / count - mean * mean
        if mean * mean <= 4 * variance:
            return mean, math.sqrt(variance)
    return mean, math.sqrt(float((values - mean).square_().mean()))


def median(values: Values) -> float:
    """The lower of the two middle values, as `torch.median` gives. All must be finite."""
    rank = (len(values) - 1) // 2
    return float(np.partition(values, rank)[rank])


def _stride(length: int, most: int) -> int:
    """A step that leaves at most `most` values and shares no factor with any dimension, so it meets every unit."""
    step = math.ceil(length / most)
    while math.gcd(step, length) > 1:
        step += 1
    return step


def _thin(sample: Values, size: int) -> Values:
    """At most `size` values, at even ranks."""
    if len(sample) <= size:
        return sample
    return np.sort(sample)[((np.arange(size) + 0.5) * len(sample) / size).astype(np.intp)]
