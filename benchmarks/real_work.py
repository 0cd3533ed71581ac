"""Whole tasks through the public API, each in a fresh process, beside another checkout of the package.

python -m benchmarks.real_work photos digits export demo modules --mnist FOLDER [--against CHECKOUT]
"""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.activations import read_idx
from benchmarks.projections import in_fresh_process

Figures = dict[str, float]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def session_seconds(*args: object, repeats: int = 3, **options: object) -> float:
    """The median, each time into an empty cache."""
    from explorer import Session

    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            times.append(seconds(lambda: Session(*args, cache=cache, **options).close()))
    return statistics.median(times)


def bare_seconds(model: nn.Module, batches: object) -> float:
    with torch.no_grad():
        return seconds(lambda: [model(batch[0].to(DEVICE, non_blocking=True)).cpu() for batch in batches])


class Photos(Dataset):
    """Crops of scikit-image's astronaut, normalized for ImageNet. They lie ready, so loading is only batching."""

    def __init__(self, count: int) -> None:
        import skimage.data

        photo = torch.tensor(skimage.data.astronaut()).permute(2, 0, 1) / 255
        photo = (photo - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
            :, None, None
        ]
        self.crops = [photo[:, at : at + 224, at : at + 224].clone() for at in range(0, 256, 2)]
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.crops[index % len(self.crops)], index % 10


def photos(mnist: Path) -> Figures:
    model = nn.Sequential(nn.AvgPool2d(1, 32), nn.Flatten(), nn.Linear(147, 10)).to(DEVICE)
    loader = DataLoader(Photos(4096), 64, pin_memory=DEVICE == "cuda")
    return {"images a second": 4096 / session_seconds(model, loader), "bare": 4096 / bare_seconds(model, loader)}


def resnet50(mnist: Path) -> Figures:
    """For a GPU."""
    import timm

    model, loader = (
        timm.create_model("resnet50").eval().to(DEVICE),
        DataLoader(Photos(16_384), 128, num_workers=8, pin_memory=True),
    )
    bare = min(bare_seconds(model, loader) for _ in range(2))
    return {"images a second": 16_384 / session_seconds(model, loader), "bare": 16_384 / bare}


def _resnet18(mnist: Path, steps: int) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    import timm

    images, labels = (
        torch.tensor(read_idx(mnist, "images")[:10_000, None]) / 255,
        torch.tensor(read_idx(mnist, "labels")[:10_000]).long(),
    )
    torch.manual_seed(0)
    model = timm.create_model("resnet18", in_chans=1, num_classes=10)
    optimizer = torch.optim.Adam(model.parameters())
    for batch in torch.randint(len(images), (steps, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    return model.eval().to(DEVICE), images, labels


def digits(mnist: Path) -> Figures:
    """In turns, after one round that warms up."""
    model, images, labels = _resnet18(mnist, 0)
    batches = [(batch,) for batch in images.split(256)]
    rounds = [
        (bare_seconds(model, batches), session_seconds(model, (images, labels), batch_size=256, repeats=1))
        for _ in range(6)
    ][1:]
    return {
        "bare seconds": statistics.median(bare for bare, _ in rounds),
        "times that": statistics.median(own / bare for bare, own in rounds),
    }


def export(mnist: Path) -> Figures:
    from explorer import Session

    model, images, labels = _resnet18(mnist, 60)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        Session(model, (images, labels), limit=300, layers="fc", cache=folder).export_html(page)  # Loads the kernels.
        session = Session(model, (images, labels), cache=folder)
        return {"seconds": seconds(lambda: session.export_html(page)), "MB": page.stat().st_size / 1e6}


def demo(mnist: Path) -> Figures:
    import explorer

    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "EXPLORER_CACHE": folder, "PYTHONPATH": str(Path(explorer.__file__).parents[1])}
        command = [sys.executable, "-m", "explorer", "demo"]
        return {
            "seconds": seconds(
                lambda: subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
            )
        }


def modules(mnist: Path) -> Figures:
    from explorer import Session

    figures, inputs = {}, torch.randn(256, 16)
    for count in (30, 3000, 6000):
        model = nn.Sequential(*(part for _ in range(count // 2) for part in (nn.Linear(16, 16), nn.Tanh())))
        with tempfile.TemporaryDirectory() as cache:
            for name in (f"{count:,}, seconds", f"{count:,} from the cache"):
                figures[name] = seconds(lambda model=model: Session(model, inputs, cache=cache).close())
    return dict(list(figures.items())[2:])


WORKS = {work.__name__: work for work in (photos, resnet50, digits, export, demo, modules)}


def measure(name: str, mnist: Path, checkout: Path | None) -> Figures:
    if checkout is not None:
        sys.path.insert(0, str(checkout))
    with contextlib.redirect_stdout(io.StringIO()):
        return WORKS[name](mnist)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="+", choices=WORKS)
    parser.add_argument("--mnist", type=Path, help="a folder of MNIST's IDX files")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="as from `git worktree add`")
    arguments = parser.parse_args()
    for name in arguments.works:
        for checkout in dict.fromkeys([arguments.against, None]):
            figures = in_fresh_process(measure, name, arguments.mnist, checkout)
            print(
                f"{name}, {checkout or 'this checkout'}: "
                + "; ".join(f"{value:,.2f} {what}" for what, value in figures.items()),
                flush=True,
            )


if __name__ == "__main__":
    main()
