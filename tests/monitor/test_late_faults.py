"""The guard names the right layer late in a run, between recorded steps, when it has the fewest hooks."""

from contextlib import ExitStack

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from explorer import Monitor
from tests.monitor.loops import Apply, assert_table_describes, batches, hook_count, mlp, mlp_tensors, train

SETTLED = 53


class Net(nn.Module):
    def __init__(self, stack, run=lambda stack, x: stack(x)):
        super().__init__()
        self.stack, self.head, self.run = stack, nn.Linear(3, 2), run

    def forward(self, x):
        return self.head(self.run(self.stack, x))


def checkpointed(stack, x):
    return checkpoint(stack, x, use_reentrant=False)


def nan(x):
    return x * torch.nan


# How to spoil the stack or the batch, and what the error must say.
FAULTS = {
    "batch": (lambda stack, x: x[0].fill_(torch.nan), "fc1", "look at the batch"),
    "weight": (lambda stack, x: stack.fc2.weight.data[0].fill_(torch.nan), "fc2", "Its weight is not finite"),
    "last bias": (lambda stack, x: stack.fc3.bias.data.fill_(torch.inf), "fc3", "Its bias is not finite"),
    "overflow": (
        lambda stack, x: (stack.fc1.bias.data.fill_(1e30), stack.fc2.weight.data.fill_(1e30)),
        "fc2",
        "for an overflow",
    ),
    "hook": (lambda stack, x: stack.relu2.register_forward_hook(lambda _, args, y: nan(y)), "relu2", "it computes"),
    "pre-hook": (lambda stack, x: stack.fc2.register_forward_pre_hook(lambda _, args: nan(*args)), "fc2", "already"),
    "global hook": (
        lambda stack, x: nn.modules.module.register_module_forward_hook(
            lambda module, args, y: nan(y) if module is stack.fc2 else y
        ),
        "fc2",
        "it computes",
    ),
    "new forward": (lambda stack, x: setattr(stack.fc2, "forward", lambda x: nan(x[:, :7])), "fc2", "it computes"),
    "new layer": (lambda stack, x: setattr(stack, "relu2", Apply(nan)), "fc3", "fc2' returned"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "build", [mlp, lambda: Net(mlp(inplace=True)), lambda: Net(mlp(), checkpointed)], ids=["all", "part", "checkpoint"]
)
def test_the_layer_is_named(build, fault):
    spoil, layer, cause = FAULTS[fault]
    model, (*data, last) = build(), batches(SETTLED + 1)
    stack, prefix = (model.stack, "stack.") if isinstance(model, Net) else (model, "")
    with Monitor(model) as monitor, ExitStack() as cleanup:
        train(model, monitor, data)
        if hasattr(handle := spoil(stack, last), "remove"):
            cleanup.callback(handle.remove)
        with pytest.raises(FloatingPointError, match=f"iteration {SETTLED}. .* went bad is '{prefix}{layer}'.*{cause}"):
            train(model, monitor, [last])
    assert hook_count(model) == 0


def test_the_weights_that_count_are_those_of_the_pass():
    model, (*data, last) = mlp(), batches(SETTLED + 1)
    with Monitor(model) as monitor:
        train(model, monitor, data)
        model.fc3.bias.data[0] = torch.nan
        loss = model(last).sum()
        model.fc1.weight.data.fill_(torch.nan)
        with pytest.raises(FloatingPointError, match="went bad is 'fc3'"):
            monitor.step(loss)


def test_a_second_call_has_its_number():
    model, data = Net(mlp(), lambda stack, x: stack(x[:4]) + stack(x[4:])), batches(SETTLED + 1)
    data[-1][-1] = torch.nan
    with pytest.raises(FloatingPointError, match=r"'stack\.fc1#2'"), Monitor(model) as monitor:
        train(model, monitor, data)


def test_a_bad_gradient_is_traced():
    model, data = mlp(), batches(SETTLED + 2)
    with Monitor(model) as monitor:
        train(model, monitor, data[:SETTLED])
        with pytest.raises(FloatingPointError, match=f"gradient went bad is 'fc3' .* iteration {SETTLED},"):
            train(model, monitor, data[SETTLED:], loss=lambda output: (output * 0).sqrt().sum())


@pytest.mark.parametrize(
    "alone", [set(), {7}, {50}, set(range(100))], ids=["only late", "once early", "when recorded", "always"]
)
def test_layers_that_are_called_by_themselves_are_guarded(alone):
    steps = iter(range(100))
    model = Net(mlp(), lambda stack, x: stack[2:](stack[:2](x)) if next(steps) in alone | {SETTLED} else stack(x))
    with Monitor(model) as monitor:
        train(model, monitor, batches(SETTLED))
        model.stack.fc2.bias.data[0] = torch.nan
        with pytest.raises(FloatingPointError, match=r"went bad is 'stack\.fc2'"):
            train(model, monitor, batches(1))


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(9), Apply(torch.sin)], ids=type)
def test_layers_with_state_chance_or_the_user_s_code_keep_their_hooks(layer):
    model = mlp(extra=layer)
    with Monitor(model) as monitor:
        train(model, monitor, batches(SETTLED))
        assert hook_count(model.fc2) == 1


@pytest.mark.parametrize("autocast", [False, True])
def test_the_run_and_its_later_statistics_are_unchanged(autocast):
    plain, model, data = mlp(inplace=True), mlp(inplace=True), batches(100)
    with Monitor(model) as monitor:
        with torch.autocast("cpu", enabled=autocast, cache_enabled=False):
            train(plain, None, data)
            train(model, monitor, data)
        torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
        train(model, monitor, data[:1])
    assert_table_describes(monitor.table(), mlp_tensors(plain, data[0]), step=100)


def test_gradients_for_each_item_still_work():
    model, data = mlp(), batches(SETTLED)
    gradients = torch.func.vmap(torch.func.grad(lambda x: model(x).sum()))
    with Monitor(model) as monitor:
        train(model, monitor, data)
        found = gradients(data[0])
    assert torch.equal(found, gradients(data[0]))


def test_a_class_that_is_always_masked_takes_no_blame():
    model, data = mlp(), batches(SETTLED)
    model.fc3.bias.data[0] = -torch.inf
    with Monitor(model) as monitor:
        train(model, monitor, data, loss=lambda output: output.softmax(1).square().mean())
        with pytest.raises(FloatingPointError, match="No layer's output went bad"):
            train(model, monitor, data, loss=lambda output: nan(output.softmax(1)).mean())
