import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType
from torch.testing import assert_close

from explorer import ExplorerError, gather_state_dict
from tests.ranks import run_ranks
from tests.recording.distributed.models import EVERY_WRAP, FSDP1, WRAPS, fresh_net, fsdp1, ranks_for, train


def net_with_statistics(rank):
    net = fresh_net()
    net.stem.norm.running_mean += 1 + rank
    return net


def gather(wrap):
    return gather_state_dict(WRAPS[wrap](net_with_statistics(dist.get_rank())))


@pytest.mark.parametrize("wrap", EVERY_WRAP)
def test_rank_zero_gets_its_unwrapped_state_and_the_others_nothing(wrap):
    first, *others = run_ranks(gather, wrap, ranks=ranks_for(wrap))
    assert_close(first, dict(net_with_statistics(0).state_dict()), rtol=0, atol=0)
    assert {type(tensor) for tensor in first.values()} == {torch.Tensor}
    assert others == [{}] * len(others)


def gather_while_training():
    states = {}
    for wrap in ("ddp", "fsdp1"):
        model = train(WRAPS[wrap](fresh_net()))
        states[wrap] = gather_state_dict(model)
        train(model)
    return states


def test_trained_shards_gather_to_what_ddp_learns_and_later_steps_do_not_reach_the_copy():
    states = run_ranks(gather_while_training)[0]
    assert not torch.equal(states["ddp"]["scale"], fresh_net().scale)
    assert states["ddp"]["stem.norm.num_batches_tracked"] == 3
    assert_close(states["fsdp1"], states["ddp"])


def gather_under_a_sharded_setting():
    model = fsdp1(fresh_net())
    FullyShardedDataParallel.set_state_dict_type(model, StateDictType.LOCAL_STATE_DICT)
    return gather_state_dict(model), FullyShardedDataParallel.get_state_dict_type(model).state_dict_type


def test_the_users_state_dict_type_is_overruled_and_put_back():
    state, setting = run_ranks(gather_under_a_sharded_setting)[0]
    assert_close(state, dict(fresh_net().state_dict()))
    assert setting == StateDictType.LOCAL_STATE_DICT


def tied():
    torch.manual_seed(0)
    model = nn.ModuleDict({"module": nn.Embedding(5, 3), "head": nn.Linear(3, 5, bias=False)})
    model.head.weight = model.module.weight
    return model


def gather_tied():
    nested = nn.ModuleDict({"student": nn.parallel.DistributedDataParallel(tied())})
    return gather_state_dict(FSDP1(tied())), gather_state_dict(nested)


def test_tied_weights_keep_both_names_and_only_ddps_module_is_dropped():
    sharded, nested = run_ranks(gather_tied)[0]
    assert_close(sharded, dict(tied().state_dict()))
    assert list(nested) == ["student.module.weight", "student.head.weight"]


def test_it_needs_no_process_group():
    assert_close(gather_state_dict(fresh_net()), dict(fresh_net().state_dict()))


def test_something_that_is_no_model_is_refused():
    with pytest.raises(ExplorerError, match="not a dict"):
        gather_state_dict({})
