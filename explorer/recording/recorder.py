"""Recording chosen layers, batch by batch."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from explorer.data.feed import Batch
from explorer.data.tree import fields
from explorer.errors import LayerError
from explorer.naming import INPUT, OUTPUT, RECEIVED
from explorer.recording.calls import following, main_value, masks_among, module_of, token_masks, unpack
from explorer.recording.layout import as_float, glimpse
from explorer.recording.pooling import mask_axis, pool_rows
from explorer.recording.runner import Runner
from explorer.recording.survey import Survey
from explorer.source import Pool

_WIDEST_HEAD = 25_000


@dataclass
class Recording:
    """What one batch gave."""

    rows: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    failures: dict[str, LayerError] = field(default_factory=dict)
    outputs: NDArray[np.float32] | None = None
    """The model's own, where they are one vector an item."""
    glimpses: dict[str, NDArray[np.float32]] = field(default_factory=dict)


class _Enough(BaseException):
    """Ends a pass early. Not an Exception, which the model's own code might catch."""


class Recorder:
    """With `stop_early`, each pass ends at the last of the layers and gives no outputs.

    with recorder.hooked():
        recording = recorder.record(batch)
    """

    def __init__(
        self,
        runner: Runner,
        survey: Survey,
        layers: Sequence[str],
        pool: Pool,
        *,
        ragged: bool,
        stop_early: bool = False,
    ) -> None:
        self._runner, self._survey, self._layers, self._pool = runner, survey, set(layers), pool
        self._ragged, self._stop_early = ragged, stop_early
        tokens = any(mask_axis(survey.layouts[name]) is not None for name in layers)
        self._mask_bearers = set(survey.mask_bearers if tokens else ())

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        calls = {name.removesuffix(RECEIVED) for name in self._layers - {INPUT, OUTPUT}} | self._mask_bearers
        if INPUT in self._layers and self._survey.first_call is not None:
            calls.add(self._survey.first_call)
        modules = {name: self._runner.layers[name] for name in map(module_of, calls)}
        with self._runner.evaluating(), following(modules, self._enter, self._leave) as self._restart:
            yield

    def record(self, batch: Batch, *, glimpses: bool = False) -> Recording:
        self._recording, self._size, self._glimpses = Recording(), len(batch), glimpses
        self._masks = list(masks_among(fields(batch.content)).items())
        self._awaited = set(self._mask_bearers)
        self._unseen = set(self._layers)
        self._waiting: dict[str, Tensor] = {}
        self._restart()
        with contextlib.suppress(_Enough):
            if self._survey.first_call is None:
                self._take(INPUT, batch.content)
            output = self._runner.run(batch)
            self._recording.outputs = self._read_outputs(output)
            self._take(OUTPUT, output)
        for name, tensor in self._waiting.items():
            self._pool_layer(name, tensor, None)
        for name in self._unseen:
            self._recording.failures[name] = LayerError(
                f"layer {name!r} gave no tensor for the batch that starts at item {batch.items[0]}: "
                "the model takes another path there. Pick a layer that every item goes through."
            )
        return self._recording

    def _enter(self, call: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if call in self._awaited:
            self._awaited.remove(call)
            self._masks += token_masks(module, args, kwargs).items()
        if call == self._survey.first_call:
            self._take(INPUT, [args, kwargs])
        self._take(call + RECEIVED, [args, kwargs])

    def _leave(self, call: str, module: nn.Module, output: Any) -> None:
        self._take(call, output)

    def _take(self, name: str, output: Any) -> None:
        if name in self._unseen and (value := _rows_value(output)) is not None:
            self._unseen.remove(name)
            tensor, mask = unpack(value)
            if self._glimpses:
                self._recording.glimpses[name] = glimpse(tensor)
            if mask is None and self._awaited and mask_axis(self._survey.layouts[name]) is not None:
                self._waiting[name] = tensor.clone()  # Its mask is made further on.
            else:
                self._pool_layer(name, tensor, mask)
        if self._stop_early and not self._unseen and not (self._waiting and self._awaited):
            raise _Enough

    def _pool_layer(self, name: str, tensor: Tensor, mask: Tensor | None) -> None:
        layout = self._survey.layouts[name]
        try:
            mask = self._mask_for(name, tensor) if mask is None else mask
            rows = pool_rows(name, tensor, layout, self._size, self._pool, mask, ragged=self._ragged)
            self._recording.rows[name] = rows.cpu().numpy()
        except LayerError as error:
            self._recording.failures[name] = error

    def _mask_for(self, name: str, tensor: Tensor) -> Tensor | None:
        layout = self._survey.layouts[name]
        axis = mask_axis(layout)
        values = None if axis is None else layout.items_first(tensor, self._size)
        if axis is None or values is None:
            return None
        decoding = "decoder" in name.split(".") and any("encoder" in other.split(".") for other in self._runner.layers)
        wanted = "decoder" if decoding else "encoder", (self._size, values.shape[axis + 1])
        return next((mask.to(tensor.device) for side, mask in self._masks if (side, mask.shape) == wanted), None)

    def _read_outputs(self, output: Any) -> NDArray[np.float32] | None:
        layout = self._survey.layouts.get(OUTPUT)
        if layout is None or not is_vector(layout.shape) or self._stop_early:
            return None
        value = _rows_value(output)
        values = None if value is None else layout.items_first(as_float(unpack(value)[0]), self._size)
        return None if values is None else values.reshape(self._size, -1).cpu().numpy().copy()


def _rows_value(output: Any) -> Tensor | PackedSequence | None:
    """Also a scalar, which is what a batch of one becomes in a model that squeezes."""
    return output if isinstance(output, Tensor) else main_value(output)


def is_vector(shape: tuple[int, ...]) -> bool:
    """Whether an item's output could be its scores for each class."""
    return all(size == 1 for size in shape[1:]) and math.prod(shape) <= _WIDEST_HEAD
