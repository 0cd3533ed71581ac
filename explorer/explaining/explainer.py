"""From a captured item and a question to a heat map."""

import contextlib
import functools
import itertools
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from explorer.base.errors import DataError, LayerError
from explorer.base.wording import some
from explorer.data import hints
from explorer.data.batch import Batch
from explorer.data.thumbnails import ThumbnailMaker
from explorer.explaining import methods
from explorer.explaining.drawing import SMALL_SIDE
from explorer.explaining.explanation import Explanation
from explorer.explaining.item_run import ItemRun, model_inputs
from explorer.explaining.places import Places
from explorer.explaining.positions import Positions, count_positions, find_positions, has_positions
from explorer.explaining.words import token_texts
from explorer.modules.layers import INPUT, RECEIVED, Pool
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.runner import Runner
from explorer.recording.survey.axes import alike

_VALUES_A_PASS = 1 << 19
_UNACCOUNTED = 0.25
_FEWEST_CELLS = 16
_POSITIONS: WeakKeyDictionary[CapturePlan, dict[tuple[object, ...], Positions]] = WeakKeyDictionary()
"""By layer and input shape, since checking a transformer's order of patches takes several passes."""


@dataclass(frozen=True)
class MapTarget:
    """The score to explain: a weighted sum of a layer's pooled row. For a class, that is one of the model's outputs."""

    words: str
    layer: str
    pool: Pool
    weights: NDArray[np.float32] | None
    """None stands for the item's highest value."""


class Explainer:
    """Use it inside `runner.evaluating()`, which also undoes its freezing of the weights."""

    def __init__(self, plan: CapturePlan, runner: Runner) -> None:
        self.plan, self.runner = plan, runner
        # Then a pass keeps only what the input's gradient needs.
        for parameter in runner.model.parameters():
            if parameter.requires_grad:
                parameter.requires_grad_(False)
        given = plan.options.tokenizer or hints.find_tokenizer(plan.feed.origin, plan.options.forward)
        self.tokenizer: Any = getattr(runner.model, "tokenizer", None) if runner.text.embeds_sentences else given

    @functools.cached_property
    def sample(self) -> list[Tensor]:
        """The model's input for a few dozen items from across the data."""
        return [item for batch in self.plan.feed.sample() for item in model_inputs(self.plan, self.runner, batch)[0]]

    @functools.cached_property
    def painter(self) -> ThumbnailMaker:
        return ThumbnailMaker.fit([item.cpu() for item in self.sample], hints.find_normalization(self.plan.feed.origin))

    def item(self, batch: Batch, place: int, text: str | None, captured: tuple[str, NDArray[np.float32]]) -> "Item":
        """`captured` is a layer and the item's row in it, which running the item alone should give again."""
        return Item(self, ItemRun(self.plan, self.runner, batch, place), text, captured)

    def differentiating(self) -> contextlib.AbstractContextManager[Any]:
        """cuDNN gives no gradient for a recurrent layer in eval mode."""
        recurrent = self.runner.device.type == "cuda" and any(
            isinstance(module, nn.RNNBase) for module in self.runner.model.modules()
        )
        return torch.backends.cudnn.flags(enabled=False) if recurrent else contextlib.nullcontext()


class Item:
    """The heat maps of one item."""

    def __init__(
        self, explainer: Explainer, run: ItemRun, text: str | None, captured: tuple[str, NDArray[np.float32]]
    ) -> None:
        self._explainer, self._plan, self._run, self._text = explainer, explainer.plan, run, text
        self._places = run.places
        self._per_pass = max(1, min(self._plan.feed.batch_size, _VALUES_A_PASS // run.input.numel()))
        self._notes: list[str] = []
        layer, expected = captured
        row = self._rows(run.input[None], layer, self._plan.options.pool)[0].cpu().numpy()
        if row.shape == expected.shape and not alike(expected, row, max(1e-2, 4 * self._plan.survey.tolerance)):
            self._per_pass = 1
            self._notes.append(
                "Run alone, this item does not give the row that was captured: the model draws random numbers or mixes "
                "its batch. The map is of the run alone."
            )

    def at_best(self, target: MapTarget, steps: int) -> Explanation:
        """For a photo, Grad-CAM at the last feature map: its pixels' gradients are slow to get, and look like noise."""
        survey = self._plan.survey
        if len(self._places.shape) == 2 and max(self._places.shape) > SMALL_SIDE:
            before = itertools.takewhile(lambda name: name != target.layer, survey.probed)
            known = [name for name in (*before, target.layer) if name in (*self._plan.main, target.layer)]
            maps = [name for name in known if name != INPUT and count_positions(survey.layouts[name]) >= _FEWEST_CELLS]
            with contextlib.suppress(LayerError):
                if maps and (found := self.at_layer(target, maps[-1], asked=False)).values.any():
                    return found
        return self.at_input(target, steps)

    def at_input(self, target: MapTarget, steps: int, *, occlude: bool = False) -> Explanation:
        """Integrated gradients, or occlusion where there is no gradient."""
        item, blank, notes = self._run.input, self._baseline(), []
        weights = self._weights(target)

        def score(versions: Tensor) -> Tensor:
            return self._weighted(self._rows(versions, target.layer, target.pool), weights, target)

        if not occlude and item.is_floating_point():
            found = None
            # The model has just run without gradients, so they are what it fails on, as in a call of `numpy()`.
            with self._explainer.differentiating(), contextlib.suppress(DataError):
                found = methods.integrated_gradients(score, item, blank, steps, self._per_pass)
            if found is not None:
                ends = torch.cat([score(part) for part in torch.stack([item, blank]).split(self._per_pass)])
                gain, total = float(ends[0] - ends[1]), float(found.sum())
                if abs(total - gain) > _UNACCOUNTED * max(abs(gain), float(self._places.total(found).abs().max())):
                    notes.append(
                        f"The map adds up to {total:.3g}, where the score gains {gain:.3g} over a blank input, so it "
                        "is rough. More steps= make it finer."
                    )
                return self._result(self._places.total(found), "Integrated gradients", target.words, notes)
        if not occlude:
            notes.append("No gradient reaches this input, so parts of it are blanked in turn.")
        values = methods.occlusion(score, item, blank, self._places, self._per_pass)
        return self._result(values, "Occlusion", target.words, notes)

    def at_layer(self, target: MapTarget, layer: str, *, asked: bool = True) -> Explanation:
        """Grad-CAM. After a vision transformer's last attention only the class token counts, so it steps back.

        There each patch is read on its own, and Grad-CAM's mean gradient would blur which. HiResCAM keeps it.
        """
        names, survey = list(self._plan.survey.probed), self._plan.survey
        positions = self._positions(layer)
        same = [name for name in names[: names.index(layer)][::-1] if survey.layouts.get(name) == survey.layouts[layer]]
        norms = [name for name in same if "Norm" in self._plan.type_of(name)]
        layers = [layer, *norms, *[name for name in same if name == layer + RECEIVED or name in self._plan.main][:2]]
        activations, gradients = self._trace(target, layers)
        slopes = {name: positions.of(gradients[name], self._run.size) for name in layers if name in gradients}
        for name in (name for name in slopes if slopes[name].any()):
            used, notes = [name], []
            if name != layer and asked:
                notes.append(f"The score does not depend on the positions of {layer!r}.")
            elif name != layer and name in norms:
                # One block alone mostly points at the patches that it parks things in.
                twins = [other for other in slopes if other.rpartition(".")[2] == name.rpartition(".")[2]]
                used = twins[: (len(twins) + 1) // 2]
            method, title = (methods.grad_cam, "Grad-CAM") if name == layer else (methods.hires_cam, "HiResCAM")
            maps = torch.stack([method(positions.of(activations[each], self._run.size), slopes[each]) for each in used])
            values = maps[0] if len(used) == 1 else (maps / maps.amax(1, keepdim=True).clamp(min=1e-30)).mean(0)
            notes += [] if values.any() else ["No position of this layer speaks for it."]
            where = f"at {name}" if len(used) == 1 else f"over the last {len(used)} blocks"
            return self._result(positions.enlarge(values, self._places), f"{title} {where}", target.words, notes)
        raise LayerError(
            f"no gradient of {target.words} passes through layer {layer!r}, so it has no map. Leave out layer=."
        )

    def firing(self, layer: str, unit: int) -> Explanation:
        """One channel's own values."""
        positions = self._positions(layer)
        tensor = self._run.tensor_at(layer, self._run.input[None])
        values = positions.enlarge(positions.of(tensor, self._run.size)[unit], self._places)
        return self._result(values, "Activation", f"unit {unit} of {layer}", [])

    def _positions(self, layer: str) -> Positions:
        layouts = self._plan.survey.layouts
        if not has_positions(layouts[layer]):
            others = [repr(name) for name in self._plan.main[::-1] if has_positions(layouts[name])]
            raise LayerError(
                f"layer {layer!r}, {list(layouts[layer].shape)} an item, has no positions to draw a map of. "
                f"Leave out layer={f', or pick one such as {some(others, 3)}' if others else ''}."
            )
        known, key = _POSITIONS.setdefault(self._plan, {}), (layer, *self._run.input.shape)
        if key not in known:
            with self._explainer.differentiating():
                known[key] = find_positions(self._run, layer)
        return known[key]

    def _trace(self, target: MapTarget, layers: list[str]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """These layers' tensors, and the score's gradients there."""
        activations: dict[str, Tensor] = {}
        gradients: dict[str, Tensor] = {}

        def take(name: str, tensor: Tensor) -> Tensor:
            if name in layers and tensor.requires_grad:
                activations[name] = tensor.detach().clone()
                tensor.register_hook(functools.partial(gradients.__setitem__, name))
            return self._pooled(name, tensor, target.pool) if name == target.layer else tensor

        weights = self._weights(target)
        if self._run.input.is_floating_point():
            with torch.enable_grad(), self._explainer.differentiating(), contextlib.suppress(DataError):
                versions = self._run.input[None].clone().requires_grad_()
                row = self._run.look(versions, [*layers, target.layer], take)[target.layer][:1]
                methods.gradient(self._weighted(row, weights, target), versions)
        return activations, gradients

    def _rows(self, versions: Tensor, layer: str, pool: Pool) -> Tensor:
        found = self._run.look(versions, [layer], lambda name, tensor: self._pooled(name, tensor, pool))
        if layer not in found:
            raise LayerError(f"a changed version of this item does not go through layer {layer!r}, so it has no map.")
        return found[layer][: len(versions)]

    def _pooled(self, layer: str, tensor: Tensor, pool: Pool) -> Tensor:
        size, mask = self._run.size, self._run.masks.get(layer)
        return self._plan.pooled(layer, tensor, size, pool, None if mask is None else mask.expand(size, -1))

    def _weights(self, target: MapTarget) -> Tensor:
        if target.weights is not None:
            return torch.from_numpy(target.weights).to(self._run.input.device)
        row = self._rows(self._run.input[None], target.layer, target.pool)[0]
        return (torch.arange(len(row), device=row.device) == row.argmax()).float()

    def _weighted(self, rows: Tensor, weights: Tensor, target: MapTarget) -> Tensor:
        if rows.shape[1] != len(weights):
            raise LayerError(f'the rows of layer {target.layer!r} include their padding. Use pool="mean", or another.')
        used = weights != 0  # A masked class's output is -inf.
        return rows[:, used] @ weights[used]

    def _baseline(self) -> Tensor:
        """A picture in the data's median color, each feature's median, or a text with its words masked."""
        item, run = self._run.input, self._run
        if run.ids is not None:
            return self._masked_text(run.ids)
        sample, places = self._explainer.sample, self._places
        if len(places.shape) == 1:
            alike_ = [other.float() for other in sample if other.shape == item.shape]
            values = torch.stack(alike_) if len(alike_) == len(sample) else torch.cat([o.flatten() for o in sample])
            return values.float().nanmedian(0).values.to(item).expand_as(item)
        found = [(Places.of(other), other) if other.shape != item.shape else (places, other) for other in sample]
        pixels = [own.split(other) for own, other in found if (own.before, own.after) == (places.before, places.after)]
        every = max(1, places.split(item).shape[1] // 1000) | 1
        color = torch.cat([each[:, ::every].float() for each in pixels or [places.split(item)]], 1).nanmedian(1).values
        return color[:, None].to(item).expand_as(places.split(item)).reshape(item.shape)

    def _masked_text(self, ids: Tensor) -> Tensor:
        tokenizer, table, item = self._explainer.tokenizer, self._run.embedding, self._run.input
        special = set(getattr(tokenizer, "all_special_ids", ())) - {getattr(tokenizer, "unk_token_id", None)}
        kept = torch.isin(ids, ids.new_tensor(sorted(special))) | ~self._run.real_tokens
        mask_id = getattr(tokenizer, "mask_token_id", None)
        if table is None:
            return torch.where(kept, ids, mask_id or 0)
        known = mask_id is not None and mask_id < table.num_embeddings
        chosen = [mask_id] if known else range(0, table.num_embeddings, max(1, table.num_embeddings // 1000))
        return torch.where(kept[:, None], item, table.forward(ids.new_tensor([list(chosen)]))[0].mean(0))

    def _result(self, values: Tensor, method: str, target: str, notes: list[str]) -> Explanation:
        run, picture, tokens = self._run, None, None
        if not values.isfinite().all():
            raise DataError("the model's output is NaN or infinite for this item, so it has no map.")
        if run.ids is not None:
            values, ids = values[run.real_tokens], run.ids[run.real_tokens].tolist()
            tokens = token_texts(ids, self._explainer.tokenizer, self._text)
        elif values.ndim == 2:
            picture = self._explainer.painter.full_size(run.input.cpu())
        note = " ".join([*self._notes, *notes])
        return Explanation(values.float().cpu().numpy(), method, target, (), picture, tokens, note)
