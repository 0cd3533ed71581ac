"""The errors that bad input gets. Each message names the cause and the next step."""

from collections.abc import Callable


class ExplorerError(Exception):
    """Base of every error about the user's input."""

    @property
    def _render_traceback_(self) -> Callable[[], list[str]]:
        """Have IPython show the message alone, unless another error lies behind it."""
        if self.__cause__ is not None:
            raise AttributeError("_render_traceback_")
        return lambda: [f"{type(self).__name__}: {self}"]


class CheckpointError(ExplorerError):
    """A checkpoint is missing, damaged, ambiguous, or for another model."""


class DataError(ExplorerError):
    """The data, its labels or its metadata cannot be read as asked."""


class LayerError(ExplorerError):
    """A layer is unknown, or its output cannot be made into one row an item."""


class ProjectionError(ExplorerError):
    """A projection or a score cannot be computed as asked."""


class StoreError(ExplorerError):
    """The cache, a saved session or an export cannot be read or written."""


class LibraryMissing(ExplorerError, ImportError):
    """An optional library is not installed. Also an ImportError, which is what code with optional imports catches."""
