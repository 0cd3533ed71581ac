"""Small models and data, and the plain forward pass that captured rows are checked against."""

import torch
from torch import nn
from torch.utils.data import Dataset


def mlp(inputs=6, classes=3, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, classes))


class ConvNet(nn.Module):
    def __init__(self, channels=1, classes=10):
        super().__init__()
        self.conv = nn.Conv2d(channels, 8, 3, padding=1)
        self.bn = nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(8, 16, 3, padding=1)
        self.global_pool = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())
        self.drop = nn.Dropout(0.2)
        self.fc = nn.Linear(64, classes)

    def forward(self, x):
        x = self.relu(self.conv2(self.relu(self.bn(self.conv(x)))))
        return self.fc(self.drop(self.global_pool(x)))


def vectors(count=23, width=6, classes=3):
    return torch.randn(count, width, generator=torch.Generator().manual_seed(1)), torch.arange(count) % classes


def pictures(count=12, shape=(1, 8, 8)):
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(2))


class Lazy(Dataset):
    """Items made by a function when they are asked for."""

    def __init__(self, size, make):
        self.size, self.make = size, make

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)


def plain(model, layer, *args, **kwargs):
    """Every output of a module in one ordinary forward pass in eval mode."""
    outputs = []

    def keep(module, inputs, output):
        outputs.append((output[0] if isinstance(output, tuple) else output).detach().clone())

    with model.get_submodule(layer).register_forward_hook(keep):
        model.eval()(*args, **kwargs)
    return outputs


def assert_rows(actual, expected, tolerance=1e-5):
    expected = expected.detach().float().reshape(len(expected), -1)
    torch.testing.assert_close(torch.from_numpy(actual), expected, atol=tolerance, rtol=tolerance)


class RowCounter:
    """Counts the rows that go through a module."""

    def __init__(self, module):
        self.sizes = []
        module.register_forward_hook(lambda module, args, output: self.sizes.append(len(output)))

    def take(self):
        rows, self.sizes = sum(self.sizes), []
        return rows
