"""The logit lens (nostalgebraist 2020): what a language model would predict if it ended after an earlier block.

Each block's state takes the place of the last block's, and the model's own last norm and head do the rest.
"""

from typing import Any

import torch
from torch import Tensor, nn

from explorer.base.errors import LayerError
from explorer.data.batch import Batch
from explorer.modules.calls import following
from explorer.modules.layers import OUTPUT
from explorer.modules.outputs import value_at
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.runner import Runner
from explorer.recording.survey.main_layers import stacks_of
from explorer.recording.survey.probing import Survey
from explorer.tokens.recorder import log_probabilities
from explorer.tokens.sequences import Sequences


def blocks_of(survey: Survey) -> list[str]:
    """Those of the model's last stack, if they all have one shape."""
    last = max(stacks_of(survey), key=max, default=[])
    names = [survey.calls[at].name for at in last]
    layouts = {survey.layouts[name] for name in names}
    return names if len(layouts) == 1 and layouts.pop().token_axis is not None else []


def look_through(
    plan: CapturePlan, runner: Runner, places: Sequences, batch: Batch, place: int, position: int
) -> Tensor:
    """(blocks, words): the log probabilities of the token that follows this one of an item."""
    survey, blocks = plan.survey, blocks_of(plan.survey)
    alone = plan.splitter.part(batch, [place], survey.masks_in(batch))
    tokens = places.read(plan, runner, alone, [0])[0]
    states: list[Tensor] = []
    found: list[Tensor] = []

    def by_token(name: str, tree: Any) -> Tensor:
        value = value_at(tree, survey.paths[name])
        items = survey.layouts[name].by_token(value, len(alone)) if isinstance(value, Tensor) else None
        if items is None or items.shape[1] != tokens.width:
            raise LayerError(f"layer {name!r} has not one position for each token, so there is no logit lens.")
        return items[0]

    def leave(call: str, module: nn.Module, output: Any) -> None:
        if call in blocks:
            states.append(by_token(call, output)[tokens.columns[position]].clone())
        if call == blocks[-1]:  # The head reads each position on its own, so one pass serves several blocks.
            waiting = torch.stack(states[len(found) :][: tokens.width])
            by_token(call, output)[: len(waiting)] = waiting

    while len(found) < len(blocks):
        states.clear()
        with following(runner.layers, leave=leave, only=blocks):
            output = runner.run(alone)
        found += log_probabilities(by_token(OUTPUT, output)[: len(blocks) - len(found)]).cpu()
    return torch.stack(found)
