"""The text of many items' tokens, with each id decoded once."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.explaining.words import token_texts

_PART_OF_A_CHARACTER = "\ufffd"


class Vocabulary:
    """Without a tokenizer, the tokens are the words of the item's text if they are as many, or else the ids."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._decoded = functools.cache(self._decode)

    def name(self, token: int) -> str:
        """As a legend shows it: without the space before it, and with a line break spelled out."""
        alone = str(token) if self._tokenizer is None else self._decoded(token)[0]
        return alone.strip() or ascii(alone)[1:-1].replace(" ", "␣") or str(token)

    def read(self, ids: Sequence[int], text: str | None) -> tuple[str, NDArray[np.int32]]:
        """The sentence, and the (start, end) of each token in it, without the spaces around a word."""
        pieces = self._pieces(ids, text)
        ends = np.cumsum([len(piece) for piece in pieces])
        spans = [
            (end - len(piece.lstrip() or piece), end - len(piece) + len(piece.rstrip() or piece))
            for piece, end in zip(pieces, ends.tolist(), strict=True)
        ]
        return "".join(pieces), np.array(spans, np.int32).reshape(-1, 2)

    def names(self, ids: Sequence[int], text: str | None) -> list[str]:
        if self._tokenizer is None:
            return [piece.strip() for piece in token_texts(ids, None, text)]
        return [self.name(token) for token in ids]

    def find(self, words: Sequence[str], ids: Sequence[int], text: str | None) -> NDArray[np.int64]:
        """The positions of these whole words, in any case. A word of several tokens is taken at its last."""
        sentence, spans = self.read(ids, text)
        either = "|".join(_whole(word) for word in sorted(words, key=len, reverse=True))
        ends = [match.end() for match in re.finditer(either, sentence, re.IGNORECASE)]
        return np.unique(np.searchsorted(spans[:, 1], ends))

    def _pieces(self, ids: Sequence[int], text: str | None) -> list[str]:
        if self._tokenizer is None:
            return list(token_texts(ids, None, text))
        pieces: list[str] = []
        for broken, run in itertools.groupby(ids, lambda token: _PART_OF_A_CHARACTER in self._decoded(token)[0]):
            own = list(run)
            pieces += token_texts(own, self._tokenizer, None) if broken else [self._decoded(t)[1] for t in own]
        return [piece.lstrip() or piece for piece in pieces[:1]] + pieces[1:]

    def _decode(self, token: int) -> tuple[str, str]:
        """The token alone, and what it adds after another, which has its space and lacks a mark such as ##."""
        alone = str(self._tokenizer.decode([token]))
        return alone, str(self._tokenizer.decode([token, token]))[len(alone) :]


def _whole(word: str) -> str:
    """Scripts that put no spaces between words, such as Chinese and Thai, are matched anywhere."""
    first, last = (bool(re.match(r"[^\W\u0e00-\u0eff\u3000-\u9fff]", end)) for end in (word[0], word[-1]))
    return r"(?<!\w)" * first + re.escape(word) + r"(?!\w)" * last
