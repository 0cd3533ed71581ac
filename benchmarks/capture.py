"""What capturing costs: `python -m benchmarks.capture FOLDER`, where FOLDER has MNIST's IDX files."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable

import psutil
import timm
import torch
from torch.utils.data import Dataset

from explorer import Session
from explorer.demo import load_digits

BATCH = 256


class Repeated(Dataset):
    """The digits over and over, so that only the capture's own memory can grow with the rows."""

    def __init__(self, digits: Dataset, rows: int) -> None:
        self.digits, self.rows = digits, rows

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> tuple:
        return self.digits[index % len(self.digits)]


def seconds(work: Callable[..., object], *args: object) -> float:
    began = time.perf_counter()
    work(*args)
    return time.perf_counter() - began


def speed(model: torch.nn.Module, folder: str, repeats: int) -> None:
    digits = load_digits(folder)
    images, labels = torch.tensor(digits.images[:10_000, None]) / 255, torch.tensor(digits.labels[:10_000])

    def bare() -> None:
        with torch.no_grad():
            for batch in images.split(BATCH):
                model(batch)

    def capture(cache: str) -> None:
        Session(model, (images, labels), cache=cache, batch_size=BATCH).close()

    times = []
    for _ in range(repeats + 1):  # The first round warms up.
        with tempfile.TemporaryDirectory() as cache:
            times.append((seconds(bare), seconds(capture, cache), seconds(capture, cache)))
    forward, first, again = (statistics.median(column) for column in zip(*times[1:], strict=True))
    print(f"bare forward pass  {forward:.2f} s")
    print(f"first pass         {first:.2f} s   {first / forward:.2f} times the bare pass")
    print(f"reopening          {again:.2f} s   {again / first:.3f} of the first pass (target: under 0.1)")


def memory(model: torch.nn.Module, folder: str, rows: int) -> None:
    """The peak of resident memory that no file backs, sampled every 10 ms."""
    data, process, done, peaks = Repeated(load_digits(folder), rows), psutil.Process(), threading.Event(), []

    def watch() -> None:
        while not done.wait(0.01):
            usage = process.memory_info()
            peaks.append(usage.rss - usage.shared)

    threading.Thread(target=watch).start()
    with tempfile.TemporaryDirectory() as cache:
        Session(model, data, cache=cache, batch_size=BATCH).close()
    done.set()
    print(f"peak memory outside mapped files, {rows:,} rows: {max(peaks) / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory-rows", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    model = timm.create_model("resnet18", in_chans=1, num_classes=10).eval()
    if arguments.memory_rows:
        memory(model, arguments.folder, arguments.memory_rows)
        return
    speed(model, arguments.folder, arguments.repeats)
    for rows in (7_000, 70_000):
        subprocess.run([sys.executable, "-m", __spec__.name, arguments.folder, f"--memory-rows={rows}"], check=True)


if __name__ == "__main__":
    main()
