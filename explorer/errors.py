"""The errors that bad input gets. Each message names the cause and the next step."""


class ExplorerError(Exception):
    """Base of every error about the user's input."""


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
