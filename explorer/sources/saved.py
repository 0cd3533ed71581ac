"""The source behind `Session.open`: a saved folder, or a folder of them, one for each checkpoint."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.errors import StoreError
from explorer.naming import find_checkpoint
from explorer.progress import Progress
from explorer.source import Arrays, Pool
from explorer.sources.fixed import FixedLayers
from explorer.sources.series import first_sound
from explorer.sources.session_format import SERIES, SESSION, Held, read_session
from explorer.store import Cache, CacheMemo, Damaged, Record, is_record

_UNSAVED = "was not saved in this session. Save it again from the model, with that name in layers=."


class SavedSource(FixedLayers):
    """The folder is only read. New results go to the cache."""

    def __init__(
        self, folder: Path, cache: Cache, series: Mapping[str, Path] | None = None, name: str | None = None
    ) -> None:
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
        self._series = series or ({} if self.checkpoint is None else {self.checkpoint: folder})
        self.checkpoints = list(self._series)
        self._cache, self._summary = cache, contents.summary

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        return self._record.array("thumbnails") if "thumbnails" in self._record.files else None

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        return self._record.array(self._arrays[self._key(layer, pool)].array)

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo:
        return _SavedMemo(self._cache, self._record, self._arrays[self._key(layer, pool)])

    def at(self, checkpoint: str, progress: Progress | None = None) -> "SavedSource":
        name = find_checkpoint(checkpoint, self.checkpoints)
        if name == self.checkpoint:
            return self
        other = SavedSource(self._series[name], self._cache, self._series, name)
        ours, theirs = (source.samples.table.filter(["item", "label"]).astype(str) for source in (self, other))
        if not ours.equals(theirs):
            raise StoreError(
                f"{self._series[name]} holds other items or labels than {self._record.folder}, so their rows cannot be "
                "compared. Open it on its own with Session.open."
            )
        return other

    def summary(self) -> pd.DataFrame:
        return self._summary.copy()


class _SavedMemo(CacheMemo):
    def __init__(self, cache: Cache, record: Record, held: Held) -> None:
        super().__init__(cache, held.digest or record.digest(held.array))
        self._record, self._results = record, held.results

    def get(self, key: str) -> Arrays | None:
        with contextlib.suppress(KeyError, Damaged):
            return {name: self._record.read_array(array) for name, array in self._results[key].items()}
        return super().get(key)

    def stored_keys(self) -> list[str]:
        return sorted({*self._results, *super().stored_keys()})


def open_saved(path: str | os.PathLike[str], cache: Cache) -> SavedSource:
    folder = Path(path).expanduser().absolute()
    if is_record(folder) and (record := Record(folder)).kind == SERIES:
        return _open_series(series_parts(record), record.facts["current"], cache)
    if is_record(folder) or (folder / "manifest.json").exists():
        return SavedSource(folder, cache)
    if not folder.is_dir():
        raise StoreError(f"there is no folder {folder}. Give one that session.save or explorer.capture wrote.")
    parts = [part for part in folder.iterdir() if (part / "manifest.json").exists() and not part.name.startswith(".")]
    if not parts:
        raise StoreError(
            f"{folder} is not a saved session: it has no manifest.json, so it is another folder or an unfinished "
            "save. Give one that session.save or explorer.capture wrote."
        )
    series = {part.name: part for part in sorted(parts, key=_training_order)}
    return _open_series(series, list(series)[-1], cache)


def series_parts(record: Record) -> dict[str, Path]:
    return {name: record.folder / Path(part).name for name, part in record.facts["checkpoints"]}


def _open_series(series: Mapping[str, Path], current: str, cache: Cache) -> SavedSource:
    names = list(dict.fromkeys([current, *reversed(list(series))]))
    return first_sound(names, lambda name: SavedSource(series[name], cache, series, name), Damaged)[1]


def _training_order(folder: Path) -> tuple[bool, list[int], str]:
    numbers = [int(number) for number in re.findall(r"\d+", folder.name)]
    return not numbers, numbers, folder.name
