"""Running the model on changed versions of one item, with gradients."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn

from explorer.base.errors import DataError, LayerError
from explorer.data.batch import Batch
from explorer.explaining.places import Places
from explorer.modules.calls import StopForward, following
from explorer.modules.layers import INPUT
from explorer.modules.outputs import value_at
from explorer.modules.trees import Path, leaves_by_path, map_leaves
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.checks.diagnosis import look_at_layers
from explorer.recording.layer_recorder import LayerRecorder
from explorer.recording.runner import Runner


def model_inputs(plan: CapturePlan, runner: Runner, batch: Batch) -> tuple[Tensor, Path, int]:
    """The model's main input for a batch with its items first, where it is among the arguments, and its batch axis.

    That is the first picture, or else the first tensor. Only `forward=` and the transfer hooks run.
    """

    def stop(call: str, module: nn.Module, *arguments: Any) -> None:
        raise StopForward(arguments)

    survey, arguments = plan.survey, batch.content
    if survey.first_call is not None:
        try:
            with following(runner.layers, stop, only=[survey.first_call]):
                runner.run(batch)
        except StopForward as reached:
            arguments = reached.args[0]
    for path, leaf in leaves_by_path(arguments).items():
        if isinstance(leaf, Tensor) and leaf.ndim >= 4 and len(leaf) == len(batch) and "mask" not in str(path):
            return leaf, path, 0
    layout = survey.layouts.get(INPUT)
    value = value_at(arguments, survey.paths[INPUT]) if layout else None
    if layout is None or layout.fold or not isinstance(value, Tensor) or value.is_complex() or value.is_sparse:
        raise DataError(
            "a heat map needs a model whose first input is one dense tensor of real numbers for the batch. "
            "Pass a forward= that gives it one."
        )
    return value.movedim(layout.batch_axis, 0), survey.paths[INPUT], layout.batch_axis


class ItemRun:
    """The item at a `place` of a captured batch, without its padding. Use it inside `runner.evaluating()`."""

    def __init__(self, plan: CapturePlan, runner: Runner, batch: Batch, place: int) -> None:
        if len(batch) > 1 and not batch.divisible:
            raise DataError("a heat map runs an item alone, and these batches cannot be taken apart. Pass a Dataset.")
        self.plan, self.runner = plan, runner
        masks = plan.survey.masks_in(batch)
        self._copies = functools.cache(lambda count: plan.splitter.part(batch, [place] * count, masks))
        inputs, self._path, self._axis = model_inputs(plan, runner, self._copies(1))
        self.input = inputs[0].detach().clone()
        """What `look` takes versions of: the model's input, or for tokens their embeddings."""
        self.masks = self._find_masks()
        """Which tokens are real, for the layers where the item still has padding."""
        self.size = 1
        """How many items the latest pass ran, since some models fail on a batch of one."""
        self.ids: Tensor | None = None
        self.embedding: nn.Embedding | None = None
        self.call = plan.survey.first_call
        """The call that takes `input`, or that gives it if it is an embedding."""
        if inputs.dtype in (torch.int64, torch.int32) and self.input.ndim == 1:
            self.ids = self.input
            self._find_embedding(inputs)
        else:  # A `forward=` or a transfer hook that augments drew its random numbers for the whole batch.
            captured = model_inputs(plan, runner, batch)[0]
            if captured.shape == (len(batch), *self.input.shape):
                self.input = captured[place].detach().clone()
            self.input = self.input if self.input.is_floating_point() else self.input.float()

    def look(self, versions: Tensor, layers: Collection[str], take: Callable[[str, Tensor], Any]) -> dict[str, Any]:
        """What `take` makes of these layers' tensors, in one pass over the versions."""
        batch = self._copies(len(versions))
        self.size = len(batch)
        given = versions.expand(len(batch), *versions.shape[1:]).movedim(0, self._axis)

        def replace(tree: Any) -> Any:
            old: Any = tree if self.embedding else value_at(tree, self._path)
            # A copy, since the model may change its input in place.
            new = given.to(old.dtype if old.is_floating_point() else given.dtype, copy=True).contiguous()
            return map_leaves(lambda leaf: new if leaf is old else leaf, tree)

        def enter(call: str, module: nn.Module, *arguments: Any) -> Any:
            return replace(arguments) if call == self.call and not self.embedding else None

        def leave(call: str, module: nn.Module, output: Any) -> Any:
            return replace(output) if call == self.call and self.embedding else None

        if self.call is None:
            batch = dataclasses.replace(batch, content=replace(batch.content))
        with following(self.runner.layers, enter, leave, only=[] if self.call is None else [self.call]):
            return look_at_layers(
                self.runner, self.plan.survey, batch, lambda n, t: take(n, t) if n in layers else None
            )

    def tensor_at(self, layer: str, versions: Tensor) -> Tensor:
        """A copy of one layer's tensor."""
        found = self.look(versions, [layer], lambda _, tensor: tensor.clone())
        if layer not in found:
            raise LayerError(f"this item does not go through layer {layer!r}. Pick another.")
        return found[layer]

    @functools.cached_property
    def places(self) -> Places:
        """Those of `input`: its tokens, its pixels or its features."""
        return Places.of(self.input) if self.ids is None else Places(1, (len(self.input),), self.input[0].numel())

    @property
    def real_tokens(self) -> Tensor:
        """Which of `ids` are no padding."""
        assert self.ids is not None
        for mask in (self.masks.get(self.call or INPUT), self.masks.get(INPUT)):
            if mask is not None and mask.shape == self.ids.shape:
                return mask
        padding = None if self.embedding is None or self.plan.survey.mask_sites else self.embedding.padding_idx
        real = self.ids != (-1 if padding is None else padding)
        return real if real.any() else ~real

    def _find_masks(self) -> dict[str, Tensor]:
        survey = self.plan.survey
        if not survey.masks:
            return {}
        found = LayerRecorder(self.plan, self.runner, []).record(self._copies(1)).masks
        padded = {site: real[0].to(self.input.device) for site, real in found.items() if not real.all()}
        return {layer: padded[site] for layer, site in survey.masks.items() if site in padded}

    def _find_embedding(self, ids: Tensor) -> None:
        """The first that is given these very ids, and not positions or a part of them."""
        layouts, takes_ids = self.plan.survey.layouts, set[str]()

        def enter(call: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            given = (*args, *kwargs.values())[0]
            if call in layouts and given.ndim == 2 and given.movedim(layouts[call].batch_axis, 0).equal(ids):
                takes_ids.add(call)

        def leave(call: str, module: Any, output: Tensor) -> None:
            if call in takes_ids and self.embedding is None:
                self.embedding, self.call, self._axis = module, call, layouts[call].batch_axis
                self.input = output.select(self._axis, 0).detach().clone()

        tables = {name: module for name, module in self.runner.layers.items() if isinstance(module, nn.Embedding)}
        with following(tables, enter, leave):
            self.runner.run(self._copies(1))
