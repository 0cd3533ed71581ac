"""Whether heat maps point at what matters, and how fast they come.

python -m benchmarks.explaining digits FOLDER   # the demo's network, on the IDX files there
python -m benchmarks.explaining photos FOLDER   # pretrained models, on the pictures there
python -m benchmarks.explaining click           # needs Chromium
"""

import argparse
import copy
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import explorer
from benchmarks.activations import read_idx
from benchmarks.demo_view import demo_view

CLICKS = 20
PROBE = """root => {
    window.times = [];
    let lifted = 0;
    addEventListener("pointerup", (event) => { lifted = event.timeStamp }, true);
    new MutationObserver(() => {
        const map = root.querySelector("[data-testid=heat-map]");
        if (!map || map.timed) return;
        map.timed = true;
        times.push(performance.now() - lifted);
    }).observe(root, { childList: true, subtree: true });
}"""


def maps_of(model: nn.Module, images: Tensor, classes: list[int], **options: Any) -> tuple[Tensor, str, float]:
    with explorer.Session(model, images, task="multiclass") as session:
        started = time.perf_counter()
        found = [session.explain(row, target=target, **options) for row, target in enumerate(classes)]
    seconds = (time.perf_counter() - started) / len(found)
    return torch.tensor(np.stack([each.values for each in found])), found[0].method, seconds


@torch.no_grad()
def report(name: str, model: nn.Module, images: Tensor, **options: Any) -> None:
    """Deleted pixels become 0: black for digits, and the mean color for photos."""

    def scores(inputs: Tensor) -> Tensor:
        output = model(inputs)
        return getattr(output, "logits", output)

    best, classes = scores(images).max(1)

    def drops(maps: Tensor) -> Tensor:
        hottest = maps.flatten(1).argsort(dim=1, descending=True)[:, : maps[0].numel() // 10]
        kept = torch.ones_like(maps).flatten(1).scatter(1, hottest, 0).view_as(maps)
        return best - scores(images * kept[:, None]).gather(1, classes[:, None])[:, 0]

    maps, method, seconds = maps_of(model, images, classes.tolist(), **options)
    torch.manual_seed(0)
    hot, scattered, elsewhere = drops(maps), drops(torch.rand_like(maps)), drops(maps.roll(1, 0))
    randomized = copy.deepcopy(model)
    for module in randomized.modules():
        getattr(module, "reset_parameters", lambda: None)()
    others = maps_of(randomized, images, classes.tolist(), **options)[0]
    pairs = [(a.flatten(), b.flatten()) for a, b in zip(maps, others, strict=True) if a.any() and b.any()]
    alike = np.mean([np.corrcoef(a, b)[0, 1] for a, b in pairs])
    controls = [f"{each.mean():.2f} ({(hot > each).float().mean():.0%})" for each in (scattered, elsewhere)]
    print(
        f"| {name} | {method} | {hot.mean():.2f} | {' | '.join(controls)} | {alike:.2f} | {seconds:.2f} |", flush=True
    )


def digits(folder: Path) -> None:
    from explorer.demo import build_model

    images, labels = torch.tensor(read_idx(folder, "images")[:, None]) / 255, torch.tensor(read_idx(folder, "labels"))
    torch.manual_seed(0)
    model = build_model()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for batch in torch.randint(100, len(images), (200, 96)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch].long()).backward()
        optimizer.step()
    for options in ({}, {"method": "occlusion"}, {"layer": "layer1"}):
        report("The demo's", model.eval(), images[:100], **options)


def photos(folder: Path) -> None:
    import timm
    import transformers
    from PIL import Image

    pictures = [Image.open(path).convert("RGB") for path in sorted(folder.iterdir())]
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    vit = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()
    for name, model, scale in ("resnet18", resnet, {}), ("ViT-B/16", vit, {"mean": (0.5,) * 3, "std": (0.5,) * 3}):
        report(name, model, torch.stack(list(map(timm.data.create_transform(224, **scale), pictures))))


def click() -> None:
    """From the mouse button's release until the map is in the document, in JupyterLab."""
    with demo_view() as (page, screen):
        screen.root.evaluate(PROBE)
        pixels, box = screen.pixels().astype(int), screen.plot.bounding_box()
        colored = np.random.default_rng(0).permutation(np.argwhere(np.ptp(pixels, axis=2) > 100))
        for turn, (y, x) in enumerate(colored[: CLICKS + 1]):
            page.mouse.click(box["x"] + float(x), box["y"] + float(y))
            page.wait_for_function(f"times.length > {turn}", polling=400)
        first, *times = page.evaluate("times")
    print(f"Click to map: median {np.median(times):.0f} ms, worst {max(times):.0f} ms, the first {first:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["digits", "photos", "click"])
    parser.add_argument("folder", type=Path, nargs="?")
    arguments = parser.parse_args()
    if arguments.what == "click":
        click()
    elif arguments.folder is None:
        parser.error("give a folder")
    else:
        print("| Model | Method | Hottest | Random pixels | Another picture's hottest | Randomized | Seconds |")
        (digits if arguments.what == "digits" else photos)(arguments.folder)


if __name__ == "__main__":
    main()
