"""A table's column of vectors, as lists or as their text, as one array."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError

_WRAPPING = re.compile(r"\b(dtype|device|grad_fn|requires_grad|shape)=(\([^)]*\)|[^,)]*)|\b(np\.\w+|array|tensor)\(")
_BRACKETS = str.maketrans("[](){}", "      ")


def column_of_vectors(name: str, values: Any) -> NDArray[np.float32] | None:
    """None if `values` is no column of separate vectors, but an array that NumPy can take as it is."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    numeric = getattr(getattr(values, "dtype", None), "kind", "O") in "biuf" or hasattr(values, "detach")
    if numeric or isinstance(values, str | dict) or getattr(values, "ndim", 1) != 1 or not hasattr(values, "__len__"):
        return None
    vectors = [_vector(name, row, value) for row, value in enumerate(values)]
    for row, vector in enumerate(vectors):
        if vector.shape != vectors[0].shape:
            raise DataError(
                f"row {row} of {name!r} has {_length(vector)}, but row 0 has {_length(vectors[0])}. "
                "Give every row a vector of one length, or drop the rows that have none."
            )
    return np.array(vectors, np.float32)


def _length(vector: NDArray[np.float32]) -> str:
    return f"a vector of {' × '.join(map(str, vector.shape))}" if vector.ndim else "no vector"


def _vector(name: str, row: int, value: Any) -> NDArray[np.float32]:
    if isinstance(value, str) and ("..." in value or "…" in value):
        raise DataError(
            f"row {row} of {name!r} was abbreviated with '...' when it was written, so most of its numbers are lost. "
            "Save the vectors again as Parquet or .npy, or as lists with vector.tolist()."
        )
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu().float()
        with np.errstate(over="ignore"):
            return np.asarray(
                _numbers(value) if isinstance(value, str) else np.nan if value is pd.NA else value, np.float32
            )
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name!r} is not an array of numbers (row {row}: {error}). Give it a row of numbers for each item."
        ) from None


def _numbers(text: str) -> list[float]:
    """From JSON, or from what Python, NumPy or torch prints. The text is never evaluated."""
    if sum(map(text.count, "[({")) != sum(map(text.count, "])}")):
        raise ValueError("its text is cut off before the closing bracket")
    text = (_WRAPPING.sub("", text) if "(" in text else text).translate(_BRACKETS).replace("null", "nan")
    return list(map(float, text.strip(", \n").split(",") if "," in text else text.split()))
