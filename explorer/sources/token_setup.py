"""From a source of items to that of their tokens, and what only such a source can give."""

from typing import Any, cast

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from explorer.base.errors import DataError
from explorer.base.progress import Progress
from explorer.data.thumbnails import text_card, to_image
from explorer.data.token_rows import TokenOptions
from explorer.sources.array_tokens import array_tokens, has_tokens
from explorer.sources.arrays import ArraySource
from explorer.sources.edited import unedited
from explorer.sources.source import Source

_OUTLINE = (255, 214, 0)
_AROUND = 100


def tokens_of(source: Source, options: TokenOptions, progress: Progress | None = None) -> Source:
    """It may run the model."""
    if source.samples.tokens is not None:
        raise DataError("these rows are tokens already. Call tokens() on the session of the items.")
    if isinstance(plain := unedited(source), ArraySource):
        return array_tokens(source, plain, options)
    if source.input_kind is None:
        raise DataError(
            "tokens need the model, since this session holds only pooled rows. In the session that has it, call "
            "session.tokens().save(folder)."
        )
    from explorer.sources.token_source import TokenSource

    return TokenSource(source, options, progress)


def offered_tokens(source: Source) -> str | None:
    """What to call this source's tokens, if it is likely to have any."""
    if isinstance(plain := unedited(source), ArraySource):
        return "tokens" if has_tokens(plain.shapes) else None
    inner = [layer for layer in source.layers if layer.type not in ("input", "output")]
    if source.input_kind is None or not any(sum(side > 1 for side in layer.shape) > 1 for layer in inner):
        return None
    return "patches" if source.input_kind == "picture" else "tokens"


def items_of(source: Source) -> Source | None:
    """The source whose tokens these are. A saved one has lost it."""
    return getattr(source, "of_items", None)


def why_no_lens(source: Source) -> str | None:
    if source.samples.tokens is None:
        return "The logit lens is of one token. Call it on session.tokens()."
    if (has_lens := getattr(source, "has_lens", None)) is None:
        return "The logit lens needs the model, and this session has none."
    return None if has_lens else "The logit lens needs a model that predicts each next token, from a stack of blocks."


def logit_lens(source: Source, row: int, k: int) -> pd.DataFrame:
    if reason := why_no_lens(source):
        raise DataError(reason)
    return cast(Any, source).logit_lens(row, k)


def token_thumbnail(source: Source, row: int) -> Image.Image:
    """The patch outlined in its picture, or a card with the token marked in its sentence."""
    table, items = source.samples.table, source.samples.tokens
    assert items is not None
    owner = items.owners[row]
    if items.sentences is not None and items.spans is not None:
        sentence, (start, end) = items.sentences[owner], items.spans[row]
        return text_card(f"{sentence[max(0, start - _AROUND) : start]}[[{sentence[start:end]}]]{sentence[end:]}")
    if items.pictures is None:
        return text_card(f"item {table['item'].iloc[row]}")
    picture = to_image(items.pictures[owner]).convert("RGB")
    if items.grid is not None:
        cell, size = table[["grid_x", "grid_y"]].iloc[row].to_numpy(), np.divide(picture.size, items.grid[::-1])
        corners = np.round([*(cell * size - 1), *((cell + 1) * size)])
        ImageDraw.Draw(picture).rectangle(corners.tolist(), outline=_OUTLINE)
    return picture
