"""A network that is awkward to shard, and ways to compare it with what was loaded."""

import pytest
import torch
from torch import nn

from explorer import ExplorerError, load_checkpoint


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mix = nn.Linear(width, width)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x):
        return x + self.norm(self.mix(x))


class Net(nn.Module):
    """No width divides by 2 or 3, `gate` leaves ranks with empty shards, and two weights are tied."""

    def __init__(self, classes=5, depth=2):
        super().__init__()
        self.stem = nn.Conv2d(1, 7, 3)
        self.blocks = nn.Sequential(*(Block(7) for _ in range(depth)))
        self.left, self.right = nn.Linear(7, 7), nn.Linear(7, 7)
        self.right.weight = self.left.weight
        self.gate = nn.Linear(7, 1)
        self.out = nn.Linear(7, classes)

    def forward(self, x):
        x = self.blocks(self.stem(x).mean((2, 3)))
        return self.out(self.right(self.left(x)) * self.gate(x))


class Holder(nn.Module):
    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            setattr(self, name, child)


def trained(seed=1, **options):
    """A Net whose every value, buffers too, differs from a fresh one's and from another seed's."""
    generator = torch.Generator().manual_seed(seed)
    model = Net(**options)
    for value in model.state_dict().values():
        value.copy_(
            torch.rand(value.shape, generator=generator) + 0.1 if value.is_floating_point() else torch.tensor(9)
        )
    return model


def weights(seed=1, prefix="", **options):
    return {prefix + name: value for name, value in trained(seed, **options).state_dict().items()}


def assert_same(actual, expected):
    actual = actual.state_dict() if isinstance(actual, nn.Module) else actual
    assert set(actual) == set(expected)
    for name, value in expected.items():
        assert actual[name].dtype == value.dtype, name
        assert torch.equal(actual[name], value), name


def assert_loads(path, expected=None, **options):
    model = Net()
    report = load_checkpoint(model, path, **options)
    assert_same(model, weights() if expected is None else expected)
    return report


def assert_refused(path, *words, model=None, **options):
    """The load raises an error with these words in it, and the model stays as it was."""
    model = Net() if model is None else model
    before = {name: value.clone() for name, value in model.state_dict().items()}
    with pytest.raises(ExplorerError) as caught:
        load_checkpoint(model, path, **options)
    for word in words:
        assert word in str(caught.value), f"{word!r} is not in: {caught.value}"
    assert_same(model, before)
    return str(caught.value)


def save(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path, **options)
    return path


needs_recent_torch = pytest.mark.skipif(torch.__version__ < "2.6", reason="saving this needs a newer torch")
