"""The source behind `Session.open`: a saved folder, or a folder of them, one for each checkpoint."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import StoreError
from explorer.base.progress import Progress
from explorer.base.training_order import training_order
from explorer.modules.layers import Pool, find_checkpoint
from explorer.sources.fixed import FixedLayers
from explorer.sources.source import Source
from explorer.sources.starting_point import first_that_loads
from explorer.store import Arrays, Cache, CacheMemo, Damaged, Record, is_part, is_record, series_parts
from explorer.store.session_format import SERIES, SESSION, SavedArray, SavedEdits, read_edits, read_session

_UNSAVED = "was not saved in this session. Save it again from the model, with that name in layers=."


@dataclass(frozen=True)
class Part:
    """Where one checkpoint is saved. `identity` stays the same when the same weights are saved to a new `folder`."""

    folder: Path
    identity: str


class SavedSource(FixedLayers):
    """The folder is only read. New results go to the cache. `root` is the folder that the user opened."""

    def __init__(
        self, root: Path, cache: Cache, series: Mapping[str, Part] | None = None, name: str | None = None
    ) -> None:
        folder = root if series is None or name is None else series[name].folder
        self.root = root
        self._record = Record(folder)
        if self._record.kind != SESSION:
            raise StoreError(
                f"{folder} is part of a cache, not a saved session. Open a folder that session.save wrote."
            )
        self._record.check_present()
        contents = read_session(self._record)
        self._arrays = {(held.layer, held.pool): held for held in contents.held}
        super().__init__(contents.layers, contents.pool, self._arrays, dict.fromkeys(contents.unsaved, _UNSAVED))
        self.title, self.default_layer, self.samples = contents.title, contents.default_layer, contents.samples
        self.checkpoint = name or contents.checkpoint
        self._series = series or ({} if self.checkpoint is None else {self.checkpoint: Part(folder, folder.name)})
        self.checkpoints = list(self._series)
        self._cache, self._summary = cache, contents.summary
        self.notes, self.origin, self.augmented = contents.notes, contents.origin, contents.augmented

    @property
    def folder(self) -> Path:
        return self._record.folder

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        return self._read(Record.array, "thumbnails") if "thumbnails" in self._record.files else None

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        return self._read(Record.array, self._arrays[self._key(layer, pool)].array)

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo:
        held = self._arrays[self._key(layer, pool)]
        digest = held.digest or self._record.digest(held.array)
        return _SavedMemo(self._cache, digest, held, lambda name: self._read(Record.read_array, name))

    def at(self, checkpoint: str, progress: Progress | None = None) -> "SavedSource":
        name = find_checkpoint(checkpoint, self.checkpoints)
        if name == self.checkpoint:
            return self
        part = self._series[name]
        if not is_record(part.folder) and (moved := self._saved_now(name)) != part:
            if moved is None or moved.identity != part.identity:
                raise self._replaced(name)
            part = moved
        other = SavedSource(self.root, self._cache, {**self._series, name: part}, name)
        if not same_rows(self, other):
            raise StoreError(
                f"{other.folder} holds other items or labels than {self.folder}, so their rows cannot be "
                "compared. Open it on its own with Session.open."
            )
        return other

    def summary(self) -> pd.DataFrame:
        return self._summary.copy()

    def _read(self, read: Callable[[Record, str], NDArray[Any]], name: str) -> NDArray[Any]:
        """A later save may have moved the file. Its name is its checksum, so it cannot be mistaken for another."""
        try:
            return read(self._record, name)
        except Damaged:
            file = self._record.files[name]
            if (self.folder / file).exists():
                raise
            part = self._saved_now(self.checkpoint)
            if part is not None and (part.folder / file).exists():
                self._record.folder = part.folder
                return read(self._record, name)
            if is_record(self.folder) and file in Record(self.folder).files.values():
                raise
            raise self._replaced(self.checkpoint) from None

    def _saved_now(self, name: str | None) -> Part | None:
        return None if name is None else saved_parts(self.root).get(name)

    def _replaced(self, name: str | None) -> Damaged:
        what = "the session" if name is None else f"checkpoint {name}"
        return Damaged(
            f"{what} in {self.root} was replaced or deleted after it was opened. "
            "Call session.refresh() to read what is there now."
        )


class _SavedMemo(CacheMemo):
    def __init__(self, cache: Cache, digest: str, held: SavedArray, read: Callable[[str], NDArray[Any]]) -> None:
        super().__init__(cache, digest)
        self._read, self._results = read, held.results

    def get(self, key: str) -> Arrays | None:
        with contextlib.suppress(KeyError, Damaged):
            return {name: self._read(array) for name, array in self._results[key].items()}
        return super().get(key)

    def stored_keys(self) -> list[str]:
        return sorted({*self._results, *super().stored_keys()})


def same_rows(first: Source, second: Source) -> bool:
    """Whether two checkpoints have the same items and labels, as those of one series must."""
    ours, theirs = (
        source.samples.table.filter([*source.samples.items, "label"]).astype(str) for source in (first, second)
    )
    return ours.equals(theirs)


def open_saved(folder: Path, cache: Cache) -> SavedSource:
    if (folder / "manifest.json").exists():
        if (record := Record(folder)).kind != SERIES:
            return SavedSource(folder, cache)
        return _open_series(folder, _listed_parts(record), record.facts["current"], cache)
    if not folder.is_dir():
        raise StoreError(f"there is no folder {folder}. Give one that session.save or explorer.capture wrote.")
    if not (series := _subfolder_sessions(folder)):
        raise StoreError(
            f"{folder} is not a saved session: it has no manifest.json, so it is another folder or an unfinished "
            "save. Give one that session.save or explorer.capture wrote."
        )
    return _open_series(folder, series, list(series)[-1], cache)


def saved_edits(folder: Path) -> SavedEdits | None:
    """The edits and added columns that a folder holds now."""
    folders = dict.fromkeys([folder, *(part.folder for part in saved_parts(folder).values())])
    return read_edits([record for path in folders if (record := _readable(path))])


def saved_parts(folder: Path) -> dict[str, Part]:
    """The checkpoints that a folder holds now, in training order. Behind a damaged manifest, they name themselves."""
    if not is_record(folder):
        return _subfolder_sessions(folder)
    if (record := _readable(folder)) is not None and record.kind == SERIES:
        return _listed_parts(record)
    records = [record] if record else [_readable(path) for path in folder.iterdir() if is_part(path)]
    folders = {name: found.folder for found in records if found and (name := found.facts.get("checkpoint"))}
    return {name: Part(folders[name], folders[name].name) for name in sorted(folders, key=training_order)}


def _listed_parts(record: Record) -> dict[str, Part]:
    identities = record.facts.get("identities", {})
    return {name: Part(path, identities.get(name, path.name)) for name, path in series_parts(record).items()}


def _subfolder_sessions(folder: Path) -> dict[str, Part]:
    """As the Lightning callback writes them. The parts of a series whose save did not finish are not among them."""
    paths = [manifest.parent for manifest in folder.glob("*/manifest.json")]
    names = [path.name for path in paths if not (path.name.startswith(".") or is_part(path) or _is_series(path))]
    return {name: Part(folder / name, name) for name in sorted(names, key=training_order)}


def _is_series(folder: Path) -> bool:
    record = _readable(folder) if any(folder.glob("checkpoint-*")) else None
    return record is not None and record.kind == SERIES


def _readable(folder: Path) -> Record | None:
    try:
        return Record(folder)
    except Damaged:
        return None


def _open_series(root: Path, series: Mapping[str, Part], current: str, cache: Cache) -> SavedSource:
    names = list(dict.fromkeys([current, *reversed(list(series))]))
    return first_that_loads(names, lambda name: SavedSource(root, cache, series, name), Damaged)[1]
