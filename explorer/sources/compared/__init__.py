"""Two sessions over the same items as one source, whose checkpoints are those of both models."""

from collections.abc import Sequence
from typing import Any, cast

from explorer.base.errors import DataError
from explorer.base.notes import Note
from explorer.base.progress import Progress
from explorer.data.outcomes import changes
from explorer.data.samples import Samples
from explorer.edits import with_columns
from explorer.modules.layers import RECEIVED, Pool, find_checkpoint
from explorer.sources.compared.counterparts import counterparts, same_layers
from explorer.sources.compared.same_items import check_items, check_rows
from explorer.sources.compared.shared_labels import SharedLabels
from explorer.sources.edited import Wrapper, unedited
from explorer.sources.source import Source


class Pair:
    """`sides` are the two at the checkpoints that are compared, with the labels as they are now."""

    def __init__(self, first: Source, second: Source, names: Sequence[str], *, check: bool = True) -> None:
        if isinstance(names, str) or len(names) != 2 or not all(names) or str(names[0]) == str(names[1]):
            raise DataError(f'names= takes two different names, such as ("before", "after"), not {names!r}.')
        check_rows(first, second)
        doubt = check_items(first, second) if check else None
        self.models, self.names = (first, second), tuple(map(str, names))
        self.compared_samples = first.samples, second.samples
        self.labels = SharedLabels(*self.compared_samples)
        self.notes = [Note(text) for text in (doubt, self.labels.note) if text]
        self.stops = {
            f"{name} ({checkpoint})" if len(model.checkpoints) > 1 and checkpoint != name else name: (side, checkpoint)
            for side, (name, model) in enumerate(zip(self.names, self.models, strict=True))
            for checkpoint in dict.fromkeys([*model.checkpoints, model.checkpoint])
        }
        """Each model's checkpoints, by what the view calls them."""
        self.change = changes(*(self.labels.applied(side, own) for side, own in enumerate(self.compared_samples)))
        self.same_layers = same_layers(first.layers, second.layers)
        self.counterparts = counterparts(first, second), counterparts(second, first)
        self.sides = cast(Source, ComparedSource(self, 0, first)), cast(Source, ComparedSource(self, 1, second))
        self.make_room(None)

    @property
    def default_layers(self) -> tuple[str, str]:
        """One layer in both, if either's default has the same in the other, and else each one's own."""
        first, second = self.models
        ready = set(first.captured()), set(second.captured())
        shared = [pair for pair in self.same_layers.items() if pair[0] in ready[0] and pair[1] in ready[1]]
        usual = [pair for pair in shared if pair[0] == first.default_layer or pair[1] == second.default_layer]
        return usual[-1] if usual else (first.default_layer, second.default_layer)

    def make_room(self, side: int | None) -> None:
        """Free the private copy of any other model. Its session makes it again when it is needed."""
        kept = None if side is None else getattr(unedited(self.models[side]), "weights", None)
        for model in self.models:
            if (weights := getattr(unedited(model), "weights", None)) not in (None, kept):
                weights.release()


class ComparedSource(Wrapper):
    """One model at one checkpoint. It cannot be edited, since an edit would belong to one session only."""

    edits = of_items = None

    def __init__(self, pair: Pair, side: int, inner: Source) -> None:
        super().__init__(inner)
        self.pair, self.side = pair, side
        self.checkpoints = list(pair.stops)
        self.checkpoint = next(name for name, stop in pair.stops.items() if stop == (side, inner.checkpoint))
        titles = dict.fromkeys(model.title for model in pair.models)
        self.title = f"{' and '.join(titles)}: {' against '.join(pair.names)}"
        own = pair.compared_samples[side] if inner is pair.models[side] else inner.samples
        change = {} if pair.change is None else {"change": pair.change}
        self._samples = with_columns(pair.labels.applied(side, own), change)

    @property
    def samples(self) -> Samples:
        return self._samples

    @property
    def notes(self) -> list[Note]:
        return [*self.inner.notes, *self.pair.notes]

    @property
    def thumbnails(self) -> Any:
        return self.pair.models[1 - self.side].thumbnails if self.inner.thumbnails is None else self.inner.thumbnails

    def capture(self, layers: Sequence[str], pool: Pool | None = None, progress: Progress | None = None) -> None:
        if not set(layers) <= set(self.inner.captured(pool)):
            self.pair.make_room(self.side)
        self.inner.capture(layers, pool, progress)

    def at(self, checkpoint: str, progress: Progress | None = None) -> Source:
        side, own = self.pair.stops[find_checkpoint(checkpoint, self.checkpoints)]
        if own is None or own == self.pair.models[side].checkpoint:
            return self.pair.sides[side]
        self.pair.make_room(side)
        return cast(Source, ComparedSource(self.pair, side, self.pair.models[side].at(own, progress)))


def pair_of(source: Source) -> Pair | None:
    return getattr(source, "pair", None)


def side_of(source: Source, checkpoint: str | None) -> int:
    """Which model a checkpoint is of. Without a comparison, there is only the first."""
    if (pair := pair_of(source)) is None:
        return 0
    return pair.stops[checkpoint if checkpoint in pair.stops else source.checkpoint or ""][0]


def model_at(source: Source, checkpoint: str | None) -> Source:
    """A source that has the layers of this checkpoint's model. It loads nothing."""
    return source if (pair := pair_of(source)) is None else pair.sides[side_of(source, checkpoint)]


def models_of(source: Source) -> Sequence[Source]:
    return [source] if (pair := pair_of(source)) is None else pair.sides


def layer_at(source: Source, checkpoint: str | None, layer: str) -> str:
    """The layer, or its counterpart if this checkpoint's model lacks it."""
    if (pair := pair_of(source)) is None:
        return layer
    side = side_of(source, checkpoint)
    known = pair.counterparts[side]
    if layer in known or layer.removesuffix(RECEIVED) in known:
        return layer
    return pair.counterparts[1 - side].get(layer, pair.default_layers[side])


def to_run(source: Source) -> Source:
    """The source whose model is to run, with its own classes. The other model of a comparison is freed."""
    if (pair := pair_of(source)) is None:
        return source
    compared = cast(ComparedSource, source)
    pair.make_room(compared.side)
    return compared.inner if isinstance(compared, ComparedSource) else to_run(compared.inner)


def class_to_run(source: Source, code: int) -> object:
    """What `to_run(source)` calls one of the source's classes."""
    if (pair := pair_of(source)) is None:
        return source.samples.class_values[code]
    side = side_of(source, source.checkpoint)
    return pair.labels.own_value(side, pair.compared_samples[side], code)
