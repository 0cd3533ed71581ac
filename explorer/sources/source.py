"""The one interface through which scores, the view and the exports read a session.

A live model, a saved folder and plain arrays all stand behind it, so none of its readers meets a model.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from explorer.base.notes import Note
from explorer.base.progress import Progress
from explorer.data.new_inputs import InputKind, InputResults
from explorer.data.samples import Samples
from explorer.modules.layers import Layer, Pool
from explorer.modules.selectors import Selectors
from explorer.store import CacheMemo

if TYPE_CHECKING:
    import pandas as pd
    from PIL import Image

    from explorer.checkpoints import Report


class Source(Protocol):
    """Rows by layer, at one checkpoint. `pool=None` means the session's own pooling.

    Only `capture`, `at` and `run` may run a model, and the view calls them and `images` on the main thread alone: a
    cell may be training that model, and reading data seeds the global random generators. All else is thread-safe.
    """

    title: str
    default_layer: str
    """The layer to open at: the embedding before the head, where there is one."""
    pool: str
    """The name of the session's own pooling."""
    checkpoint: str | None

    @property
    def layers(self) -> Sequence[Layer]:
        """In running order."""

    @property
    def samples(self) -> Samples: ...

    @property
    def notes(self) -> Sequence[Note]:
        """What must be known to read the rows rightly, such as weights that the checkpoint left unfilled."""

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        """(rows, height, width, 1 or 3), mapped from disk. None for rows of text."""

    def images(self, rows: Sequence[int]) -> Iterator[Image.Image | None]:
        """What these rising rows' thumbnails were reduced from, or a DataError. None where the data has changed."""

    @property
    def pools(self) -> Sequence[str]:
        """The poolings that a picker can offer."""

    @property
    def checkpoints(self) -> Sequence[str]:
        """Names in training order. Empty without a checkpoint."""

    @property
    def load_report(self) -> Report | None: ...

    def summary(self) -> pd.DataFrame: ...

    def select(self, layers: Selectors) -> list[str]:
        """The full names of the layers that names, patterns and types stand for, or a LayerError."""

    def resolve(self, name: str) -> str:
        """The full name of the layer that the user means, or a LayerError. `fc:input` is not among `layers`."""

    def captured(self, pool: Pool | None = None) -> list[str]:
        """The layers that `activations` has ready, in running order."""

    def capture(self, layers: Sequence[str], pool: Pool | None = None, progress: Progress | None = None) -> None:
        """Make these layers ready, in one pass, or raise an ExplorerError. Shows a bar unless given `progress`."""

    def activations(self, layer: str, pool: Pool | None = None) -> NDArray[np.float32]:
        """A captured layer's (rows, features), mapped from disk and read-only."""

    def memo(self, layer: str, pool: Pool | None = None) -> CacheMemo:
        """Where results computed from a captured layer are kept."""

    def at(self, checkpoint: str, progress: Progress | None = None) -> Source:
        """The same rows at another checkpoint, with the main layers captured."""

    @property
    def input_kind(self) -> InputKind | None:
        """What the model's new inputs are. None without a model."""

    def run(
        self, inputs: Any, layers: Sequence[str], pool: Pool | None = None, also: Sequence[str] = ()
    ) -> InputResults:
        """Run the model on inputs that are not in the data. Layers in `also` are left out if they fail."""
