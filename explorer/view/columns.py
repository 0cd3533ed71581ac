"""The sample table as the two kinds of column that can be colored by, filtered on and shown on hover."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.data.column_types import Coded, Measured, typed
from explorer.data.outcomes import is_change, mistakes
from explorer.data.samples import Samples
from explorer.view import palette

PREDICTED = ("prediction", "correct", "confidence", "loss")


@dataclass(frozen=True)
class Categories:
    names: list[str]
    codes: NDArray[np.int32]
    """Each row's place in `names`, or -1 where its value is missing."""
    colors: NDArray[np.uint8]
    originals: list[str] | None = None
    """The labels that class names stand for, where they differ."""
    members: list[list[str]] | None = None
    """The classes in each set of a multi-label column."""
    background: int | None = None
    """The code of the rows that all others are drawn over."""
    kind: Literal["categories"] = "categories"


@dataclass(frozen=True)
class Numbers:
    values: NDArray[np.floating[Any]]
    """NaN where the value is missing."""
    dates: bool = False
    """Whether the values are milliseconds since 1970."""
    kind: Literal["numbers"] = "numbers"


Column = Categories | Numbers


def data_names(samples: Samples) -> list[str]:
    """The columns that come from the data, and so are the same at every checkpoint."""
    own = (
        "label",
        *(["split"] if samples.split_totals else []),
        "text",
        *(() if "path" in samples.metadata_columns else ["path"]),
    )
    merged = "original_label_name" if _original_codes(samples) is not None else None
    return [name for name in (*own, *samples.metadata_columns) if name in samples.table and name != merged]


def predicted_names(samples: Samples) -> list[str]:
    """The columns that come from the model."""
    known = set(filter(samples.has, PREDICTED))
    if samples.task in ("multiclass", "multilabel") and samples.label_kind == samples.task:
        known.add("correct")
    return [name for name in PREDICTED if name in known]


def data_column(samples: Samples, name: str) -> Column:
    if name == "label" and name not in samples.metadata_columns:
        return _class_column(samples, name, samples.label_kind, samples.label_codes)
    if name == "original_label" and (codes := _original_codes(samples)) is not None:
        return _class_column(samples, name, "multiclass", codes)
    if is_change(column := samples.table[name]):
        names, codes = list(column.cat.categories), column.cat.codes.to_numpy(np.int32)
        return Categories(names, codes, palette.CHANGES, background=names.index("same"))
    if name == "path" and name not in samples.metadata_columns:  # An exported page need not say where they are kept.
        shared = os.path.commonprefix(column.dropna().tolist())  # noqa: RUF071  Paths may have either slash.
        column = column.str[max(shared.rfind("/"), shared.rfind("\\")) + 1 :]
    return shown(typed(column))


def predicted_column(samples: Samples, name: str) -> Column:
    if name == "prediction":
        return _class_column(samples, name, samples.task, samples.prediction_codes)
    if name == "correct" and (wrong := mistakes(samples)) is not None:
        return Categories(["right", "wrong"], wrong, palette.RIGHT_AND_WRONG)
    return Numbers(samples.table[name].to_numpy(np.float32, na_value=np.nan))


def class_categories(
    names: Sequence[str], values: Sequence[Any], codes: NDArray[np.int32], labels: NDArray[np.int32] | None
) -> Categories:
    """The classes among `labels` get the most distinct colors."""
    originals, colors = [str(value) for value in values], palette.category_colors(len(names), labels)
    return Categories(list(names), codes, colors, originals=None if originals == list(names) else originals)


def _class_column(samples: Samples, name: str, kind: str | None, codes: NDArray[np.int32] | None) -> Column:
    """Labels or predictions, in which a class has one color."""
    if codes is not None:
        return class_categories(samples.class_names, samples.class_values, codes, samples.label_codes)
    if kind == "multilabel":
        both = [column for column in ("label", "prediction") if column in samples.table]
        sets = list(dict.fromkeys(value for column in both for value in samples.table[column].dropna()))
        places = {classes: place for place, classes in enumerate(sets)}
        class_names = dict(zip(samples.class_values, samples.class_names, strict=True))
        members = [[class_names[value] for value in classes] for classes in sets]
        names = [" + ".join(classes) or "(no class)" for classes in members]
        codes = np.array([places.get(classes, -1) for classes in samples.table[name]], np.int32)
        return Categories(names, codes, palette.category_colors(len(names)), members=members)
    return shown(typed(samples.table[name], continuous=True))


def _original_codes(samples: Samples) -> NDArray[np.int32] | None:
    """The classes that the rows had before some were relabelled."""
    if samples.label_codes is None or not {"original_label", "reviewed"} <= set(samples.metadata_columns):
        return None
    column = samples.table["original_label"]
    codes = pd.Index(samples.class_values).get_indexer(pd.Index(column)).astype(np.int32)
    return codes if np.array_equal(codes < 0, column.isna()) else None


def shown(column: Coded | Measured) -> Column:
    if isinstance(column, Measured):
        return Numbers(*column)
    return Categories(*column, palette.category_colors(len(column.names)))
