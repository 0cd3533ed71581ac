"""How long work reports on itself, and how it is stopped."""

import contextlib
from collections.abc import Callable, Iterator

Progress = Callable[[str, float], None]
"""Called often with a stage's name and the share of it that is done. It stops the work by raising `Cancelled`."""


class Cancelled(Exception):
    """Raised by a `Progress` callback whose result nobody wants any more."""


def silent(stage: str, done: float) -> None:
    """The `Progress` that shows nothing."""


@contextlib.contextmanager
def shown(title: str, progress: Progress | None = None) -> Iterator[Progress]:
    """`progress`, or else a bar that appears in a terminal or a notebook once the work has taken two seconds."""
    if progress is not None:
        yield progress
        return
    from tqdm.auto import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(total=1.0, desc=title, bar_format=layout, leave=False, disable=None, delay=2) as bar:
        yield lambda stage, done: bar.update(max(0, min(done, 1) - bar.n))
