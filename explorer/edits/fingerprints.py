"""32 bits for a picture or a text, few of which change when it is resized, normalized or tokenized another way.

Edits files hold them, so the arithmetic is part of that format.
"""

import re
import unicodedata
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import spans

Fingerprints = NDArray[np.uint32]

_BITS = 32
_WAVES = 6
_SLAB = 512
_LETTERS = 120
_SPECIAL_TOKEN = re.compile(r"\[[A-Z]{3,4}\]|<[^<>\s]{1,20}>")


def of_pictures(thumbnails: NDArray[np.uint8], rows: NDArray[np.intp]) -> Fingerprints:
    """The signs of the lowest spatial frequencies, as in a perceptual hash."""
    down, across = (
        np.cos(np.pi * np.outer(np.arange(_WAVES), (np.arange(size) + 0.5) / size)).astype(np.float32)
        for size in thumbnails.shape[1:3]
    )
    lowest = np.argsort(np.add.outer(np.arange(_WAVES), np.arange(_WAVES)).ravel(), kind="stable")[1 : _BITS + 1]
    found = np.empty(len(rows), np.uint32)
    for span in spans(len(rows), _SLAB):
        gray = thumbnails[rows[span]].mean(3, dtype=np.float32)
        gray -= gray.mean((1, 2), keepdims=True)
        waves = (down @ gray @ across.T).reshape(len(gray), -1)[:, lowest]
        # A symmetric picture has waves of about zero, whose sign rounding would decide.
        found[span] = _packed(waves > 0.01 * np.abs(waves).max(1, keepdims=True) + 0.01)
    return found


def of_texts(texts: Iterable[str]) -> Fingerprints:
    """A SimHash of the opening's letter triples. A text without letters, such as bare token ids, gets 0."""
    found = []
    for text in texts:
        plain = unicodedata.normalize("NFKD", _SPECIAL_TOKEN.sub("", text[: 8 * _LETTERS])).casefold()
        opening = "".join(filter(str.isalnum, plain))[:_LETTERS]
        triples = set() if opening.isdigit() else {opening[at : at + 3] for at in range(len(opening))}
        hashes = np.array([zlib.crc32(triple.encode()) for triple in triples], np.uint32) * np.uint32(2654435761)
        found.append(2 * _unpacked(hashes).sum(0, dtype=int) > len(hashes))
    return _packed(np.array(found, bool).reshape(-1, _BITS))


def distances(first: Fingerprints, second: Fingerprints) -> NDArray[np.int_]:
    """How many bits differ, with broadcasting."""
    return _unpacked(first ^ second).sum(-1, dtype=int)


def share_nearer(prints: Fingerprints, others: Fingerprints, own: NDArray[np.int_]) -> NDArray[np.float64]:
    """For each, the share of the `others` that are nearer than its `own` distance."""
    return (distances(prints[:, None], others) < own[:, None]).mean(1)


def _packed(bits: NDArray[np.bool_]) -> Fingerprints:
    return np.packbits(bits, axis=1).copy().view(">u4")[:, 0].astype(np.uint32)


def _unpacked(values: Fingerprints) -> NDArray[np.uint8]:
    return np.unpackbits(values.astype(">u4")[..., None].view(np.uint8), axis=-1)
