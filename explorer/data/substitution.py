"""Reading an item of the data with another value in place of its own, so that the data's own code does the rest.

The place may be the argument of a transform, a part of an item, or a part of a batch. It counts only if putting other
items' values there gives exactly those items, in all that the model reads.
"""

import copy
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from explorer.base.hashing import digest
from explorer.data.batch import Collate, copy_item
from explorer.data.feed import Feed
from explorer.data.indexed import Items
from explorer.data.seeding import seeded
from explorer.modules.trees import Path, own_copy, replaced

Stage = Literal["transform", "item", "batch"]
Swap = Callable[[Any], Any]
Load = Callable[[int, Swap], Any]
"""Gives a sampled item as a batch of one, and on the way passes some form of it through the function."""

_TRANSFORMS = re.compile(r"transform|augment|process|tokeni[sz]er|tfm")
_OF_LABELS = re.compile(r"target|label")
_CHECKED = 8
_MOST_WRAPPERS = 8


@dataclass(frozen=True)
class Slot:
    """A place for a new value."""

    stage: Stage
    examples: list[Any]
    """What the sampled items have there."""
    load: Load
    path: Path

    def fill(self, value: Any, seed: int = 0) -> Any:
        """The content of a batch of one item."""
        stacked = self.stage == "batch" and isinstance(value, Tensor)
        with seeded(seed):
            return self.load(0, lambda tree: replaced(tree, self.path, copy_item(value[None] if stacked else value)))


class SampledItems:
    """A few dozen of a feed's items. `read` picks what the model reads of a batch."""

    def __init__(self, feed: Feed, read: Callable[[Any], Any]) -> None:
        self._read = read
        self._dataset = feed.source.dataset if isinstance(feed.source, Items) else None
        self._rows = [(batch, row) for batch in feed.sample() for row in range(len(batch))][:32]
        self.collate: Collate | None = feed.source.collate if isinstance(feed.source, Items) else None
        """What makes a batch of the data set's items, where the data is one."""

    def __len__(self) -> int:
        return len(self._rows)

    def text(self, at: int) -> str | None:
        batch, row = self._rows[at]
        return batch.texts[row] if batch.texts else None

    def content(self, at: int) -> Any:
        """As a batch of one."""
        batch, row = self._rows[at]
        return batch.part([row]).content

    def find(self, fits: Callable[[Any], bool], *stages: Stage) -> Slot | None:
        """The first place, in these stages, that holds a value that `fits` and is all that the model depends on."""
        for stage in stages if self._dataset is not None else set(stages) & {"batch"}:
            try:
                if (slot := self._find_in(stage, fits)) is not None:
                    return slot
            except Exception:  # The user's code may fail in any way on a copy or a stand-in. Then that is no place.
                continue
        return None

    def _find_in(self, stage: Stage, fits: Callable[[Any], bool]) -> Slot | None:
        load = {"transform": self._through_transform, "item": self._through_item, "batch": self._through_batch}[stage]

        @functools.cache
        def watch(at: int) -> tuple[dict[Path, Any], str]:
            seen: dict[Path, Any] = {}

            def look(tree: Any) -> Any:
                for path, value in values_by_path(tree):
                    value = value[0] if stage == "batch" and isinstance(value, Tensor) and value.ndim else value
                    seen.update({path: copy_item(value)} if fits(value) else {})
                return tree

            with seeded(0):
                return seen, digest(self._read(load(at, look)))

        for path in watch(0)[0]:
            slot = Slot(stage, [watch(at)[0][path] for at in range(len(self))], load, path)
            checked = range(len(self) - 1, -1, -max(1, len(self) // _CHECKED))
            if all(digest(self._read(slot.fill(slot.examples[at]))) == watch(at)[1] for at in checked):
                return slot
        return None

    def _through_transform(self, at: int, swap: Swap) -> Any:
        swaps = [swap]  # The first call has the raw input, and later ones what has become of it.
        dataset = _with_hook(self._dataset, lambda arguments: swaps.pop()(arguments) if swaps else arguments)
        return self._collated(dataset[self._item(at)])

    def _through_item(self, at: int, swap: Swap) -> Any:
        assert self._dataset is not None
        return self._collated(swap(self._dataset[self._item(at)]))

    def _through_batch(self, at: int, swap: Swap) -> Any:
        return swap(self.content(at))

    def _item(self, at: int) -> int:
        batch, row = self._rows[at]
        return int(batch.items[row])

    def _collated(self, item: Any) -> Any:
        assert self.collate is not None
        return own_copy(self.collate([copy_item(item)]))


def values_by_path(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Unlike `trees.leaves`, it goes into (text, label) and lists of pictures. A list of numbers is one value."""
    sequence = isinstance(tree, list | tuple) and not all(isinstance(part, int | float) for part in tree)
    if isinstance(tree, Mapping) or sequence:
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from values_by_path(part, (*path, key))
    else:
        yield path, tree


class _Hooked:
    """Stands in for a transform or a tokenizer, and passes the arguments of each call through `hook`."""

    def __init__(self, inner: Any, hook: Swap) -> None:
        self._inner, self._hook = inner, hook

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self._hook((args, kwargs))
        return self._inner(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_inner"), name)
        return _Hooked(found, self._hook) if callable(found) and not name.startswith("_") else found


def _with_hook(dataset: Any, hook: Swap, depth: int = _MOST_WRAPPERS) -> Any:
    """A shallow copy of the data set and of those inside it, whose transforms are hooked."""
    if not depth or not _is_dataset(dataset):
        return dataset
    clone = copy.copy(dataset)
    attributes = vars(clone)
    for name, value in vars(dataset).items():
        if name == "_format_kwargs" and "transform" in value:  # Where Hugging Face keeps that of `with_transform`.
            attributes[name] = {**value, "transform": _Hooked(value["transform"], hook)}
        elif callable(value) and _TRANSFORMS.search(name) and not _OF_LABELS.search(name):
            attributes[name] = _Hooked(value, hook)
        elif name == "datasets" and isinstance(value, Sequence):
            attributes[name] = [_with_hook(part, hook, depth - 1) for part in value]
        else:
            attributes[name] = _with_hook(value, hook, depth - 1)
    return clone


def _is_dataset(thing: Any) -> bool:
    indexed = hasattr(type(thing), "__getitem__") and hasattr(type(thing), "__len__") and hasattr(thing, "__dict__")
    plain = isinstance(thing, Tensor | np.ndarray | pd.DataFrame | pd.Series | Mapping | Sequence) or callable(thing)
    # Only what can hold a transform is copied. An open file or an Arrow table may not allow it.
    return indexed and not plain and any(_may_lead_to_transform(*entry) for entry in vars(thing).items())


def _may_lead_to_transform(name: str, value: Any) -> bool:
    return name in ("_format_kwargs", "datasets") or bool(_TRANSFORMS.search(name)) or _is_dataset(value)
