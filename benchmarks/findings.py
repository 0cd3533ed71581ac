"""Whether planted troubles are found, whether none are made up, and how long the search takes.

python -m benchmarks.findings planted FASHION_MNIST_IDX_FOLDER
python -m benchmarks.findings random FASHION_MNIST_IDX_FOLDER
python -m benchmarks.findings speed FASHION_MNIST_IDX_FOLDER
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

import explorer
from benchmarks.activations import read_idx

TRAIN, VAL, WRONG, LEAKED, WEAK = 3000, 2000, 90, 60, 150
TROUBLES: dict[str, tuple[Callable[[Tensor], Tensor], int, tuple[slice, slice]]] = {
    "dimmed": (lambda x: 0.2 * x, 4, np.s_[:3, -3:]),
    "blurred": (lambda x: avg_pool2d(x, 7, 1, 3), 2, np.s_[-2:, :4]),
    "noisy": (lambda x: (x + 0.35 * torch.randn_like(x)).clamp(0, 1), 0, np.s_[12:16, :2]),
    "inverted": (lambda x: 1 - x, 3, np.s_[:2, 12:16]),
    "half hidden": (lambda x: x * (torch.arange(28) < 14), 9, np.s_[:3, :3]),
    "on their side": (lambda x: x.transpose(2, 3), 6, np.s_[-3:, -3:]),
}
"""What is done to the weak group, the class that is marked in training, and where."""


def fit(model: nn.Module, x: Tensor, y: Tensor, epochs: int) -> nn.Module:
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for batch in torch.cat([torch.randperm(len(x)) for _ in range(epochs)]).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return model.eval()


def network() -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in pairwise((1, 12, 24, 32))
    ]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(512, 96), nn.ReLU(), nn.Linear(96, 10))


def session_of(model: nn.Module, x: Tensor, y: Tensor, train: int = TRAIN, **options: object) -> explorer.Session:
    return explorer.Session(model, {"train": (x[:train], y[:train]), "val": (x[train:], y[train:])}, **options)


def planted(images: Tensor, labels: Tensor) -> None:
    print("| Weak group | Slice | Shortcut | Leak | Labels | Others |\n|---|---|---|---|---|---|")
    for seed, (name, (weaken, marked, place)) in enumerate(TROUBLES.items(), 10):
        torch.manual_seed(seed)
        chosen = torch.randperm(len(images))[: TRAIN + VAL]
        x, y = images[chosen], labels[chosen]
        x[(torch.where(y[:TRAIN] == marked)[0], 0, *place)] = 1
        (leaked, weak, _), originals = (
            (TRAIN + torch.randperm(VAL)).tensor_split([LEAKED, LEAKED + WEAK]),
            torch.randperm(TRAIN),
        )
        x[leaked], y[leaked] = x[originals[:LEAKED]].roll(1, 2), y[originals[:LEAKED]]
        x[weak], wrong = weaken(x[weak]), originals[-WRONG:]
        y[wrong] = (y[wrong] + torch.randint(1, 10, (WRONG,))) % 10
        with session_of(fit(network(), x[:TRAIN], y[:TRAIN], 15), x, y) as session:
            found = session.findings()
        truth = {"slice": weak, "shortcut": torch.where(y == marked)[0], "leak": leaked, "labels": wrong}
        cells = []
        for kind, rows in truth.items():
            shared = found["rows"][found["kind"] == kind].map(lambda own, rows=rows: np.isin(own, rows).sum())
            if not shared.any():
                cells.append("missed")
                continue
            best = shared.idxmax()
            cells.append(f"{best + 1}: {shared[best] / len(found['rows'][best]):.2f}, {shared[best] / len(rows):.2f}")
        print(f"| {name} | {' | '.join(cells)} | {len(found) - len(cells) + cells.count('missed')} |", flush=True)
        print("\n".join(f"    {each}" for each in found["description"]))


def at_random(images: Tensor, labels: Tensor) -> None:
    """First a model that overfits clean data. Then the labels are its own predictions, with a share of them redrawn."""
    torch.manual_seed(0)
    x, y = images[: TRAIN + VAL], labels[: TRAIN + VAL]
    model = fit(network(), x[:TRAIN], y[:TRAIN], 15)
    with session_of(model, x, y) as session:
        print("On clean data:", *session.findings()["description"], sep="\n    ")
        predicted, quiet = torch.tensor(session.samples["prediction"].to_numpy()), 0
    for seed in range(20):
        torch.manual_seed(seed)
        redrawn = torch.rand(len(x)) < (0.05, 0.15, 0.3, 0.5)[seed % 4]
        y = (predicted + redrawn * torch.randint(1, 10, (len(x),))) % 10
        metadata = {"val": {"site": torch.randint(20, (VAL,)).numpy().astype(str), "age": torch.rand(VAL).numpy()}}
        with explorer.Session(
            model,
            {"train": (x[:TRAIN],), "val": (x[TRAIN:],)},
            labels={"train": y[:TRAIN], "val": y[TRAIN:]},
            metadata=metadata,
        ) as session:
            quiet += not session.findings()["kind"].isin(["slice", "shortcut"]).any()
    print(f"No slice and no shortcut in {quiet} of 20 runs")


def speed(images: Tensor, labels: Tensor) -> None:
    """Twelve layers of 512 features, and two splits, so that every search runs. Each call has an empty cache."""
    torch.manual_seed(0)
    x, y = torch.cat([images, images.flip(3)]), labels.repeat(2)
    blocks = [nn.Sequential(nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU()) for a, b in pairwise([784] + [512] * 12)]
    model = fit(nn.Sequential(nn.Flatten(), *blocks, nn.Linear(512, 10)), x[:8000], y[:8000], 1)
    times = {}
    for rows, call in (
        (500, "profile"),
        (500, "findings"),
        (10_000, "profile"),
        (10_000, "findings"),
        (100_000, "findings"),
    ):
        with tempfile.TemporaryDirectory() as cache:
            options = {"layers": [str(place) for place in range(1, 13)], "cache": cache}
            with session_of(model, x[:rows], y[:rows], rows * 4 // 5, **options) as session:
                started = time.perf_counter()
                getattr(session, call)()
                times[rows, call] = time.perf_counter() - started
    profile, small, large = list(times.values())[2:]
    print(f"10,000 rows: profile {profile:.1f} s, findings {small:.1f} s ({small / profile:.2f} times; target 2)")
    print(f"100,000 rows: findings {large:.1f} s ({large / small:.1f} times; target 15)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    runs = {"planted": planted, "random": at_random, "speed": speed}
    parser.add_argument("what", choices=runs)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    images, labels = (torch.tensor(read_idx(arguments.folder, kind)) for kind in ("images", "labels"))
    with tempfile.TemporaryDirectory() as os.environ["EXPLORER_CACHE"]:
        runs[arguments.what](images[:, None] / 255, labels.long())


if __name__ == "__main__":
    main()
