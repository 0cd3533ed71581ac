"""Time the search for leaks between 60,000 and 10,000 images, and see how it grows and what it finds.

python -m benchmarks.leaks FOLDER_OF_FASHION_MNIST_IDX_FILES
"""

import argparse
import io
import tempfile
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

import explorer
from explorer.demo import load_digits

EACH = 50
RANDOM = np.random.default_rng(0)


def noised(image: Image.Image) -> Image.Image:
    return Image.fromarray(np.clip(np.asarray(image) + RANDOM.normal(0, 13, image.size), 0, 255).astype(np.uint8))


def recompressed(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=30)
    return Image.open(file)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "5% noise": noised,
    "JPEG at quality 30": recompressed,
    "resized to 3/4": lambda image: image.resize((21, 21)).resize(image.size),
    "resized to 1/2": lambda image: image.resize((14, 14)).resize(image.size),
    "shifted by 1 to 3 pixels": lambda image: image.rotate(0, translate=tuple(RANDOM.choice([-3, -2, -1, 1, 2, 3], 2))),
}


def measure(train: NDArray[np.uint8], val: NDArray[np.uint8]) -> None:
    originals, val = RANDOM.choice(len(train), (len(CHANGES), EACH), replace=False), val.copy()
    copies = [
        change(Image.fromarray(train[row]))
        for change, rows in zip(CHANGES.values(), originals, strict=True)
        for row in rows
    ]
    val[: len(copies)] = copies
    data = {name: (torch.tensor(images[:, None]) / 255,) for name, images in {"train": train, "val": val}.items()}
    model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 10))
    figures = []
    for traced in (False, True):  # Tracing the memory slows it down.
        with (
            tempfile.TemporaryDirectory() as cache,
            explorer.Session(model, data, layers=["1"], cache=cache) as session,
        ):
            if traced:
                tracemalloc.start()
            start = time.perf_counter()
            leaks = session.leaks()
            figures.append(tracemalloc.get_traced_memory()[1] / 1e6 if traced else time.perf_counter() - start)
            tracemalloc.stop()
    print(f"{len(train):,} against {len(val):,}: {figures[0]:.1f} s, {figures[1]:.0f} MB besides the index's process")
    by_item = leaks.set_index("item").reindex(range(len(val)))
    for place, name in enumerate(CHANGES):
        own = by_item[place * EACH : (place + 1) * EACH]
        right = own["copy_of"] == originals[place]
        print(f"  {name}: {right.sum()} of {EACH} listed, {(right & own['sure'].eq(True)).sum()} sure")
    others = leaks[leaks["item"] >= len(copies)]
    print(f"  not planted: {len(others)} listed, {others['sure'].sum()} sure")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    data = load_digits(parser.parse_args().folder)
    train, val = data.images[~data.held_out], data.images[data.held_out]
    for part in (4, 2, 1):
        measure(train[: len(train) // part], val[: len(val) // part])


if __name__ == "__main__":
    main()
