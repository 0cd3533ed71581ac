"""The one interface through which scores, the view and the exports read a session.

A live model, a saved folder and plain arrays all stand behind it, so none of its readers meets a model.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from explorer.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

Pool: TypeAlias = str | Callable[[Any], Any]
POOLS = ("auto", "mean", "max", "cls", "flatten")
Arrays: TypeAlias = Mapping[str, NDArray[Any]]
Task: TypeAlias = Literal["multiclass", "multilabel", "regression"]


@dataclass(frozen=True)
class Layer:
    """One call of one module."""

    name: str
    type: str
    shape: tuple[int, ...]
    """One item's output before pooling."""
    main: bool = False
    """Whether it is one of the dozen or so that the first pass captures."""


@dataclass(frozen=True)
class Samples:
    """What is known of each row besides its activations."""

    table: pd.DataFrame
    """Indexed by row. Always has `item`; where they apply, `label`, `label_name`, `prediction`, `prediction_name`,
    `confidence`, `loss` and `text`; then the metadata. A multi-label row holds a tuple of class numbers."""
    label_kind: Task | None
    """What the labels are, or None without labels."""
    task: Task | None
    """What the predictions are, or None without predictions. For "multiclass", `loss` is -log p(label)."""
    note: str
    """Why there are no predictions, as a sentence for the user. Empty when there are some."""
    class_names: tuple[str, ...]
    """What to show for each class code."""
    class_values: tuple[Any, ...]
    """What `table` holds for each class code."""
    label_codes: NDArray[np.int32] | None
    """Each row's index in `class_names`, or -1 where its label is missing. Only for "multiclass" labels."""
    prediction_codes: NDArray[np.int32] | None
    """The same for the predictions of a "multiclass" task."""
    metadata_columns: tuple[str, ...]
    total: int
    """How many items `limit` drew the rows from. Without a limit, the number of rows."""
    digest: str
    """Changes whenever the labels or predictions do."""


class Memo(Protocol):
    """Results computed from one layer's rows, kept on disk under those rows' content. Thread-safe."""

    @property
    def digest(self) -> str:
        """The hash of the rows."""

    def get(self, key: str) -> Arrays | None:
        """What `put` was given, or None if it was never stored, was evicted or is damaged."""

    def put(self, key: str, arrays: Arrays) -> None:
        """Keep plain (not object) arrays. A full disk loses the result and raises nothing."""


class Source(Protocol):
    """Rows by layer, at one checkpoint. `pool=None` means the session's own pooling.

    Only `capture` and `at` may run a model, and the view calls them on the main thread alone: a cell may be training
    that model, and a pass seeds the global random generators. All else is thread-safe.
    """

    @property
    def title(self) -> str: ...

    @property
    def layers(self) -> Sequence[Layer]:
        """In running order."""

    @property
    def default_layer(self) -> str:
        """The layer to open at: the embedding before the head, where there is one."""

    @property
    def samples(self) -> Samples: ...

    @property
    def notes(self) -> Sequence[str]:
        """What must be known to read the rows rightly, such as weights that the checkpoint left unfilled."""

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        """(rows, height, width, 1 or 3), mapped from disk. None for rows of text."""

    @property
    def pool(self) -> str:
        """The name of the session's own pooling."""

    @property
    def pools(self) -> Sequence[str]:
        """The poolings that a picker can offer."""

    @property
    def checkpoints(self) -> Sequence[str]:
        """Names in training order. Empty without a checkpoint."""

    @property
    def checkpoint(self) -> str | None: ...

    def resolve(self, name: str) -> str:
        """The full name of the layer that the user means, or a LayerError. `fc:input` is not among `layers`."""

    def captured(self, pool: Pool | None = None) -> list[str]:
        """The layers that `activations` has ready, in running order."""

    def capture(self, layers: Sequence[str], pool: Pool | None = None, progress: Progress | None = None) -> None:
        """Make these layers ready, in one pass, or raise an ExplorerError. Shows a bar unless given `progress`."""

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        """A captured layer's (rows, features), mapped from disk and read-only."""

    def memo(self, layer: str, pool: Pool | None = None) -> Memo:
        """Where results computed from a captured layer are kept."""

    def at(self, checkpoint: str, progress: Progress | None = None) -> Source:
        """The same rows at another checkpoint, with the main layers captured."""
