"""The text that each token stands for."""

import os
from collections.abc import Sequence
from typing import Any


def token_texts(ids: Sequence[int], tokenizer: Any, text: str | None) -> tuple[str, ...]:
    """Pieces that join to the decoded text. With no tokenizer, the words of `text` if they are as many, or the ids."""
    if tokenizer is None:
        words = (text or "").split()
        return tuple(f"{word} " for word in (words if len(words) == len(ids) else ids))
    # A token decoded alone would lose its space, or be part of a character.
    starts = [str(tokenizer.decode(ids[: count + 1])) for count in range(len(ids))]
    pieces, done = [], 0
    for start in starts:
        end = max(done, len(os.path.commonprefix([start, starts[-1]])))  # noqa: RUF071
        pieces.append(starts[-1][done:end])
        done = end
    return tuple(pieces)
