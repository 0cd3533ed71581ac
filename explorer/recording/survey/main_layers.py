"""Choosing about a dozen layers that span the model's depth, and the one to open at."""

import math

from explorer.data.wide_scores import WIDEST_KEPT
from explorer.modules.layers import INPUT, OUTPUT
from explorer.recording.survey.probing import LayerCall, Survey

_COUNT = 12
_LARGEST_BLOCK = 1 / 6
"""A module that makes a larger share of all calls is represented by its parts."""


def main_layers(survey: Survey) -> tuple[list[str], str]:
    """The main layers in running order, and the default one."""
    calls = survey.calls
    blocks = _blocks(survey, _LARGEST_BLOCK)
    if len(blocks) < _COUNT * 3 // 4:
        blocks = _blocks(survey, _LARGEST_BLOCK / 3)
    if not blocks:
        last = [call.name for call in calls if call.name in survey.layouts][-1]
        return [last], last
    default = _before_head(survey, blocks)
    while len(blocks) > _COUNT:
        gaps = {at: blocks[at + 1] - blocks[at - 1] for at in range(1, len(blocks) - 1) if blocks[at] != default}
        del blocks[min(gaps, key=gaps.__getitem__)]
    return [calls[at].name for at in blocks], calls[default].name


def _blocks(survey: Survey, largest: float) -> list[int]:
    """The positions of the outermost calls that are small enough, and of the large ones around them."""
    calls = survey.calls
    kept, at = [], len(calls) - 1
    while at >= 0:
        kept.append(at)
        at -= 1 if calls[at].inside > largest * len(calls) else 1 + calls[at].inside
    by_value: dict[int | None, int] = {}
    scores = survey.layouts[OUTPUT].shape[-1:] if OUTPUT in survey.layouts else ()
    too_wide = scores if math.prod(scores) > WIDEST_KEPT else None  # A logit for each of a great many classes or words.
    for at in reversed(kept):
        call = calls[at]
        layout = survey.layouts.get(call.name)
        # A single number an item is no picture, unless it is what the model is for.
        if (
            layout
            and layout.shape[-1:] != too_wide
            and survey.probed[call.name].floating
            and (math.prod(layout.shape) > 1 or call.value == calls[-1].value)
        ):
            earlier = by_value.get(call.value)
            if earlier is None or _names_it_better(call, calls[earlier], at - earlier):
                by_value[call.value] = at
    return sorted(by_value.values())


def _names_it_better(outer: LayerCall, inner: LayerCall, distance: int) -> bool:
    """`layer1.1` says more than `layer1`, but `block` says more than `block.relu`."""
    numbered_block = inner.inside > 0 and inner.name.rpartition(".")[2].isdigit()
    is_head = inner.has_weights and inner.type == "Linear" and outer.inside > 1
    return distance <= outer.inside and inner.name != INPUT and not numbered_block and not is_head


def _before_head(survey: Survey, blocks: list[int]) -> int:
    """What the last linear layer is given, where the model ends in one; else the last layer."""
    calls = survey.calls
    head = max((at for at, call in enumerate(calls) if call.has_weights), default=None)
    if head is None or "Linear" not in calls[head].type:
        return blocks[-1]
    layout = survey.layouts.get(calls[head].name)
    received = survey.probed.get(f"{calls[head].name}:input")
    ends_in_it = (
        layout is not None and OUTPUT in survey.layouts and layout.shape[-1] in (*survey.layouts[OUTPUT].shape[-1:], 1)
    )
    if not ends_in_it or layout is None or len(layout.shape) > 1:
        return blocks[-1]
    earlier = [at for at in blocks if at < head and calls[at].name != INPUT]
    feeding = [
        at for at in range(head) if calls[at].name in survey.layouts and survey.probed[calls[at].name] is received
    ]
    if feeding and not set(feeding) & set(earlier) and calls[feeding[0]].name != INPUT:
        blocks[:] = sorted({*blocks, feeding[0]})
        return feeding[0]
    if not feeding:  # The head's input is a sum or a product, and the layer just before it may be a side branch.
        vectors = [at for at in earlier if len(survey.layouts[calls[at].name].shape) == 1]
        earlier = [at for at in vectors if "pool" in f"{calls[at].name} {calls[at].type}".lower()] or earlier
    return earlier[-1] if earlier else blocks[-1]
