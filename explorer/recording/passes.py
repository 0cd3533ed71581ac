"""A pass over the data in one process: each batch is run, checked and written, with room kept for it in the cache."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from explorer.base.errors import DataError
from explorer.base.hashing import digest
from explorer.base.progress import Progress
from explorer.data.batch import Batch
from explorer.data.feed import Feed
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.chunks import Chunk, ChunkMaker
from explorer.recording.pass_writer import PassWriter
from explorer.recording.runner import Runner
from explorer.store import Cache

_SHRINK = 'Pass limit= for fewer rows, layers= for fewer layers or pool="mean" for fewer features'
ONE_PASS_ADVICE = "Make a new session with layers=[...], naming every layer that you need, to capture them in one pass."


@contextlib.contextmanager
def run_pass(
    plan: CapturePlan,
    runner: Runner,
    maker: ChunkMaker,
    cache: Cache,
    progress: Progress | None,
    *,
    trial: Chunk,
    expected: Sequence[str] | None,
    asked: bool,
) -> Iterator[tuple[PassWriter, list[str]]]:
    """Yields the finished pass, to be published, and its batches' hashes.

    `trial` tells the size of a row. `expected` has the hashes, if an earlier pass has seen the batches.
    """
    cache.reserve(room := trial.bytes_per_row * (plan.feed.rows or 1), "this capture", _SHRINK)
    with cache.staging() as staging, contextlib.closing(replayed(plan.feed, expected)) as hashed:
        writer, digests = PassWriter(staging, plan, maker.layers, asked=asked), []
        batches = _ReadAhead(hashed)
        writing: Future[Chunk] | None = None

        def write(finish: Callable[[], Chunk]) -> Chunk:
            writer.add(chunk := finish())
            return chunk

        def await_writing() -> None:
            nonlocal room
            if writing is not None:
                preview(writing.result())
                writer.report()
            if plan.feed.rows is None and staging.size > room:  # A stream's size is not known beforehand.
                cache.reserve(staging.size, "this capture", _SHRINK, written=staging.size)
                room = staging.size + staging.size // 20

        # One batch is written on a thread while the model runs the next, and a GPU leaves time to load a third.
        with (
            runner.evaluating(),
            writer.showing_progress(runner.device, progress),
            _previewing(plan, maker, progress) as preview,
            ThreadPoolExecutor(1, "explorer-writer") as thread,
        ):
            for batch, content in batches:
                digests.append(content)
                finish = maker.begin(batch, batches.read)
                await_writing()
                writing = thread.submit(write, finish)
            await_writing()
        yield writer, digests


class _ReadAhead:
    """Batches with their hashes, of which the next can be read early. An error then waits for its turn."""

    def __init__(self, values: Iterator[tuple[Batch, str]]) -> None:
        self._values, self._read = values, deque[tuple[Batch, str] | Exception | None]()

    def read(self) -> None:
        try:
            self._read.append(next(self._values, None))
        except Exception as error:
            self._read.append(error)

    def __iter__(self) -> Iterator[tuple[Batch, str]]:
        while (value := self._read.popleft() if self._read else next(self._values, None)) is not None:
            if isinstance(value, Exception):
                raise value
            yield value


@contextlib.contextmanager
def _previewing(plan: CapturePlan, maker: ChunkMaker, progress: Progress | None) -> Iterator[Callable[[Chunk], None]]:
    """Gives the function that shows a first pass's rows as they come. A caller with a `progress` shows its own."""
    if plan.options.preview is None or not maker.is_first or progress is not None:
        yield lambda chunk: None
        return

    def show(chunk: Chunk) -> None:
        if (rows := chunk.recording.rows.get(plan.default_layer)) is not None:
            add(rows, maker.labels_of(chunk.items, chunk.details))

    with plan.options.preview(plan.default_layer, plan.feed.rows) as add:
        yield show


def replayed(feed: Feed, expected: Sequence[str] | None) -> Generator[tuple[Batch, str], None, None]:
    """The batches with their hashes. Raises `ChangedData` at the first that is not the one expected."""
    for batch, wanted in itertools.zip_longest(feed.batches(), expected or ()):
        if batch is None:
            raise changed_data("it ended early")
        if (found := digest(batch.content, batch.texts)) != wanted and expected is not None:
            raise changed_data(f"the batch from item {batch.items[0]} on differs")
        yield batch, found


class ChangedData(DataError):
    """A batch is not what an earlier pass saw."""


def changed_data(how: str) -> ChangedData:
    return ChangedData(
        f"the data is not what the first pass saw ({how}), so new rows would not match the old. If you changed it, "
        f"call session.refresh(). If it has randomness of its own, it cannot be replayed. {ONE_PASS_ADVICE}"
    )
