"""The monitor leaves the run as it would have been, except where it is asked to freeze."""

import gc
import weakref
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import explorer
from explorer import ExplorerError, Monitor
from tests.monitor.loops import Apply, batches, hook_count, mlp, train


def convnet():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.Dropout(0.3),
        nn.Flatten(2),
        nn.utils.parametrizations.spectral_norm(nn.Linear(16, 8)),
        nn.ReLU(inplace=True),
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        nn.LazyLinear(3),
    )


def run(model, monitored, **options):
    torch.manual_seed(1)
    monitor = Monitor(model, every=2, check_inputs=True, **options) if monitored else None
    data = batches(5, (4, 2, 6, 6))
    if monitor:
        data = monitor.register().phase("train", data)
    train(model, monitor, data, torch.optim.Adam(model.parameters()), loss=lambda y: y.float().square().mean())
    return {**model.state_dict(), "random": torch.get_rng_state()}


@pytest.mark.parametrize("autocast", [False, True])
def test_weights_buffers_and_random_state_are_bit_for_bit(autocast, tmp_path):
    states = []
    for monitored in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", enabled=autocast, cache_enabled=False):
            states.append(run(convnet(), monitored, log=tmp_path / "log.jsonl"))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_frozen_transformer_keeps_its_fused_path():
    class Probe(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(36, 2, 64, batch_first=True)
            self.backbone, self.head = nn.TransformerEncoder(layer, 2).eval(), nn.Linear(36, 3)

        def forward(self, x):
            with torch.no_grad():
                features = self.backbone(x.flatten(2))
            return self.head(features)

    states = []
    for monitored in (False, True):
        torch.manual_seed(0)
        model = Probe()
        states.append(run(model, monitored))
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert hook_count(model) == 2 * len(list(model.modules()))


def test_selective_checkpointing_does_not_count_the_monitor_s_operations():
    class Selective(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = nn.Sequential(nn.Linear(6, 6), Apply(lambda x: (x * x.sum()).sin()), nn.Linear(6, 6))

        def forward(self, x):
            contexts = partial(create_selective_checkpoint_contexts, [torch.ops.aten.sum.default])
            return checkpoint(self.block, x, use_reentrant=False, context_fn=contexts)

    states = []
    for monitored in (False, True):
        torch.manual_seed(0)
        states.append(run(Selective(), monitored))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_compiled_model_keeps_one_graph_and_shows_its_weights():
    graphs = []
    model = torch.compile(mlp(), backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)
    with Monitor(model, every=2, freeze={"fc1.bias": 1}) as monitor:
        with pytest.warns(UserWarning, match="only their weights"):
            train(model, monitor, batches(4))
        with torch.compiler.set_stance("force_eager"):
            train(model, monitor, batches(1))
    assert len(graphs) == 1
    assert monitor.table().groupby("step").size().tolist() == [6, 6, 15]
    assert set(monitor.table().layer) == {"fc1", "fc2", "fc3"}


def test_registering_twice_does_not_double_the_hooks():
    model = mlp()
    monitor = Monitor(model).register()
    once = hook_count(model)
    with monitor.register():
        assert hook_count(model) == once
        train(model, monitor, batches(1))
    monitor.unregister()
    assert hook_count(model) == 0
    assert monitor.table()["count"].iloc[0] == 48
    with pytest.raises(ExplorerError, match="hooks are off"):
        monitor.step(0.0)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_in_the_first_pass_leaves_nothing_behind(error):
    def fail(x):
        raise error

    model = mlp(fault=Apply(fail))
    with pytest.raises(error), Monitor(model) as monitor:
        train(model, monitor, batches(1))
    assert hook_count(model) == 0
    assert torch._C._len_torch_function_stack() == 0


def test_no_activation_outlives_its_step():
    seen = []
    model = mlp(spy=Apply(lambda x: seen.append(weakref.ref(x)) or x))
    gc.disable()
    try:
        with Monitor(model, every=2) as monitor:
            train(model, monitor, batches(3))
            assert [reference() for reference in seen] == [None] * 3
    finally:
        gc.enable()


def test_freezing_holds_against_momentum_and_decay_and_then_lets_go():
    model = mlp()
    start = {name: parameter.clone() for name, parameter in model.named_parameters()}
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.5)

    def still():
        return [name for name, parameter in model.named_parameters() if parameter.equal(start[name])]

    with Monitor(model, freeze={"fc3.weight": 3, "fc1.bias": 0}) as monitor:
        train(model, monitor, batches(2), optimizer)
        with monitor.phase("test"):
            monitor.step(0.0)
        train(model, monitor, batches(1), optimizer)
        assert still() == ["fc3.weight"]
        train(model, monitor, batches(1), optimizer)
    assert still() == []


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    every=st.integers(1, 7),
    start=st.integers(0, 9),
    frozen=st.integers(0, 15),
    guard=st.booleans(),
    rounds=st.lists(st.integers(1, 9), min_size=1, max_size=3),
)
def test_each_iteration_is_counted_frozen_and_recorded_in_its_turn(every, start, frozen, guard, rounds):
    model, dropped = mlp(), []
    with Monitor(model, every=every, start=start, freeze={"fc3.bias": frozen}, guard=guard) as monitor:
        for length in rounds:
            for batch in monitor.phase("train", batches(length)):
                train(model, monitor, [batch])
                dropped.append(model.fc3.bias.grad is None)
            for batch in monitor.phase("test", batches(2)):
                monitor.step(model(batch).sum())
    iterations = range(start, start + sum(rounds))
    recorded = [iteration for iteration in iterations if iteration == start or iteration % every == 0]
    assert dropped == [iteration < frozen for iteration in iterations]
    assert monitor.table().groupby("step").size().to_dict() == dict.fromkeys(recorded, 15)
    assert monitor.iterations == iterations.stop
    assert monitor.phases().batches.to_dict() == {"train": sum(rounds), "test": 2 * len(rounds)}


def test_a_resumed_run_does_not_freeze_again():
    model = mlp()
    with Monitor(model, freeze={"fc3.weight": 3}, start=3) as monitor:
        train(model, monitor, batches(1))
    assert model.fc3.weight.grad is not None
    assert (monitor.iterations, set(monitor.table().step)) == (4, {3})


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"freeze": {"fc3.wieght": 1}}, "Did you mean 'fc3.weight'"),
        ({"freeze": {"module.fc3.weight": 1}}, "Did you mean 'fc3.weight'.*unwrapped"),
        ({"freeze": {"fc3": 1}}, "is a layer.*'fc3.weight', 'fc3.bias'"),
        ({"freeze": {"fc3.weight": -1}}, "0 or more"),
        ({"freeze": ["fc3.weight"]}, "takes a dict"),
        ({"layers": "fc4"}, "No layer matches 'fc4'. Did you mean"),
        ({"layers": nn.Conv2d}, "No layer is a Conv2d"),
        ({"layers": [3]}, "not a int"),
        ({"layers": []}, "layers is empty"),
        ({"every": 0}, "every is 0"),
        ({"every": 2.5}, "whole number"),
        ({"metrics": {"mean": abs}}, "already has a column 'mean'"),
        ({"metrics": {"a": 1}}, "functions of one tensor"),
        ({"gradient_limits": (1, 0)}, "gradient_limits"),
        ({"scaler": 1024}, "GradScaler"),
        ({"group": "all"}, "'local'"),
        ({"log": 3}, "file name"),
    ],
)
def test_bad_options_are_explained(options, complaint):
    with pytest.raises(ExplorerError, match=complaint):
        Monitor(mlp(), **options)


def test_the_summary_is_the_session_s():
    torch.manual_seed(0)
    model, (batch,) = convnet(), batches(1, (5, 2, 6, 6))
    model[5] = nn.Linear(16, 8)
    with Monitor(model) as monitor:
        with pytest.raises(ExplorerError, match="after the first step"):
            monitor.summary()
        for _ in range(2):
            model(batch).sum().backward()
        monitor.step(0.0)
    summary = monitor.summary()
    # A product and a sum for each of 2 x 3 x 3 weights, at each of 4 x 4 x 4 outputs.
    assert summary.loc["0"].tolist() == ["Conv2d", (4, 4, 4), 76, 2 * 18 * 64, 64]
    assert summary.equals(explorer.Session(model, batch).summary())


@pytest.mark.parametrize("packed", [False, True])
def test_the_summary_of_an_lstm_whose_batch_comes_second(packed):
    model, (x,) = nn.ModuleDict({"rnn": nn.LSTM(6, 4)}), batches(1, (5, 3, 6))
    with Monitor(model) as monitor:
        model.rnn(nn.utils.rnn.pack_padded_sequence(x, [5, 5, 5]) if packed else x)[0][0].sum().backward()
        monitor.step(0.0)
    assert monitor.summary().loc["rnn", ["shape", "flops"]].tolist() == [(5, 4), 5 * 2 * 16 * (6 + 4)]
