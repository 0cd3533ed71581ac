from functools import reduce

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from explorer.monitor.measuring.tensor_summary import SAMPLE_SIZE, STATISTICS, merge, summarize
from tests.monitor.loops import assert_describes

VALUES = st.one_of(st.floats(-1e3, 1e3, width=32, allow_subnormal=False), st.sampled_from([0.0, np.nan, np.inf]))


def figures(summary):
    return dict(zip(STATISTICS, summary.values(), strict=True))


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(st.lists(st.lists(VALUES, min_size=1, max_size=20), min_size=1, max_size=4))
def test_parts_add_up_to_the_whole(parts):
    tensors = [torch.tensor(part) for part in [*parts, [1.0, -2.0]]]
    merged = reduce(merge, [summarize(tensor, {}) for tensor in tensors])
    assert_describes(figures(merged), torch.cat(tensors))
    assert not merged.estimated


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_tiny_and_huge_values_keep_their_spread(scale, dtype):
    tensor = (torch.randn(50, 7, generator=torch.Generator().manual_seed(0)) * scale).to(dtype).T
    assert_describes(figures(summarize(tensor, {})), tensor)


@pytest.mark.parametrize("shift", [-1.0, 0.0, 1.0])
def test_the_median_is_exact_among_many_zeros(shift):
    tensor = torch.randn(400_000, generator=torch.Generator().manual_seed(0)) + shift
    tensor[::4] = 0
    summary = summarize(tensor, {})
    assert summary.median == tensor.median().item()
    assert not summary.estimated


def test_the_median_is_exact_when_a_sample_misleads():
    for period in range(16, 24):
        tensor = torch.rand(100_003, generator=torch.Generator().manual_seed(0))
        tensor[::period] += 10
        assert summarize(tensor, {}).median == tensor.median().item()


@pytest.mark.parametrize("size", [1_000_000, 3_000_000])
@pytest.mark.parametrize("mean", [0, 1.9, 1000])
def test_long_tensors_keep_their_digits(size, mean):
    tensor = torch.randn(size, generator=torch.Generator().manual_seed(0)) + mean
    assert figures(summarize(tensor, {}))["std"] == pytest.approx(tensor.double().std().item(), rel=2e-5)


def test_a_sampled_median_says_so_and_meets_every_column():
    # Any stride that shares a factor with 64 would miss some columns.
    tensor = torch.arange(64.0).square().repeat(32 * 1024, 1)
    summary = summarize(tensor, {})
    assert summary.estimated == {"median"}
    assert summary.median in (31**2, 32**2)


def test_unequal_parts_weigh_in_the_median_by_their_size():
    large, small = torch.linspace(0, 1, 8 * SAMPLE_SIZE), torch.linspace(5, 6, 2 * SAMPLE_SIZE)
    merged = merge(summarize(large, {}), summarize(small, {}))
    assert merged.median == pytest.approx(torch.cat([large, small]).median().item(), abs=1e-3)
    assert merged.estimated == {"median"}


def test_a_tensor_with_nothing_finite_has_only_counts():
    found = figures(summarize(torch.full((4,), torch.nan), {}))
    assert (found["nonfinite"], found["count"], found["zeros"]) == (4, 4, 0)
    assert np.isnan([found[name] for name in ("median", "mean", "std", "min", "max")]).all()
