"""The summary table, from watching the first training pass. A pass of our own would move the model's counters."""

import contextlib
from dataclasses import replace
from typing import Any

from torch import nn
from torch.nn.utils.rnn import PackedSequence

from explorer.modules.autograd import on_gradient
from explorer.modules.calls import ModuleCall
from explorer.modules.flops import ProductLog
from explorer.modules.layers import INPUT, OUTPUT
from explorer.modules.outputs import main_value
from explorer.modules.summary_table import TOTAL, CallOutput, summary_table
from explorer.modules.trees import tensors
from explorer.modules.wrappers import hides_its_calls, type_name
from explorer.monitor.loop.hooks import FUSABLE, Listener, may_be_fused
from explorer.monitor.results.run_history import CostTable


class CostCounter(Listener):
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._log = ProductLog()
        self._logging = contextlib.ExitStack()
        # The products of a part that nn.DataParallel runs on other threads would be missed.
        _, *parts = model.modules()
        self._counts_flops = not any(isinstance(part, nn.DataParallel) and part.device_ids[1:] for part in parts)
        self._outputs: list[CallOutput] = []
        """With the shapes of the whole batch."""
        self._starts: dict[str, tuple[int, int]] = {}
        """By call: how many products and outputs came before it."""
        self._spans = {INPUT: slice(0), OUTPUT: slice(0), TOTAL: slice(None)}
        """By call: its part of the log."""
        self._batch_axis = 0
        self._done = any(map(hides_its_calls, model.modules()))

    def enter(self, call: ModuleCall) -> None:
        if call.parent is None:
            self._logging.close()  # In case Ctrl-C cut the last call short.
        self._done |= call.layer in self._starts
        if self._done or call.evaluating:
            return
        if may_be_fused(call.module):
            # The calls inside it cannot be seen, and a table without them would mislead.
            self._outputs.clear()
            self._done = True
            return
        if not self._starts:
            self._outputs.append(CallOutput(INPUT, "input", _shape([call.args, call.kwargs]), False))
        if not getattr(call.module, "batch_first", True) and (inputs := tensors(call.args)):
            self._batch_axis |= inputs[0].ndim == 3 and inputs[0].shape[:2] == self._outputs[0].shape[:2]
        self._starts[call.layer] = len(self._log.products), len(self._outputs)
        if call.parent is None:
            # Modes must nest, so ours lasts for a whole outermost call. Any mode turns attention from its fused path.
            self._counts_flops &= all(part.training for part in call.module.modules() if isinstance(part, FUSABLE))
            if self._counts_flops:
                self._logging.enter_context(self._log)

    def leave(self, call: ModuleCall, output: Any) -> None:
        if call.parent is None:
            self._logging.close()
        if self._done or call.evaluating or call.layer not in self._starts:
            return
        if not call.name:
            self._outputs.append(CallOutput(OUTPUT, "output", _shape(output), False))
            self._done = True
            return
        products, outputs = self._starts[call.layer]
        self._spans[call.layer] = slice(products, len(self._log.products))
        self._outputs.append(
            CallOutput(call.layer, type_name(call.module), _shape(output), outputs == len(self._outputs))
        )
        if call.parent is None:
            # A loop that calls the model's parts itself shows the end of its pass only by going backward.
            for tensor in tensors(output):
                on_gradient(tensor, call.args, lambda gradient: self.stop())

    def stop(self) -> None:
        self._done |= bool(self._starts)
        self._logging.close()

    def costs(self) -> CostTable | None:
        """The figures for one item, or None if no pass was seen."""
        if len(self._outputs) < 2:
            return None
        size = max(1, self._outputs[0].shape[self._batch_axis])
        calls = [replace(call, shape=_one_item(call.shape, size, self._batch_axis)) for call in self._outputs]
        counts: list[Any] = self._log.flops()
        spans = self._spans if self._counts_flops else {}
        flops = {name: sum(counts[span]) // size for name, span in spans.items() if None not in counts[span]}
        table = summary_table(self._model, calls, flops).reset_index()
        split = table.astype(object).where(table.notna(), None).to_dict("split")  # JSON has no NaN.
        return CostTable(split["columns"], split["data"])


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
