import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from explorer.monitor.measuring.tensor_summary import median

SHAPES = {
    "centered": lambda values: values,
    "shifted": lambda values: values + 0.02,
    "far off": lambda values: values + 1000,
    "rectified": lambda values: values.clip(0),
    "zeros up to the middle": lambda values: (values - np.sort(values)[len(values) // 2 - 1]).clip(0),
    "masked": lambda values: values * (np.arange(len(values)) % 3 > 0),
    "few levels": np.round,
    "two levels": np.sign,
    "constant": np.ones_like,
    "sorted": np.sort,
}


def lower_middle(values):
    return np.sort(values)[(len(values) - 1) // 2]


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.integers(1, 40_000) | st.integers(8000, 40_000), st.integers(0, 2**32), st.sampled_from(["f4", "f8"]))
def test_the_median_is_the_sorted_values_middle(size, seed, dtype):
    normal = np.random.default_rng(seed).standard_normal(size).astype(dtype)
    for name, shape in SHAPES.items():
        for values in (shape(normal), -shape(normal)):
            before = values.copy()
            assert median(values) == lower_middle(values), name
            assert np.array_equal(values, before)
