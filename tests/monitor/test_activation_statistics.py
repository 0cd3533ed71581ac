"""What the table says of each layer, against passes that use no hooks."""

import copy
import re
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

from explorer import ExplorerError, Monitor
from explorer.monitor.measuring import activation_statistics
from tests.monitor.loops import assert_describes, assert_table_describes, batches, mlp, mlp_tensors, row, train


@pytest.mark.parametrize("shape", [(8, 6), (4, 5, 6)], ids=["matrix", "linear returns a view"])
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("limits", [{}, {"_SMALL": 60}, {"_MOST_WAITING": 100}], ids=["small", "some large", "many"])
def test_all_five_tensors_are_described(limits, inplace, shape, monkeypatch):
    for name, limit in limits.items():
        monkeypatch.setattr(activation_statistics, name, limit)
    model, data = mlp(inplace), batches(3, shape)
    with Monitor(model, every=2) as monitor:
        first = mlp_tensors(model, data[0])
        train(model, monitor, data[:2])
        third = mlp_tensors(model, data[2])
        train(model, monitor, data[2:])
    assert set(monitor.table().step) == {0, 2}
    assert_table_describes(monitor.table(), first)
    assert_table_describes(monitor.table(), third, step=2)


def test_two_monitors_share_a_model():
    model, data = mlp(inplace=True), batches(7)
    with Monitor(model, every=2) as one, Monitor(model, every=3) as other:
        for step, batch in enumerate(data):
            expected = mlp_tensors(model, batch)
            train(model, SimpleNamespace(step=lambda loss: (one.step(loss), other.step(loss))), [batch])
            for monitor, every in ((one, 2), (other, 3)):
                if step % every == 0:
                    assert_table_describes(monitor.table(), expected, step)


def test_accumulated_passes_count_as_one_batch_and_validation_not_at_all():
    model, (a, b, other) = mlp(), batches(3)
    expected = mlp_tensors(model, torch.cat([a, b]))
    with Monitor(model.eval()) as monitor:
        model(other)
        (model.train()(a).square().mean() / 2).backward()
        with torch.no_grad():
            model(other)
        with torch.inference_mode():
            model.eval()(other)
        (model.train()(b).square().mean() / 2).backward()
        monitor.step(1.0)
    assert_table_describes(monitor.table(), expected)


class Twice(nn.Module):
    def __init__(self, run):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.block = nn.Linear(6, 6), nn.Sequential(nn.Linear(6, 6), nn.Tanh())
        self.run = run

    def forward(self, x):
        return self.run(self.block, self.run(self.block, self.stem(x)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_counts_each_call_once(reentrant):
    tables = []
    for run in (lambda block, x: block(x), lambda block, x: checkpoint(block, x, use_reentrant=reentrant)):
        model = Twice(run)
        with Monitor(model, every=1) as monitor:
            train(model, monitor, batches(2))
        tables.append(monitor.table())
    assert tables[1].equals(tables[0])
    assert row(tables[1], "block.0#2", "output_grad")["count"] == row(tables[1], "block.0", "input")["count"] == 48


def test_a_whole_model_under_reentrant_checkpointing_is_seen():
    model, (batch,) = mlp(), batches(1)
    expected = mlp_tensors(model, batch)
    with Monitor(model) as monitor:
        loss = checkpoint(model, batch.clone().requires_grad_(), use_reentrant=True).square().mean()
        loss.backward()
        monitor.step(loss)
    assert_table_describes(monitor.table(), expected)


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
@pytest.mark.parametrize("packed", [False, True])
def test_recurrent_layers_with_tuples_and_packed_sequences(kind, packed):
    model, (x,) = nn.ModuleDict({"rnn": kind(6, 4, batch_first=True)}), batches(1, (3, 5, 6))
    given = pack_padded_sequence(x, [5, 3, 1], batch_first=True) if packed else x
    with Monitor(model) as monitor:
        output = model.rnn(given)[0]
        values = output.data if packed else output
        values.square().sum().backward()
        monitor.step(1.0)
    matrices = [model.rnn.weight_ih_l0, model.rnn.weight_hh_l0]
    expected = {
        "input": given.data,
        "output": values,
        "output_grad": 2 * values,
        "weight": torch.cat([matrix.flatten() for matrix in matrices]),
        "weight_grad": torch.cat([matrix.grad.flatten() for matrix in matrices]),
    }
    assert_table_describes(monitor.table(), {("rnn", name): tensor for name, tensor in expected.items()})


def test_an_lstm_used_for_its_last_state_has_that_state_s_gradient():
    model = nn.ModuleDict({"rnn": nn.LSTM(6, 4)})
    with Monitor(model) as monitor:
        _, (state, _) = model.rnn(batches(1, (5, 3, 6))[0])
        state.square().sum().backward()
        monitor.step(1.0)
    assert_describes(row(monitor.table(), "rnn", "output_grad"), 2 * state)


def test_a_cell_in_a_long_loop_gets_few_rows():
    model = nn.ModuleDict({"cell": nn.Linear(6, 6)})
    with Monitor(model) as monitor:
        sum(model.cell(x).sum() for x in batches(30)).backward()
        monitor.step(1.0)
    outputs = monitor.table().query("tensor == 'output'")
    assert (len(outputs), outputs.layer.iloc[-1], outputs["count"].sum()) == (9, "cell#9+", 30 * 48)


def test_metrics_are_columns_and_cannot_change_the_run():
    model, (batch,) = mlp(), batches(1)
    expected = mlp_tensors(model, batch)
    state = torch.get_rng_state()
    metrics = {"l1": lambda x: x.abs_().sum(), "noise": lambda x: torch.rand(())}
    with Monitor(model, metrics=metrics) as monitor:
        train(model, monitor, [batch])
    assert_table_describes(monitor.table(), expected)
    for key, tensor in expected.items():
        assert row(monitor.table(), *key)["l1"] == pytest.approx(tensor.abs().sum().item(), rel=1e-5)
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(ExplorerError, match="'all' failed"), Monitor(model, metrics={"all": abs}) as monitor:
        train(model, monitor, [batch])


@pytest.mark.parametrize("unscale_first", [False, True])
def test_a_scaler_s_scale_is_taken_out(unscale_first):
    model, (batch,) = mlp(), batches(1)
    expected, scaler = mlp_tensors(model, batch), torch.amp.GradScaler("cpu")
    with Monitor(model, scaler=scaler) as monitor:
        loss = model(batch).square().mean()
        scaler.scale(loss).backward()
        if unscale_first:
            scaler.unscale_(torch.optim.SGD(model.parameters(), lr=0.1))
        monitor.step(loss)
    assert_table_describes(monitor.table(), expected)


def test_a_copy_of_the_model_does_not_report_as_the_model(tmp_path):
    model, (batch, other) = mlp(), batches(2)
    expected = mlp_tensors(model, batch)
    with Monitor(model) as monitor:
        torch.save(model, tmp_path / "model.pt")
        for twin in (copy.deepcopy(model), torch.load(tmp_path / "model.pt", weights_only=False)):
            twin(other).sum().backward()
        train(model, monitor, [batch])
    assert_table_describes(monitor.table(), expected)


def test_sparse_gradients_token_ids_and_normalized_weights():
    head = nn.utils.parametrizations.weight_norm(nn.Linear(4, 2))
    model, tokens = nn.Sequential(nn.Embedding(10, 4, sparse=True), head), torch.tensor([1, 1, 7])
    with Monitor(model, layers=[nn.Embedding, nn.Linear]) as monitor:
        model(tokens).sum().backward()
        monitor.step(1.0)
    assert_describes(row(monitor.table(), "0", "input"), tokens)
    assert_describes(row(monitor.table(), "0", "weight_grad"), model[0].weight.grad.to_dense())
    assert_describes(row(monitor.table(), "1", "weight_original1"), head.parametrizations.weight.original1)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (None, ["stem", "block.0"]),
        (nn.Tanh, ["block.1"]),
        ("Tanh", ["block.1"]),
        ("block.*", ["block.0", "block.1"]),
        (re.compile(r"^s|1$"), ["stem", "block.1"]),
        (["block", "0"], ["block", "block.0"]),
    ],
)
def test_layers_are_chosen_by_type_name_or_pattern(layers, expected):
    model = Twice(lambda block, x: block(x))
    with Monitor(model, layers=layers) as monitor:
        train(model, monitor, batches(1))
    assert [layer for layer in monitor.table().layer.unique() if "#" not in layer] == expected
