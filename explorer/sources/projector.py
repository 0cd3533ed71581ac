"""The source behind `Session.open` for TensorBoard's projector: tags are layers, and steps are checkpoints."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from explorer.base.errors import StoreError
from explorer.base.hashing import digest
from explorer.base.notes import Note, announce
from explorer.base.progress import Progress
from explorer.base.training_order import training_order
from explorer.base.wording import some
from explorer.data.labels import as_array
from explorer.data.samples import Annotations, RowData, make_samples
from explorer.modules.layers import find_checkpoint
from explorer.sources import projector_files as files
from explorer.sources.arrays import NO_MODEL, ArraySource, thumbnails_or_texts
from explorer.sources.projector_files import CONFIG, Embedding
from explorer.sources.saved import saved_parts
from explorer.sources.starting_point import first_that_loads
from explorer.store import Cache, is_record

_FROM_THE_MODEL = re.compile(r"pred|conf|loss|prob|score|correct", re.IGNORECASE)
_NO_STEP = "no step"


@dataclass(frozen=True)
class _Rows:
    """What an embedding's files show of which items it has."""

    count: int
    labels: str | None
    """The hash of the metadata, but for columns that change as a model trains."""
    sprite: str | None

    def same_as(self, other: "_Rows") -> bool:
        pictures_agree = self.sprite == other.sprite or (
            self.labels is not None and None in (self.sprite, other.sprite)
        )
        return (self.count, self.labels) == (other.count, other.labels) and pictures_agree


class ProjectorSource(ArraySource):
    """`steps` has each checkpoint's embeddings by tag, and `pictures` is the embedding whose sprite they share."""

    title = "TensorBoard embeddings"

    def __init__(
        self,
        steps: Mapping[str, Mapping[str, Embedding]],
        step: str,
        pictures: Embedding | None,
        notes: Sequence[Note],
        cache: Cache,
    ) -> None:
        self._reopen = functools.partial(ProjectorSource, steps, pictures=pictures, notes=notes, cache=cache)
        if list(steps) not in ([_NO_STEP], ["step=0"]):
            self.checkpoint, self.checkpoints = step, list(steps)
        arrays = {tag: files.read_tensor(embedding) for tag, embedding in steps[step].items()}
        last = list(steps[step].values())[-1]
        count = files.count_rows(last)
        if any(len(array) != count for array in arrays.values()):
            raise StoreError(f"the embeddings in {last.folder} changed after it was opened. Call session.refresh().")
        table, items = files.read_labels(last, count), np.arange(count)
        thumbnails = None if pictures is None else thumbnails_or_texts(files.read_sprite(pictures, count), items)[0]
        if last.is_ours:
            del table["row"]
            # Splits and tokens repeat an item's number, and an edit of one such row must not reach the others.
            if table["item"].is_unique:
                items = table.pop("item").to_numpy()
        name = next((name for name in table if name.lower() in ("label", "labels")), None)
        labels = None if name is None else as_array(table.pop(name))
        rows = RowData(items, count, labels, None, None, NO_MODEL)
        samples = make_samples(rows, Annotations(metadata=table.set_axis(items)))
        super().__init__(arrays, samples, thumbnails, notes, cache)

    def at(self, checkpoint: str, progress: Progress | None = None) -> "ProjectorSource":
        name = find_checkpoint(checkpoint, self.checkpoints)
        return self if name == self.checkpoint else self._reopen(name)


def is_projector(path: Path) -> bool:
    """Whether it is a log folder, or a part of one that holds embeddings. Saved sessions go first."""
    if (folder := _log_folder(path)) is None or (path.is_dir() and (is_record(path) or saved_parts(path))):
        return False
    return folder == path or path.name == CONFIG or bool(_embeddings_in(path, folder))


def open_projector(path: Path, cache: Cache) -> ProjectorSource:
    """A session has one set of rows. Embeddings of other rows than the latest step's are left out, with a warning."""
    folder = _log_folder(path) or path
    if not (embeddings := _embeddings_in(path, folder)):
        raise StoreError(f"{folder / CONFIG} lists no embeddings. Write some with add_embedding.")
    found, unreadable = _identify(embeddings)
    latest = [embedding for embedding in found if _step(embedding) == _step(list(found)[-1])]
    groups = [_group(found, found[embedding]) for embedding in reversed(latest)]
    kept = max(groups, key=len)
    notes = [Note(f"Embedding {name!r} is left out: {why}", warning=True) for name, why in unreadable.items()]
    if others := [embedding for embedding in found if embedding not in kept]:
        text = (
            f"{some(repr(other.name) for other in others)} cannot be shown to have the same items as "
            f"{kept[-1].name!r}, and {'is' if len(others) == 1 else 'are'} left out. Open each by its tensor file, as "
            f"in Session.open({str(others[-1].file(others[-1].tensor))!r})."
        )
        notes.append(Note(text, warning=True))
    pictures = next((embedding for embedding in reversed(kept) if embedding.sprite), None)
    if pictures is not None and not all(embedding.sprite for embedding in kept):
        notes.append(Note(f"The pictures are those of {pictures.name!r}, whose labels the other embeddings share."))
    if len(kept) > 1 and pictures is None and not kept[-1].metadata:
        notes.append(Note("The embeddings have no labels or pictures, so their rows are taken to be the same items."))
    steps: dict[str, dict[str, Embedding]] = {}
    for embedding in kept:
        steps.setdefault(_step(embedding), {})[embedding.tag_and_step[0]] = embedding
    load = functools.partial(ProjectorSource, steps, pictures=pictures, notes=notes, cache=cache)
    source = first_that_loads(list(reversed(steps)), load, StoreError)[1]
    announce(notes)
    return source


def _log_folder(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if path.exists() and (folder / CONFIG).is_file()), None)


def _embeddings_in(path: Path, folder: Path) -> list[Embedding]:
    """In training order. Of two with one name, the later has overwritten the earlier."""
    listed = {embedding.name: embedding for embedding in files.read_config(folder)}.values()
    whole = path in (folder, folder / CONFIG)
    inside = [one for one in listed if whole or (folder / (one.tensor or "").replace("\\", "/")).is_relative_to(path)]
    return sorted(inside, key=lambda embedding: training_order(_step(embedding)))


def _step(embedding: Embedding) -> str:
    return embedding.tag_and_step[1] or _NO_STEP


def _identify(embeddings: Sequence[Embedding]) -> tuple[dict[Embedding, _Rows], dict[str, StoreError]]:
    """The rows of each embedding that can be read, and why the others cannot."""
    found, unreadable = {}, {}
    labels: dict[tuple[bytes, int], str] = {}
    for embedding in embeddings:
        try:
            count = files.count_rows(embedding)
            key = files.read_bytes(embedding, embedding.metadata) if embedding.metadata else b"", count
            if embedding.metadata and key not in labels:
                labels[key] = _labels_digest(files.read_labels(embedding, count))
            sprite = digest(files.read_bytes(embedding, embedding.sprite)) if embedding.sprite else None
            found[embedding] = _Rows(count, labels.get(key), sprite)
        except StoreError as error:
            unreadable[embedding.name] = error
    if not found:
        raise list(unreadable.values())[-1]
    return found, unreadable


def _labels_digest(table: pd.DataFrame) -> str:
    lasting = [name for name in table if not _FROM_THE_MODEL.search(name)] or list(table)
    return digest(table[lasting].to_csv())


def _group(found: Mapping[Embedding, _Rows], rows: _Rows) -> list[Embedding]:
    alike = [other for other in found.values() if other.same_as(rows)]
    rows = rows if rows.sprite else next((other for other in reversed(alike) if other.sprite), rows)
    return [embedding for embedding, other in found.items() if other.same_as(rows)]
