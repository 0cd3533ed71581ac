"""What the parts of a session share: the open source, its study and its views."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from explorer.base.errors import ExplorerError
from explorer.edits import Edits
from explorer.scores import Study
from explorer.sources.edited import edits_of
from explorer.sources.source import Source

if TYPE_CHECKING:
    from explorer.modules.layers import Pool
    from explorer.modules.selectors import Selectors
    from explorer.view import View

PathLike = str | os.PathLike[str]


class SessionCore:
    _open: tuple[Source, Study] | None
    _reload: Callable[[str | None], Source]
    _views: list[View]

    def _use(self, source: Source) -> None:
        self._open = source, Study(source)

    @property
    def _source(self) -> Source:
        return (self._open or closed())[0]

    @property
    def _study(self) -> Study:
        return (self._open or closed())[1]

    @property
    def _edits(self) -> Edits:
        edits = edits_of(self._source)
        assert edits is not None
        return edits

    def _capture(self, layers: str | Sequence[str], pool: Pool | None = None) -> list[str]:
        names = [self._source.resolve(name) for name in listed(layers)]
        self._source.capture(names, pool)
        return names

    def _default_or(self, layer: str | None) -> str:
        return self._capture([self._source.default_layer if layer is None else layer])[0]

    def _main_or(self, layers: Selectors | None) -> list[str]:
        main = [layer.name for layer in self._source.layers if layer.main] or self._source.captured()
        return self._capture(main if layers is None else self._source.select(layers))

    def _captured_or(self, layers: Selectors | None) -> list[str]:
        names = self._main_or(layers)
        return self._source.captured() if layers is None else names


def listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def closed(*arguments: Any) -> NoReturn:
    raise ExplorerError("this session is closed. Make a new one; the cache still has its rows.")
