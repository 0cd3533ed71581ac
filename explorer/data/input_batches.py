"""Whatever users call new inputs, to batches in the form of the data's own."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from explorer.base.errors import DataError, ExplorerError
from explorer.data.batch import Batch, copy_item
from explorer.data.batch_roles import main_input
from explorer.data.collating import collate
from explorer.data.feed import Feed
from explorer.data.hints import find_normalization
from explorer.data.kinds import open_feed
from explorer.data.labels import as_array
from explorer.data.new_inputs import Drawing, InputKind, Text, open_picture
from explorer.data.picture_style import PictureStyle
from explorer.data.raw_inputs import PictureInputs, TextInputs, is_array
from explorer.data.seeding import seeded
from explorer.data.substitution import SampledItems, Slot, values_by_path
from explorer.data.texts import text_columns
from explorer.data.thumbnails import ThumbnailMaker, as_images, to_image
from explorer.modules.trees import describe, fields, own_copy

_RAW = (str, bytes, os.PathLike, Image.Image, Drawing)


class InputBatches:
    """`used` has the keys of the entries that the model reads of a batch, and `files` the data's own files."""

    def __init__(
        self,
        feed: Feed,
        used: Collection[Any],
        kind: InputKind,
        tokenizer: Any,
        preprocess: Callable[[Any], Any] | None,
        files: Collection[str],
    ) -> None:
        self._feed, self._kind, self._files = feed, kind, files
        self._tokenizer, self._preprocess = tokenizer, preprocess
        self._example = fields(first := feed.sample()[0].content)
        # What is no tensor leaves no trace in the model's pass.
        self._keys = [key for key in self._example if key in used] or [*text_columns(first)] or [*self._example][:1]
        self._items = SampledItems(feed, self._read)

    def batches(self, inputs: Any, notes: list[str]) -> Iterator[Batch]:
        """The inputs in their order. What the user must know of them is added to `notes`."""
        try:
            yield from self._batches(inputs, notes)
        except ExplorerError:
            raise
        except Exception as error:
            raise DataError(
                f"cannot make the model's input of this {type(inputs).__name__} ({type(error).__name__}: {error}). "
                "Pass inputs in the form of the data's items, or give the session a preprocess= that makes them."
            ) from error

    def show(self, content: Any) -> Image.Image | None:
        """A batch's first input, as a thumbnail would show it."""
        if self._thumbnails is None or not is_array(value := main_input(content, self._keys)):
            return None
        return to_image(self._thumbnails.paint(value[:1])[0])

    def _batches(self, inputs: Any, notes: list[str]) -> Iterator[Batch]:
        if isinstance(inputs, _RAW):
            yield from self._of_raw(inputs, notes)
        elif isinstance(inputs, pd.DataFrame):
            named = all(key in inputs for key in self._keys) or self._kind == "text"
            yield from self._batches(dict(inputs.items()) if named else inputs.to_numpy(), notes)
        elif _are_numbers(inputs):
            yield from self._of_array(_as_numbers(inputs), notes)
        elif isinstance(inputs, Mapping) or self._is_record(inputs):
            yield from self._of_record(inputs, notes)
        elif isinstance(inputs, DataLoader):
            yield from open_feed(inputs).batches()
        elif not isinstance(inputs, Iterable) and not hasattr(inputs, "__getitem__"):
            raise DataError(f"cannot place a {type(inputs).__name__}. Pass tensors, pictures, texts or a Dataset.")
        else:
            indexed = isinstance(inputs, torch.utils.data.Dataset) and not isinstance(inputs, IterableDataset)
            for each in _items_of(inputs) if indexed else inputs:
                yield from self._batches(each, notes)

    def _of_raw(self, value: Any, notes: list[str]) -> Iterator[Batch]:
        is_text = isinstance(value, Text) or (isinstance(value, str) and self._kind != "picture")
        own_file = isinstance(value, str | os.PathLike) and not is_text and str(Path(value).absolute()) in self._files
        if not is_text and not isinstance(value, Image.Image | Drawing):
            value = open_picture(value)
        if self._preprocess is None:
            content = (
                self._texts.content(str(value), notes)
                if is_text
                else self._pictures.content(value, notes, as_stored=own_file)
            )
            yield _batch_of_one(content)
            return
        if isinstance(value, Drawing):
            value = self._shown_style.drawn(value)
        elif not is_text and self._thumbnails is not None:
            value = self._shown_style.matched(value, resize=False, notes=notes)
        with seeded(0):
            made = self._preprocess(str(value) if is_text else value)
        if isinstance(made, Image.Image | str):
            yield _batch_of_one((self._texts if isinstance(made, str) else self._pictures).content(made, notes))  # type: ignore[arg-type]
            return
        batches = list(self._batches(made, notes))
        if sum(map(len, batches)) != 1:
            raise DataError(f"preprocess= made {describe(made)} of one input. It must return one item.")
        yield batches[0]

    def _of_array(self, array: Any, notes: list[str]) -> Iterator[Batch]:
        slot = self._array_slot
        like = None if slot is None else _as_numbers(slot.examples[0])
        if self._kind == "picture" and array.dtype == np.uint8 and (like is None or like.dtype != np.uint8):
            several = like is not None and _squeezed(array.shape[1:]) == _squeezed(like.shape)
            one = array.ndim < 3 or (array.ndim == 3 and bool({array.shape[0], array.shape[2]} & {1, 3, 4}))
            if (images := as_images(array[None] if one and not several else array)) is not None:
                alpha = array.ndim == 3 and array.shape[2] == 4 and not several
                yield from self._batches([Image.fromarray(array)] if alpha else map(to_image, images), notes)
                return
        if slot is None or like is None:
            raise self._too_little(array)
        for item in _shaped(array, like, ragged=len({np.shape(each) for each in slot.examples}) > 1):
            if like.dtype.kind != "f" and not np.array_equal(item, item.astype(like.dtype)):
                raise DataError(f"the data's inputs are {like.dtype}, and these values are not. Give them as it does.")
            notes += self._doubts(item)
            value = item.astype(like.dtype)
            if isinstance(example := slot.examples[0], Tensor):
                value = torch.from_numpy(value).to(example.dtype)
            yield _batch_of_one(slot.fill(value.tolist() if isinstance(example, list) else value))

    def _of_record(self, record: Any, notes: list[str]) -> Iterator[Batch]:
        """An item or a batch with several entries, of which the labels may be missing."""
        parts = dict(record) if isinstance(record, Mapping) else dict(enumerate(record))
        first, complete = self._keys[0], parts.keys() >= set(self._keys)
        if (len(self._keys) == 1 or not complete) and (lone := self._lone_input(parts)) is not None:
            yield from self._batches(lone, notes)
        elif not complete and self._items.collate in (None, collate, default_collate):
            raise self._too_little(record)
        elif complete and _depth(parts[first]) == _depth(self._example[first]):
            yield from open_feed(parts if isinstance(record, Mapping) else tuple(record)).batches()
        else:
            yield _batch_of_one(own_copy((self._items.collate or collate)([copy_item(record)])))

    def _lone_input(self, parts: dict[Any, Any]) -> Any:
        """The one entry from which all that the model reads can be made, if there is one."""
        if self._kind == "text":
            columns = {key: [part] if isinstance(part, str) else _listed(part) for key, part in parts.items()}
            if len(texts := text_columns(columns)) == 1:
                return next(iter(texts.values()))
        for part in parts.values():
            if any(isinstance(value, Image.Image) for _, value in values_by_path(part)):
                return part
        part = parts.get(self._keys[0], parts.get(0)) if len(self._keys) == 1 else None
        return part if isinstance(part, _RAW) or (_are_numbers(part) and self._array_slot is not None) else None

    def _too_little(self, given: Any) -> DataError:
        return DataError(
            f"the model reads {describe(self._read(self._example))} of a batch, and {describe(given)} is not all of "
            "that. Pass whole items, as a dict, a tuple or a Dataset in the form of the data."
        )

    def _is_record(self, value: Any) -> bool:
        """A list holds inputs. So does a tuple of pictures, texts or like arrays, if the model reads only one."""
        if not isinstance(value, tuple | list) or not value:
            return False
        forms = {"raw" if isinstance(part, _RAW) else (type(part), _depth(part)) for part in value}
        if isinstance(value, list):  # As a loader gives its [inputs, labels].
            return len(forms) > 1 and all(isinstance(part, Tensor) for part in value) and value[-1].ndim <= 1
        return len(forms) > 1 or len(self._keys) > 1

    def _doubts(self, item: Any) -> list[str]:
        low, high = self._range
        if item.dtype.kind == "f" and self._kind == "picture" and low < -0.1 and item.min() >= 0 and item.max() <= 1:
            how = "lie between 0 and 1"
        elif item.max() > high + 2 * (high - low) or item.min() < low - 2 * (high - low):
            how = "lie far outside that"
        else:
            return []
        return [f"The data's values run from about {low:.3g} to {high:.3g}, and an input's {how}. It was not scaled."]

    def _read(self, content: Any) -> dict[Any, Any]:
        return {key: fields(content)[key] for key in self._keys}

    @functools.cached_property
    def _array_slot(self) -> Slot | None:
        return self._items.find(_are_numbers, "item") or self._items.find(_are_numbers, "batch")

    @functools.cached_property
    def _range(self) -> tuple[float, float]:
        assert self._array_slot is not None
        arrays = [_as_numbers(each) for each in self._array_slot.examples]
        return min(float(each.min(initial=0)) for each in arrays), max(float(each.max(initial=0)) for each in arrays)

    @functools.cached_property
    def _texts(self) -> TextInputs:
        return TextInputs(self._items, self._tokenizer, self._read)

    @functools.cached_property
    def _pictures(self) -> PictureInputs:
        return PictureInputs(self._items, find_normalization(self._feed.origin), self.show)

    @functools.cached_property
    def _model_inputs(self) -> list[Any]:
        parts = [main_input(batch.content, self._keys) for batch in self._feed.sample()]
        return [value for part in parts if is_array(part) for value in part]

    @functools.cached_property
    def _thumbnails(self) -> ThumbnailMaker | None:
        if self._kind != "picture" or not self._model_inputs:
            return None
        maker = ThumbnailMaker.fit(self._model_inputs, find_normalization(self._feed.origin))
        return None if maker.bars else maker

    @functools.cached_property
    def _shown_style(self) -> PictureStyle:
        if self._thumbnails is None:
            raise DataError("the model's inputs are no pictures, so a drawing cannot be made like them. Give a file.")
        return PictureStyle([self._thumbnails.full_size(each) for each in self._model_inputs])


def _items_of(dataset: Any) -> Iterator[Any]:
    for at in range(len(dataset)):
        with seeded(0):
            item = dataset[at]
        yield item


def _batch_of_one(content: Any) -> Batch:
    return Batch(0, np.zeros(1, np.int64), content)


def _are_numbers(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(each, int | float) for each in value)
    return isinstance(value, Tensor) or (isinstance(value, np.ndarray | pd.Series) and value.dtype.kind in "biuf")


def _depth(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    return _depth(next(iter(value.values()))) if isinstance(value, Mapping) else getattr(value, "ndim", 0)


def _as_numbers(value: Any) -> Any:
    return as_array(value) if is_array(value) else np.asarray(value)


def _listed(column: Any) -> Any:
    return list(column) if isinstance(column, pd.Series | np.ndarray) and column.ndim == 1 else column


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _shaped(array: Any, like: Any, *, ragged: bool) -> Any:
    """One item or a batch of them, as a batch. Axes of length 1 may be left out."""
    if _squeezed(like.shape) in (_squeezed(array.shape), _squeezed(array.shape[1:])):
        return array.reshape(-1, *like.shape)
    if ragged and array.ndim - like.ndim in (0, 1):
        return array if array.ndim > like.ndim else array[None]
    raise DataError(
        f"the data's inputs are {describe(like)}, and this is {describe(array)}. Give one of that shape, or a batch "
        "of them. A picture can also be a PIL image, a path or an array of bytes, which is preprocessed for you."
    )
