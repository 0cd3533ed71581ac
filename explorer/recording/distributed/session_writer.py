"""A saved session from a live model: a pass in rounds over each split, which rank 0 writes as it comes."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import LayerError
from explorer.base.notes import announce
from explorer.base.progress import Progress
from explorer.data.feed import Feed
from explorer.data.samples import Annotations, RowData, Samples, make_samples
from explorer.data.splits import join_samples
from explorer.modules.ranks import Ranks
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.distributed.rank_runner import RankRunner
from explorer.recording.distributed.rounds import Rounds
from explorer.recording.layer_recorder import SCORES
from explorer.recording.pass_writer import PassWriter, staged_name
from explorer.recording.split_captures import (
    all_thumbnails,
    in_split,
    pooled_differently,
    split_inputs,
    split_notes,
    stack_rows,
    stack_thumbnails,
)
from explorer.recording.summary import summarize
from explorer.store import Staging, saving_in
from explorer.store.session_format import SavedArray, SessionContents, publish_session

OpenSplits = dict[str, tuple[Feed, CaptureOptions]]


def open_splits(data: Any, options: CaptureOptions, opened: Mapping[str, Feed] | None = None) -> OpenSplits:
    """`opened` has the feeds of iterators that have been started."""
    splits = {}
    for name, (part, own) in split_inputs(data, options).items():
        with in_split(name):
            splits[name] = (opened or {}).get(name) or own.open(part), own
    return splits


class SessionWriter:
    """Every rank makes one, inside `runner.as_on_rank_zero`, and makes the same calls on it."""

    def __init__(self, ranks: Ranks, runner: RankRunner, splits: OpenSplits) -> None:
        self._ranks, self._runner = ranks, runner
        self._rounds: dict[str, Rounds] = {}
        causal = None
        for name, (feed, options) in splits.items():
            with in_split(name):
                self._rounds[name] = Rounds(ranks, runner, feed, options, causal)
            causal = self._rounds[name].plan.causal
        self._plans = {name: rounds.plan for name, rounds in self._rounds.items()}
        self._first = next(iter(self._plans.values()))

    def rehearse(self) -> None:
        """Raise what each split's first batch would, without reading the data any further."""
        for name, rounds in self._rounds.items():
            with in_split(name):
                rounds.rehearse()

    def write(
        self, folder: Path, *, overwrite: bool, checkpoint: str | None = None, progress: Progress | None = None
    ) -> None:
        """Save the session in rank 0's `folder`. It is complete by the time this returns on any rank."""
        first, ranks = self._first, self._ranks
        with ranks.together():
            self._runner.calling = first.calling
            summary = summarize(self._runner, first.survey, first.feed.probes()[0])
        with contextlib.ExitStack() as stack:
            writers: Mapping[str, PassWriter] = {}
            with ranks.together():
                if ranks.rank == 0:
                    writers = stack.enter_context(self._saving(folder, summary, checkpoint, overwrite=overwrite))
            for name, rounds in self._rounds.items():
                with in_split(name), contextlib.ExitStack() as bar:
                    with ranks.together():
                        if writers:
                            bar.enter_context(writers[name].showing_progress(self._runner.device, progress))
                    rounds.run(writers.get(name))
            with ranks.together():
                stack.close()

    @contextlib.contextmanager
    def _saving(
        self, folder: Path, summary: pd.DataFrame, checkpoint: str | None, *, overwrite: bool
    ) -> Iterator[dict[str, PassWriter]]:
        """The rows go straight into the folder, with no cache between. The session appears when the block ends."""
        first, plans, pool = self._first, self._plans, self._first.options.pool_name
        early = {}
        for name, plan in plans.items():
            with in_split(name):
                early[name] = None if plan.feed.total is None else plan.options.annotations(plan.feed, plan.feed.total)
        with saving_in(folder, overwrite=overwrite), Staging(folder) as staging, contextlib.ExitStack() as stack:
            asked = first.options.layers is not None
            writers = {
                name: PassWriter(
                    stack.enter_context(Staging(folder)) if name else staging, plan, plan.main, asked=asked
                )
                for name, plan in plans.items()
            }
            yield writers
            rows = {}
            for name, plan in plans.items():
                with in_split(name):
                    rows[name] = plan.annotated(writers[name].rows(), early[name])
            if "" in writers:
                samples, layers = make_samples(*rows[""]), writers[""].layers
            else:
                samples, layers = self._join(staging, writers, rows)
            held = [SavedArray(name, pool, staged_name(name)) for name in layers]
            notes = split_notes(
                {name: [*plan.notes(samples), *writers[name].notes_on(*layers, SCORES)] for name, plan in plans.items()}
            )
            about = first.title, first.layers, first.default_layer, pool, checkpoint
            augmented = {name: plan.feed.augmented for name, plan in plans.items()}
            contents = SessionContents(*about, held, samples, summary, notes, augmented=augmented)
            publish_session(staging, folder, contents)
        announce(notes)

    def _join(
        self, staging: Staging, writers: Mapping[str, PassWriter], rows: Mapping[str, tuple[RowData, Annotations]]
    ) -> tuple[Samples, list[str]]:
        """Put the splits end to end in `staging`. Returns the table, and the layers that all splits have alike."""
        options, layers, errors = self._first.options, [], []
        known = {split: plan.layers for split, plan in self._plans.items()}
        for name in next(iter(writers.values())).layers:
            arrays = {
                split: each.staging.array(staged_name(name)) for split, each in writers.items() if name in each.layers
            }
            if without := writers.keys() - arrays.keys():
                errors.append(
                    LayerError(f"layer {name!r} is not captured in split {min(without)!r}. Pass other layers=.")
                )
            elif error := pooled_differently(name, options.pool, known, {s: a.shape[1] for s, a in arrays.items()}):
                errors.append(error)
            else:
                stack_rows(staging, staged_name(name), list(arrays.values()))
                layers.append(name)
        if errors and (options.layers is not None or not layers):
            raise errors[0]
        own = {split: each.staging for split, each in writers.items()}
        if pictures := all_thumbnails(
            {s: e.array("thumbnails") if "thumbnails" in e else None for s, e in own.items()}
        ):
            stack_thumbnails(staging, "thumbnails", pictures)

        def stack_outputs(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
            stack_rows(staging, "outputs", arrays)
            return staging.array("outputs")

        return join_samples(rows, stack_outputs), layers
