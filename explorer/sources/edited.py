"""Sources that are another in all but their samples: with the user's edits, or with more columns."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from explorer.base.notes import Note, announce
from explorer.base.progress import Progress
from explorer.base.wording import counted
from explorer.data.samples import Samples
from explorer.edits import Edits, RowKeys, apply_edits, with_columns
from explorer.sources.fixed import not_for_tokens
from explorer.sources.saved import SavedSource, saved_edits
from explorer.sources.source import Source

if TYPE_CHECKING:
    from explorer.sources.live import LiveSource


class Wrapper:
    def __init__(self, inner: Source) -> None:
        self.inner = inner
        self._made: tuple[Samples, int, Samples] | None = None
        self._lock = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    @property
    def samples(self) -> Samples:
        with self._lock:
            plain, revision = self.inner.samples, self._revision()
            if self._made is None or self._made[0] is not plain or self._made[1] != revision:
                self._made = plain, revision, self._change(plain)
            return self._made[2]

    def _revision(self) -> int:
        return 0

    def _change(self, samples: Samples) -> Samples:
        raise NotImplementedError


class WithColumns(Wrapper):
    """`columns` are indexed by row."""

    def __init__(self, inner: Source, columns: Mapping[str, pd.Series]) -> None:
        super().__init__(inner)
        self.columns = columns

    def at(self, checkpoint: str, progress: Progress | None = None) -> "WithColumns":
        return WithColumns(self.inner.at(checkpoint, progress), self.columns)

    def _change(self, samples: Samples) -> Samples:
        return with_columns(samples, self.columns)


class EditedSource(Wrapper):
    """Its `samples` follow each edit. The sources at all of a run's checkpoints share one `Edits`."""

    def __init__(self, inner: Source, edits: Edits) -> None:
        super().__init__(inner)
        self.edits = edits

    def at(self, checkpoint: str, progress: Progress | None = None) -> "EditedSource":
        other = self.inner.at(checkpoint, progress)
        return self if other is self.inner else EditedSource(other, self.edits)

    def _revision(self) -> int:
        return self.edits.revision

    def _change(self, samples: Samples) -> Samples:
        samples = with_columns(samples, self.edits.columns)
        return apply_edits(samples, self.edits.state(samples)) if len(self.edits) else samples


def editable(source: Source, path: Path | None) -> Source:
    """With the edits in the file at `path`, or else with those that the source was saved with. Tokens have none."""
    if source.samples.tokens is not None:
        if path is not None:
            raise not_for_tokens("edits=")
        return source
    saved = saved_edits(source.root) if isinstance(source, SavedSource) else None
    edits = Edits(row_keys(source), path, saved.csv if saved else b"")
    if saved:
        edits.columns = {name: each for name, each in saved.columns.items() if len(each) == len(edits.keys.items)}
        if path is not None and (missing := edits.count_missing(saved.csv)):
            said = f"{path} lacks {counted(missing, 'edit')} that the session was saved with, and only the file counts."
            announce([Note(f"{said} Open it without edits= for the saved ones.", warning=True)])
    return cast(Source, EditedSource(source, edits))


def with_same_edits(source: Source, edits: Edits | None) -> Source:
    """For rows that were captured anew."""
    return source if edits is None else cast(Source, EditedSource(source, edits.for_rows(row_keys(source))))


def edits_of(source: object) -> Edits | None:
    return getattr(source, "edits", None)


def unedited(source: Any) -> Source:
    """The source behind all wrappers."""
    return unedited(source.inner) if isinstance(source, Wrapper) else cast(Source, source)


def live_parts(source: Source) -> "list[LiveSource]":
    """The live source of each split, for a source that has a model."""
    inner = unedited(source)
    return list(getattr(inner, "parts", {"": inner}).values())


def augmented(source: Any, split: str) -> bool | None:
    """Whether a split's pictures change from one reading to the next. None where that is not known."""
    known = getattr(getattr(source, "parts", {}).get(split, source), "augmented", None)
    return known.get(split) if isinstance(known, Mapping) else known


def row_keys(source: Source) -> RowKeys:
    return RowKeys(source.samples, lambda: source.thumbnails, lambda split: augmented(source, split))
