"""How much longer training takes under the monitor, and how its memory grows.

python -m benchmarks.monitor [mlp] [resnet18] [memory]
"""

import argparse
import copy
import itertools
import multiprocessing
import random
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
    processes: int = 8
    intervals: int = 3
    turn: int = 10
    """How many steps each run takes before the next one's turn."""


CASES = [
    Case(mlp, (64, 784), torch.optim.Adam),
    Case(mlp, (64, 784), torch.optim.SGD),
    Case(resnet18, (32, 3, 32, 32), torch.optim.SGD, processes=5, intervals=2, turn=2),
]


def time_turns(case: Case) -> np.ndarray:
    """Seconds a step for three runs that train in shuffled turns: plain, monitored, and plain again.

    They share their parameters. Where those happen to lie in memory changes the speed by more than the monitor does.
    """
    first = case.model()
    models = [first, *(copy.deepcopy(first, {id(one): one for one in first.parameters()}) for _ in range(2))]
    optimizer = case.optimizer(first.parameters(), lr=1e-4)
    batches = itertools.cycle(torch.randn(8, *case.shape))

    def train(run: int, steps: int) -> float:
        start = time.perf_counter()
        for batch in itertools.islice(batches, steps):
            # Labels are drawn anew, so that the model cannot fit them and slow down on denormal gradients.
            loss = nn.functional.cross_entropy(models[run](batch), torch.randint(10, case.shape[:1]))
            optimizer.zero_grad()
            loss.backward()
            if run == 1:
                monitor.step(loss)
            optimizer.step()
        return time.perf_counter() - start

    seconds = np.zeros(3)
    with Monitor(models[1]) as monitor:
        # From here a recorded step starts its turn, which so includes the slower steps that follow it.
        train(1, INTERVAL)
        for _ in range(case.intervals * INTERVAL // case.turn):
            for run in random.sample(range(3), 3):
                seconds[run] += train(run, case.turn)
    return seconds / (case.intervals * INTERVAL)


def overhead(case: Case) -> None:
    """In many processes: how often the allocator gives memory back is a matter of chance, and lasts for a process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchvision", "torch._dynamo", "explorer.monitor"])
    with context.Pool(1, maxtasksperchild=1) as pool:
        plain, monitored, again = np.array(pool.map(time_turns, [case] * case.processes, chunksize=1)).T
    print(
        f"{case.model.__name__} {case.shape} {case.optimizer.__name__}: "
        f"{np.median(plain) * 1000:.2f} ms a step, "
        f"monitored {with_interval(2 * monitored / (plain + again) - 1)}, "
        f"in all {2 * monitored.sum() / (plain + again).sum() - 1:+.1%}, "
        f"plain again {with_interval(again / plain - 1)}",
        flush=True,
    )


def with_interval(shares: np.ndarray) -> str:
    """The median, and its 95% bootstrap interval."""
    medians = np.median(np.random.default_rng(0).choice(shares, (2000, len(shares))), axis=1)
    low, high = np.quantile(medians, [0.025, 0.975])
    return f"{np.median(shares):+.1%} ({low:+.1%} to {high:+.1%})"


def memory() -> None:
    """200,000 real calls of `step`, with a forward and backward pass only before those that are recorded."""
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
    with Monitor(model) as monitor:
        for step in range(200_000):
            if step % INTERVAL == 0:
                model.zero_grad()
                model(torch.randn(4, 8)).sum().backward()
            monitor.step(1.0)
            if step + 1 in (60_000, 100_000, 200_000):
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
