"""One pass over the data in rounds: in each, every rank runs one batch and rank 0 writes what they made."""

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Iterator

from explorer.base.errors import LayerError
from explorer.data.batch import Batch
from explorer.data.feed import Feed
from explorer.modules.layers import OUTPUT
from explorer.modules.ranks import Ranks
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.chunks import Chunk, ChunkMaker
from explorer.recording.distributed.comparing_ranks import check_same_data, different_data, share_out
from explorer.recording.distributed.rank_runner import RankRunner
from explorer.recording.layer_recorder import SCORES
from explorer.recording.pass_writer import PassWriter


class Rounds:
    """Every rank makes one, inside `runner.as_on_rank_zero`, and makes the same calls on it.

    A sharded model needs all ranks in each forward pass. So whatever can fail on one rank alone, such as loading and
    writing, happens between passes, in a block after which the ranks agree on whether to go on.
    """

    def __init__(
        self, ranks: Ranks, runner: RankRunner, feed: Feed, options: CaptureOptions, causal: set[str] | None
    ) -> None:
        self._ranks, self._runner = ranks, runner
        steady = check_same_data(ranks, feed)
        with ranks.together():
            self.plan = CapturePlan(runner, feed, options, causal)
        self._share = share_out(ranks, runner, self.plan, steady=steady)
        with ranks.together():
            partial = self._share.partial
            self._maker = ChunkMaker(self.plan, runner, unchecked=[*partial, *[SCORES] * (OUTPUT in partial)])

    def rehearse(self) -> None:
        """Raise what the first batch would, without reading the data any further."""
        plan = self.plan
        self._runner.calling = plan.calling
        with self._ranks.together(), self._runner.evaluating():
            failures = self._make_chunk(plan.feed.probes()[0], trial=True).recording.failures
            if failures and (plan.options.layers is not None or len(failures) == len(plan.main)):
                raise next(iter(failures.values()))
            if plan.feed.total is not None:
                plan.options.annotations(plan.feed, plan.feed.total)

    def run(self, writer: PassWriter | None) -> None:
        """Only rank 0 has a writer."""
        self._runner.calling = self.plan.calling
        with self._runner.evaluating(), contextlib.closing(self._own_batches()) as batches:
            self._run(batches, writer)

    def _own_batches(self) -> Generator[Batch, None, None]:
        yield from self.plan.feed.batches(self._share.start, self._share.step)

    def _run(self, batches: Iterator[Batch], writer: PassWriter | None) -> None:
        plan, ranks, share = self.plan, self._ranks, self._share
        arrived: list[Chunk | None] = []
        while True:
            with ranks.together():
                for done in arrived:
                    if writer is not None and done is not None:
                        if plan.feed.rows is None and done.items[0] != writer.count:
                            raise different_data(f"their streams part ways at item {writer.count}")
                        writer.add(done)
                        writer.report()
                batch = next(batches, None)
            if not ranks.any(batch is not None):
                return
            with ranks.together():
                work = (lambda: None) if batch is None else functools.partial(self._make_chunk, batch)
                chunk = self._runner.in_step(ranks, plan.feed.probes()[0], work)
            arrived = ranks.gather(chunk if share.sends else None)

    def _make_chunk(self, batch: Batch, *, trial: bool = False) -> Chunk:
        chunk = self._maker.make(batch, trial=trial)
        for name in self._share.partial.intersection(self.plan.main):
            chunk.recording.failures[name] = LayerError(
                f"under tensor parallelism each rank holds only a part of the output of layer {name!r}. "
                "Pick a layer after the parts are joined, or parallelize this one with use_local_output=False."
            )
        return dataclasses.replace(chunk, scores=None, width=None) if OUTPUT in self._share.partial else chunk
