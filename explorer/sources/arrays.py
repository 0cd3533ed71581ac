"""The source behind `Session.from_arrays`: embeddings that were made elsewhere."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from explorer.base.errors import DataError
from explorer.base.hashing import array_digest, digest
from explorer.base.notes import Note, announce
from explorer.base.progress import Progress
from explorer.data.joining import ItemFiles
from explorer.data.labels import ClassNames, as_array
from explorer.data.metadata import MetadataKey, read_metadata
from explorer.data.samples import Annotations, RowData, Samples, make_samples
from explorer.data.thumbnails import ThumbnailMaker
from explorer.data.user_arrays import check_given, image_paths, take
from explorer.data.vectors import column_of_vectors
from explorer.modules.layers import Layer, Pool, find_checkpoint
from explorer.sources.fixed import FixedLayers
from explorer.store import Cache, CacheMemo

NO_MODEL = "there is no model"
_SLAB = 1024


class ArraySource(FixedLayers):
    """`arrays` are read-only, and have a row for each of the samples. `images` are the user's own."""

    title = "Embeddings"
    checkpoint: str | None = None
    checkpoints: Sequence[str] = ()
    augmented = False
    of_items: Any = None
    """The source of the items, if these rows are their tokens."""

    def __init__(
        self,
        arrays: Mapping[str, NDArray[np.float32]],
        samples: Samples,
        thumbnails: NDArray[np.uint8] | None,
        notes: Sequence[Note],
        cache: Cache,
        images: Any = None,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> None:
        layers = [Layer(name, "array", array.shape[1:], main=True) for name, array in arrays.items()]
        super().__init__(layers, "auto", {(name, "auto") for name in arrays}, {})
        self.default_layer = layers[-1].name
        self.samples, self.thumbnails, self.notes = samples, thumbnails, notes
        self._arrays, self.cache, self._images = arrays, cache, images
        self.shapes = shapes or {name: array.shape for name, array in arrays.items()}
        """As they were given."""
        self._digests = {name: array_digest(array) for name, array in arrays.items()}
        if samples.tokens is not None:  # Some of those rows are set aside, so their layouts are others.
            self._digests = {name: digest(samples.tokens.noun, own) for name, own in self._digests.items()}

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        return self._arrays[self._key(layer, pool)[0]]

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo:
        return CacheMemo(self.cache, self._digests[self._key(layer, pool)[0]])

    def images(self, rows: Sequence[int]) -> Iterator[Image.Image | None]:
        if self._images is None or self.thumbnails is None:
            return super().images(rows)
        maker, thumbnails = ThumbnailMaker.fit(_sample(self._images, np.arange(len(self.thumbnails)))), self.thumbnails
        return (maker.original(take(self._images, np.array([row]))[0], thumbnails[row]) for row in rows)

    def at(self, checkpoint: str, progress: Progress | None = None) -> "ArraySource":
        find_checkpoint(checkpoint, self.checkpoints)
        return self

    def summary(self) -> pd.DataFrame:
        rows = [(layer.name, layer.type, layer.shape, 0, 0, layer.shape[0]) for layer in self.layers]
        columns = ["layer", "type", "shape", "params", "flops", "activations"]
        return pd.DataFrame(rows, columns=columns).set_index("layer")


def from_arrays(
    arrays: Mapping[str, Any],
    labels: Any,
    images: Any,
    metadata: Any,
    metadata_key: MetadataKey,
    class_names: ClassNames | None,
    cache: Cache,
) -> ArraySource:
    if not isinstance(arrays, Mapping) or not arrays:
        raise DataError('from_arrays takes a dict with at least one array, such as {"embedding": array}.')
    given = {str(name): _as_numbers(str(name), array) for name, array in arrays.items()}
    arrays = {name: array.reshape(len(array), -1) for name, array in given.items()}
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise DataError(f"the arrays have different numbers of rows: {counts}. Give each a row for every item.")
    count = next(iter(counts.values()))
    for option, values in (("labels", labels), ("images", images)):
        if callable(values):
            raise DataError(f"from_arrays has no batches to call {option}= on. Pass an array.")
        check_given(option, values, count)
    items, notes = np.arange(count), list[Note]()
    paths = None if (listed := image_paths(images)) is None else pd.Series(listed, dtype=object)
    table = read_metadata(
        metadata, count, None if paths is None else ItemFiles(paths, items), metadata_key, notes.extend
    )
    thumbnails, texts = (None, None) if images is None else thumbnails_or_texts(images, items)
    rows = RowData(items, count, None if labels is None else as_array(labels), None, texts, NO_MODEL)
    samples = make_samples(rows, Annotations("auto", class_names, None, table, paths=paths))
    announce(notes)
    shapes = {name: array.shape for name, array in given.items()}
    return ArraySource(arrays, samples, thumbnails, notes, cache, images if paths is None else None, shapes)


def _as_numbers(name: str, array: Any) -> NDArray[np.float32]:
    """A copy, since the user may go on to change her array."""
    if hasattr(array, "toarray"):
        array = array.toarray()
    if (vectors := column_of_vectors(name, array)) is not None:
        array = vectors
    try:
        with np.errstate(over="ignore"):
            rows = np.array(as_array(array) if hasattr(array, "detach") else array, dtype=np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name!r} is not an array of numbers ({error}). Give it a row of numbers for each item."
        ) from None
    if rows.ndim == 0 or rows.size == 0:
        raise DataError(f"{name!r} is empty: its shape is {rows.shape}. Give it a row of numbers for each item.")
    rows.flags.writeable = False
    return rows


def _sample(images: Any, items: NDArray[np.int64]) -> Any:
    return take(images, items[:: max(1, len(items) // 256)])


def thumbnails_or_texts(images: Any, items: NDArray[np.int64]) -> tuple[NDArray[np.uint8] | None, list[str] | None]:
    sample = _sample(images, items)
    if isinstance(sample[0], str | os.PathLike):
        return None, [str(text) for text in images]
    maker = ThumbnailMaker.fit(sample)
    thumbnails = np.empty((len(items), *maker.shape), np.uint8)
    for start in range(0, len(items), _SLAB):
        thumbnails[start : start + _SLAB] = maker.paint(take(images, items[start : start + _SLAB]))
    return thumbnails, None
