"""Reading each batch's labels, thumbnails and text."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from explorer.base.errors import DataError, ExplorerError
from explorer.data import hints
from explorer.data.batch import Batch
from explorer.data.batch_roles import main_input
from explorer.data.feed import Feed
from explorer.data.item_paths import paths_in_batch
from explorer.data.labels import as_array
from explorer.data.shrinking import can_shrink, shrink
from explorer.data.texts import texts_of_batch, texts_of_columns, texts_of_tokens
from explorer.data.thumbnails import ThumbnailMaker
from explorer.data.user_arrays import has_entries, image_paths, take
from explorer.modules.trees import describe, first_tensor, own_copy, to_device

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class RowDetails:
    """What hovering over a batch's rows shows."""

    labels: NDArray[Any] | None
    thumbnails: NDArray[np.uint8] | None
    texts: Sequence[str] | None
    paths: Sequence[str | None] | None = None


class DetailReader:
    """`labels` and `images` are the user's: arrays over the data set, functions of a batch, or None.

    Without `labels`, `label_entry` gives the part of a batch that holds them, where one is known to.
    `texts_in` gives the columns of a batch that the model reads as text.
    """

    def __init__(
        self,
        feed: Feed,
        label_entry: Callable[[Batch], Any] | None,
        used: Collection[Any],
        labels: Any,
        images: Any,
        tokenizer: Any,
        texts_in: Callable[[Any], dict[Any, list[str]]],
    ) -> None:
        sample = feed.sample()
        self._labels, self._images, self._used, self._label_entry = labels, images, used, label_entry
        self._tokenizer, self._texts_in = tokenizer, texts_in
        pictures = [self._pictures(batch) for batch in sample]
        self._thumbnail_maker = None
        if all(part is not None for part in pictures):
            alike = all(isinstance(part, Tensor) and part.shape[1:] == pictures[0].shape[1:] for part in pictures)
            pooled = torch.cat(pictures) if alike else [picture for part in pictures for picture in part]
            self._thumbnail_maker = ThumbnailMaker.fit(pooled, hints.find_normalization(feed.origin))

    def read(self, batch: Batch) -> RowDetails:
        return dataclasses.replace(self.read_words(batch), thumbnails=self.paint(self.pictures(batch)))

    def read_words(self, batch: Batch) -> RowDetails:
        """All but the thumbnails."""
        texts = self._texts(batch)
        paths = paths_in_batch(batch) or (image_paths(texts) if callable(self._images) else None)
        return RowDetails(self._read_labels(batch), None, texts, paths)

    def pictures(self, batch: Batch) -> Any:
        return None if self._thumbnail_maker is None else self._pictures(batch)

    def paint(self, pictures: Any) -> NDArray[np.uint8] | None:
        """It runs none of the user's code, so any thread may call it."""
        if (maker := self._thumbnail_maker) is None:
            return None
        return shrink(maker, pictures.cpu()).numpy() if can_shrink(maker, pictures) else maker.paint(pictures)

    def paint_on(self, device: torch.device, pictures: Any) -> Tensor | None:
        """The thumbnails on a GPU, if they are large enough to be worth making there."""
        if (maker := self._thumbnail_maker) is None or device.type != "cuda" or not can_shrink(maker, pictures):
            return None
        with contextlib.suppress(RuntimeError):  # The GPU has no room for it, and `paint` takes over.
            return shrink(maker, pictures.to(device, non_blocking=True))
        return None

    def original(self, batch: Batch, place: int, thumbnail: NDArray[np.uint8]) -> Image.Image | None:
        """The picture at a place in the batch at its own size, or None if it is not the thumbnail's."""
        maker = self._thumbnail_maker
        return None if maker is None else maker.original(self._pictures(batch)[place], thumbnail)

    def _read_labels(self, batch: Batch) -> NDArray[Any] | None:
        if callable(self._labels):
            return as_array(call_on_batch("labels", self._labels, batch)).copy()
        if self._label_entry is None:
            return None
        return as_array(_one_each("the batch's label entry", self._label_entry(batch), batch)).copy()

    def _given_images(self, batch: Batch) -> Any:
        return (
            call_on_batch("images", self._images, batch) if callable(self._images) else take(self._images, batch.items)
        )

    def _pictures(self, batch: Batch) -> Any:
        if self._images is not None:
            given = self._given_images(batch)
            return None if isinstance(given[0], str | os.PathLike) else given
        if self._texts_in(batch.content):
            return None
        part = main_input(batch.content, self._used)
        if isinstance(part, list | tuple) and not isinstance(part, torch.nn.utils.rnn.PackedSequence):
            if len(part) == len(batch) and not isinstance(part[0], str) and np.ndim(part[0]) > 0:
                return part
            part = first_tensor(part)
        if not isinstance(part, Tensor) or len(batch) not in part.shape[:2] or _are_tokens(part):
            return None
        part = part if len(part) == len(batch) else part.transpose(0, 1)
        part = part.abs() if part.is_complex() else part.to_dense()
        return part if part.ndim > 1 else part[:, None]

    def _texts(self, batch: Batch) -> Sequence[str] | None:
        if self._images is not None and self._thumbnail_maker is None:
            return [str(text) for text in self._given_images(batch)]
        if columns := self._texts_in(batch.content):
            return texts_of_columns(columns)
        if texts := batch.texts or texts_of_batch(batch.content, len(batch)):
            return texts
        tokens = main_input(batch.content, self._used)
        if self._thumbnail_maker is None and _are_tokens(tokens) and len(batch) in tokens.shape:
            return texts_of_tokens(batch.content, tokens if len(tokens) == len(batch) else tokens.T, self._tokenizer)
        return None


def _are_tokens(part: Any) -> bool:
    return isinstance(part, Tensor) and part.ndim == 2 and part.dtype in (torch.int64, torch.int32)


def call_on_batch(option: str, function: Callable[[Any], Any], batch: Batch) -> Any:
    try:
        values = function(to_device(own_copy(batch.content), _CPU))
    except ExplorerError:
        raise
    except Exception as error:
        raise DataError(
            f"{option}= failed on the batch {describe(batch.content)} ({type(error).__name__}: {error}). "
            "It gets a whole batch, and returns an entry for each item."
        ) from error
    return _one_each(f"{option}=", values, batch)


def _one_each(what: str, values: Any, batch: Batch) -> Any:
    if not has_entries(values) or len(values) != len(batch):
        raise DataError(
            f"{what} gave {describe(values)} for the {len(batch)} items from item {batch.items[0]} on. "
            "It must give one entry for each, and the collate function must drop none."
        )
    return values
