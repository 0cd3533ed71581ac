"""Checks on what the user passes to the monitor."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from torch import Tensor, nn

from explorer.base.errors import ExplorerError
from explorer.monitor.record import Label
from explorer.monitor.statistics import STATISTICS, Metric
from explorer.monitor.tensors import local


def check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise ExplorerError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")


def check_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ExplorerError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return int(value)


def check_limits(limits: Any) -> tuple[float, float]:
    match limits:
        case [Real() as low, Real() as high] if low < high:
            return float(low), float(high)
    raise ExplorerError(f"gradient_limits is {limits!r}. Give the least and the greatest healthy norm: (1e-7, 1e4).")


def check_scaler(scaler: Any) -> Any:
    """The scaler, or None if it scales nothing."""
    if scaler is not None and not hasattr(scaler, "get_scale"):
        raise ExplorerError(f"scaler takes the loop's GradScaler, not {scaler!r}.")
    return scaler if scaler is not None and scaler.is_enabled() else None


def check_metrics(metrics: Mapping[str, Metric] | Iterable[Metric] | Metric | None) -> dict[str, Metric]:
    """By name. A bare function goes by its own."""
    if isinstance(metrics, Mapping):
        pairs: list[tuple[Any, Any]] = list(metrics.items())
    else:
        listed = [] if metrics is None else metrics if isinstance(metrics, list | tuple) else [metrics]
        pairs = [(getattr(metric, "__name__", None), metric) for metric in listed]
    taken = {"step", *Label._fields, *STATISTICS}
    for name, metric in pairs:
        if not callable(metric) or not isinstance(name, str) or name == "<lambda>" or "," in name:
            raise ExplorerError(
                "metrics takes names without commas and functions of one tensor, as in "
                f"{{'abs_mean': lambda x: x.abs().mean()}}, not {metrics!r}."
            )
        if name in taken:
            raise ExplorerError(f"The table already has a column {name!r}. Give the metric another name.")
        taken.add(name)
    return dict(pairs)


def loss_value(loss: Any) -> float:
    if type(loss) is Tensor and not loss.ndim:
        return loss.item()
    if isinstance(loss, Tensor) and loss.numel():
        return float(local(loss).float().mean())
    if isinstance(loss, Real):
        return float(loss)
    raise ExplorerError(f"step() takes the loss, as a tensor or a number, not {loss!r:.60}.")
