"""Small models and a training loop for the monitor's tests, and statistics worked out without the monitor."""

from collections import OrderedDict

import numpy as np
import torch
from torch import nn


def mlp(inplace=False, **extra):
    """fc1, relu1, any `extra` layers, fc2, relu2 and fc3, the same each time."""
    torch.manual_seed(0)
    first = {"fc1": nn.Linear(6, 9), "relu1": nn.ReLU(inplace)}
    rest = {"fc2": nn.Linear(9, 7), "relu2": nn.ReLU(inplace), "fc3": nn.Linear(7, 3)}
    return nn.Sequential(OrderedDict(first | extra | rest))


def batches(count, shape=(8, 6)):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(shape, generator=generator) for _ in range(count)]


def train(model, monitor, data, optimizer=None, loss=lambda output: output.square().mean()):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in data:
        optimizer.zero_grad()
        value = loss(model(batch))
        value.backward()
        if monitor:
            monitor.step(value)
        optimizer.step()


def hook_count(model):
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules())


def row(table, layer, tensor, step=0):
    (found,) = table[(table.layer == layer) & (table.tensor == tensor) & (table.step == step)].to_dict("records")
    return found


def assert_describes(found, tensor, rtol=1e-4):
    values = tensor.detach().double().numpy().ravel()
    finite = np.sort(values[np.isfinite(values)])
    expected = {
        "median": finite[(len(finite) - 1) // 2],
        "zeros": np.mean(values == 0),
        "mean": finite.mean(),
        "std": finite.std(ddof=1),
        "min": finite[0],
        "max": finite[-1],
        "nonfinite": len(values) - len(finite),
        "count": len(values),
    }
    for name, value in expected.items():
        slack = rtol * 0.01 * np.abs(finite).max()
        np.testing.assert_allclose(found[name], value, rtol=rtol, atol=slack, err_msg=f"{name} of {found}")


def mlp_tensors(model, batch, loss=lambda output: output.square().mean()):
    """Every tensor of `mlp`'s linear layers, from a pass with no hooks and nothing in place."""
    found, outputs, x = {}, {}, batch
    for name in ("fc1", "fc2", "fc3"):
        layer = getattr(model, name)
        outputs[name] = nn.functional.linear(x, layer.weight, layer.bias)
        found |= {(name, "input"): x, (name, "output"): outputs[name], (name, "weight"): layer.weight.detach().clone()}
        x = outputs[name].relu()
    weights = {name: getattr(model, name).weight for name in outputs}
    gradients = torch.autograd.grad(loss(outputs["fc3"]), [*outputs.values(), *weights.values()])
    keys = [(name, tensor) for tensor in ("output_grad", "weight_grad") for name in outputs]
    return found | dict(zip(keys, gradients, strict=True))


def assert_table_describes(table, expected, step=0):
    table = table[table.step == step]
    assert set(zip(table.layer, table.tensor, strict=True)) == set(expected)
    for key, tensor in expected.items():
        assert_describes(row(table, *key, step), tensor)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)
