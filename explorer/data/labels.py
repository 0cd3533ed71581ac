"""What a column of labels means: classes, sets of classes, or numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError

Task: TypeAlias = Literal["multiclass", "multilabel", "regression"]
ClassNames = Sequence[str] | Mapping[Any, str]


@dataclass(frozen=True)
class Labels:
    kind: Task
    values: NDArray[Any]
    """Multiclass: codes, -1 where missing. Multilabel: (rows, classes) of 0, 1 and NaN. Regression: (rows, n)."""
    classes: list[Any] = field(default_factory=list)
    """The value that each code stands for."""
    width: int | None = None
    """The number of classes, where one-hot rows state it."""


def as_array(values: Any) -> NDArray[Any]:
    """Any tensor, series or list as an array: numeric where it can be, else of plain Python objects."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    if isinstance(values, pd.DataFrame):
        values = values.to_numpy()
    if isinstance(values, np.ndarray) and (values.dtype.kind in "biuf" or values.ndim == 0):
        return values
    plain = [_plain(value) for value in values]
    if all(isinstance(value, int | float) for value in plain):
        return np.array(plain)
    if all(isinstance(value, list) for value in plain) and len({len(value) for value in plain}) == 1:
        return np.array(plain, dtype=None if np.array(plain).dtype.kind in "biuf" else object)
    return np.fromiter(plain, dtype=object, count=len(plain))


def join_labels(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The labels of all batches as one array."""
    if len({part.shape[1:] for part in parts}) == 1 and not any(part.dtype == object for part in parts):
        return np.concatenate(parts)
    return as_array([value for part in parts for value in part.tolist()])


def read_labels(raw: NDArray[Any], task: str | None, outputs: int | None) -> Labels | None:
    """Tell what the labels are. `task`, and the number of `outputs` that the model has, settle the close cases."""
    if raw.ndim == 2 and raw.shape[1] == 1 and task != "multilabel":
        raw = raw[:, 0]
    if raw.dtype == object:
        values = raw.tolist()
        present = [value for value in values if value is not None and value != ""]
        if not present:
            return None
        if any(isinstance(value, list) for value in present):
            return _from_lists(values)
        if any(isinstance(value, str) for value in present):
            return _from_classes([None if value in (None, "") else str(value) for value in values])
        numbers = np.array([np.nan if value in (None, "") else value for value in values], dtype=np.float64)
        return _from_numbers(numbers, task, outputs, floats=any(isinstance(value, float) for value in present))
    if raw.ndim == 1:
        return _from_numbers(raw, task, outputs, floats=raw.dtype.kind == "f")
    return _from_rows(raw.reshape(len(raw), -1), task)


def by_label(names: ClassNames) -> dict[Any, str]:
    return dict(names) if isinstance(names, Mapping) else dict(enumerate(names))


def name_classes(classes: Sequence[Any], names: ClassNames | None) -> list[str] | None:
    """A name for each class, or None if `names` leaves one out."""
    if names is None:
        return None
    if isinstance(names, Mapping):
        by_text = {str(value): name for value, name in names.items()}
        return [str(by_text[str(c)]) for c in classes] if all(str(c) in by_text for c in classes) else None
    if all(isinstance(value, str) for value in classes):
        return list(classes) if set(classes) <= set(names) else None
    return [str(names[int(c)]) for c in classes] if all(0 <= c < len(names) for c in classes) else None


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(part) for part in (sorted(value) if isinstance(value, set | frozenset) else value)]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if pd.isna(value):
        return None
    return value if isinstance(value, int | float | str) else str(value)


def _from_classes(values: Sequence[Any]) -> Labels:
    codes, classes = pd.factorize(np.array(values, dtype=object), sort=True)
    return Labels("multiclass", codes.astype(np.int32), classes.tolist())


def _from_numbers(numbers: NDArray[Any], task: str | None, outputs: int | None, *, floats: bool) -> Labels | None:
    known = np.isfinite(numbers)
    seen = np.unique(numbers[known])
    if not len(seen):
        return None
    whole = numbers.dtype == bool or bool((seen == np.round(seen)).all())
    if task == "multiclass" and not whole:
        raise DataError('task="multiclass" needs classes, but the labels hold fractions. Pass task="regression".')
    signs = seen.tolist() == [-1, 1]
    binary = signs or set(seen.tolist()) <= {-100, -1, 0, 1}
    many = len(seen) > 100 and len(seen) > len(numbers) / 2 and outputs is None
    measured = (
        floats and not binary and (outputs == 1 or many or bool(np.isin(seen[seen < 0], (-1, -100), invert=True).any()))
    )
    if task == "regression" or not whole or (measured and task != "multiclass"):
        return Labels("regression", numbers.astype(np.float64)[:, None])
    if not signs and set(seen[seen < 0].tolist()) <= {-1, -100}:  # PyTorch's two ways to say "no label".
        known &= numbers >= 0
    if not known.any():
        return None
    classes, inverse = np.unique(numbers[known].astype(np.int64), return_inverse=True)
    codes = np.full(len(numbers), -1, np.int32)
    codes[known] = inverse
    return Labels("multiclass", codes, classes.tolist())


def _from_rows(rows: NDArray[Any], task: str | None) -> Labels:
    width = rows.shape[1]
    if task == "regression":
        return Labels("regression", rows.astype(np.float64))
    unknown = np.isnan(rows) | (rows == -1) | (rows == -100)
    known = np.where(unknown, 0, rows)
    sums = known.sum(1)
    binary = bool(((known == 0) | (known == 1)).all())
    empty = (sums == 0) & ~unknown.any(1)
    # Soft labels sum to one as well. Rows of zeros are unlabelled, unless there are so many that "none" is an answer.
    one_each = bool((known >= 0).all() and (np.isclose(sums, 1, atol=1e-2) | (sums == 0)).all()) and empty.mean() < 0.5
    if task == "multiclass" or (one_each and task != "multilabel"):
        if binary and (sums > 1).any():
            raise DataError('task="multiclass" needs one class a row, but some have several. Pass task="multilabel".')
        return Labels("multiclass", np.where(sums > 0, known.argmax(1), -1).astype(np.int32), list(range(width)), width)
    if binary or task == "multilabel":
        return Labels("multilabel", np.where(unknown, np.nan, rows).astype(np.float32), list(range(width)), width)
    return Labels("regression", rows.astype(np.float64))


def _from_lists(values: Sequence[Any]) -> Labels:
    """Rows that list their classes, such as [0, 3] or ["cat", "indoor"]."""
    sets = [value if value is None or isinstance(value, list) else [value] for value in values]
    members = [member for row in sets for member in row or ()]
    if not all(isinstance(member, int | str) for member in members):
        raise DataError("the labels are lists of several lengths that are not classes. Pass labels= one value an item.")
    classes = sorted(set(members), key=lambda member: (isinstance(member, str), member))
    position = {member: at for at, member in enumerate(classes)}
    hot = np.zeros((len(sets), len(classes)), np.float32)
    for at, row in enumerate(sets):
        hot[at, slice(None) if row is None else [position[member] for member in row]] = np.nan if row is None else 1
    return Labels("multilabel", hot, classes)
