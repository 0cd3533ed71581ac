"""Parameters, FLOPs and activations, from watching the first training pass.

A pass of our own would move the model's counters and queues, and torch's FLOP counter around the real one can change
its rounding. So the real pass only notes its products' shapes, and the counter later runs those on meta tensors.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from explorer.modules.layers import INPUT, OUTPUT
from explorer.modules.outputs import main_value
from explorer.monitor.hooks import Call, Listener, is_compiling, may_be_fused
from explorer.monitor.record import Costs
from explorer.monitor.tensors import on_gradient, tensors
from explorer.recording.summary import Cost, count_parameters, flat_parameters, summary_table

_PRODUCTS = frozenset(
    {"linear", "bilinear", "matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "addmm", "baddbmm", "einsum"}
    | {"tensordot", "inner", "linalg_matmul", "linalg_multi_dot", "convolution"}
    | {f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)}
    | {f"{kind}{cell}" for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for cell in ("", "_cell")}
    | {"scaled_dot_product_attention", "multi_head_attention_forward"}
)


@dataclass(frozen=True)
class _Seen:
    layer: str
    module: nn.Module | None
    shape: tuple[int, ...]
    products: slice
    innermost: bool


class CostCounter(Listener):
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._notes = _Notes()
        self._seen: list[_Seen] = []
        self._starts: dict[str, tuple[int, int]] = {}
        self._batch_axis = 0
        self._done = any(map(_is_opaque, model.modules()))

    def enter(self, call: Call) -> None:
        if call.layer in self._starts:
            self.stop()
        if self._done or call.evaluating:
            return
        if may_be_fused(call.module):
            # Taking notes would turn it from that path, and a table without it would mislead.
            self._seen.clear()
            self._done = True
            self.stop()
            return
        if not self._seen and not self._starts:
            self._seen.append(_Seen(INPUT, None, _shape([call.args, call.kwargs]), slice(0), False))
        if not getattr(call.module, "batch_first", True) and (given := tensors(call.args)):
            self._batch_axis |= given[0].ndim == 3 and given[0].shape[:2] == self._seen[0].shape[:2]
        self._starts[call.layer] = len(self._notes.products), len(self._seen)
        self._notes.start()

    def leave(self, call: Call, output: Any) -> None:
        if self._done or call.evaluating or call.layer not in self._starts:
            return
        products, calls = self._starts[call.layer]
        if call.name:
            span = slice(products, len(self._notes.products))
            self._seen.append(_Seen(call.layer, call.module, _shape(output), span, calls == len(self._seen)))
        else:
            self._seen.append(_Seen(OUTPUT, None, _shape(output), slice(0), False))
            self.stop()
        if call.parent is None:
            self._notes.stop()
            # A loop that calls the model's parts itself shows the end of its pass only by going backward.
            for tensor in tensors(output):
                on_gradient(tensor, call.args, lambda gradient: self.stop())

    def stop(self) -> None:
        self._done |= bool(self._starts)
        self._notes.stop()

    def costs(self) -> Costs | None:
        """The figures for one item, or None if no pass was seen."""
        if len(self._seen) < 2:
            return None
        size = max(1, self._seen[0].shape[self._batch_axis])
        flops = list(map(functools.cache(_count_flops), self._notes.products))
        flat = flat_parameters(self._model)
        costs = [
            Cost(
                seen.layer,
                seen.layer.strip("()") if seen.module is None else type(seen.module).__name__.removeprefix("FSDP"),
                _one_item(seen.shape, size, self._batch_axis),
                0 if seen.module is None else count_parameters(seen.module, flat),
                sum(flops[seen.products]) // size,
                seen.innermost,
            )
            for seen in self._seen
        ]
        table = summary_table(costs, params=count_parameters(self._model, flat), flops=sum(flops) // size)
        split = table.reset_index().to_dict("split")
        return Costs(split["columns"], split["data"])


@dataclass(frozen=True)
class _Blank:
    """A tensor without its values."""

    shape: tuple[int, ...]
    dtype: torch.dtype


_Product = tuple[Callable[..., Any], tuple[Any, ...], tuple[tuple[str, Any], ...]]


class _Notes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.products: list[_Product] = []
        self._active = False

    def start(self) -> None:
        if not self._active:
            self._active = True
            self.__enter__()

    def stop(self) -> None:
        if self._active:
            self._active = False
            # The model may be inside a mode of its own, such as `with torch.device(...)`.
            modes = [torch.overrides._pop_mode() for _ in range(torch._C._len_torch_function_stack())]
            for mode in reversed(modes):
                if mode is not self:
                    torch.overrides._push_mode(mode)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not is_compiling() and getattr(func, "__name__", "") in _PRODUCTS:
            self.products.append((func, _blank(args), _blank(tuple(kwargs.items()))))
        return func(*args, **kwargs)


class _Lengths(tuple[int, ...]):
    """A packed sequence's batch sizes, whose values decide the work."""


def _blank(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_blank, value))
    if not isinstance(value, Tensor):
        return value
    if value.is_nested:
        return None
    if value.dtype == torch.int64 and value.ndim == 1 and value.is_cpu:
        return _Lengths(value.tolist())
    # One floating type, since autocast lets a product mix them.
    return _Blank(tuple(value.shape), torch.float32 if value.is_floating_point() else value.dtype)


def _on_meta(value: Any) -> Any:
    if isinstance(value, _Lengths):
        return torch.tensor(value, device="cpu")
    if isinstance(value, _Blank):
        return torch.empty(value.shape, dtype=value.dtype, device="meta")
    return tuple(map(_on_meta, value)) if isinstance(value, tuple) else value


def _count_flops(product: _Product) -> int:
    from torch.utils.flop_counter import FlopCounterMode

    func, args, kwargs = product
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        try:
            func(*_on_meta(args), **dict(_on_meta(kwargs)))
        except (RuntimeError, TypeError, AttributeError):
            # As in torch's counter, an operation that it has no formula for adds nothing.
            return 0
    return counter.get_total_flops()


def _is_opaque(module: nn.Module) -> bool:
    compiled = "_orig_mod" in module._modules or getattr(module, "_compiled_call_impl", None) is not None
    return compiled or isinstance(module, torch.jit.ScriptModule)


def _shape(value: Any) -> tuple[int, ...]:
    main = main_value(value)
    if isinstance(main, PackedSequence):
        return int(main.batch_sizes[0]), len(main.batch_sizes), *main.data.shape[1:]
    return (0,) if main is None or main.is_nested else tuple(main.shape)


def _one_item(shape: tuple[int, ...], size: int, likeliest: int) -> tuple[int, ...]:
    for axis in (likeliest, 0, 1):
        if shape[axis : axis + 1] == (size,):
            return shape[:axis] + shape[axis + 1 :]
    return shape if shape[0] % size else (shape[0] // size, *shape[1:])
