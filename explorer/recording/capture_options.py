"""What the user asks of a capture."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from typing import Any, Self

import pandas as pd
import torch

from explorer.base.errors import DataError, ExplorerError
from explorer.base.notes import Note
from explorer.base.wording import did_you_mean
from explorer.data import hints
from explorer.data.feed import Feed
from explorer.data.item_paths import find_files, is_in_memory, paths_in_batch
from explorer.data.joining import unused_file_names
from explorer.data.kinds import open_feed
from explorer.data.labels import ClassNames
from explorer.data.metadata import MetadataKey, MetadataMismatch, check_key, read_metadata
from explorer.data.samples import Annotations, RowData
from explorer.data.user_arrays import check_given
from explorer.modules.layers import Pool
from explorer.modules.selectors import Selectors
from explorer.recording.pooling import check_pool
from explorer.recording.runner import Forward
from explorer.recording.text_input import check_tokenizer

AddRows = Callable[[Any, Any], None]
"""Is shown each batch's rows in one layer, and their labels or None."""


@dataclass(frozen=True)
class CaptureOptions:
    """`Session`'s options but for `checkpoint`, which a live model does not take."""

    layers: Selectors | None = None
    pool: Pool = "auto"
    forward: Forward | None = None
    labels: Any = None
    images: Any = None
    task: str | None = "auto"
    class_names: ClassNames | None = None
    metadata: Any = None
    limit: int | None = None
    batch_size: int | None = None
    device: Any = None
    cache: Any = None
    tokenizer: Any = None
    metadata_key: MetadataKey = None
    shares_metadata: bool = False
    """Whether other splits have the same `metadata`. It is not the user's to give."""
    preprocess: Callable[[Any], Any] | None = None
    """For new inputs, which only a live session takes."""
    preview: Callable[[str, int | None], AbstractContextManager[AddRows]] | None = None
    """Is entered for a first pass, with its default layer and its number of rows. It is not the user's to give."""

    @classmethod
    def parse(cls, layers: Selectors | None, given: Mapping[str, Any]) -> Self:
        """From the keywords of `capture` or a callback."""
        options = dict(given)
        known = sorted({field.name for field in fields(cls)} - {"shares_metadata", "preprocess", "preview"})
        if options.pop("checkpoint", None) is not None:
            raise ExplorerError(
                "a live model is captured with the weights that it has, so checkpoint= does not apply. "
                "Load the checkpoint into the model first, or use Session(model, data, checkpoint=...)."
            )
        for name in options.keys() - known:
            advice = did_you_mean(name, known) or f" The options are {', '.join(known)}."
            raise ExplorerError(f"no option {name!r}.{advice}")
        return cls(layers, **options)

    def __post_init__(self) -> None:
        check_pool(self.pool)
        check_tokenizer(self.tokenizer)
        check_key(self.metadata_key, self.metadata)
        Annotations(self.task, self.class_names)
        if self.forward is not None and not callable(self.forward):
            raise DataError("forward= takes a function, such as lambda model, batch: model(batch[0]).")
        if self.preprocess is not None and not callable(self.preprocess):
            raise DataError("preprocess= takes a function of one picture or text, such as the data set's transform.")

    def open(self, data: Any) -> Feed:
        if isinstance(data, pd.DataFrame) and self.forward is None and len(data.select_dtypes(["object", "string"]).T):
            data = dict(data.items())  # Text and labels are known by their columns' names.
        return open_feed(data, limit=self.limit, batch_size=self.batch_size)

    def check_device(self, actual: torch.device) -> None:
        if self.device is not None and str(self.device).partition(":")[0] != actual.type:
            raise ExplorerError(
                f"a live model runs where it is, on {actual}, and not on {self.device}. Move it, or leave device= out."
            )

    def annotations(self, feed: Feed, total: int, rows: RowData | None = None) -> Annotations:
        """Also checks that whatever was given by item has `total` entries. `rows` are known once a pass is done."""
        check_given("labels", self.labels, total)
        check_given("images", self.images, total)
        by_item = [self.metadata, *(given for given in (self.labels, self.images) if not callable(given))]
        if not feed.ordered and any(given is not None for given in by_item):
            raise DataError(
                "this iterator comes from a loader that shuffles, so labels, images or metadata by item would meet "
                "the wrong rows. Pass the loader itself."
            )
        found = hints.find_class_names(feed.origin) if self.labels is None else None
        files, notes = find_files(feed, self.images, rows), list[Note]()
        try:
            key, shared = self.metadata_key, self.shares_metadata
            metadata = read_metadata(self.metadata, total, files, key, notes.extend, shared=shared)
        except MetadataMismatch:
            may_join = files is None and rows is None and self.metadata_key is not False
            if not (may_join and (callable(self.images) or paths_in_batch(feed.sample()[0]))):
                raise
            metadata = None  # The batches carry the file names, so the join has to wait for the pass.
        if metadata is not None and files is None and self.metadata_key is None:
            notes += unused_file_names(metadata, warning=not is_in_memory(feed))
        paths = None if files is None else files.paths
        return Annotations(self.task, self.class_names, found, metadata, paths=paths, notes=notes)

    @property
    def pool_name(self) -> str:
        return self.pool if isinstance(self.pool, str) else "custom"
