"""Finding the text that a row stands for."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from explorer.modules.trees import fields, first_tensor

_KEYS = ("text", "texts", "sentence", "sentences", "sentence1", "content", "review", "question", "prompt", "caption")
_LONGEST = 2000


def texts_of_items(items: Sequence[Any]) -> list[str] | None:
    """From items that are strings, start with one, or have one under a usual key."""
    found = [_text_part(item) for item in items]
    return [text[:_LONGEST] for text in found] if all(isinstance(text, str) for text in found) else None


def texts_of_batch(batch: Any, size: int) -> list[str] | None:
    column = batch if isinstance(batch, list | tuple) and all(isinstance(t, str) for t in batch) else _text_part(batch)
    return texts_of_items(column) if isinstance(column, list | tuple) and len(column) == size else None


def texts_of_tokens(batch: Any, tokens: Tensor, tokenizer: Any) -> list[str]:
    """Decoded where the data carries a tokenizer, and else the ids themselves."""
    mask = first_tensor(fields(batch).get("attention_mask"))
    rows = (
        [row[mask[at].bool()] for at, row in enumerate(tokens)]
        if mask is not None and mask.shape == tokens.shape
        else tokens
    )
    if tokenizer is not None:
        return [str(tokenizer.decode(row.tolist(), skip_special_tokens=True))[:_LONGEST] for row in rows]
    return [" ".join(map(str, row[:64].tolist())) for row in rows]


def _text_part(value: Any) -> Any:
    if isinstance(value, Mapping):
        return next((value[key] for key in _KEYS if key in value), None)
    return value[0] if isinstance(value, list | tuple) and value else value
