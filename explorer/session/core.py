"""What the parts of a session share: the open source, its study and its views."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from explorer.base.errors import CheckpointError, DataError, ExplorerError
from explorer.base.progress import shown
from explorer.data.row_choice import checked_rows
from explorer.edits import Edits
from explorer.modules.layers import Pool, find_checkpoint
from explorer.modules.selectors import Selectors
from explorer.scores import Study
from explorer.scores.spaces import stage
from explorer.scores.training_run import spread
from explorer.sources.edited import edits_of
from explorer.sources.fixed import not_for_tokens
from explorer.sources.source import Source

if TYPE_CHECKING:
    from explorer.view import View

PathLike = str | os.PathLike[str]
Checkpoints = bool | str | Sequence[str]


class SessionCore:
    _open: Study | None
    _earlier: dict[str, Study]
    """The other checkpoints that were last asked about."""
    _reload: Callable[[str | None], Source]
    _views: list[View]
    _dependents: list[View]
    """The views of comparisons, which are closed once these rows are gone."""
    _pinned: bool
    """Whether `refresh` stays at this checkpoint, though there may be a later one."""
    _shown_in: int | None

    def _begin(self, source: Source, reload: Callable[[str | None], Source], *, pinned: bool = False) -> Self:
        self._reload, self._pinned = reload, pinned
        self._views, self._dependents = [], []
        self._shown_in = None
        self._use(source)
        return self

    def _use(self, source: Source) -> None:
        self._open, self._earlier = Study(source), {}

    @property
    def _source(self) -> Source:
        return self._study.source

    @property
    def _study(self) -> Study:
        return self._open or closed()

    @property
    def _edits(self) -> Edits:
        if (edits := edits_of(self._source)) is None:
            raise not_for_tokens("Editing")
        return edits

    def _capture(self, layers: Sequence[str], pool: Pool | None = None) -> list[str]:
        names = [self._source.resolve(name) for name in layers]
        self._source.capture(names, pool)
        return names

    def _default_or(self, layer: str | None, pool: Pool | None = None) -> str:
        return self._capture([self._source.default_layer if layer is None else layer], pool)[0]

    def _one_row(self, row: int, call: str) -> int:
        samples = self._source.samples
        if len(rows := checked_rows(row, samples)) != 1:
            raise DataError(f"{call} takes one row, from 0 to {len(samples.table) - 1}.")
        return rows[0]

    def _main_or(self, layers: Selectors | None) -> list[str]:
        main = [layer.name for layer in self._source.layers if layer.main] or self._source.captured()
        return self._capture(main if layers is None else self._source.select(layers))

    def _in_running_order(self, names: list[str]) -> list[str]:
        return [name for name in self._source.captured() if name in names]

    def _run(self, checkpoints: Checkpoints, layers: Sequence[str]) -> list[Study]:
        """A study at each of them, in training order, with these layers captured. Without any, the session's own."""
        known = self._source.checkpoints
        asked = spread(known) if checkpoints is True else [find_checkpoint(name, known) for name in listed(checkpoints)]
        if not asked and checkpoints is not True:
            raise CheckpointError("checkpoints= is empty. Name at least one, or pass True for the whole run.")
        names = [name for name in known if name in asked]
        earlier = self._earlier = {name: study for name, study in self._earlier.items() if name in names}
        with shown("Reading the run") as progress:
            for place, name in enumerate(names):
                report = stage(progress, name, place, len(names))
                if name not in earlier:
                    earlier[name] = self._study.at(name, report)
                earlier[name].close()
                earlier[name].source.capture(layers, progress=report)
        return [earlier[name] for name in names] or [self._study]

    def _captured_or(self, layers: Selectors | None) -> list[str]:
        names = self._main_or(layers)
        return self._source.captured() if layers is None else names


def still_open(views: Iterable[View]) -> list[View]:
    return [view for view in views if view.comm is not None]


def listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def closed(*arguments: Any) -> NoReturn:
    raise ExplorerError("this session is closed. Make a new one; the cache still has its rows.")
