"""Does a tensor hold the batch's values, and if not, how does it differ?"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from explorer.modules.calls import ModuleCall
from explorer.modules.fsdp import local
from explorer.modules.trees import first_input, named_tensors
from explorer.modules.wrappers import is_replica
from explorer.monitor.loop.hooks import Listener


def same_values(a: Tensor, b: Tensor) -> bool:
    """In the same order, whatever the shape, type and device. NaN equals NaN."""
    return a.numel() == b.numel() and not bool(_unequal(a, b).any())


def difference(before: Tensor, after: Tensor) -> str:
    """How two tensors of unequal values differ."""
    parts = []
    if before.shape != after.shape:
        parts.append(f"shape {tuple(before.shape)} became {tuple(after.shape)}")
    if before.dtype != after.dtype:
        parts.append(f"{before.dtype} became {after.dtype}")
    if before.numel() == after.numel():
        unequal = _unequal(before, after)
        first = int(unequal.byte().argmax())
        place = tuple(map(int, np.unravel_index(first, tuple(before.shape))))
        old, new = (tensor.reshape(-1)[first].item() for tensor in (before, after))
        parts.append(f"{int(unequal.sum()):,} of {before.numel():,} values differ, first at {place}")
        parts[-1] += f", where {old:.8g} became {new:.8g}"
    if not (before.is_complex() or after.is_complex()):
        old_range, new_range = (f"{tensor.min().item():.4g} to {tensor.max().item():.4g}" for tensor in (before, after))
        if old_range != new_range:
            parts.append(f"the range {old_range} became {new_range}")
    return "; ".join(parts)


def _unequal(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.reshape(-1), b.to(a.device).reshape(-1)
    return (a != b) & ~(a.isnan() & b.isnan())


class InputCheck(Listener):
    """Compares the first input of each batch's first call with a copy of the batch, until one differs."""

    def __init__(self, report: Callable[[str, str], None]) -> None:
        self._report = report
        self._expected: dict[str, Tensor] = {}
        self._has_batches = self._done = False

    def expect(self, batch: Any) -> None:
        self._has_batches = True
        if not self._done:
            self._expected = {path: tensor.clone() for path, tensor in named_tensors(batch)}

    def warn_if_no_batches(self) -> None:
        if not self._has_batches:
            self._has_batches = True
            warnings.warn(
                "check_inputs=True has not seen the loader's batches. Loop over the phase: "
                "for batch in monitor.phase('train', loader).",
                stacklevel=3,
            )

    def enter(self, call: ModuleCall) -> None:
        if not self._expected or (received := first_input(call.args, call.kwargs)) is None:
            return
        received, expected, self._expected = local(received), self._expected, {}
        if is_replica(call.module):  # It gets the first part of the batch.
            part = tuple(map(slice, received.shape))
            expected = {path: each[part] if each.ndim == received.ndim else each for path, each in expected.items()}
        if any(same_values(tensor, received) for tensor in expected.values()):
            return
        self._done = True
        path = max(expected, key=lambda path: _similarity(expected[path], received))
        receiver = repr(call.layer) if call.layer else "The model"
        detail = difference(expected[path], received)
        self._report(call.layer, f"{receiver} did not receive the loader's batch{path}: {detail}.")


def _similarity(a: Tensor, b: Tensor) -> tuple[bool, ...]:
    return a.shape == b.shape, a.numel() == b.numel(), a.shape[1:] == b.shape[1:], a.dtype == b.dtype
