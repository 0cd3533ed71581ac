"""A session of tokens or patches."""

from __future__ import annotations

from typing import Any, Self

import pandas as pd

from explorer.data.labels import ClassNames
from explorer.data.row_choice import checked_rows
from explorer.data.token_rows import TokenOptions
from explorer.modules.selectors import Selectors
from explorer.projection.settings import whole
from explorer.session.core import SessionCore
from explorer.sources.edited import edits_of, with_same_edits
from explorer.sources.source import Source
from explorer.sources.token_setup import logit_lens, tokens_of


class Tokens(SessionCore):
    def tokens(
        self,
        *,
        limit: int | None = 50_000,
        where: str | list[str] | None = None,
        rows: Any = None,
        layers: Selectors | None = None,
        grid: tuple[int, int] | None = None,
        labels: Any = None,
        class_names: ClassNames | None = None,
    ) -> Self:
        """Make a session whose rows are the items' tokens, or the patches of their pictures.

            session.tokens(where="bank").view(color="label")

        Args:
            limit: Use a seeded sample of this many, the same in every layer. It takes whole items as far as it can.
                None takes all.
            where: Keep only this word, or these words, in any case. A word of several tokens is taken at its last.
            rows: The items to take them from: row numbers, a mask or a table by row. By default, all that are not
                excluded.
            layers: What to capture first, as for `Session`. By default, the main layers that have positions.
            grid: For pictures, the cells down and across. By default, the finest grid of a main layer that has at most
                400 cells, or else the coarsest. For arrays, it says that their last tokens are such patches.
            labels: A function of a batch that gives its labels by token, or its masks. By default they are found in
                the batch. For arrays, an array of (items, tokens).
            class_names: The names of those labels.

        Returns:
            A session. Its `samples` have `source_row`, which is the item's row here, and `position` and `token`, or
            `grid_y` and `grid_x`. `label` is the item's, unless there are labels by token: then that is `item_label`.
            For a language model, `loss` is -log p of the token, given those before it.
        """
        source, reload, edits = self._source, self._reload, edits_of(self._source)
        chosen = None if rows is None else checked_rows(rows, source.samples)
        options = TokenOptions(limit, where, chosen, layers, grid, labels, class_names)

        def again(at: str | None) -> Source:
            return tokens_of(with_same_edits(reload(at), edits), options)

        return type(self).__new__(type(self))._begin(tokens_of(source, options), again, pinned=self._pinned)

    def logit_lens(self, row: int, k: int = 5) -> pd.DataFrame:
        """See what a language model would predict after a token, if it ended at each of its blocks.

            session.tokens().logit_lens(7)

        Args:
            row: A row of a session of tokens.
            k: How many of the likeliest tokens to list.

        Returns:
            A table by layer, of `tokens` and their `probabilities`. If the text goes on, it also has its `next_token`,
            with `next_probability` and `next_rank`.
        """
        return logit_lens(self._source, self._one_row(row, "logit_lens"), whole("k", k, 1))
