import pytest
import torch
from torch import nn

from explorer import Monitor
from tests.monitor.loops import batches, mlp, train


def flagged(model, steps=1, optimizer=None, **options):
    with Monitor(model, every=1, layers=options.pop("layers", None)) as monitor:
        train(model, monitor, batches(steps), optimizer, **options)
    return monitor.flags()


@pytest.mark.parametrize(("layers", "dead"), [(None, "fc2"), (nn.ReLU, "relu2")])
def test_a_dead_layer_is_flagged_and_warned_of_once(layers, dead):
    model = mlp()
    model.fc2.bias.data.fill_(-100)
    with pytest.warns(UserWarning, match="Flagged") as caught:
        flags = flagged(model, steps=3, layers=layers).query("flag == 'dead'")
    assert flags[["layer", "first_step", "last_step", "times"]].to_numpy().tolist() == [[dead, 0, 2, 3]]
    assert sum(f"dead at iteration 0: {dead!r}" in str(warning.message) for warning in caught) == 1


def test_gradients_vanish_at_the_start_of_a_deep_sigmoid_stack():
    torch.manual_seed(0)
    model = nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(6, 6), nn.Sigmoid())))
    with pytest.warns(UserWarning, match="vanishing"):
        flags = flagged(model)
    assert set(flags.flag) == {"vanishing"}
    assert "0" in set(flags.layer)
    assert "22" not in set(flags.layer)


def test_exploding_gradients_are_flagged():
    with pytest.warns(UserWarning, match="exploding"):
        flags = flagged(mlp(), loss=lambda output: output.square().mean() * 1e8)
    assert flags[["layer", "flag"]].to_numpy().tolist() == [[name, "exploding"] for name in ("fc1", "fc2", "fc3")]


def test_a_non_finite_gradient_under_a_finite_loss_is_flagged():
    with pytest.warns(UserWarning, match="non-finite"):
        flags = flagged(mlp(), loss=lambda output: (output * 0).sqrt().sum())
    assert set(flags.flag) == {"non-finite"}


def test_a_layer_that_starts_at_zero_is_healthy():
    model = mlp()
    nn.init.zeros_(model.fc3.weight)
    nn.init.zeros_(model.fc3.bias)
    assert flagged(model, steps=4, loss=lambda output: (output - 1).square().mean()).empty
