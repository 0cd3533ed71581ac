"""How much longer training takes under the monitor, and how its memory grows.

python -m benchmarks.monitor [mlp] [resnet18] [memory]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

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
    Case(mlp, (64, 784), torch.optim.SGD, 20, 10),
    Case(mlp, (64, 784), torch.optim.Adam, 12, 10),
    Case(mlp, (128, 784), torch.optim.SGD, 12, 10),
    Case(mlp, (128, 784), torch.optim.Adam, 12, 10),
    Case(mlp, (256, 784), torch.optim.Adam, 8, 10),
    Case(resnet18, (32, 3, 32, 32), torch.optim.SGD, 2, 1),
]


def trainer(case: Case, monitored: bool) -> Callable[[int], float]:
    """A function that trains for so many steps and returns the seconds that they took."""
    torch.manual_seed(0)
    model = case.model()
    optimizer = case.optimizer(model.parameters(), lr=1e-3)
    monitor = Monitor(model).register() if monitored else None
    # Labels are drawn anew, so that the model cannot fit them and slow down on denormal gradients.
    inputs, labels = torch.randn(8, *case.shape), torch.Generator().manual_seed(0)

    def train(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            y = torch.randint(10, case.shape[:1], generator=labels)
            loss = nn.functional.cross_entropy(model(inputs[y[0] % len(inputs)]), y)
            optimizer.zero_grad()
            loss.backward()
            if monitor:
                monitor.step(loss)
            optimizer.step()
        return time.perf_counter() - start

    return train


def overhead(case: Case) -> None:
    """The two runs take short turns, so that a drift in the machine's speed falls on both."""
    runs = trainer(case, False), trainer(case, True)
    for run in runs:
        run(2)
    intervals = []
    for _ in range(case.intervals):
        seconds = [0.0, 0.0]
        for turn in range(INTERVAL // case.turn):
            for which in (turn % 2, 1 - turn % 2):
                seconds[which] += runs[which](case.turn)
        intervals.append(seconds)
    plain, monitored = (sum(times) / len(times) / INTERVAL * 1000 for times in zip(*intervals, strict=True))
    median = statistics.median(second / first - 1 for first, second in intervals)
    print(
        f"{case.model.__name__} {case.shape} {case.optimizer.__name__}: {plain:.2f} ms a step, {monitored:.2f} ms "
        f"monitored: {monitored / plain - 1:+.1%} in all, {median:+.1%} in the median interval"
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
