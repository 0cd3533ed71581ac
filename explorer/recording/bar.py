"""The progress bar of a pass."""

import contextlib
import warnings
from collections.abc import Callable, Iterator

import torch

from explorer.base.progress import Progress

_LONG_SECONDS = 60


@contextlib.contextmanager
def capture_bar(
    layers: int, device: torch.device, rows: int | None, progress: Progress | None
) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each batch's size. It reports to `progress`, or else draws a bar."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # tqdm warns when a notebook has no widgets, then does fine without.
        from tqdm.auto import tqdm

    title = f"Capturing {layers} layer{'s' * (layers != 1)} on {device}"
    done = 0
    hidden = {} if progress is None else {"disable": True}  # Left unsaid, so that TQDM_DISABLE counts.
    with tqdm(total=rows, desc=title, unit=" rows", leave=False, **hidden) as bar:

        def advance(count: int) -> None:
            nonlocal done
            done += count
            if progress is not None:
                progress(title, done / rows if rows else 0.0)
                return
            if (
                not bar.disable
                and not bar.postfix
                and bar.format_dict["elapsed"] * (rows or done) / done > _LONG_SECONDS
            ):
                bar.set_postfix_str("limit= or device= would shorten this")
            bar.update(count)

        yield advance
