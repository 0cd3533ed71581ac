"""What did each layer really receive?"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from explorer.base.errors import DataError, ExplorerError
from explorer.data.batch import Batch
from explorer.data.batch_roles import arguments, find_optionals
from explorer.modules.autograd import version
from explorer.modules.calls import following
from explorer.modules.layers import module_of
from explorer.modules.trees import count_rows, describe, first_input, named_tensors, own_copy, tensors, to_device
from explorer.modules.wrappers import check_model
from explorer.monitor.inputs.input_check import same_values
from explorer.monitor.results.run_history import MODEL
from explorer.recording.runner import Runner

_BATCH = "(batch)"


def trace_inputs(model: nn.Module, batch: Any, *, forward: Callable[[Any, Any], Any] | None = None) -> pd.DataFrame:
    """Run one batch, and list every module call in order with where its first input came from.

        explorer.trace_inputs(model, next(iter(loader)))

    Args:
        model: It runs in the mode that it is in, and is left as it was.
        batch: One batch as the loader gives it. The model gets a copy.
        forward: `forward(model, batch)`, for a model that takes something other than the batch's first part.

    Returns:
        A row for each call: `layer`, `type`, `call` (2 for a module's second), the input's `shape`, `input` (where it
        came from, in words), `source` (the layers whose outputs it came from) and `changed_batch` (whether the call
        changed the batch in place).
    """
    check_model(model)
    runner = Runner(model)
    ours = to_device(own_copy(batch), runner.device)
    if not tensors(ours):
        raise DataError(f"The batch, {describe(batch)}, holds no tensor. Pass one batch: next(iter(loader)).")
    sample = [Batch(0, np.arange(count_rows(ours) or 1), ours)]
    args, kwargs = ((), {}) if forward else arguments(ours, runner.signature, find_optionals(sample, runner.signature))
    modes = {module: module.training for module in runner.model.modules()}
    tracer = _Tracer(ours)
    with runner.evaluating(), following(runner.layers, tracer.enter, tracer.leave):
        # Dropout and augmentation change a batch only in training.
        for module, mode in modes.items():
            module.training = mode
        try:
            with tracer:
                forward(runner.model, ours) if forward else runner.model(*args, **kwargs)
        except ExplorerError:
            raise
        except Exception as error:
            advice = "Check forward=" if forward else "For another call, pass forward=lambda model, batch: ..."
            raise DataError(
                f"The model failed on the batch {describe(batch)}{tracer.place()} "
                f"({type(error).__name__}: {error}). {advice}"
            ) from error
    columns = ["layer", "type", "call", "shape", "input", "source", "changed_batch"]
    return pd.DataFrame([vars(row) for row in tracer.rows], columns=columns)


@dataclass
class _TraceRow:
    layer: str
    type: str
    call: int
    shape: tuple[int, ...] | None
    input: str
    source: str
    changed_batch: bool = False


@dataclass
class _BatchTensor:
    """One tensor of the batch."""

    path: str
    tensor: Tensor
    original: Tensor
    latest: Tensor
    changed_by: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True)
class _Origin:
    sources: tuple[str, ...]
    returned_at: int | None = None
    """For a module's very output, its version then."""


class _Tracer(TorchFunctionMode):
    """Follows each tensor through torch's functions, back to the batch or to the layers that it was computed from."""

    def __init__(self, batch: Any) -> None:
        super().__init__()
        self.rows: list[_TraceRow] = []
        self._parts = [_BatchTensor(path, t, t.clone(), t.clone()) for path, t in named_tensors(batch)]
        self._origins = WeakTensorKeyDictionary({part.tensor: _Origin((_BATCH,)) for part in self._parts})
        self._running: list[tuple[str, _TraceRow, dict[Tensor, int]]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        written = [args[0]] if func is Tensor.__setitem__ else tensors(result)
        inputs = tensors((args, kwargs)) if written else []
        for tensor in written:
            sources = self._sources(inputs)
            known = self._origins.get(tensor)
            if known is None:
                self._origins[tensor] = _Origin(sources)
            elif known.returned_at != version(tensor):
                self._origins[tensor] = _Origin(tuple(dict.fromkeys((*known.sources, *sources))), known.returned_at)
        return result

    def enter(self, call: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with torch._C.DisableTorchFunction():
            self._notice_changes()
            name, tensor = module_of(call), first_input(args, kwargs)
            number = int(call[len(name) + 1 :] or 1)
            shape = None if tensor is None else tuple(tensor.shape)
            row = _TraceRow(name or MODEL, type(module).__name__, number, shape, *self._explain(tensor))
            self.rows.append(row)
            self._running.append((call or MODEL, row, {t: version(t) for t in tensors((args, kwargs))}))

    def leave(self, call: str, module: nn.Module, output: Any) -> None:
        with torch._C.DisableTorchFunction():
            self._notice_changes()
            name, _, received = self._running.pop()
            for tensor in tensors(output):
                # Identity hands on what it got, and has made nothing.
                if received.get(tensor) != version(tensor):
                    self._origins[tensor] = _Origin((name,), version(tensor))

    def place(self) -> str:
        if not self._running:
            return ""
        name, row, _ = self._running[-1]
        return f" in {name}, which received {row.input}" + (f" with shape {row.shape}" if row.shape else "")

    def _notice_changes(self) -> None:
        # By value, since a change through `.data` or NumPy leaves no other mark.
        for part in self._parts:
            if part.tensor.shape != part.latest.shape or not same_values(part.tensor, part.latest):
                part.latest = part.tensor.clone()
                part.changed_by[self._running[-1][0] if self._running else "forward="] = None
                if self._running:
                    self._running[-1][1].changed_batch = True

    def _explain(self, tensor: Tensor | None) -> tuple[str, str]:
        """The `input` and `source` columns."""
        if tensor is None:
            return "no tensor", ""
        for part in self._parts:
            if tensor is part.tensor:
                changed = f", changed in place by {_listed(part.changed_by)}" if part.changed_by else ""
                return f"the batch itself{self._which(part)}{changed}", ""
        origin = self._origins.get(tensor, _Origin(()))
        layers = [source for source in origin.sources if source != _BATCH]
        if origin.returned_at == version(tensor):
            return f"the output of {_listed(layers)}", layers[0]
        if layers:
            batch = " and the batch" if _BATCH in origin.sources else ""
            return f"computed from the output of {_listed(layers)}{batch}", ", ".join(layers)
        for part in self._parts:
            if same_values(tensor, part.original):
                kind = "an unchanged copy" if tensor.shape == part.original.shape else "a reshaped copy"
                return f"{kind} of the batch{self._which(part)}", ""
        return "a changed copy of the batch" if origin.sources else "made in the model, or outside torch", ""

    def _which(self, part: _BatchTensor) -> str:
        return "" if part is self._parts[0] else f" (batch{part.path})"

    def _sources(self, inputs: Iterable[Tensor]) -> tuple[str, ...]:
        origins = (self._origins.get(tensor) for tensor in inputs)
        return tuple(dict.fromkeys(source for origin in origins if origin for source in origin.sources))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
