"""One pass over the data in rounds: in each, every rank runs one batch and rank 0 writes what they made."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from explorer.base.errors import LayerError
from explorer.base.progress import Progress
from explorer.data.batch import Batch
from explorer.data.feed import Feed
from explorer.modules.layers import OUTPUT
from explorer.modules.ranks import Ranks
from explorer.recording.bar import capture_bar
from explorer.recording.capture_plan import CaptureOptions, CapturePlan
from explorer.recording.chunks import Chunk, ChunkMaker
from explorer.recording.distributed.comparing_ranks import check_same_data, different_data, share_out
from explorer.recording.distributed.direct import writing_session
from explorer.recording.distributed.rank_runner import RankRunner
from explorer.recording.layer_recorder import SCORES
from explorer.recording.pass_writer import Collector
from explorer.recording.summary import summarize


class Rounds:
    """Every rank makes one, inside `runner.as_on_rank_zero`, and makes the same calls on it.

    A sharded model needs all ranks in each forward pass. So whatever can fail on one rank alone, such as loading and
    writing, happens between passes, in a block after which the ranks agree on whether to go on.
    """

    def __init__(self, ranks: Ranks, runner: RankRunner, feed: Feed, options: CaptureOptions) -> None:
        self._ranks, self._runner = ranks, runner
        steady = check_same_data(ranks, feed)
        with ranks.together():
            self._plan = CapturePlan(runner, feed, options)
        self._share = share_out(ranks, runner, self._plan, steady=steady)
        with ranks.together():
            partial = self._share.partial
            self._maker = ChunkMaker(self._plan, runner, [*partial, *[SCORES] * (OUTPUT in partial)])

    def rehearse(self) -> None:
        """Raise what the first batch would, without reading the data any further."""
        plan = self._plan
        with self._ranks.together(), self._runner.evaluating():
            failures = self._make_chunk(plan.feed.probes()[0], checked=False).recording.failures
            if failures and (plan.options.layers is not None or len(failures) == len(plan.main)):
                raise next(iter(failures.values()))
            if plan.feed.total is not None:
                plan.options.annotations(plan.feed, plan.feed.total)

    def write(
        self, folder: Path, *, overwrite: bool, checkpoint: str | None = None, progress: Progress | None = None
    ) -> None:
        """Save the session in rank 0's `folder`. It is complete by the time this returns on any rank."""
        plan, ranks = self._plan, self._ranks
        with ranks.together():
            summary = summarize(self._runner, plan.survey, plan.feed.probes()[0])
        with contextlib.ExitStack() as stack:
            keep = None
            with ranks.together():
                if ranks.rank == 0:
                    session = writing_session(folder, plan, summary, overwrite=overwrite, checkpoint=checkpoint)
                    bar = capture_bar(len(plan.main), self._runner.device, plan.feed.rows, progress)
                    keep = _Keeper(plan.feed, stack.enter_context(session), stack.enter_context(bar))
            with self._runner.evaluating():
                self._run(keep)
            with ranks.together():
                stack.close()

    def _run(self, keep: Callable[[Chunk], None] | None) -> None:
        plan, ranks, share = self._plan, self._ranks, self._share
        with ranks.together():
            batches = plan.feed.batches(share.start, share.step)
        arrived: list[Chunk | None] = []
        while True:
            with ranks.together():
                for done in arrived:
                    if keep is not None and done is not None:
                        keep(done)
                batch = next(batches, None)
            if not ranks.any(batch is not None):
                return
            with ranks.together():
                work = (lambda: None) if batch is None else functools.partial(self._make_chunk, batch)
                chunk = self._runner.in_step(ranks, plan.feed.probes()[0], work)
            arrived = ranks.collect(chunk if share.sends else None)

    def _make_chunk(self, batch: Batch, *, checked: bool = True) -> Chunk:
        chunk = self._maker.make(batch, checked=checked)
        for name in self._share.partial.intersection(self._plan.main):
            chunk.recording.failures[name] = LayerError(
                f"under tensor parallelism each rank holds only a part of the output of layer {name!r}. "
                "Pick a layer after the parts are joined, or parallelize this one with use_local_output=False."
            )
        return dataclasses.replace(chunk, scores=None, width=None) if OUTPUT in self._share.partial else chunk


class _Keeper:
    """Rank 0's end of the pass."""

    def __init__(self, feed: Feed, collector: Collector, advance: Callable[[int], None]) -> None:
        self._streamed, self._collector, self._advance = feed.rows is None, collector, advance
        self._rows = 0

    def __call__(self, chunk: Chunk) -> None:
        if self._streamed and chunk.items[0] != self._rows:
            raise different_data(f"their streams part ways at item {self._rows}")
        self._collector.add(chunk)
        self._rows += len(chunk.items)
        self._advance(len(chunk.items))
