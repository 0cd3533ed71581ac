"""From `Session`'s arguments to a live source at the right checkpoint."""

from typing import Any

from torch import nn

from explorer.base.errors import CheckpointError, DataError
from explorer.checkpoints import find_series
from explorer.data.kinds import as_data_module
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.weights import Weights
from explorer.sources.live import LiveSource, SharedInputs
from explorer.sources.starting_point import first_that_loads


def start_source(
    model: nn.Module, data: Any, options: CaptureOptions, checkpoint: Any, at: str | None = None, *, fresh: bool = False
) -> LiveSource:
    """At the named checkpoint, or else at the latest that loads. With `fresh`, nothing is taken from the cache."""
    if fresh and hasattr(data, "__next__"):
        raise DataError("this data can be read only once, so it cannot be captured anew. Make a new session.")
    checkpoints = {} if checkpoint is None else dict(find_series(checkpoint))
    weights = Weights(model, options.forward, options.device, checkpoints, as_data_module(data), options.tokenizer)
    # Loaded before the data is touched, so that a bad checkpoint does not use up a generator.
    name = at if at in checkpoints else None
    if name is None and checkpoints:
        name, _ = first_that_loads(list(reversed(checkpoints)), weights.runner, CheckpointError)
    shared = SharedInputs(weights, options.open(data), options, fresh=fresh)
    source = LiveSource(shared, name)
    if source.was_cached:
        checked = "every item" if shared.data.read_again else "a sample of the items"
        print(f"Using cached rows, checked against the model and {checked}. session.refresh() captures anew.")
    return source
