import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose

from explorer import ExplorerError, Session

VECTORS = np.random.default_rng(0).normal(size=(4, 30)).astype(np.float32) * [[1], [1e-6], [100], [1]]
COLUMNS = {
    "lists": pd.Series(VECTORS.tolist(), [3, 1, 2, 0]),
    "arrays": pd.DataFrame({"e": list(VECTORS)}),
    "tensors": [torch.tensor(row, requires_grad=True) for row in VECTORS],
    "Arrow": pa.chunked_array([VECTORS.tolist()]),
    "JSON": pd.Series([json.dumps(row) for row in VECTORS.tolist()]),
    "printed by NumPy": pd.Series([str(row) for row in VECTORS]),
    "NumPy's repr": [repr(row[None].astype(np.float32)) for row in VECTORS],
    "NumPy's scalars": [str(list(row)) for row in VECTORS],
    "printed by torch": [str(torch.tensor(row, requires_grad=True) * 1) for row in VECTORS],
    "bare": np.array([" ".join(map(str, row)) for row in VECTORS]),
}


@pytest.mark.parametrize("form", COLUMNS)
def test_a_column_of_vectors(form):
    assert_allclose(Session.from_arrays({"e": COLUMNS[form]}).activations("e"), VECTORS, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["[1 2]", str(np.arange(2000.0))], "row 1 of 'e' was abbreviated"),
        (["[1, 2]", "[1, 2"], "row 1: its text is cut off"),
        ([[1, 2], [1, 2, 3]], "row 1 of 'e' has a vector of 3"),
        (["[1, 2]", None], "row 1 of 'e' has no vector"),
        (["[0,5 0,25]"], "not an array of numbers"),
        (["[len('ab'), 1]"], "not an array of numbers"),
    ],
)
def test_a_column_with_a_broken_vector_is_refused(column, message):
    with pytest.raises(ExplorerError, match=message):
        Session.from_arrays({"e": pd.Series(column)})
