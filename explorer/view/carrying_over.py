"""What stays of a view's state when its session has read the model and the data again."""

import contextlib
from dataclasses import replace

from explorer.base.errors import ExplorerError
from explorer.base.hashing import digest
from explorer.scores import Study
from explorer.view import colors
from explorer.view.atlas import pictures_of
from explorer.view.state import State


def same_items(before: Study, after: Study) -> bool:
    """Whether a row number still means the same item. Its label may have been corrected."""

    def identity(study: Study) -> str:
        samples = study.source.samples
        table = samples.table.filter([*samples.items, *(["path", "text"] if samples.tokens is None else [])])
        return digest(table.to_csv(), pictures_of(study.source))

    return len(before.source.samples.table) == len(after.source.samples.table) and identity(before) == identity(after)


def carried_over(state: State, before: Study, after: Study) -> State:
    """A layer, color or checkpoint that is gone gives way to the default."""
    source = after.source
    layer, compare, color = source.default_layer, None, colors.or_default(after, state.color)
    with contextlib.suppress(ExplorerError):
        layer = source.resolve(state.layer)
    with contextlib.suppress(ExplorerError):
        compare = state.compare and (source.resolve(state.compare[0]), state.compare[1])
    stays = state.checkpoint != before.source.checkpoint and state.checkpoint in source.checkpoints
    checkpoint = state.checkpoint if stays else source.checkpoint
    state = replace(state, layer=layer, compare=compare, color=color, checkpoint=checkpoint)
    if state.compare_checkpoint not in source.checkpoints:
        state = replace(state, compare_checkpoint=None)
    return state if same_items(before, after) else replace(state, selection=[], subset=None, focus=None, camera={})
