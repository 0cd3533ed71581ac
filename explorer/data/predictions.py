"""Predictions, confidence and loss from a model's outputs, where the outputs fit the labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import spans
from explorer.data.class_order import ClassOrder, plain_name
from explorer.data.labels import ClassNames, Labels, Task, by_label, read_labels
from explorer.data.wide_scores import WideScores

Outputs = NDArray[np.float32] | WideScores

_SLAB = 1 << 18


@dataclass(frozen=True)
class Predictions:
    kind: Task
    values: NDArray[Any]
    """As in `Labels`."""
    confidence: NDArray[np.float32] | None
    loss: NDArray[np.float32] | None
    classes: list[Any]
    labels: Labels | None
    """The labels again, coded by output."""
    class_losses: Callable[[NDArray[np.intp]], NDArray[np.float32]] | None = None
    """As in `Samples`."""


class NoPredictions(Exception):
    """Says why the outputs are not predictions of these labels."""


class WrongWidth(NoPredictions):
    """The outputs may still be scores, of classes that these rows lack."""

    def __init__(self, width: int, labels: Labels) -> None:
        super().__init__(f"the model has {width:,} outputs and the labels have {len(labels.classes):,} classes")


def predict(outputs: Outputs, labels: Labels | None, task: str, order: ClassOrder) -> Predictions:
    """Read (rows, n) outputs as the task says. "auto" takes the labels' kind, and wants evidence of a fit."""
    if labels is None and task == "auto":
        raise NoPredictions("there are no labels to tell what the outputs mean")
    kind = labels.kind if labels is not None and task == "auto" else task
    if labels is not None and labels.kind != kind:
        raise NoPredictions(f"the labels are {labels.kind}, not {kind}")
    with np.errstate(all="ignore"):
        if kind == "multiclass":
            return _multiclass(outputs, labels, order, trusted=task != "auto")
        if isinstance(outputs, WideScores):
            raise NoPredictions(f"{outputs.width:,} outputs an item are too many to keep for a {kind} task")
        return _multilabel(outputs, labels, order) if kind == "multilabel" else _regression(outputs, labels)


def label_outputs(raw: NDArray[Any] | None, count: int, width: int, order: ClassOrder) -> NDArray[np.int32]:
    """The output that each of `count` labels stands for, or -1 where it is missing or has none."""
    labels = None if raw is None else read_labels(raw, "auto", width)
    try:
        if labels is not None and labels.kind == "multiclass":
            return _codes(labels, _classes_by_output(width, labels, order))
    except NoPredictions:
        pass  # It is reported once all the labels are known.
    return np.full(count, -1, np.int32)


def _multiclass(outputs: Outputs, labels: Labels | None, order: ClassOrder, *, trusted: bool) -> Predictions:
    count, width = outputs.shape[0], max(2, outputs.shape[1])
    classes = _classes_by_output(width, labels, order)
    codes = np.full(count, -1, np.int32) if labels is None else _codes(labels, classes)
    if isinstance(outputs, WideScores):
        best, top, at_label = outputs.read(codes)
    else:
        given = _are_probabilities(outputs)
        best, top, at_label = _read_scores(outputs, given, codes)
    best = best.astype(np.int32)
    if labels is not None and not trusted:
        named = order.by_output is not None or (order.model_names is not None and _are_texts(labels))
        if not named and not _fits(width, codes, best, labels.width or (order.names and len(order.names))):
            raise WrongWidth(width, labels)
    output_of_code = np.arange(width)
    if order.by_output is classes:  # Codes follow the data's order.
        output_of_code = np.argsort(classes)
        recode = np.append(np.argsort(output_of_code), -1).astype(np.int32)
        best, codes, classes = recode[best], recode[codes], sorted(classes)
    recoded = None if labels is None else Labels("multiclass", codes, classes)
    loss = None if labels is None else -at_label.astype(np.float32)
    losses = None if isinstance(outputs, WideScores) else partial(_class_losses, outputs, given, output_of_code)
    return Predictions("multiclass", best, np.exp(top).astype(np.float32), loss, classes, recoded, losses)


def _class_losses(
    outputs: NDArray[np.float32], given: bool, output_of_code: NDArray[np.intp], rows: NDArray[np.intp]
) -> NDArray[np.float32]:
    with np.errstate(all="ignore"):
        log_p = _log_probabilities(outputs[rows], given=given)
    return (-log_p[:, output_of_code]).astype(np.float32)


def _read_scores(outputs: NDArray[np.float32], given: bool, codes: NDArray[np.int32]) -> tuple[NDArray[Any], ...]:
    """As `WideScores.read`."""
    best, top, at_label = np.empty((3, len(outputs)))
    for rows in _slabs(outputs):
        log_p = _log_probabilities(outputs[rows], given=given)
        best[rows] = np.where(np.isnan(log_p).any(1), -1, log_p.argmax(1))
        top[rows] = log_p.max(1)
        at_label[rows] = np.where(codes[rows] < 0, np.nan, log_p[np.arange(len(log_p)), codes[rows]])
    return best, top, at_label


def _classes_by_output(width: int, labels: Labels | None, order: ClassOrder) -> list[Any]:
    if labels is not None and _are_texts(labels):
        spelling = {plain_name(value): value for value in labels.classes}
        by_model = [spelling.get(plain_name(name), name) for name in order.model_names or ()]
        for names in (by_model, _in_class_order(order.names or ())):
            if len(names) == width and set(labels.classes) <= set(names):
                return names
        raise NoPredictions(
            f"the labels are text, and class_names= does not list them in the order of {width:,} outputs"
        )
    if order.conflict:
        raise NoPredictions(order.conflict)
    if order.by_output is not None:
        return order.by_output
    return [-1, 1] if labels is not None and labels.classes == [-1, 1] and width == 2 else list(range(width))


def _in_class_order(names: ClassNames) -> list[str]:
    """A dict by number may list its classes in any order."""
    named = by_label(names)
    numbered = all(str(label).isdecimal() for label in named)
    return [named[label] for label in (sorted(named, key=int) if numbered else named)]


def _are_texts(labels: Labels) -> bool:
    return any(isinstance(value, str) for value in labels.classes)


def _codes(labels: Labels, classes: list[Any]) -> NDArray[np.int32]:
    return np.append(_positions(labels, classes), -1).astype(np.int32)[labels.values]


def _positions(labels: Labels, classes: list[Any]) -> list[int]:
    position = {value: at for at, value in enumerate(classes)}
    if strays := [value for value in labels.classes if value not in position]:
        raise NoPredictions(
            f"the model has no output for the label {strays[-1]}; number the classes from 0, and missing labels -1"
        )
    return [position[value] for value in labels.classes]


def _fits(width: int, codes: NDArray[np.int32], best: NDArray[np.int32], stated: Any) -> bool:
    """Whether outputs that no label names are classes missing from these rows, rather than features."""
    known = codes >= 0
    span = int(codes.max()) + 1
    if stated == width or span == width:
        return True
    if not stated and span > width / 2 and (span / width) ** known.sum() > 0.01:
        return True  # A sample this small may well miss the last classes.
    counts = np.bincount(codes[known])
    hits = np.bincount(codes[known], weights=best[known] == codes[known])
    return bool(known.any() and (hits[counts > 0] / counts[counts > 0]).mean() > 0.7)


def _are_probabilities(outputs: NDArray[np.float32]) -> bool:
    unnormalized = ((abs(outputs[rows].sum(1) - 1) > 1e-2).any() for rows in _slabs(outputs))
    return _within_unit(outputs) and (outputs.shape[1] == 1 or not any(unnormalized))


def _log_probabilities(outputs: NDArray[np.float32], *, given: bool) -> NDArray[np.float64]:
    """`given` says that the outputs are probabilities already."""
    scores = outputs.astype(np.float64)
    if outputs.shape[1] == 1:
        scores = np.hstack([1 - scores if given else np.zeros_like(scores), scores])
    if given:
        return np.log(np.maximum(scores, 1e-45))
    scores -= scores.max(1, keepdims=True)
    scores -= np.log(np.exp(scores).sum(1, keepdims=True))
    return scores


def _multilabel(outputs: NDArray[np.float32], labels: Labels | None, order: ClassOrder) -> Predictions:
    width, names = outputs.shape[1], order.names
    classes = _classes_by_output(width, labels, order)
    if order.by_output is classes:
        outputs, classes = outputs[:, np.argsort(classes)], sorted(classes)
    scores = outputs.astype(np.float64)
    if _within_unit(outputs):
        scores = np.log(np.maximum(scores, 1e-45)) - np.log(np.maximum(1 - scores, 1e-45))
    loss = None
    if labels is not None:
        positions = _positions(labels, classes)
        if (labels.width or (len(names) if names else max(positions, default=0) + 1)) != width:
            raise WrongWidth(width, labels)
        hot = np.zeros(scores.shape, np.float32)
        hot[:, positions] = labels.values
        hot[np.isnan(labels.values).all(1)] = np.nan
        each = np.logaddexp(0, scores) - hot * scores
        loss = (np.nansum(each, 1) / np.isfinite(each).sum(1)).astype(np.float32)
        labels = Labels("multilabel", hot, classes, width)
    confidence = (1 / (1 + np.exp(-np.abs(scores)))).mean(1).astype(np.float32)
    return Predictions("multilabel", (scores > 0).astype(np.float32), confidence, loss, classes, labels)


def _regression(outputs: NDArray[np.float32], labels: Labels | None) -> Predictions:
    if labels is not None and labels.values.shape != outputs.shape:
        raise NoPredictions(
            f"the model has {outputs.shape[1]:,} outputs and each label has {labels.values.shape[1]:,} values"
        )
    loss = None if labels is None else ((outputs - labels.values) ** 2).mean(1).astype(np.float32)
    return Predictions("regression", outputs.astype(np.float64), None, loss, [], labels)


def _within_unit(outputs: NDArray[np.float32]) -> bool:
    """Whether the model ends in a sigmoid or a softmax of its own, as far as its values tell."""
    return not any(((outputs[rows] < 0) | (outputs[rows] > 1)).any() for rows in _slabs(outputs))


def _slabs(outputs: NDArray[np.float32]) -> list[slice]:
    return spans(len(outputs), _SLAB // outputs.shape[1])
