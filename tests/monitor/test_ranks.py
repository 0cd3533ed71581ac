"""The monitor on two real ranks, against one process that sees the whole batch."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

from explorer import ExplorerError, Monitor
from tests.monitor.loops import Apply, assert_table_describes, batches, hook_count, mlp, mlp_tensors, row, train
from tests.ranks import run_ranks

KINDS = ["ddp", "fsdp1", "fsdp1 orig", "fsdp1 one unit", "fsdp1 no shard", "fsdp1 checkpointed", "fsdp2", "hsdp2"]
FLAT = ["fsdp1", "fsdp1 one unit", "fsdp1 no shard", "fsdp1 checkpointed"]


def wrap(kind, model):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    if kind == "ddp":
        return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if kind.endswith("2"):
        shape, names = ((2,), ("shard",)) if kind == "fsdp2" else ((2, 1), ("replicate", "shard"))
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        fully_shard(model.fc2, mesh=mesh)
        return fully_shard(model, mesh=mesh)
    if "checkpointed" in kind:
        model.fc2 = checkpoint_wrapper(model.fc2)
    return FullyShardedDataParallel(
        model,
        device_id=torch.device("cpu"),
        use_orig_params="orig" in kind,
        auto_wrap_policy=ModuleWrapPolicy([nn.Linear]) if kind in ("fsdp1", "fsdp1 checkpointed") else None,
        sharding_strategy=ShardingStrategy.NO_SHARD if "no shard" in kind else None,
    )


def mine(data):
    """Five rows for rank 0 and three for rank 1."""
    return [batch[5:] if dist.get_rank() else batch[:5] for batch in data]


def total(output):
    return output.square().sum() / 8


def shards(model):
    return [getattr(parameter.data, "_local_tensor", parameter.data).clone() for parameter in model.parameters()]


def scenarios(kind, folder):
    found = {}
    plain, model = wrap(kind, mlp()), wrap(kind, mlp())
    train(plain, None, mine(batches(3)), loss=total)
    before = hook_count(model)
    with Monitor(model, every=2, metrics={"norm": torch.norm}, log=folder / kind) as monitor:
        train(model, monitor, mine(batches(3)), loss=total)
    found["table"], found["summary"] = monitor.table(), monitor.summary()
    found["same"] = all(map(torch.equal, shards(plain), shards(model)))

    data = mine(batches(4))
    if dist.get_rank():
        data[2][0, 0] = torch.nan
    with pytest.raises(FloatingPointError) as caught:
        train(model, Monitor(model).register(), data)
    found["error"], found["hooks left"] = str(caught.value), hook_count(model) - before

    late = mine(batches(35))
    if dist.get_rank():
        late[34][0, 0] = torch.nan
    model = wrap(kind, mlp())
    with pytest.raises(FloatingPointError) as caught, Monitor(model, every=32) as monitor:
        train(model, monitor, late)
    found["late error"] = str(caught.value)

    spoiled = mlp()
    spoiled.fc2.weight.data[-1, -1] = torch.nan
    model = wrap(kind, spoiled)
    with pytest.raises(FloatingPointError) as caught, Monitor(model) as monitor:
        train(model, monitor, data)
    found["weight error"] = str(caught.value)

    spoiled, calls = mlp(), iter(range(9))
    spoiled.relu2 = Apply(lambda x: x + (x * 0).sqrt() if (next(calls), dist.get_rank()) == (1, 1) else x)
    model = wrap(kind, spoiled)
    with pytest.raises(FloatingPointError) as caught, Monitor(model) as monitor:
        train(model, monitor, mine(batches(4)))
    found["gradient error"] = str(caught.value)

    for name, freeze in [("frozen", {"fc2.weight": 2}), ("frozen unit", {"fc2.weight": 2, "fc2.bias": 2})]:
        model = wrap(kind, mlp())
        try:
            with Monitor(model, every=1, freeze=freeze) as monitor:
                train(model, monitor, mine(batches(4)), torch.optim.AdamW(model.parameters()))
            found[name] = monitor.table().query("tensor == 'weight'").groupby("layer")["std"].agg(list).to_dict()
        except ExplorerError as error:
            found[name] = str(error)
    return found


def everything(folder):
    found = {kind: scenarios(kind, folder) for kind in KINDS}
    with pytest.raises(ExplorerError) as caught:
        Monitor(wrap("fsdp1 orig", mlp()).module)
    found["inner"] = str(caught.value)
    model = wrap("ddp", mlp())
    monitor = Monitor(model, group="local").register() if dist.get_rank() else None
    train(model, monitor, mine(batches(2)))
    found["local"] = monitor and monitor.table()
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def ranks(folder):
    return run_ranks(everything, folder)


@pytest.mark.parametrize("kind", KINDS)
def test_every_rank_and_the_log_describe_the_whole_tensors(ranks, folder, kind):
    expected = mlp_tensors(mlp(), batches(1)[0], total)
    # Ranks average their weight gradients.
    expected = {key: tensor / 2 if key[1] == "weight_grad" else tensor for key, tensor in expected.items()}
    table = ranks[0][kind]["table"]
    assert_table_describes(table, expected)
    assert table.equals(ranks[1][kind]["table"])
    assert table.equals(Monitor.open(folder / kind).table())
    weight = row(table, "fc1", "weight")
    assert (weight["norm"], weight["estimated"]) == (pytest.approx(expected["fc1", "weight"].norm().item()), "")
    assert row(table, "fc1", "output")["estimated"] == "norm"
    assert ranks[0][kind]["summary"].loc["fc2", ["type", "params", "flops"]].tolist() == ["Linear", 70, 126]


@pytest.mark.parametrize("kind", KINDS)
def test_weights_are_bit_for_bit(ranks, kind):
    assert [rank[kind]["same"] for rank in ranks] == [True, True]


@pytest.mark.parametrize("kind", KINDS)
def test_one_rank_s_nan_stops_all_with_one_message(ranks, kind):
    first, second = (rank[kind] for rank in ranks)
    assert (first["error"], first["weight error"]) == (second["error"], second["weight error"])
    assert "nan on rank 1 at iteration 2. The first layer whose output went bad is 'fc1'" in first["error"]
    assert first["late error"] == second["late error"] == first["error"].replace("iteration 2", "iteration 34")
    assert "on ranks 0, 1 at iteration 0" in first["weight error"]
    assert "'fc2' (Linear). Its weight is not finite" in first["weight error"]
    assert first["gradient error"] == second["gradient error"]
    assert "gradient went bad is 'fc2' (Linear), at iteration 1" in first["gradient error"]
    assert first["hooks left"] == second["hooks left"] == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", ["frozen", "frozen unit"])
def test_freezing_works_or_says_that_the_flat_parameter_forbids_it(ranks, kind, case):
    found = ranks[1][kind][case]
    if kind in FLAT and (case == "frozen" or kind not in ("fsdp1", "fsdp1 checkpointed")):
        assert "'fc2.weight' cannot be frozen alone" in found
    else:
        assert found["fc2"][0] == found["fc2"][1] == found["fc2"][2] != found["fc2"][3]
        assert len(set(found["fc1"])) == 4


def test_the_inside_of_an_fsdp_wrapper_is_refused(ranks):
    assert "inside an FSDP wrapper" in ranks[0]["inner"]


def test_one_rank_may_watch_alone(ranks):
    assert row(ranks[1]["local"], "fc1", "input")["count"] == 3 * 6
