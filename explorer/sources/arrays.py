"""The source behind `Session.from_arrays`: embeddings that were made elsewhere."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.base.hashing import array_digest
from explorer.base.progress import Progress
from explorer.data.labels import ClassNames, as_array
from explorer.data.metadata import read_metadata
from explorer.data.samples import Annotations, RowData, make_samples
from explorer.data.thumbnails import ThumbnailMaker
from explorer.data.user_arrays import check_given, take
from explorer.modules.layers import Layer, Pool, find_checkpoint
from explorer.sources.fixed import FixedLayers
from explorer.store import Cache, CacheMemo

_SLAB = 1024


class ArraySource(FixedLayers):
    title = "Embeddings"
    checkpoint = None
    checkpoints: Sequence[str] = ()
    notes: Sequence[str] = ()

    def __init__(
        self,
        arrays: Mapping[str, Any],
        labels: Any,
        images: Any,
        metadata: Any,
        class_names: ClassNames | None,
        cache: Cache,
    ) -> None:
        if not isinstance(arrays, Mapping) or not arrays:
            raise DataError('from_arrays takes a dict with at least one array, such as {"embedding": array}.')
        self._arrays = {str(name): _as_rows(str(name), array) for name, array in arrays.items()}
        counts = {name: len(array) for name, array in self._arrays.items()}
        if len(set(counts.values())) > 1:
            raise DataError(f"the arrays have different numbers of rows: {counts}. Give each a row for every item.")
        layers = [Layer(name, "array", array.shape[1:], main=True) for name, array in self._arrays.items()]
        super().__init__(layers, "auto", {(name, "auto") for name in self._arrays}, {})
        self.default_layer = layers[-1].name
        self._cache = cache
        self._digests = {name: array_digest(array) for name, array in self._arrays.items()}

        count = counts[self.default_layer]
        for option, values in (("labels", labels), ("images", images)):
            if callable(values):
                raise DataError(f"from_arrays has no batches to call {option}= on. Pass an array.")
            check_given(option, values, count)
        items = np.arange(count)
        self.thumbnails, texts = (None, None) if images is None else _details(images, items)
        rows = RowData(items, count, None if labels is None else as_array(labels), None, texts, "there is no model")
        self.samples = make_samples(rows, Annotations("auto", class_names, None, read_metadata(metadata, count)))

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        return self._arrays[self._key(layer, pool)[0]]

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo:
        return CacheMemo(self._cache, self._digests[self._key(layer, pool)[0]])

    def at(self, checkpoint: str, progress: Progress | None = None) -> "ArraySource":
        find_checkpoint(checkpoint, self.checkpoints)
        return self

    def summary(self) -> pd.DataFrame:
        rows = [(layer.name, layer.type, layer.shape, 0, 0, layer.shape[0]) for layer in self.layers]
        return pd.DataFrame(rows, columns=["layer", "type", "shape", "params", "flops", "activations"]).set_index(
            "layer"
        )


def _as_rows(name: str, array: Any) -> NDArray[np.float32]:
    """A copy, since the user may go on to change her array."""
    if hasattr(array, "toarray"):
        array = array.toarray()
    try:
        with np.errstate(over="ignore"):
            rows = np.array(as_array(array) if hasattr(array, "detach") else array, dtype=np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name!r} is not an array of numbers ({error}). Give it a row of numbers for each item."
        ) from None
    if rows.ndim == 0 or rows.size == 0:
        raise DataError(f"{name!r} is empty: its shape is {rows.shape}. Give it a row of numbers for each item.")
    rows = rows.reshape(len(rows), -1)
    rows.flags.writeable = False
    return rows


def _details(images: Any, items: NDArray[np.int64]) -> tuple[NDArray[np.uint8] | None, list[str] | None]:
    sample = take(images, items[:: max(1, len(items) // 256)])
    if isinstance(sample[0], str):
        return None, [str(text) for text in images]
    maker = ThumbnailMaker.fit(sample)
    thumbnails = np.empty((len(items), *maker.shape), np.uint8)
    for start in range(0, len(items), _SLAB):
        thumbnails[start : start + _SLAB] = maker.paint(take(images, items[start : start + _SLAB]))
    return thumbnails, None
