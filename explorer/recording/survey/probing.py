"""What a model does with a batch: every module call in order, with the layout of what goes in and comes out."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from explorer.base.errors import DataError, ExplorerError
from explorer.data.batch import Batch
from explorer.modules.autograd import version
from explorer.modules.calls import following, unpack
from explorer.modules.layers import INPUT, OUTPUT, RECEIVED, module_of
from explorer.modules.outputs import choose_input, choose_output, value_at
from explorer.modules.trees import Path, fields, leaves_by_path
from explorer.modules.wrappers import type_name
from explorer.recording.runner import Runner
from explorer.recording.survey.axes import ItemAxes, ProbedTensor, find_item_axes
from explorer.recording.survey.channels import Channel, ChannelTracker
from explorer.recording.survey.mask_sites import MaskFinder, MaskSite
from explorer.recording.survey.masks import find_masks, named_arguments
from explorer.recording.survey.origins import OriginTracker

_ORIGINAL = object()


@dataclass(frozen=True)
class LayerCall:
    """A module call, `(input)` or `(output)`."""

    name: str
    type: str
    inside: int
    """How many calls it makes, at any depth. They come just before it."""
    has_weights: bool


@dataclass(frozen=True)
class Survey:
    calls: Sequence[LayerCall]
    """In the order that they finish."""
    layouts: dict[str, ItemAxes]
    """For each layer and each `layer:input` that has a row for every item."""
    absent: dict[str, str]
    """Why the other modules have none."""
    probed: dict[str, ProbedTensor]
    """From the first probe."""
    paths: dict[str, Path]
    """Where each layer's tensor is in what its module gives or gets."""
    masks: dict[str, MaskSite]
    """The token mask of each layer that has one."""
    mask_sites: dict[MaskSite, Tensor]
    """Every mask, as the first probe has it."""
    first_call: str | None
    """The call whose input is `(input)`."""
    used: frozenset[Any]
    """The batch's entries that the pass computes with."""
    tolerance: float
    """The share of a layer's largest value by which rounding alone may move the others."""

    def masks_in(self, batch: Batch) -> dict[MaskSite, Tensor]:
        """The masks that can be had without running the model."""
        return self.masks_at(None, fields(batch.content), len(batch))

    def masks_at(self, call: str | None, arguments: Mapping[Any, Any], size: int) -> dict[MaskSite, Tensor]:
        sites = [site for site in self.mask_sites if site.call == call]
        found = find_masks(arguments, size) if sites else {}
        return {site: found[site.path].real.cpu() for site in sites if site.path in found}


def survey(runner: Runner, probes: Sequence[Batch]) -> Survey:
    """Run the probes. Call it inside `runner.evaluating()`."""
    first = _Pass(runner, probes[0], None)
    passes = [first, *(_Pass(runner, probe, first.paths) for probe in probes[1:])]
    if len(first.calls) <= 2 and len(runner.layers) > 1 and first.first_call is None and runner.forward is not None:
        raise DataError("forward= never called the model that it was given. Use its first argument, not a global.")
    layouts, absent, items = {}, {}, [probe.items.tolist() for probe in probes]
    for call in first.calls:
        for name in (call.name, *([call.name + RECEIVED] if call.name not in (INPUT, OUTPUT) else [])):
            found: ItemAxes | str = "gives a scalar, or no tensor." if name == call.name else "is no tensor."
            if all(name in one.probed for one in passes):
                found = find_item_axes([one.probed[name] for one in passes], items)
            elif name in first.probed:
                found = "runs for some batches only."
            if isinstance(found, ItemAxes):
                layouts[name] = found
            else:
                absent[name] = f"{found} Pick a layer near it."
    called = {module_of(call.name) for call in first.calls}
    first_children = {name.rpartition(".")[0]: name for name in sorted(called, reverse=True)}
    for name, module in runner.layers.items():
        if name and name not in called:
            absent[name] = _why_not_called(module, first_children.get(name))
    tokens = {
        name: (origin, count)
        for name, origin in first.origins.items()
        if name in layouts and (count := layouts[name].token_count) is not None
    }
    masks, sites = first.masks.assign(tokens)
    rounding = max((seen.rounding for seen in first.probed.values()), default=0.0)
    tolerance = _tolerance(rounding, runner.device)
    return Survey(
        first.calls,
        layouts,
        absent,
        first.probed,
        first.paths,
        masks,
        sites,
        first.first_call,
        first.used,
        tolerance,
    )


def _tolerance(rounding: float, device: torch.device) -> float:
    """By the coarsest type anywhere in the model, since a float32 layer carries on the rounding before it."""
    if device.type != "cpu" or torch.get_float32_matmul_precision() != "highest":
        rounding = max(rounding, 2**-10)  # TF32, which convolutions use by default.
    return max(1e-4, min(4 * rounding, 2**-5))


class _Pass:
    """One run of the whole model. The first chooses each layer's tensor, and later ones are given its `paths`."""

    def __init__(self, runner: Runner, batch: Batch, paths: Mapping[str, Path] | None) -> None:
        self.calls: list[LayerCall] = []
        self.probed: dict[str, ProbedTensor] = {}
        self.paths: dict[str, Path] = dict(paths or {})
        self.origins: dict[str, int] = {}
        self.first_call: str | None = None
        self._size, self._is_first = len(batch), paths is None
        self._tracker, self._origins = ChannelTracker(), OriginTracker()
        self._starts: dict[str, tuple[int, int]] = {}
        self._known = WeakTensorKeyDictionary()
        self._began = 0
        self.masks = MaskFinder(self._origins, leaves_by_path(batch.content), len(batch))
        self.masks.look(None, fields(batch.content))
        if runner.original is not None:
            self._origins.watch(_ORIGINAL, list(runner.original.parameters()))

        def watch_batch(content: Any) -> None:
            for key, part in fields(content).items():
                self._origins.watch(key, part)

        with contextlib.ExitStack() as stack:
            stack.enter_context(following(runner.layers, self._enter, self._leave))
            for mode in (self._origins, self._tracker) if self._is_first else ():
                stack.enter_context(mode)
            output = runner.run(batch, watch_batch)
        if _ORIGINAL in self._origins.used:
            raise ExplorerError(
                "the forward pass uses your own model's weights, through a global, a lambda or a patched method, and "
                "not only those of the session's private copy. Have forward= use its first argument; or call "
                "explorer.load_checkpoint(model, path), and leave out checkpoint= and device=."
            )
        if self.first_call is None:
            self._add(INPUT, "input", batch.content, 0)
        self._add(OUTPUT, "output", output, self._began)
        self.used = frozenset(self._origins.used)

    def _enter(self, call: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._is_first:
            with self._tracker.paused():
                self._origins.mark_inputs([args, kwargs])
                self.masks.look(call, named_arguments(module, args, kwargs))
        if self.first_call is None:
            self.first_call, self._began = call, self._origins.now()
            self._add(INPUT, "input", (args, kwargs), None)
        self._starts[call] = len(self.calls), self._origins.now()
        self._see(call + RECEIVED, (args, kwargs), None)

    def _leave(self, call: str, module: nn.Module, output: Any) -> None:
        if module_of(call):
            weights = getattr(module, "weight", None) is not None
            position, started = self._starts[call]
            self._add(call, type_name(module), output, started, len(self.calls) - position, weights)

    def _add(
        self, name: str, kind: str, tree: Any, started: int | None, inside: int = 0, has_weights: bool = False
    ) -> None:
        self._see(name, tree, started)
        self.calls.append(LayerCall(name, kind, inside, has_weights))

    def _see(self, name: str, tree: Any, started: int | None) -> None:
        """`started` is when the call began whose output `tree` is, or None if it is a call's arguments."""
        with self._tracker.paused():
            made, path = self._origins.made, self.paths.get(name)
            if self._is_first:
                path = choose_input(tree, made, self._began) if started is None else choose_output(tree, made, started)
            if path is None or (value := value_at(tree, path)) is None or not (tensor := unpack(value)[0]).ndim:
                return
            self.paths[name] = path
            if self._is_first:
                self.origins[name] = self._origins.of(value if isinstance(value, Tensor) else value.data)
            if (known := self._known.get(tensor)) is None or known[0] != version(tensor):
                channel = self._tracker.of(tensor) if isinstance(value, Tensor) else Channel(tensor.ndim - 1)
                probed = ProbedTensor.of(tensor, channel, self._size, sampled=self._is_first or self._size == 1)
                known = self._known[tensor] = version(tensor), probed
            self.probed[name] = known[1]


def _why_not_called(module: nn.Module, child: str | None) -> str:
    if isinstance(module, torch.jit.ScriptModule):
        return "is TorchScript, which takes no hooks. Pass the model as it was before scripting or tracing."
    if child is not None:
        return f"is a {type(module).__name__} that is never called itself. Pick a layer in it, such as {child!r}."
    return (
        "is never called in this forward pass: it is unused in eval mode, or its parent uses its weights directly. "
        "Pick its parent, or pass a forward= that calls it."
    )
