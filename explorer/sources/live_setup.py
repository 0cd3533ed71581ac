"""From `Session`'s arguments to a live source at the right checkpoint."""

from typing import Any

from torch import nn

from explorer.base.errors import CheckpointError, DataError
from explorer.base.wording import some
from explorer.checkpoints import find_series
from explorer.data.kinds import as_data_module
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.split_captures import in_split, split_inputs
from explorer.recording.weights import Weights
from explorer.sources.live import LiveSource, SharedInputs
from explorer.sources.split_source import SplitSource
from explorer.sources.starting_point import first_that_loads


def start_source(
    model: nn.Module, data: Any, options: CaptureOptions, checkpoint: Any, at: str | None = None, *, fresh: bool = False
) -> LiveSource | SplitSource:
    """At the named checkpoint, or else at the latest that loads. With `fresh`, nothing is taken from the cache."""
    splits = split_inputs(data, options)
    if fresh and any(hasattr(part, "__next__") for part, _ in splits.values()):
        raise DataError("this data can be read only once, so it cannot be captured anew. Make a new session.")
    checkpoints = {} if checkpoint is None else dict(find_series(checkpoint))
    weights = Weights(model, options.forward, options.device, checkpoints, as_data_module(data), options.tokenizer)
    # Loaded before the data is touched, so that a bad checkpoint does not use up a generator.
    name = at if at in checkpoints else None
    if name is None and checkpoints:
        name, _ = first_that_loads(list(reversed(checkpoints)), weights.runner, CheckpointError)
    inputs = {}
    for split, (part, own) in splits.items():  # All are opened first, so that a mistake in the last costs no pass.
        with in_split(split):
            inputs[split] = SharedInputs(weights, own.open(part), own, fresh=fresh)
    first, sources = next(iter(inputs.values())), {}
    for split, shared in inputs.items():
        shared.causal, shared.announced = first.causal, first.announced
        with in_split(split):
            sources[split] = LiveSource(shared, name)
    if cached := [split for split, source in sources.items() if source.was_cached]:
        checked = "every item" if all(inputs[split].data.read_again for split in cached) else "a sample of the items"
        of = f" of {some(cached)}" if len(cached) < len(sources) else ""
        print(f"Using cached rows{of}, checked against the model and {checked}. session.refresh() captures anew.")
    return sources.get("") or SplitSource(sources, first.cache, asked=options.layers is not None)
