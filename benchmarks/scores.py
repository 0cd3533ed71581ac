"""Time `profile` and `similarity` on twelve layers of real activations, against umap-learn on one of them.

python -m benchmarks.scores FOLDER_OF_MNIST_IDX_FILES
"""

import argparse
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import explorer
from benchmarks.activations import read_idx

ROWS = 10_000
REPEATS = 3


def trained_network(images: torch.Tensor, labels: torch.Tensor) -> nn.Sequential:
    """Twelve blocks, as wide as automatic pooling leaves a convolutional network's layers, and a head."""
    torch.manual_seed(0)
    widths = [784] + [1024] * 8 + [512] * 4
    blocks = [nn.Sequential(nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU()) for a, b in pairwise(widths)]
    model = nn.Sequential(*blocks, nn.Linear(widths[-1], 10))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for batch in torch.randint(len(images), (100, 128)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    return model.eval()


@contextmanager
def fresh_session(layers: dict[str, NDArray[np.float32]], labels: NDArray[np.int64]) -> Iterator[explorer.Session]:
    """A session with an empty cache, so that its times include the neighbor searches."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EXPLORER_CACHE"] = cache
        session = explorer.Session.from_arrays(layers, labels=labels)
        yield session
        session.close()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MNIST or Fashion-MNIST, as IDX files")
    folder = parser.parse_args().folder
    images = torch.tensor(read_idx(folder, "images")[:ROWS]).flatten(1) / 255
    labels = read_idx(folder, "labels")[:ROWS].astype(np.int64)
    layers, rows = {}, images
    model = trained_network(images, torch.tensor(labels))
    with torch.no_grad():
        for number, block in enumerate(model[:-1]):
            rows = block(rows)
            layers[f"block{number}"] = rows.numpy()

    import umap

    # Compile both sides first. umap-learn takes another path below 4,096 rows.
    last = layers["block11"]
    umap.UMAP().fit(last[:4200])
    with fresh_session({"last": last}, labels) as session:
        session.profile()

    times: dict[str, list[float]] = {"umap-learn": [], "profile": [], "cached": []}
    for _ in range(REPEATS):
        times["umap-learn"].append(seconds(lambda: umap.UMAP().fit(last)))
        with fresh_session(layers, labels) as session:
            times["profile"].append(seconds(lambda: session.profile(list(layers))))
            times["cached"].append(seconds(lambda: session.profile(list(layers))))
    for name, runs in times.items():
        print(f"{name}: {median(runs):.2f} s (runs: {', '.join(f'{run:.2f}' for run in runs)})")
    print(f"profile / one umap-learn fit: {median(times['profile']) / median(times['umap-learn']):.2f} (target: 2)")
    with fresh_session(layers, labels) as session:
        for name in ("profile", "similarity"):
            tracemalloc.start()
            took = seconds(partial(getattr(session, name), list(layers)))
            print(f"{name}, once and traced: {took:.2f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at most")
            tracemalloc.stop()


if __name__ == "__main__":
    main()
