"""The statistics of one recorded step's inputs, outputs and output gradients."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from torch import Tensor

from explorer.modules.autograd import on_gradient, unobserved
from explorer.modules.calls import ModuleCall
from explorer.modules.fsdp import local
from explorer.modules.trees import first_input, tensors
from explorer.monitor.loop.hooks import REPLICA_LOCK, Listener, will_be_recomputed
from explorer.monitor.measuring.tensor_summary import Metric, TensorSummary, merge, summarize
from explorer.monitor.results.run_history import MODEL

Key = tuple[str, str]
"""A layer and one of its tensors."""

# A cell that a loop calls once a token would otherwise fill the table.
_CALLS_APART = 8
# Small tensors are copied and described together: between two layers, that code is never in the CPU's cache.
_SMALL = 2**17
_MOST_WAITING = 2**21


class ActivationStatistics(Listener):
    """Listens to one step. Several passes, as under gradient accumulation, count as one long batch."""

    hears_every_replica = True

    def __init__(
        self, layers: Collection[str], metrics: Mapping[str, Metric], scale: Callable[[], float], training: bool
    ) -> None:
        self._layers = layers
        self._metrics = metrics
        self._scale = scale
        self._training = training
        self._found: defaultdict[Key, dict[int, TensorSummary]] = defaultdict(dict)
        """Then by the tensor's place in a tuple of outputs."""
        self._waiting: list[tuple[Key, int, Tensor]] = []
        self._waiting_size = 0
        self._awaiting_recomputation: defaultdict[str, list[str]] = defaultdict(list)

    def result(self) -> dict[Key, TensorSummary]:
        """In the order that layers ran. Of a tuple, the gradient is that of the first tensor that got one."""
        self._summarize_waiting()
        return {key: found[min(found)] for key, found in self._found.items()}

    def enter(self, call: ModuleCall) -> None:
        if call.evaluating:
            return
        if call.parent is None:
            if call.module.training and not self._training:
                # What came before was a validation that left gradients on.
                self._found.clear()
                self._waiting, self._waiting_size = [], 0
            self._training |= call.module.training
        if call.name in self._layers and (tensor := first_input(call.args, call.kwargs)) is not None:
            self._add((_row_name(call), "input"), 0, tensor)

    def leave(self, call: ModuleCall, output: Any) -> None:
        if call.evaluating or call.name not in self._layers or not (outputs := tensors(output)):
            return
        layer = _row_name(call)
        self._add((layer, "output"), 0, outputs[0])
        if will_be_recomputed():
            self._awaiting_recomputation[call.name].append(layer)
        for index, tensor in enumerate(outputs):
            on_gradient(tensor, (call.args, call.kwargs), partial(self._add_gradient, [layer], call.name, index))

    def recomputed(self, name: str, inputs: Any, output: Any) -> None:
        if self._awaiting_recomputation.get(name):
            layer: list[str] = []
            for index, tensor in enumerate(tensors(output)):
                on_gradient(tensor, inputs, partial(self._add_gradient, layer, name, index))

    def _add_gradient(self, layer: list[str], name: str, index: int, gradient: Tensor) -> None:
        if not layer:
            # Segments are recomputed out of order, but gradients arrive last call first.
            awaiting = self._awaiting_recomputation[name]
            layer.append(awaiting.pop() if awaiting else name)
        scale = self._scale()
        self._add((layer[0], "output_grad"), index, gradient if scale == 1 else gradient.detach().float() / scale)

    def _add(self, key: Key, index: int, tensor: Tensor) -> None:
        values = local(tensor)
        if not (size := values.numel()):
            return
        with REPLICA_LOCK:
            with unobserved():
                self._waiting.append((key, index, values.clone() if size <= _SMALL else values))
            self._waiting_size += size
            if size > _SMALL or self._waiting_size > _MOST_WAITING:
                self._summarize_waiting()

    def _summarize_waiting(self) -> None:
        waiting, self._waiting, self._waiting_size = self._waiting, [], 0
        with unobserved():
            for key, index, values in waiting:
                summary = summarize(values.to_dense() if values.is_sparse else values, self._metrics)
                found = self._found[key]
                found[index] = merge(found[index], summary) if index in found else summary


def _row_name(call: ModuleCall) -> str:
    return (call.layer or MODEL) if call.number <= _CALLS_APART else f"{call.name}#{_CALLS_APART + 1}+"
