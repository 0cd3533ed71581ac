"""How much longer training takes under the monitor, and how its memory grows.

python -m benchmarks.monitor [mlp] [resnet18] [memory]
"""

import argparse
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import psutil
import torch
from torch import nn

from explorer import Monitor

INTERVAL = 50


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))


def resnet18() -> nn.Module:
    from torchvision.models import resnet18

    return resnet18(num_classes=10)


@dataclass(frozen=True)
class Case:
    model: Callable[[], nn.Module]
    shape: tuple[int, ...]
    optimizer: type[torch.optim.SGD | torch.optim.Adam]
    intervals: int
    turn: int
    """How many steps each run takes before the other's turn."""


CASES = [
    Case(mlp, (64, 784), torch.optim.SGD, 14, 10),
    Case(mlp, (64, 784), torch.optim.Adam, 10, 10),
    Case(mlp, (128, 784), torch.optim.Adam, 10, 10),
    Case(mlp, (256, 784), torch.optim.Adam, 8, 10),
    Case(resnet18, (32, 3, 32, 32), torch.optim.SGD, 1, 1),
]


def overhead(case: Case) -> None:
    """One model trains in short turns: plain, monitored, and plain again to show the noise.

    Two models would not do. Where each happens to lie in memory changes its speed by more than the monitor does.
    """
    torch.manual_seed(0)
    model = case.model()
    optimizer = case.optimizer(model.parameters(), lr=1e-4)
    monitor = Monitor(model)
    inputs = torch.randn(8, *case.shape)

    def train(steps: int, monitored: bool) -> float:
        with monitor if monitored else contextlib.nullcontext():
            start = time.perf_counter()
            for step in range(steps):
                # Labels are drawn anew, so that the model cannot fit them and slow down on denormal gradients.
                labels = torch.randint(10, case.shape[:1])
                loss = nn.functional.cross_entropy(model(inputs[step % len(inputs)]), labels)
                optimizer.zero_grad()
                loss.backward()
                if monitored:
                    monitor.step(loss)
                optimizer.step()
            return time.perf_counter() - start

    train(2, monitored=True)
    seconds = np.zeros((case.intervals, 3))
    for interval in seconds:
        for _ in range(INTERVAL // case.turn):
            for arm in torch.randperm(3).tolist():
                interval[arm] += train(case.turn, monitored=arm == 1)
    _, monitored, noise = np.median(seconds / seconds[:, :1], axis=0) - 1
    plain = np.median(seconds[:, 0]) / INTERVAL * 1000
    print(
        f"{case.model.__name__} {case.shape} {case.optimizer.__name__}: {plain:.2f} ms a step, "
        f"monitored {monitored:+.1%}, plain again {noise:+.1%}"
    )


def memory() -> None:
    """A million real calls of `step`, with a forward and backward pass only before those that are recorded."""
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
    with Monitor(model) as monitor:
        for step in range(1_000_000):
            if step % INTERVAL == 0:
                model.zero_grad()
                model(torch.randn(4, 8)).sum().backward()
            monitor.step(1.0)
            if step + 1 in (100_000, 500_000, 1_000_000):
                print(f"after {step + 1:,} steps: {psutil.Process().memory_info().rss / 1e6:.1f} MB resident")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["mlp", "resnet18", "memory"])
    parts = parser.parse_args().parts
    for case in CASES:
        if case.model.__name__ in parts:
            overhead(case)
    if "memory" in parts:
        memory()
