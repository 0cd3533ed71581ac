"""Labels by token or by pixel, such as a tagger's tags and segmentation masks, as a label for each row."""

import contextlib
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from explorer.base.errors import DataError
from explorer.data.batch import Batch
from explorer.data.batch_roles import LABEL_KEYS
from explorer.data.reader import call_on_batch
from explorer.modules.trees import describe, fields
from explorer.tokens.sequences import RealTokens

_TAGS = (*LABEL_KEYS, "ner_tags", "pos_tags", "tags")
_MASKS = (*LABEL_KEYS, "mask", "masks", "seg", "segmentation", "segmentation_mask", "annotation")
NO_LABEL = -100
_IGNORED_PIXEL = 255


def batch_labels(
    batch: Batch, given: Callable[[Any], Any] | None, used: Collection[Any], size: tuple[int, ...]
) -> Tensor | list[Tensor] | None:
    """Each item's (tokens) or (height, width), from one entry of the batch or through the user's function.

    `used` entries are the model's inputs. `size` is that of the pictures, or the batch's number of positions.
    """
    if given is not None:
        if not callable(given):
            raise DataError("labels= takes a function that gives a batch's labels by token, or its masks.")
        return _given_labels(call_on_batch("labels", given, batch), size)
    names = _TAGS if len(size) == 1 else _MASKS
    entries = {
        key: own
        for key, part in fields(batch.content).items()
        if (isinstance(key, int) or key.lower() in names)
        and (own := _as_labels(part, len(batch), size)) is not None
        and (len(size) == 2 or own.shape[1:] == size)
    }
    fitting = [own for key, own in entries.items() if str(key).lower() in LABEL_KEYS or key not in used]
    # Tags also count as used if they go into a loss, or into a model that takes any keyword.
    fitting = fitting or [own for key, own in entries.items() if str(key).lower() in _TAGS]
    return fitting[0] if len(fitting) == 1 else None


def _given_labels(values: Any, size: tuple[int, ...]) -> list[Tensor]:
    """Item by item, since they may differ in length."""
    with contextlib.suppress(TypeError, ValueError):
        parts = [own if isinstance(own, Tensor) else torch.from_numpy(np.array(own)) for own in values]
        found = [labels[0] for own in parts if (labels := _as_labels(own[None], 1, size)) is not None]
        if len(found) == len(parts):
            return found
    shape = "(items, tokens)" if len(size) == 1 else "(items, height, width), shaped like the pictures"
    raise DataError(
        f"labels= gave {describe(values)}. It must give whole numbers as {shape}. Their names go in class_names=."
    )


def _as_labels(part: Any, count: int, size: tuple[int, ...]) -> Tensor | None:
    if not isinstance(part, Tensor) or part.shape[:1] != (count,):
        return None
    part = part[:, 0] if part.ndim == 4 and part.shape[1] == 1 else part
    if len(size) == 1:
        fits = part.ndim == 2
    else:
        fits = part.ndim == 3 and math.isclose(part.shape[1] * size[1], part.shape[2] * size[0], rel_tol=0.05)
    return part.long().cpu() if fits and (not part.is_floating_point() or part.equal(part.round())) else None


def token_labels(labels: Tensor, tokens: RealTokens, row: int) -> NDArray[np.int64]:
    """One item's, which come with the padding of its tokens or with none."""
    if len(labels) == tokens.count:
        return labels.numpy()
    if len(labels) != tokens.width:
        raise DataError(
            f"labels= gave {len(labels):,} labels for row {row}, which has {tokens.count:,} tokens. "
            "Give one for each, special tokens included, and -100 for none."
        )
    return labels.numpy()[tokens.columns]


def are_words(labels: NDArray[np.int64], ids: list[int]) -> bool:
    """Whether these are a language model's targets: the tokens again, or the next ones."""
    known, words = labels != NO_LABEL, np.array(ids)
    return bool((labels == words)[known].all() or (labels[:-1] == words[1:])[known[:-1]].all())


def cell_labels(mask: Tensor, grid: tuple[int, int]) -> NDArray[np.int64]:
    """The class that most of each cell's pixels have."""
    # A mask that is coarser than the grid is enlarged first, so that no cell is empty.
    for axis, cells in enumerate(grid):
        mask = mask.repeat_interleave(-(-cells // mask.shape[axis]), axis)
    classes, codes = np.unique(mask.numpy(), return_inverse=True)
    down, across = ((2 * np.arange(n) + 1) * cells // (2 * n) for n, cells in zip(mask.shape, grid, strict=True))
    pairs = (down[:, None] * grid[1] + across).ravel() * len(classes) + codes.ravel()
    return classes[np.bincount(pairs, minlength=math.prod(grid) * len(classes)).reshape(-1, len(classes)).argmax(1)]


def without_ignored_pixels(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """255 marks pixels to ignore, as in Pascal VOC and Cityscapes, unless the mask is only black and white."""
    is_a_class = set(np.unique(labels).tolist()) <= {0, _IGNORED_PIXEL} or labels.max() > _IGNORED_PIXEL
    return labels if is_a_class else np.where(labels == _IGNORED_PIXEL, NO_LABEL, labels)
