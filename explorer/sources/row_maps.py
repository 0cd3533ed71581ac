"""Heat maps for a source's rows: finding each row's captured batch, and the score that the user asks about.

These functions run the model, so the view calls them on the main thread alone.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from explorer.base.errors import DataError, LayerError
from explorer.base.progress import Progress, silent
from explorer.base.wording import did_you_mean, some
from explorer.data.samples import Samples
from explorer.explaining.explanation import Explanation
from explorer.explaining.means import mean_of
from explorer.modules.layers import OUTPUT
from explorer.sources.edited import live_parts, unedited
from explorer.sources.fixed import not_for_tokens
from explorer.sources.source import Source

if TYPE_CHECKING:
    from explorer.explaining.explainer import Item, MapTarget
    from explorer.sources.live import LiveSource

METHODS = ("auto", "integrated_gradients", "occlusion")
STEPS = 32
MOST_IN_A_MEAN = 50
_CENTER_ROWS = 2000


@dataclass(frozen=True)
class Question:
    """The options of `Session.explain`."""

    target: Any = None
    like: int | None = None
    layer: str | None = None
    method: str = "auto"
    steps: int = STEPS

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise DataError(f"no method {self.method!r}. Choose one of {some(METHODS)}, or pass layer= for Grad-CAM.")
        if not isinstance(self.steps, Integral) or not 2 <= self.steps <= 2048:
            raise DataError(f"steps= takes a whole number from 2 to 2,048, not {self.steps!r}.")
        if self.target is not None and self.like is not None:
            raise DataError("target= and like= ask two different questions. Pass one of them.")
        if self.layer is not None and self.like is None and self.method != "auto":
            raise DataError(
                f"{self.method} works on the input, and gives no map of a layer. Leave out layer= or method=."
            )


def why_no_maps(source: Source) -> str | None:
    if source.samples.tokens is not None:
        return str(not_for_tokens("A heat map"))
    if source.input_kind is None:
        return "A heat map needs the model, and this session has none. Use explorer.Session(model, data)."
    return None


def has_map(source: Source, layer: str) -> bool:
    """Whether the layer has positions, which `layer=` and `firing_maps` need."""
    if why_no_maps(source):
        return False
    from explorer.explaining.positions import has_positions

    return has_positions(live_parts(source)[0].plan.survey.layouts[layer])


def heat_maps(
    source: Source, rows: Sequence[int], question: Question, progress: Progress = silent
) -> list[Explanation]:
    """One for each row, in the order given."""
    _require_model(source)
    layer = None if question.layer is None else source.resolve(question.layer)
    target_of = _targets(source, question, layer)

    def explain(row: int, item: Item) -> Explanation:
        if layer is not None and question.like is None:
            return item.at_layer(target_of(row), layer)
        if question.method == "auto":
            return item.at_best(target_of(row), question.steps)
        return item.at_input(target_of(row), question.steps, occlude=question.method == "occlusion")

    return _each(source, rows, explain, progress)


def firing_maps(source: Source, rows: Sequence[int], layer: str, unit: int) -> list[Explanation]:
    """Where in each row a channel of a layer fires."""
    _require_model(source)
    return _each(source, rows, lambda row, item: item.firing(source.resolve(layer), unit), silent)


def mean_heat_map(
    rows: NDArray[np.intp], among: NDArray[np.intp], maps_of: Callable[[list[int]], list[Explanation]]
) -> Explanation:
    """The mean over these rows, with that of the others `among` as its `rest`. Each is of a seeded sample."""
    most, others = MOST_IN_A_MEAN, np.setdiff1d(among, rows)
    ours, theirs = (np.sort(np.random.default_rng(0).permutation(np.sort(each))[:most]) for each in (rows, others))
    maps = maps_of([*ours.tolist(), *theirs.tolist()])
    targets = {one.target for one in maps}
    target = targets.pop() if len(targets) == 1 else "each row's own score"
    mean = mean_of(maps[: len(ours)], target)
    sampled = f"A seeded sample of {most} of the {len(rows):,} rows." if len(rows) > most else ""
    rest = mean_of(maps[len(ours) :], target) if len(theirs) else None
    return dataclasses.replace(mean, rest=rest, note=f"{sampled} {mean.note}".strip())


def _require_model(source: Source) -> None:
    if reason := why_no_maps(source):
        raise DataError(reason)


def _each(
    source: Source, rows: Sequence[int], explain: Callable[[int, Item], Explanation], progress: Progress
) -> list[Explanation]:
    from explorer.explaining.explainer import Explainer
    from explorer.explaining.finding import captured_batches

    found: dict[int, Explanation] = {}
    start, table = 0, source.samples.table
    for part in live_parts(source):
        size = len(part.samples.table)
        if own := sorted({row - start for row in rows if start <= row < start + size}):
            layer, points = part.default_layer, part.activations(part.default_layer)
            with part.running() as runner:
                explainer = Explainer(part.plan, runner)
                for at, batch, place in captured_batches(part.plan.feed, part.batch_digests, own):
                    progress("Making heat maps", len(found) / len(rows))
                    text = table["text"].iloc[start + at] if "text" in table else None
                    made = explain(start + at, explainer.item(batch, place, text, (layer, points[at])))
                    found[start + at] = dataclasses.replace(made, rows=(start + at,))
        start += size
    return [found[row] for row in rows]


def _targets(source: Source, question: Question, layer: str | None) -> Callable[[int], MapTarget]:
    from explorer.explaining.explainer import MapTarget
    from explorer.recording.survey.main_layers import ends_in_head

    samples, plan = source.samples, live_parts(source)[0].plan
    pool, width = plan.options.pool, plan.outputs
    # Without labels, a vector that the model returns is its scores only if a head has made it.
    scores = samples.task or (width and ends_in_head(plan.survey))
    if question.like is not None or (question.target is None and not scores):
        name = layer if layer is not None and question.like is not None else source.default_layer
        if name not in source.captured():
            source.capture([name])
        points = source.activations(name)
        center = np.nanmean(points[:: max(1, len(points) // _CENTER_ROWS)], axis=0)

        def likeness(row: int) -> MapTarget:
            other = row if question.like is None else question.like
            ours, theirs = points[row] - center, points[other] - center
            lengths = np.linalg.norm(ours) * np.linalg.norm(theirs)
            if not lengths > 0:
                raise LayerError(f"rows {row} and {other} are not finite in {name!r}, or all rows are the same there.")
            words = "what sets the row apart" if other == row else f"likeness to row {other}"
            return MapTarget(f"{words} in {name}", name, pool, theirs / lengths)

        return likeness
    if not width:
        raise DataError(f"target= names one of the model's scores, but {plan.note}. Pass like= another row.")

    def one_output(row: int) -> MapTarget:
        if samples.task in ("multiclass", "multilabel"):
            code = _predicted(samples, row) if question.target is None else _class_code(samples, question.target)
            words = "the highest score" if code is None else f"class {samples.class_names[code]}"
            output = None if code is None else _output_of(source, code)
        else:
            output = _output_number(question.target, width)
            words = "the output" if width == 1 else "the highest output" if output is None else f"output {output}"
        if width == 1:  # One logit speaks for the second of two classes.
            sign = -1 if samples.task == "multiclass" and output == 0 else 1
            return MapTarget(words, OUTPUT, "flatten", np.array([sign], np.float32))
        if output is not None and output >= width:
            raise DataError(f"the model has no output for {words}. Choose another target=.")
        return MapTarget(words, OUTPUT, "flatten", None if output is None else np.eye(1, width, output, np.float32)[0])

    return one_output


def _predicted(samples: Samples, row: int) -> int | None:
    codes = samples.prediction_codes
    return None if codes is None or codes[row] < 0 else int(codes[row])


def _class_code(samples: Samples, target: Any) -> int:
    target = target.tolist() if hasattr(target, "tolist") else target
    for known in (samples.class_values, samples.class_names):
        if not isinstance(target, list) and target in known:
            return known.index(target)
    names = samples.class_names
    raise DataError(f"no class {target!r}.{did_you_mean(str(target), names)} The classes are {some(names, 10)}.")


def _output_of(source: Source, code: int) -> int:
    by_output = cast("LiveSource", unedited(source)).class_order.by_output or []
    value = source.samples.class_values[code]
    return by_output.index(value) if value in by_output else code


def _output_number(target: Any, width: int) -> int | None:
    if target is not None and (not isinstance(target, Integral) or not 0 <= int(target) < width):
        raise DataError(
            f"there are no classes, so target= is an output's number, from 0 to {width - 1}, not {target!r}."
        )
    return None if target is None else int(target)
