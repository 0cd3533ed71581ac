"""Finding the text that a row stands for."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from explorer.base.errors import DataError
from explorer.base.wording import some
from explorer.data.batch_roles import LABEL_KEYS
from explorer.modules.trees import fields, first_tensor

_KEYS = ("text", "texts", "sentence", "sentences", "sentence1", "content", "review", "question", "prompt", "caption")
_PAIRS = (
    ("text", "text_pair"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("question", "context"),
)
_LONGEST = 2000


def text_columns(batch: Any) -> dict[Any, list[str]]:
    """What a tokenizer is to read of a batch: a column of texts, or the two of a pair. Empty if it has no text."""
    parts = fields(batch)
    found = [key for key, part in parts.items() if _has_text(part) and str(key).lower() not in LABEL_KEYS]
    if 0 in parts:
        if found[:2] == [0, 1] and len(parts) > 2:
            raise DataError(
                "the batch starts with two columns of text, so the second could be the other half of a pair or a "
                'label. Name them in a dict: {"text": ..., "text_pair": ..., "label": ...}.'
            )
        keys = found[:1] if 0 in found else []
    else:
        names = {str(key).lower(): key for key in found}
        usual = (group for group in (*_PAIRS, *zip(_KEYS)) if all(name in names for name in group))
        keys = [names[name] for name in next(usual, ())] or found
        if keys is found and len(found) > 1:
            raise DataError(
                f"cannot tell which column the model reads: {some(map(repr, found), 12)} all hold text. "
                'Name it "text", or pass that column alone, with labels= for the labels.'
            )
    for key in keys:
        if not all(isinstance(text, str) for text in parts[key]):
            odd = next(text for text in parts[key] if not isinstance(text, str))
            raise DataError(f'one of the texts is {odd!r:.40}. Leave out the items that have none, or give them "".')
    return {key: list(map(str, parts[key])) for key in keys}


def texts_of_columns(columns: Mapping[Any, list[str]]) -> list[str]:
    return ["\n".join(pair)[:_LONGEST] for pair in zip(*columns.values(), strict=True)]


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
    rows = list(tokens)
    if mask is not None and mask.shape == tokens.shape:
        rows = [row[real] for row, real in zip(rows, mask.bool(), strict=True)]
    if tokenizer is not None:
        return [str(tokenizer.decode(row.tolist(), skip_special_tokens=True))[:_LONGEST] for row in rows]
    return [" ".join(map(str, row[:64].tolist())) for row in rows]


def _has_text(column: Any) -> bool:
    return isinstance(column, list | tuple) and any(isinstance(entry, str) for entry in column)


def _text_part(value: Any) -> Any:
    if isinstance(value, Mapping):
        return next((value[key] for key in _KEYS if key in value), None)
    return value[0] if isinstance(value, list | tuple) and value else value
