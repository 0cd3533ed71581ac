"""Decide, on all ranks alike, whether a step went bad and where that began."""

import math
from collections.abc import Mapping, Sequence

from torch import nn

from explorer.modules.layers import module_of
from explorer.modules.parameters import LayerParameters, Parameter
from explorer.modules.ranks import Ranks
from explorer.modules.wrappers import type_name
from explorer.monitor.guard.output_watcher import BadOutput, OutputWatcher, StepOutcome, finite_check
from explorer.monitor.results.run_history import MODEL, Event

_FINE, _BAD_GRADIENT, _BAD_LOSS = range(3)


class LossCheck:
    """A bad gradient under a finite loss is no error, since loops may skip it. It is remembered for when one comes."""

    def __init__(self, guard: OutputWatcher, modules: Mapping[str, nn.Module], ranks: Ranks, scaled: bool) -> None:
        self._guard, self._modules, self._ranks = guard, modules, ranks
        self._scaled = scaled
        self._first_parameter: Parameter | None = None
        self._bad_gradient: tuple[int, str, bool] | None = None

    def check(self, iteration: int, phase: str, loss: float, trains: bool, parameters: LayerParameters) -> Event | None:
        """End the guard's step. Every rank calls this, and gets the same answer."""
        # A GradScaler overflows on purpose, and skips those steps.
        checks_gradients = trains and not self._scaled
        if checks_gradients and self._guard.calibrating:
            self._choose_first_parameter(parameters)
        state = _FINE if math.isfinite(loss) else _BAD_LOSS
        # A bad gradient flows back to the first layer, so one small tensor there tells of all.
        gradient = self._first_parameter.leaf.grad if self._first_parameter and checks_gradients else None
        if gradient is not None and not math.isfinite(finite_check(gradient)):
            state = max(state, _BAD_GRADIENT)
        state = self._ranks.maximum(state)
        if state == _BAD_LOSS:
            losses, outcomes = zip(*self._ranks.all_gather((loss, self._guard.failed())), strict=True)
            layer, cause = self._explain(outcomes, parameters)
            during = f" of phase {phase!r}" if phase != "train" else ""
            message = f"{_bad_losses(losses)} at iteration {iteration}{during}. {cause}"
            return Event(iteration, layer or MODEL, "non-finite loss", message)
        if state == _BAD_GRADIENT:
            self._find_bad_gradient(iteration, parameters)
        self._guard.passed()
        return None

    def _choose_first_parameter(self, parameters: LayerParameters) -> None:
        for layer in (*self._guard.order(), *parameters):
            if trained := [one for one in parameters[layer].values() if one.leaf.requires_grad]:
                self._first_parameter = min(trained, key=lambda one: one.leaf.numel())
                return

    def _find_bad_gradient(self, iteration: int, parameters: LayerParameters) -> None:
        order = self._ranks.all_gather(self._guard.order())[0]
        # The model's own parameters, such as a class token, come first although the model returns last.
        layers = sorted((layer for layer in order or parameters if parameters[layer]), key=bool)
        bad = [layer for layer in layers if _bad_among(parameters[layer], gradient=True)]
        if bad:
            self._bad_gradient = iteration, bad[-1], len(bad) == len(layers) > 1

    def _explain(self, outcomes: Sequence[StepOutcome], parameters: LayerParameters) -> tuple[str, str]:
        fault = min((found.fault for found in outcomes if found.fault), key=lambda one: one.position, default=None)
        if fault is None:
            if all(found.watched for found in outcomes):
                return "", "No layer's output went bad, so look at the loss function and the targets."
            return "", "The monitor saw no pass of the model in this step, so it cannot name a layer."
        first = f"The first layer whose output went bad is {self._describe(fault.layer)}."
        if fault.bad_input:
            return fault.layer, f"{first} {_bad_input(fault)}"
        broken = _bad_among(parameters[module_of(fault.layer)], gradient=False)
        if broken and self._bad_gradient:
            iteration, layer, everywhere = self._bad_gradient
            advice = (
                "Every layer's gradient was bad, so look at the loss function, or call step() before clipping."
                if everywhere
                else "Look at what is done to this layer's output, such as a square root or a norm of zero."
            )
            return layer, (
                f"The first layer whose gradient went bad is {self._describe(layer)}, at iteration {iteration}, while "
                f"the loss was still finite. The optimizer has carried that into the weights. {advice}"
            )
        if broken:
            cause = f"Its {' and '.join(broken)} is not finite. Look at the last optimizer step."
        elif fault.bad_input is None:
            cause = "It works in place, so look at it and at what is done to its input just before."
        else:
            cause = "Its input and its own parameters are finite, so look at what it computes, and for an overflow."
        return fault.layer, f"{first} {cause}"

    def _describe(self, layer: str) -> str:
        return f"{layer!r} ({type_name(self._modules[module_of(layer)])})" if layer else "the model itself"


def _bad_among(parameters: Mapping[str, Parameter], gradient: bool) -> list[str]:
    wholes = ((name, parameter.whole(gradient)) for name, parameter in parameters.items())
    return [name for name, whole in wholes if whole is not None and not math.isfinite(finite_check(whole))]


def _bad_losses(losses: Sequence[float]) -> str:
    ranks = [rank for rank, loss in enumerate(losses) if not math.isfinite(loss)]
    where = f" on rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}" if len(losses) > 1 else ""
    return f"The loss is {losses[ranks[0]]}{where}"


def _bad_input(fault: BadOutput) -> str:
    if fault.bad_batch:
        return "Its input was bad when it reached the model, so look at the batch and its transforms."
    since = f"after {fault.previous!r} returned" if fault.previous else "before any layer ran"
    return f"Its input was bad already, so look at what the enclosing forward does {since}."
