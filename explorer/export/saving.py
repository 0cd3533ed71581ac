"""Writing a source to a folder that opens without the model, keeping what only that folder still has of its run."""

import contextlib
import dataclasses
import itertools
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from explorer.base.errors import CheckpointError, LayerError, StoreError
from explorer.export.earlier_saves import (
    Earlier,
    interleave,
    ready_arrays,
    rows_of,
    same_setup,
    same_weights,
    split_by_run,
    trained_before,
)
from explorer.export.saved_edits import edits_to_save
from explorer.modules.layers import RECEIVED
from explorer.sources.edited import augmented, edits_of, unedited
from explorer.sources.saved import Part, SavedSource, same_rows, saved_parts
from explorer.sources.source import Source
from explorer.store import (
    Cache,
    Damaged,
    Staging,
    cannot_write,
    check_target,
    copy_record,
    is_record,
    new_part,
    saving_in,
)
from explorer.store.session_format import SERIES, Origin, SavedArray, SavedEdits, SessionContents, publish_session

_TO_DROP = "Save to a new folder to leave them out."


def save_source(
    source: Source, path: str | os.PathLike[str], layers: Sequence[str], checkpoints: Sequence[str]
) -> Path:
    """`layers` are captured. A session that was saved there before stays whole until the new one is."""
    folder = Path(path).expanduser()
    if not layers:
        raise LayerError("layers= is empty. Name at least one layer, or leave it out.")
    notes: list[str] = []
    edits, source = edits_of(source), unedited(source)
    try:
        for target, names in _targets(source, folder, checkpoints).items():
            with saving_in(target, overwrite=True):
                kept = edits_to_save(edits, folder, notes)
                # The saver is gone, and with it its mappings of the earlier files, by the time those are deleted.
                _Saver(source, target, layers, kept, notes).save(names)
    finally:
        for note in dict.fromkeys(notes):
            warnings.warn(note, stacklevel=3)
    return folder


def _targets(source: Source, folder: Path, checkpoints: Sequence[str]) -> dict[Path, Sequence[str]]:
    """A folder of captures is saved over one capture at a time. A manifest would hide those that are yet to come."""
    if isinstance(source, SavedSource) and source.root.resolve() in (folder.resolve(), folder.resolve().parent):
        parts = {name: part.folder for name, part in saved_parts(source.root).items()}
        if source.root.resolve() != folder.resolve():
            for name, part in parts.items():
                if part.resolve() == folder.resolve() and list(checkpoints) != [name]:
                    raise StoreError(f"{folder} holds checkpoint {name} of this session. Give a new or empty folder.")
        elif parts and not is_record(folder):
            return {folder / name: [name] for name in checkpoints or source.checkpoints}
    return {folder: checkpoints}


class _Saver:
    """One save, and what the folder held before it. What the user should be told is added to `notes`."""

    def __init__(
        self, source: Source, folder: Path, layers: Sequence[str], edits: SavedEdits | None, notes: list[str]
    ) -> None:
        self._edits = edits
        self._source, self._folder, self._layers, self._notes = source, folder, layers, notes
        self._old = saved_parts(folder)
        self._matches: dict[str, bool | None] = {}
        self._origins: dict[str, Origin] = {}
        self._left_out = set(source.captured()) - set(layers)
        self._in_place = isinstance(source, SavedSource) and (
            folder.resolve() in (source.root.resolve(), source.folder.resolve().parent)
            or (folder.resolve().parent == source.root.resolve() and folder.name in source.checkpoints)
        )
        if self._in_place and self._left_out:
            notes.append(f"Every layer stays in {folder}, as this session has no other copy. {_TO_DROP}")
            self._layers, self._left_out = source.captured(), set()

    def save(self, checkpoints: Sequence[str]) -> None:
        if not checkpoints:
            self._write(self._source, self._folder, None)
            return
        dropped = [name for name in self._old if name not in checkpoints and self._can_produce(name)]
        if len(checkpoints) == 1:
            parts = self._save_one(checkpoints[0], dropped)
        else:
            parts = self._save_several(checkpoints, dropped)
        if any(self._matches.values()):
            self._notes += [
                f"Checkpoint {name} has other weights now, so its earlier rows in {self._folder} are replaced."
                for name, match in self._matches.items()
                if match is False and name in checkpoints
            ]
        if parts:
            _publish_series(self._folder, parts, self._source.checkpoint)

    def _save_one(self, name: str, dropped: Collection[str]) -> dict[str, Part]:
        """Returns no parts if the folder is now a single session."""
        source, old = self._load(name)
        kept = self._keep_earlier([name], dropped)
        if not kept:
            self._write(source, self._folder, old)
            return {}
        return self._in_order({name: self._write_part(name, source, old), **kept})

    def _save_several(self, checkpoints: Sequence[str], dropped: Collection[str]) -> dict[str, Part]:
        parts, failures = {}, {}
        for name in checkpoints:
            try:
                parts[name] = self._write_part(name, *self._load(name))
            except (CheckpointError, Damaged) as error:
                failures[name] = str(error)
        if parts:
            parts |= self._keep_earlier(list(parts), dropped)
        for name, why in failures.items():
            outcome = "stays as it was saved before" if name in parts else "is left out"
            self._notes.append(f"Checkpoint {name} {outcome}: {why}")
        if not parts:
            raise CheckpointError("none of those checkpoints loads. See the warnings for why.")
        return self._in_order(parts)

    def _in_order(self, parts: Mapping[str, Part]) -> dict[str, Part]:
        old = [name for name in self._old if name in parts]
        new = [name for name in self._source.checkpoints if name in parts]
        return {name: parts[name] for name in interleave(old, new, trained_before)}

    def _load(self, name: str) -> tuple[Source, SavedSource | None]:
        """The source at a checkpoint, and what was saved of the same weights before."""
        source, old = self._source.at(name), self._open_old(name)
        if (origin := _origin(source)) is not None:
            self._origins[name] = origin
        if old is not None:
            self._matches[name] = same_weights(source, old)
        return source, old if self._matches.get(name) else None

    def _can_produce(self, name: str) -> bool:
        if self._in_place or name not in self._source.checkpoints:
            return False
        try:
            self._load(name)
        except (CheckpointError, Damaged):
            return False
        return True

    def _open_old(self, name: str) -> SavedSource | None:
        if name not in self._old:
            return None
        try:
            return SavedSource(self._folder, Cache(), self._old, name)
        except Damaged:
            return None

    def _keep_earlier(self, saved: Collection[str], dropped: Collection[str]) -> dict[str, Part]:
        """The earlier checkpoints that stay in the series. Those that may be another run's are copied aside."""
        earlier = [self._describe(name) for name in self._old if name not in saved and name not in dropped]
        if self._in_place and any(self._matches.values()):
            kept, doubtful = [one.name for one in earlier], list[str]()
        else:
            kept, doubtful = split_by_run(earlier, list(self._old), self._matches, self._origins)
        if doubtful:
            places = (self._folder / f"earlier-{number}" for number in itertools.count(1))
            aside = next(place for place in places if _is_free(place))
            with saving_in(aside, overwrite=False):
                _publish_series(aside, {name: _copy_part(self._old[name], aside) for name in doubtful}, None)
            self._notes.append(
                f"{self._folder} held checkpoints that may be of another run or other rows ({', '.join(doubtful)}). "
                f"They are now in {aside}: open it with Session.open, or delete it."
            )
        if kept and (self._in_place or not any(self._matches.values())):
            why = "this session has no other copy" if self._in_place else "they came from the same run folder"
            self._notes.append(f"Checkpoints {', '.join(kept)} stay in {self._folder}, as {why}. {_TO_DROP}")
        parts = {name: self._old[name] for name in kept}
        return {
            name: _copy_part(part, self._folder) if part.folder == self._folder else part
            for name, part in parts.items()
        }

    def _describe(self, name: str) -> Earlier:
        if (old := self._open_old(name)) is None:  # What is left of a damaged one stays with its run.
            return Earlier(name, None, same_rows=True, same_setup=False)
        rows = same_rows(self._source, old)
        return Earlier(name, old.origin, rows, rows and same_setup(self._source, old))

    def _write_part(self, name: str, source: Source, old: SavedSource | None) -> Part:
        self._write(source, folder := new_part(self._folder), old)
        return Part(folder, folder.name if old is None else self._old[name].identity)

    def _write(self, source: Source, folder: Path, old: SavedSource | None) -> None:
        """`old` has the same weights. Its layers, poolings and results are kept beside the source's."""
        layers = self._layers
        if isinstance(source, SavedSource) and not self._left_out:  # Its checkpoints may differ in their layers.
            layers = [layer.name for layer in source.layers]
        else:
            source.capture(layers)
        holders = {key: [source] for key in ready_arrays(source) if key[0] in layers}
        if old is not None:
            for key in [key for key in ready_arrays(old) if key[0] not in self._left_out]:
                with contextlib.suppress(Damaged):
                    old.activations(*key)
                    holders.setdefault(key, []).append(old)
        with Staging(folder) as staging:
            if (thumbnails := source.thumbnails) is not None:
                staging.append("thumbnails", thumbnails)
            held = [_stage_layer(staging, sources, *key) for key, sources in holders.items()]
            publish_session(staging, folder, dataclasses.replace(_contents(source, old, held), edits=self._edits))


def _contents(source: Source, old: SavedSource | None, held: Sequence[SavedArray]) -> SessionContents:
    known = list(source.layers)
    running = [layer.name for layer in known]
    order = interleave(running, source.captured(), lambda new, other: new == f"{other}{RECEIVED}")
    if old is not None:
        order = interleave([layer.name for layer in old.layers], order, lambda new, other: False)
        known += [dataclasses.replace(layer, main=False) for layer in old.layers if layer.name not in running]
    held = [one for name in order for one in held if one.layer == name]
    random = {split: augmented(source, split) for split in source.samples.split_totals or [""]}
    about = source.title, known, source.default_layer, source.pool, source.checkpoint
    return SessionContents(
        *about, held, source.samples, source.summary(), list(source.notes), _origin(source), augmented=random
    )


def _stage_layer(staging: Staging, sources: Sequence[Source], layer: str, pool: str) -> SavedArray:
    """The first source's rows, with the results that any of them has for those rows."""
    name = f"{pool} {layer}"
    staging.append(name, rows_of(sources[0], layer, pool))
    memos = [source.memo(layer, None if pool == source.pool else pool) for source in sources]
    results: dict[str, dict[str, str]] = {}
    for memo in memos:
        for key in memo.stored_keys() if memo.digest == memos[0].digest else ():
            if key not in results and (arrays := memo.get(key)) is not None:
                results[key] = {part: f"result {len(results)} {part} of {name}" for part in arrays}
                for part, array in arrays.items():
                    staging.append(results[key][part], array)
    return SavedArray(layer, pool, name, memos[0].digest, results)


def _publish_series(folder: Path, parts: Mapping[str, Part], current: str | None) -> None:
    facts = {
        "checkpoints": [(name, part.folder.name) for name, part in parts.items()],
        "current": current if current in parts else list(parts)[-1],
        "identities": {name: part.identity for name, part in parts.items() if part.identity != part.folder.name},
    }
    with Staging(folder) as staging:
        staging.publish(folder, SERIES, facts, {})


def _copy_part(part: Part, folder: Path) -> Part:
    try:
        copy_record(part.folder, target := new_part(folder))
    except OSError as error:
        raise cannot_write(folder, error) from error
    return Part(target, target.name)


def _is_free(folder: Path) -> bool:
    try:
        check_target(folder, overwrite=False)
    except StoreError:
        return False
    return True


def _origin(source: Source) -> Origin | None:
    if isinstance(source, SavedSource):
        return source.origin
    path = getattr(source, "checkpoint_path", None)
    return None if path is None else Origin.at(path)
