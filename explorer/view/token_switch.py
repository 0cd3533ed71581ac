"""The live view's way from items to their tokens or patches, and back."""

from dataclasses import replace
from typing import Any

from explorer.base.progress import Progress
from explorer.data.token_rows import TokenOptions
from explorer.modules.layers import Pool
from explorer.scores import Study
from explorer.sources.token_setup import items_of, offered_tokens, tokens_of
from explorer.view.carrying_over import carried_over
from explorer.view.state import State

Shown = tuple[Study, State, Pool | None]


def describe_switch(study: Study) -> dict[str, Any] | None:
    """The `switch` of the `Catalog`, if there is another side to go to."""
    if (items := study.source.samples.tokens) is not None:
        return None if items_of(study.source) is None else {"noun": items.noun, "on": True}
    return None if (noun := offered_tokens(study.source)) is None else {"noun": noun, "on": False}


class TokenSwitch:
    """Remembers how the items were shown, and the tokens that the view was opened with."""

    def __init__(self, opening: Study) -> None:
        self._own_tokens = None if opening.source.samples.tokens is None else opening
        self._items: Shown | None = None

    def other_side(self, study: Study, state: State, pool: Pool | None, progress: Progress) -> Shown:
        """With a selection, its tokens, or the items that hold it. It may run the model."""
        if (source := items_of(study.source)) is not None:
            items, before, own_pool = self._items or (Study(source), replace(state, filter="", selection=[]), None)
            holding = study.source.samples.table["source_row"].iloc[list(state.selection)].unique().tolist()
            kept = {"selection": holding or before.selection, "filter": before.filter, "panel": before.panel}
            now = replace(state, color=before.color, settings={**state.settings, "pool": before.settings["pool"]})
            return items, replace(_moved(now, study, items), **kept), own_pool  # type: ignore[arg-type]
        rows = list(state.selection) or None
        tokens = None if rows else self._own_tokens
        tokens = tokens or Study(tokens_of(study.source, TokenOptions(rows=rows), progress))
        self._items = study, state, pool
        now = replace(state, filter="", panel="selection", settings={**state.settings, "pool": None})
        return tokens, _moved(now, study, tokens), None


def _moved(state: State, before: Study, after: Study) -> State:
    """The layers stay if the other side has them ready."""
    ready, state = after.source.captured(), carried_over(state, before, after)
    compare = state.compare if state.compare and state.compare[0] in ready else None
    return replace(state, layer=state.layer if state.layer in ready else after.source.default_layer, compare=compare)
