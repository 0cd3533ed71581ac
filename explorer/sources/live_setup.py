"""From `Session`'s arguments to a live source at the right checkpoint."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from explorer.base.errors import CheckpointError, DataError
from explorer.checkpoints import find_series
from explorer.data.kinds import as_data_module, open_feed
from explorer.recording.capture_plan import CaptureOptions
from explorer.recording.weights import Weights
from explorer.sources.live import LiveSource, SharedInputs
from explorer.sources.starting_point import first_that_loads
from explorer.store import Cache


@dataclass
class SessionArguments:
    """Kept by the session, so that `refresh` can look at the model, the data and the checkpoints again."""

    model: nn.Module
    data: Any
    options: CaptureOptions
    checkpoint: Any
    limit: int | None
    batch_size: int | None
    device: Any
    cache: Any

    def start(self, *, at: str | None = None, fresh: bool = False) -> LiveSource:
        """At the named checkpoint, or else at the latest that loads."""
        if fresh and hasattr(self.data, "__next__"):
            raise DataError("this data can be read only once, so it cannot be captured anew. Make a new session.")
        checkpoints = {} if self.checkpoint is None else dict(find_series(self.checkpoint))
        weights = Weights(self.model, self.options.forward, self.device, checkpoints, as_data_module(self.data))
        # Loaded before the data is touched, so that a bad checkpoint does not use up a generator.
        name = at if at in checkpoints else None
        if name is None and checkpoints:
            name, _ = first_that_loads(list(reversed(checkpoints)), weights.runner, CheckpointError)
        feed = open_feed(self.data, limit=self.limit, batch_size=self.batch_size)
        shared = SharedInputs(
            weights, feed, self.options, Cache(self.cache), fresh=fresh, limited=self.limit is not None
        )
        source = LiveSource(shared, name)
        if source.was_cached:
            checked = "every item" if shared.data.read_again else "a sample of the items"
            print(f"Using cached rows, checked against the model and {checked}. session.refresh() captures anew.")
        return source
