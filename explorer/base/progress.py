"""How long work reports on itself, and how it is stopped."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

_LONG_SECONDS = 60

Progress = Callable[[str, float], None]
"""Called often with a stage's name and the share of it that is done. It stops the work by raising `Cancelled`."""


class Cancelled(Exception):
    """Raised by a `Progress` callback whose result nobody wants any more."""


def silent(stage: str, done: float) -> None:
    """The `Progress` that shows nothing."""


@contextlib.contextmanager
def shown(
    title: str, progress: Progress | None = None, *, rows: int | None = None, at_once: bool = False, hint: str = ""
) -> Iterator[Progress]:
    """`progress`, or else a bar. It appears `at_once` on the first report, or on a terminal after two seconds.

    It counts in `rows` if their number is known. Work that looks like taking over a minute gets the `hint`.
    """
    if progress is not None:
        yield progress
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # tqdm warns when a notebook has no widgets, then does fine without.
        from tqdm.auto import tqdm

    options: dict[str, Any] = {} if at_once else {"disable": None, "delay": 2}  # Left unsaid, TQDM_DISABLE counts.
    if is_widget := any(kind.__module__ == "tqdm.notebook" for kind in tqdm.__mro__):
        options["display"] = False
    if rows is None:
        options["bar_format"] = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with contextlib.ExitStack() as stack:

        @functools.cache
        def make_bar() -> Any:
            bar = stack.enter_context(tqdm(total=rows or 1.0, desc=title, unit=" rows", leave=False, **options))
            bar.displayed = True  # Or a widget would display itself after its delay.
            return bar

        show_widget = functools.cache(lambda: stack.enter_context(_displayed(make_bar().container)))

        def report(stage: str, done: float) -> None:
            if (bar := make_bar()).disable:
                return
            if is_widget and bar.format_dict["elapsed"] >= bar.delay:
                show_widget()
            if hint and not bar.postfix and bar.format_dict["elapsed"] > _LONG_SECONDS * (done or 1):
                bar.set_postfix_str(hint)
            bar.update(max(0, (round(done * rows) if rows else min(done, 1)) - bar.n))
            if at_once:
                bar.set_description_str(stage, refresh=done >= 1)

        yield report


@contextlib.contextmanager
def _displayed(widget: Any) -> Iterator[None]:
    """Show a widget in the cell, then empty that output. One that names a closed widget is an error after a reload."""
    from IPython.display import display

    # Spelled out, since a widget of ipywidgets 7 displays itself and loses the output's id.
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    bundle = {"text/plain": repr(widget), "application/vnd.jupyter.widget-view+json": view}
    output = display(bundle, raw=True, display_id=True)
    try:
        yield
    finally:
        output.update({"text/plain": ""}, raw=True)
        widget.close()
