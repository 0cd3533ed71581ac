"""Checks on what the user passes to the monitor."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from torch import Tensor, nn

from explorer.base.errors import ExplorerError, LayerError
from explorer.base.integers import is_whole
from explorer.base.wording import did_you_mean, some
from explorer.modules.fsdp import local
from explorer.modules.selectors import Selectors, list_types, select_layers
from explorer.modules.wrappers import type_name
from explorer.monitor.measuring.tensor_summary import STATISTICS, Metric
from explorer.monitor.results.run_history import RowLabel

DEFAULT_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.RNN, nn.LSTM, nn.GRU)


def check_layers(layers: Selectors | None, modules: Mapping[str, nn.Module]) -> dict[str, nn.Module]:
    """The modules to record, in the model's order."""
    types = {name: type_name(module) for name, module in modules.items()}

    def resolve(name: str) -> str:
        if not isinstance(name, str):
            raise LayerError(f"layers takes names, patterns and module types, not a {type(name).__name__}.")
        ends = [name] if name in modules else [full for full in modules if full.endswith(f".{name}")]
        if len(ends) > 1:
            raise LayerError(f"{name!r} could be any of {ends}. Give one in full, or '*.{name}' for them all.")
        if not ends:
            hint = did_you_mean(name, modules) or f" They are {some(filter(None, modules))}, and * stands for any text."
            raise LayerError(f"No layer matches {name!r}.{hint}")
        return ends[0]

    if layers is None:
        chosen = {name for name, module in modules.items() if isinstance(module, DEFAULT_TYPES)}
        if not chosen:
            raise LayerError(
                "The model has no Linear, convolution or recurrent layer. Choose others with layers=, "
                f"by name or by type. It has {list_types(types)}."
            )
    elif not (chosen := set(select_layers(layers, types, resolve, {name: type(modules[name]) for name in modules}))):
        raise LayerError("layers is empty. Give names, patterns or module types, or leave it out.")
    return {name: module for name, module in modules.items() if name in chosen}


def check_count(name: str, value: Any, least: int) -> int:
    if not is_whole(value) or value < least:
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
    taken = {"step", *RowLabel._fields, *STATISTICS}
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
