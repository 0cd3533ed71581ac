"""Writing a pass straight into a saved session, with no cache between: what rank 0 does in a distributed capture."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from explorer.base.notes import announce
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.layer_recorder import SCORES
from explorer.recording.pass_writer import Collector, staged_name
from explorer.store import Staging, saving_in
from explorer.store.session_format import Contents, Held, publish_session, saved_layers


@contextlib.contextmanager
def writing_session(
    folder: Path, plan: CapturePlan, summary: pd.DataFrame, *, overwrite: bool, checkpoint: str | None = None
) -> Iterator[Collector]:
    """Add every chunk to what this yields, in order. The session appears when the block ends without an error."""
    feed, options = plan.feed, plan.options
    annotations = None if feed.total is None else options.annotations(feed, feed.total)
    with saving_in(folder, overwrite=overwrite), Staging(folder) as staging:
        collector = Collector(staging, plan)
        yield collector
        samples = plan.samples(collector.rows(), annotations)
        names = collector.activations.layers
        layers, unsaved = saved_layers(plan.layers, names, [staging.shape(staged_name(name))[1] for name in names])
        pool = options.pool_name
        held = [Held(name, pool, staged_name(name)) for name in names]
        default = plan.default_layer if plan.default_layer in names else names[-1]
        notes = [*plan.notes(samples), *collector.activations.notes_on(*names, SCORES)]
        contents = Contents(
            plan.title, layers, unsaved, default, pool, checkpoint, held, samples, summary, [n.text for n in notes]
        )
        publish_session(staging, folder, contents)
    announce(notes)
