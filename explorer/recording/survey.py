"""What a model does with a batch: every module call in order, with the layout of what goes in and comes out."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from explorer.data.feed import Batch
from explorer.data.tree import fields
from explorer.errors import DataError, ExplorerError
from explorer.hashing import digest
from explorer.naming import INPUT, OUTPUT, RECEIVED
from explorer.recording.calls import following, main_value, masks_among, module_of, token_masks, unpack
from explorer.recording.channels import Channel, ChannelTracker
from explorer.recording.layout import Layout, Sighting, find_layout
from explorer.recording.runner import Runner
from explorer.recording.usage import UsageWatcher

_ORIGINAL = object()


@dataclass(frozen=True)
class Call:
    """A module call, `(input)` or `(output)`."""

    name: str
    type: str
    inside: int
    """How many calls it makes, at any depth. They come just before it."""
    value: int | None
    """Equal for calls that hand on the very same tensor."""
    has_weights: bool


@dataclass(frozen=True)
class Survey:
    calls: Sequence[Call]
    """In the order that they finish."""
    layouts: dict[str, Layout]
    """For each layer and each `layer:input` that has a row for every item."""
    absent: dict[str, str]
    """Why the other modules have none."""
    sightings: dict[str, Sighting]
    """From the first probe."""
    mask_bearers: Sequence[str]
    """The calls that are the first to be handed each token mask."""
    first_call: str | None
    """The call whose input is `(input)`."""
    masked: bool
    """Whether the batch or a call says which tokens are padding."""
    used: frozenset[Any]
    """The batch's entries that the pass computes with."""

    @property
    def digest(self) -> str:
        """Changes when any layer gives other values for the probes."""
        return digest([(name, seen.shape, seen.glimpse.tobytes()) for name, seen in self.sightings.items()])


def survey(runner: Runner, probes: Sequence[Batch]) -> Survey:
    """Run the probes. Call it inside `runner.evaluating()`."""
    passes = [_Pass(runner, probe) for probe in probes]
    first = passes[0]
    if len(first.calls) <= 2 and len(runner.layers) > 1 and first.first_call is None and runner.forward is not None:
        raise DataError("forward= never called the model that it was given. Use its first argument, not a global.")
    layouts, absent = {}, {}
    for call in first.calls:
        for name in (call.name, *([call.name + RECEIVED] if call.name not in (INPUT, OUTPUT) else [])):
            found: Layout | str = "gives a scalar, or no tensor." if name == call.name else "is no tensor."
            if all(name in one.sightings for one in passes):
                found = find_layout([one.sightings[name] for one in passes], [probe.items.tolist() for probe in probes])
            elif name in first.sightings:
                found = "runs for some batches only."
            if isinstance(found, Layout):
                layouts[name] = found
            else:
                absent[name] = f"{found} Pick a layer near it."
    called = {module_of(call.name) for call in first.calls}
    for name, module in runner.layers.items():
        if name and name not in called:
            absent[name] = _why_silent(name, module, called)
    return Survey(
        first.calls,
        layouts,
        absent,
        first.sightings,
        first.mask_bearers,
        first.first_call,
        bool(first.masks),
        first.used,
    )


class _Pass:
    def __init__(self, runner: Runner, batch: Batch) -> None:
        self.calls: list[Call] = []
        self.sightings: dict[str, Sighting] = {}
        self.mask_bearers: list[str] = []
        self.first_call: str | None = None
        self._size = len(batch)
        self._tracker = ChannelTracker()
        self._starts: dict[str, int] = {}
        self._known = WeakTensorKeyDictionary()
        self._numbers: Iterator[int] = itertools.count()
        self.masks = {(side, mask.shape) for side, mask in masks_among(fields(batch.content)).items()}
        usage = UsageWatcher()
        if runner.original is not None:
            usage.watch(_ORIGINAL, list(runner.original.parameters()))

        def watch_batch(content: Any) -> None:
            for key, part in fields(content).items():
                usage.watch(key, part)

        with following(runner.layers, self._enter, self._leave), usage, self._tracker:
            output = runner.run(batch, watch_batch)
        if _ORIGINAL in usage.used:
            raise ExplorerError(
                "the forward pass uses your own model's weights, through a global, a lambda or a patched method, and "
                "not only those of the session's private copy. Have forward= use its first argument; or call "
                "explorer.load_checkpoint(model, path), and leave out checkpoint= and device=."
            )
        if self.first_call is None:
            self._add(INPUT, "input", batch.content)
        self._add(OUTPUT, "output", output)
        self.used = frozenset(usage.used)

    def _enter(self, call: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.first_call is None:
            self.first_call = call
            self._add(INPUT, "input", [args, kwargs])
        self._starts[call] = len(self.calls)
        self._see(call + RECEIVED, [args, kwargs])
        if fresh := {(side, mask.shape) for side, mask in token_masks(module, args, kwargs).items()} - self.masks:
            self.masks |= fresh
            self.mask_bearers.append(call)

    def _leave(self, call: str, module: nn.Module, output: Any) -> None:
        if module_of(call):
            weights = getattr(module, "weight", None) is not None
            self._add(
                call, type(module).__name__.removeprefix("FSDP"), output, len(self.calls) - self._starts[call], weights
            )

    def _add(self, name: str, kind: str, output: Any, inside: int = 0, has_weights: bool = False) -> None:
        self.calls.append(Call(name, kind, inside, self._see(name, output), has_weights))

    def _see(self, name: str, output: Any) -> int | None:
        with self._tracker.paused():
            if (value := main_value(output)) is None:
                return None
            tensor, _ = unpack(value)
            version = 0 if tensor.is_inference() else tensor._version
            if tensor not in self._known or self._known[tensor][0] != version:
                channel = self._tracker.of(tensor) if isinstance(value, Tensor) else Channel(tensor.ndim - 1)
                self._known[tensor] = version, next(self._numbers), Sighting.of(tensor, channel, self._size)
        _, number, self.sightings[name] = self._known[tensor]
        return number


def _why_silent(name: str, module: nn.Module, called: set[str]) -> str:
    if isinstance(module, torch.jit.ScriptModule):
        return "is TorchScript, which takes no hooks. Pass the model as it was before scripting or tracing."
    children = [other for other in called if other.rpartition(".")[0] == name]
    if children:
        return (
            f"is a {type(module).__name__} that is never called itself. Pick a layer in it, such as {min(children)!r}."
        )
    return (
        "is never called in this forward pass: it is unused in eval mode, or its parent uses its weights directly. "
        "Pick its parent, or pass a forward= that calls it."
    )
