"""The launcher that other tests trust must report a rank that fails."""

import pytest
import torch
import torch.distributed as dist

from tests.ranks import RankFailure, run_ranks


def add_up(value, failing_rank=None):
    if dist.get_rank() == failing_rank:
        raise ValueError("no value here")
    tensor = torch.tensor(value + dist.get_rank())
    dist.all_reduce(tensor)
    return tensor.item()


def test_ranks_share_a_group():
    assert run_ranks(add_up, 10, ranks=3) == [33, 33, 33]


def test_a_failing_rank_ends_the_run_with_its_traceback():
    with pytest.raises(RankFailure, match=r"(?s)rank 1: .*ValueError: no value here"):
        run_ranks(add_up, 10, failing_rank=1)
