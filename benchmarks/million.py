"""Capture, view, hover and select on very many 64-pixel color images, in JupyterLab.

    python -m benchmarks.million FASHION_MNIST_IDX_FOLDER [--rows 100000 1000000]

A million rows need 14 GB of disk. Memory is the peak of the kernel and its children, outside mapped files.
"""

import argparse
import contextlib
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import nn
from torch.utils.data import Dataset

from benchmarks.activations import read_idx
from benchmarks.view import PROBE, hovers
from tests.view.screen import Screen
from tests.web.chromium import DESKTOP, chromium, new_page
from tests.web.jupyterlab import Notebook, jupyterlab


class Tinted(Dataset):
    """Fashion-MNIST at twice its size, in another color each time around."""

    def __init__(self, folder: str, rows: int) -> None:
        self.images, self.labels, self.rows = read_idx(Path(folder), "images"), read_idx(Path(folder), "labels"), rows
        self.tints = np.random.default_rng(0).uniform(0.3, 1, (rows, 3, 1, 1)).astype(np.float32) / 255

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        picture, at = np.zeros((64, 64), np.float32), index % len(self.images)
        picture[4:60, 4:60] = self.images[at].repeat(2, 0).repeat(2, 1)
        return torch.from_numpy(picture * self.tints[index]), int(self.labels[at])


def trained(data: Dataset) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.AvgPool2d(1, 4), nn.Flatten(), nn.Linear(768, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for _, (images, labels) in zip(range(300), torch.utils.data.DataLoader(data, 128), strict=False):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return model.eval()


@contextlib.contextmanager
def stage(name: str, kernel: psutil.Process) -> Iterator[None]:
    done, peaks = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.1):
            with contextlib.suppress(psutil.Error):
                uses = [process.memory_info() for process in (kernel, *kernel.children())]
                peaks.append(sum(use.rss - use.shared for use in uses))

    threading.Thread(target=watch).start()
    began = time.perf_counter()
    try:
        yield
    finally:
        done.set()
    print(f"  {name}: {time.perf_counter() - began:.1f} s, {max(peaks) / 1e9:.2f} GB", flush=True)


def run(notebook: Notebook, folder: Path, rows: int, cache: str) -> None:
    page, screen = notebook.page, Screen(notebook.page)
    page.evaluate(PROBE)
    notebook.run(
        f"import explorer, os\nfrom benchmarks.million import *\ndata = Tinted({str(folder.absolute())!r}, {rows})"
    )
    kernel = psutil.Process(int(notebook.run("model = trained(data); print(os.getpid())")))
    with stage("capture", kernel):
        notebook.run(f"session = explorer.Session(model, data, layers=['3', '4'], cache={cache!r})")
    with stage("the view, with PCA", kernel):
        notebook.run_all()
        page.wait_for_selector("[data-explorer][data-state=ready]", timeout=600_000)
    with stage("UMAP", kernel):
        page.wait_for_selector("[data-method=umap][data-settled=true]", timeout=600_000)
    print(f"  hover: {hovers(notebook, busy=False)}")
    box = screen.plot.bounding_box()
    corners = np.array([box["x"], box["y"]]) + np.array([[0.2, 0.2], [0.6, 0.2], [0.6, 0.8], [0.2, 0.8]]) * [
        box["width"],
        box["height"],
    ]
    with stage("a lasso, to its gallery", kernel):
        screen.drag(*corners)
        screen.panel.locator(".xv-tile").first.wait_for()
    with stage("the selection in Python", kernel):
        selected = notebook.run("print(len(session.last_view.selected))")
    with stage(f"what sets those {int(selected):,} apart", kernel):
        screen.panel.locator("[aria-busy=false] .xv-traits").wait_for(timeout=900_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    for rows in arguments.rows:
        print(f"{rows:,} rows")
        with (
            tempfile.TemporaryDirectory() as home,
            jupyterlab(Path(home)) as lab,
            chromium(names=DESKTOP) as browser,
            new_page(browser, height=1000) as page,
        ):
            notebook = Notebook(page, lab, ["session.view('3')"])
            run(notebook, arguments.folder, rows, home)
            notebook.shut_down()


if __name__ == "__main__":
    main()
