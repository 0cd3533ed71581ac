"""Making a batch of a new picture or text, as the data set makes one of its own."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from explorer.base.errors import DataError
from explorer.data.new_inputs import Drawing
from explorer.data.picture_style import PictureStyle
from explorer.data.pixel_scale import PixelScale
from explorer.data.substitution import SampledItems, Slot, values_by_path
from explorer.data.thumbnails import Normalization
from explorer.modules.trees import Path, replaced

_DRAWS = 64
_COMPARED = (16, 16)
_PREPROCESS = "preprocess=, a function from one {} to the model's input, to the session (--preprocess in %explore)"


def is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0


class PictureInputs:
    """`show` draws the model's input in a batch of one."""

    def __init__(
        self, items: SampledItems, normalization: Normalization | None, show: Callable[[Any], Image.Image | None]
    ) -> None:
        self._show = show
        self._slot, self._scale = _picture_slot(items, normalization)
        examples = self._slot.examples
        self.style = PictureStyle(list(map(self._scale.maker.full_size, examples)) if self._scale else examples)

    def content(self, picture: Image.Image | Drawing, notes: list[str], *, as_stored: bool = False) -> Any:
        """`as_stored` is for the data's own files, which the data set neither turns upright nor gives a background."""
        if isinstance(picture, Drawing):
            picture = self.style.drawn(picture)
        else:
            picture = Image.fromarray(np.asarray(picture.convert(self.style.mode))) if as_stored else picture
            picture = self.style.matched(picture, resize=not self._takes_any_size, notes=notes)
        if self._scale is not None and not (self._scale.exact and self._slot.stage == "transform"):
            notes.append(self._scale.note)
        seed, is_random = self._mildest_draw
        if is_random:
            notes.append(f"The data set's transform is random, so the mildest of {_DRAWS} fixed draws was used.")
        return self._fill(picture, seed)

    def _fill(self, picture: Image.Image, seed: int) -> Any:
        return self._slot.fill(picture if self._scale is None else self._scale.array(picture), seed)

    @functools.cached_property
    def _mildest_draw(self) -> tuple[int, bool]:
        """The seed under which the transform changes a picture least, and whether the seed matters."""
        pattern = self._pattern(self.style.size)
        changes: list[float] = []
        for seed in range(_DRAWS):
            changes.append(_difference(pattern, self._show(self._fill(pattern, seed))))
            if seed == _DRAWS // 4 and len(set(changes)) == 1:
                return 0, False
        return int(np.argmin(changes)), True

    @functools.cached_property
    def _takes_any_size(self) -> bool:
        """A transform that only crops gives the right shape too, so what it keeps of a larger picture is compared."""
        if self._scale is not None or not self.style.one_size:
            return self._scale is None
        seed, (width, height) = self._mildest_draw[0], self.style.size
        try:
            sizes = (width, height), (2 * width, 2 * height), (2 * width + 2, 2 * height)
            contents = [self._fill(self._pattern(size), seed) for size in sizes]
        except Exception:  # It may well refuse another size.
            return False
        shapes = {tuple(v.shape for _, v in values_by_path(content) if is_array(v)) for content in contents}
        return len(shapes) == 1 and _difference(self._show(contents[0]), self._show(contents[1])) < 16

    def _pattern(self, size: tuple[int, int]) -> Image.Image:
        """A smooth picture with no symmetry."""
        cells = np.random.default_rng(0).integers(0, 256, (5, 5, 3), np.uint8)
        return Image.fromarray(cells).resize(size, Image.Resampling.BILINEAR).convert(self.style.mode)


def _picture_slot(items: SampledItems, normalization: Normalization | None) -> tuple[Slot, PixelScale | None]:
    """Where the data has a PIL image, or else where it has an array, with the scale of that."""
    if slot := items.find(lambda value: isinstance(value, Image.Image), "transform", "item", "batch"):
        return slot, None
    if (slot := items.find(is_array, "transform")) and (scale := PixelScale.fit(slot.examples, None)):
        return slot, scale
    if (slot := items.find(is_array, "item", "batch")) and (scale := PixelScale.fit(slot.examples, normalization)):
        return slot, scale
    raise DataError(
        "cannot find how the data set makes the model's input of one picture. "
        f"Pass {_PREPROCESS.format('PIL image')}, or pass inputs in the form of the data's items."
    )


def _difference(first: Image.Image | None, second: Image.Image | None) -> float:
    if first is None or second is None:
        return np.inf
    a, b = (np.asarray(picture.convert("RGB").resize(_COMPARED), float) for picture in (first, second))
    return float(np.abs(a - b).mean())


class TextInputs:
    """`read` picks what the model reads of a batch, by the batch's keys."""

    def __init__(self, items: SampledItems, tokenizer: Any, read: Callable[[Any], Mapping[Any, Any]]) -> None:
        self._items, self._tokenizer = items, tokenizer
        self._slot = items.find(lambda value: isinstance(value, str), "transform", "item", "batch")
        if self._slot is not None:
            return
        examples = [dict(values_by_path(read(items.content(at)))) for at in range(len(items))]
        self._fields: dict[Path, str] = {}
        self._options: dict[str, Any] = {}
        if tokenizer is not None and all(isinstance(v, Tensor) and v.ndim == 2 for v in examples[0].values()):
            self._match_tokenizer(examples)
        if not self._fields:
            why = "pass its tokenizer as tokenizer=, or" if tokenizer is None else "the tokenizer gives other ids. Pass"
            raise DataError(
                f"cannot find how the data set makes the model's input of one text: {why} {_PREPROCESS.format('text')}."
                " If the model reads more than one text, pass a dict in the form of the data's items."
            )

    def content(self, text: str, notes: list[str]) -> Any:
        """Of a batch of one item."""
        if self._slot is not None:
            return self._slot.fill(text)
        content, tokens = self._items.content(0), self._tokenizer([text], **self._options)
        if len(self._tokenizer(text)["input_ids"]) > (kept := len(tokens["input_ids"][0])):
            notes.append(f"A text was cut to {kept:,} tokens, as the data's are.")
        if not kept:
            raise DataError("the text has no tokens. Give one that is not empty.")
        for path, name in self._fields.items():
            content = replaced(content, () if isinstance(content, Tensor) else path, torch.tensor(tokens[name]))
        return content

    def _match_tokenizer(self, examples: list[dict[Path, Tensor]]) -> None:
        """For data that is tokens already: which of the tokenizer's outputs gives each entry of most examples."""
        tokenizer, ids = self._tokenizer, [max(each.values(), key=lambda v: int(v.max()))[0] for each in examples]
        texts = [self._items.text(at) or tokenizer.decode(row, skip_special_tokens=True) for at, row in enumerate(ids)]
        longest, padded = max(map(len, ids)), len(set(map(len, ids))) == 1 and tokenizer.pad_token is not None
        cut = any(len(row) > longest for row in tokenizer(texts)["input_ids"])
        self._options = {"truncation": True, "max_length": longest if padded or cut else None}
        self._options |= {"padding": "max_length" if padded else False, "return_attention_mask": True}
        tokens = tokenizer(texts, **self._options)
        for path in examples[0]:
            rows = [each[path][0].tolist() for each in examples]
            hits = {name: sum(a == b for a, b in zip(rows, tokens[name], strict=True)) for name in tokens}
            self._fields[path] = max(hits, key=lambda name: (hits[name], name == path[-1]))
            # Decoding loses a little of some texts.
            if hits[self._fields[path]] <= len(rows) / 2:
                self._fields = {}
                return
