"""Each split is captured as a data set of its own. This shares out the options, and puts the rows end to end."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError, ExplorerError, LayerError
from explorer.base.notes import Note
from explorer.base.threads import spans
from explorer.data.splits import as_splits, by_split
from explorer.data.thumbnails import ThumbnailMaker
from explorer.modules.layers import Layer, Pool
from explorer.recording.capture_options import CaptureOptions
from explorer.store import Staging

_BLOCK = 1024


def split_inputs(data: Any, options: CaptureOptions) -> dict[str, tuple[Any, CaptureOptions]]:
    """Each split's data and options. Data without splits is one split with the name ""."""
    splits = as_splits(data)
    if splits is None:
        return {"": (data, options)}
    own: dict[str, dict[str, Any]] = {name: {} for name in splits}
    for option in ("labels", "images", "metadata"):
        given = getattr(options, option)
        if (values := by_split(option, given, list(splits))) is not None:
            for name, value in values.items():
                own[name][option] = value
                if option == "metadata" and value is None:
                    own[name]["metadata_key"] = None
        elif option == "metadata":
            for each in own.values():
                each["shares_metadata"] = len(splits) > 1
        elif len(splits) > 1 and given is not None and not callable(given):
            example = ", ".join(f"{name!r}: ..." for name in splits)
            raise DataError(f"the data has splits, so {option}= must say which is which: {option}={{{example}}}.")
    return {name: (part, dataclasses.replace(options, **own[name])) for name, part in splits.items()}


@contextlib.contextmanager
def in_split(name: str) -> Iterator[None]:
    """Have an error say which split it is about."""
    try:
        yield
    except ExplorerError as error:
        if name:
            error.args = (f"in split {name!r}, {error}",)
        raise


def split_notes(notes: Mapping[str, Sequence[Note]]) -> list[Note]:
    """A note that is not true of all splits says which it is about."""
    joined = (
        note if all(note in other for other in notes.values()) else Note(f"Split {name}: {note.text}", note.warning)
        for name, own in notes.items()
        for note in own
    )
    return sorted(dict.fromkeys(joined), key=lambda note: not note.warning)


def pooled_differently(
    name: str, pool: Pool, layers: Mapping[str, Sequence[Layer]], widths: Mapping[str, int]
) -> LayerError | None:
    """Why a layer's rows do not mean the same in every split, as where the splits' images differ in size."""
    ways = {}
    for split, own in layers.items():
        how = next((layer.auto_pooling for layer in own if layer.name == name), "") if pool == "auto" else ""
        ways[split] = f"{widths[split]:,} features{f' ({how})' * bool(how)}"
    if len(set(ways.values())) == 1:
        return None
    found = " and ".join(f"{way} in {split!r}" for split, way in ways.items())
    return LayerError(
        f'layer {name!r} has {found}, so their rows cannot share a map. Pass pool="mean", or prepare the splits alike.'
    )


def stack_rows(staging: Staging, name: str, arrays: Sequence[NDArray[Any]]) -> None:
    for array in arrays:
        staging.append(name, array)


def stack_thumbnails(staging: Staging, name: str, thumbnails: Sequence[NDArray[np.uint8]]) -> None:
    """At the size of the largest, and in color if any is."""
    largest = max((each.shape[1:3] for each in thumbnails), key=lambda size: size[0] * size[1])
    shape = (largest[0], largest[1], max(each.shape[3] for each in thumbnails))
    maker = ThumbnailMaker(shape, np.zeros(shape[2], np.float32), np.full(shape[2], 255, np.float32))
    for each in thumbnails:
        for span in spans(len(each), _BLOCK):
            staging.append(name, each[span] if each.shape[1:] == shape else maker.paint(each[span]))


def all_thumbnails(thumbnails: Mapping[str, NDArray[np.uint8] | None]) -> list[NDArray[np.uint8]]:
    """Those of every split, or none for text."""
    found = [each for each in thumbnails.values() if each is not None]
    if found and (without := [name for name, each in thumbnails.items() if each is None]):
        raise DataError(f"split {without[0]!r} has no pictures, unlike the others. Give images= for all or for none.")
    return found
