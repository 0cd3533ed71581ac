"""Choosing about a dozen layers that span the model's depth, and the one to open at."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping

from torch import nn

from explorer.data.wide_scores import WIDEST_KEPT
from explorer.modules.layers import INPUT, OUTPUT, RECEIVED, prefixes
from explorer.recording.survey.axes import ProbedTensor
from explorer.recording.survey.probing import LayerCall, Survey

_COUNT = 12
_LARGEST_BLOCK = 1 / 6
"""A module that makes a larger share of all calls is represented by its parts."""


def main_layers(survey: Survey, modules: Mapping[str, nn.Module]) -> tuple[list[str], str]:
    """The main layers in running order, and the default one."""
    calls, too_wide = survey.calls, _vocabulary_width(survey, modules)
    blocks = _blocks(survey, _LARGEST_BLOCK, too_wide)
    if len(blocks) < _COUNT * 3 // 4:
        blocks = _blocks(survey, _LARGEST_BLOCK / 3, too_wide)
    if not blocks:
        last = [call.name for call in calls if call.name in survey.layouts][-1]
        return [last], last
    default = _without_dropout(survey, _default(survey, blocks))
    stacks = stacks_of(survey)
    few = sum(map(len, stacks)) <= _COUNT * 2 // 3
    tensors = [survey.probed.get(call.name) for call in calls]
    needed = {tensors[at]: at for at in (*(at for stack in stacks for at in stack[0 if few else -1 :]), default)}
    blocks = sorted({*needed.values(), *(at for at in blocks if tensors[at] not in needed)})
    return [calls[at].name for at in _thinned(blocks, set(needed.values()))], calls[default].name


def _thinned(blocks: list[int], needed: set[int]) -> list[int]:
    """Drop, again and again, the first of the blocks that leave the smallest gap. The ends and the needed stay."""
    before, after = dict(zip(blocks[1:], blocks, strict=False)), dict(itertools.pairwise(blocks))
    free, kept = set(blocks[1:-1]) - needed, set(blocks)
    gaps = sorted((after[at] - before[at], at) for at in free)
    while len(kept) > _COUNT and gaps:
        gap, at = heapq.heappop(gaps)
        if at in kept and gap == after[at] - before[at]:
            kept.remove(at)
            before[after[at]], after[before[at]] = before[at], after[at]
            for other in free & {before[at], after[at]}:
                heapq.heappush(gaps, (after[other] - before[other], other))
    return sorted(kept)


def ends_in_head(survey: Survey) -> bool:
    """Whether the model's output is scores from a linear layer, and not an embedding."""
    return _head(survey) is not None and not _is_named(survey, OUTPUT, "embed")


def _vocabulary_width(survey: Survey, modules: Mapping[str, nn.Module]) -> int | None:
    """The output's width, if it is a logit for each word or for each of a great many classes."""
    if OUTPUT not in survey.layouts or not (shape := survey.layouts[OUTPUT].shape):
        return None
    tables = [module for module in modules.values() if isinstance(module, nn.Embedding)]
    words = {table.num_embeddings for table in tables} - {table.embedding_dim for table in tables}
    by_token = len(shape) == 2 and not _is_named(survey, OUTPUT, "hidden_state")
    return shape[-1] if shape[-1] > WIDEST_KEPT or (by_token and shape[-1] in words) else None


def stacks_of(survey: Survey) -> list[list[int]]:
    """The positions of the blocks in each outermost stack: numbered modules of one type, as `layers.0` and on."""
    calls, members = survey.calls, defaultdict(list)
    for at, call in enumerate(calls):
        parent, _, number = call.name.rpartition(".")
        if number.isdigit() and call.name in survey.layouts:
            members[f"{parent}.".lstrip(".")].append(at)
    stacks = {
        prefix: own
        for prefix, own in members.items()
        if len({calls[at].type for at in own}) == 1 and calls[own[-1]].inside
    }
    return [own for prefix, own in stacks.items() if stacks.keys().isdisjoint(prefixes(prefix)[:-1])]


def _blocks(survey: Survey, largest: float, too_wide: int | None) -> list[int]:
    """The positions of the outermost calls that are small enough, and of the large ones around them."""
    calls = survey.calls
    kept, at = [], len(calls) - 1
    while at >= 0:
        kept.append(at)
        at -= 1 if calls[at].inside > largest * len(calls) else 1 + calls[at].inside
    by_tensor: dict[ProbedTensor, int] = {}
    for at in reversed(kept):
        layout = survey.layouts.get(calls[at].name)
        if layout is None or layout.shape[-1:] == (too_wide,):
            continue
        tensor = survey.probed[calls[at].name]
        # A single number an item is no picture, unless it is what the model is for.
        if tensor.floating and (math.prod(layout.shape) > 1 or tensor is survey.probed.get(OUTPUT)):
            earlier = by_tensor.get(tensor)
            if earlier is None or _names_it_better(calls[at], calls[earlier], at - earlier):
                by_tensor[tensor] = at
    return sorted(by_tensor.values())


def _names_it_better(outer: LayerCall, inner: LayerCall, distance: int) -> bool:
    """`layer1.1` says more than `layer1`, but `block` says more than `block.relu`."""
    numbered_block = inner.inside > 0 and inner.name.rpartition(".")[2].isdigit()
    is_head = inner.has_weights and (inner.type == "Linear" or inner.inside > 0) and outer.inside > inner.inside + 1
    return distance <= outer.inside and inner.name != INPUT and not numbered_block and not is_head


def _default(survey: Survey, blocks: list[int]) -> int:
    """The embedding that the model returns, or else what its head is given, or else its last hidden state."""
    calls, head = survey.calls, _head(survey)
    if _is_named(survey, OUTPUT, "embed") and (output := _holding(survey, blocks, OUTPUT)) is not None:
        return output
    states = [call.name for call in calls if _is_named(survey, call.name, "last_hidden_state")]
    classifies = head is not None and len(survey.layouts[calls[head].name].shape) == 1 and OUTPUT not in states
    if states and not classifies:
        # A decoder that was given only its start token has less to show than the encoder.
        state = next((name for name in reversed(states) if survey.layouts[name].shape[:1] != (1,)), states[-1])
        if (found := _holding(survey, blocks, state)) is not None:
            return found
    if head is None:
        return blocks[-1]
    if (received := _holding(survey, blocks, calls[head].name + RECEIVED)) is not None:
        return received
    # The head's input is a sum or a product, and the layer just before it may be a side branch.
    earlier = [at for at in blocks if at < head and calls[at].name != INPUT]
    vectors = [at for at in earlier if classifies and len(survey.layouts[calls[at].name].shape) == 1]
    earlier = [at for at in vectors if "pool" in f"{calls[at].name} {calls[at].type}".lower()] or earlier
    return earlier[-1] if earlier else blocks[-1]


def _head(survey: Survey) -> int | None:
    """The position of the linear layer that the model ends in, if it gives scores for each item or for each token."""
    calls, output = survey.calls, survey.layouts.get(OUTPUT)
    head = max((at for at, call in enumerate(calls) if call.has_weights), default=None)
    if head is None or output is None:
        return None
    # PEFT wraps a head that it trains in a module of another type.
    if not any("Linear" in call.type for call in calls[head - calls[head].inside : head + 1]):
        return None
    layout = survey.layouts.get(calls[head].name)
    if layout is None or not layout.shape or layout.shape[-1] not in (*output.shape[-1:], 1):
        return None
    received = survey.layouts.get(calls[head].name + RECEIVED)
    by_token = received is not None and len(layout.shape) == 2 and not _is_inside_a_block(survey, head)
    return head if len(layout.shape) == 1 or by_token else None


def _is_inside_a_block(survey: Survey, at: int) -> bool:
    return any(end - survey.calls[end].inside <= at < end for stack in stacks_of(survey) for end in stack)


def _holding(survey: Survey, blocks: list[int], name: str) -> int | None:
    """The position of a layer whose output is this very tensor: a main one, or else the first."""
    seen, calls = survey.probed.get(name), survey.calls
    same = [at for at, call in enumerate(calls) if call.name in survey.layouts and survey.probed[call.name] is seen]
    if not same or calls[same[0]].name == INPUT:
        return None
    return min(set(same) & set(blocks), default=same[0])


def _without_dropout(survey: Survey, at: int) -> int:
    """A dropout's name says nothing of its rows, so the nearest layer before it takes its place."""
    calls = survey.calls
    usable = (other for other in range(at, 0, -1) if calls[other].name in survey.layouts)
    return next((other for other in usable if "Dropout" not in calls[other].type), at)


def _is_named(survey: Survey, layer: str, word: str) -> bool:
    """Whether the layer's tensor is taken from a dict, under a key with this word in it."""
    return layer in survey.layouts and any(word in str(key) for key in survey.paths[layer][-1:])
