"""Counting FLOPs with torch's counter: around a pass of our own, or afterward for a pass that trains.

The counter can change a pass's rounding. So a training pass only notes the shapes of its matrix products, and the
counter later runs those on meta tensors.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from explorer.base.cleanup import Cleanup
from explorer.modules.calls import following
from explorer.modules.summary_table import TOTAL
from explorer.modules.wrappers import is_compiling

_PRODUCTS = frozenset(
    {"linear", "bilinear", "matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "addmm", "baddbmm", "einsum"}
    | {"tensordot", "inner", "linalg_matmul", "linalg_multi_dot", "convolution"}
    | {f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)}
    | {f"{kind}{cell}" for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for cell in ("", "_cell")}
    | {"scaled_dot_product_attention", "multi_head_attention_forward"}
)


def count_pass(layers: Mapping[str, nn.Module], run: Callable[[], object]) -> dict[str, int]:
    """The FLOPs of each call that `run` makes, and under `TOTAL` those of all that it does."""
    from torch.utils.flop_counter import FlopCounterMode

    counter = FlopCounterMode(display=False)
    flops: dict[str, int] = {}

    def enter(call: str, module: nn.Module, *inputs: Any) -> None:
        flops[call] = counter.get_total_flops()

    def leave(call: str, module: nn.Module, output: Any) -> None:
        flops[call] = counter.get_total_flops() - flops[call]

    with Cleanup().start(_use_countable_kernels), counter, following(layers, enter, leave):
        run()
    return flops | {TOTAL: counter.get_total_flops()}


class ProductLog(TorchFunctionMode):
    """While entered, notes the matrix products that run, and changes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.products: list[tuple[Callable[..., Any], tuple[Any, ...], tuple[tuple[str, Any], ...]]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not is_compiling() and getattr(func, "__name__", "") in _PRODUCTS:
            self.products.append((func, _without_values(args), _without_values(tuple(kwargs.items()))))
        return func(*args, **kwargs)

    def flops(self) -> list[int | None]:
        """Each product's, or None for one that cannot be counted."""
        count = functools.cache(_count_product)
        return [count(*product) for product in self.products]


def _count_product(func: Callable[..., Any], args: Any, kwargs: Any) -> int | None:
    try:
        with torch.no_grad():
            return count_pass({}, lambda: func(*_on_meta(args), **dict(_on_meta(kwargs))))[TOTAL]
    except (RuntimeError, TypeError, AttributeError):  # It needs values, or its tensors are nested.
        return None


def _use_countable_kernels(cleanup: Cleanup) -> None:
    """The counter takes a fused LSTM or attention for no work at all."""
    for backend in (torch.backends.mkldnn, torch.backends.cudnn):
        cleanup.add(setattr, backend, "enabled", backend.enabled)
        backend.enabled = False  # type: ignore[attr-defined]
    cleanup.add(torch.backends.cuda.enable_flash_sdp, torch.backends.cuda.flash_sdp_enabled())
    torch.backends.cuda.enable_flash_sdp(False)


@dataclass(frozen=True)
class _ShapeOnly:
    """A tensor without its values."""

    shape: tuple[int, ...]
    dtype: torch.dtype


class _Lengths(tuple[int, ...]):
    """A packed sequence's batch sizes, whose values decide the work."""


def _without_values(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_without_values, value))
    if not isinstance(value, Tensor):
        return value
    if value.is_nested:
        return None
    if value.dtype == torch.int64 and value.ndim == 1 and value.is_cpu:
        return _Lengths(value.tolist())
    # One floating type, since autocast lets a product mix them.
    return _ShapeOnly(tuple(value.shape), torch.float32 if value.is_floating_point() else value.dtype)


def _on_meta(value: Any) -> Any:
    if isinstance(value, _Lengths):
        return torch.tensor(value, device="cpu")
    if isinstance(value, _ShapeOnly):
        return torch.empty(value.shape, dtype=value.dtype, device="meta")
    return tuple(map(_on_meta, value)) if isinstance(value, tuple) else value
