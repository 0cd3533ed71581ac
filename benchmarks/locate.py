"""How well and how fast new inputs are placed.

    python -m benchmarks.locate recall --mnist FOLDER --fashion FOLDER   # against umap-learn's transform
    python -m benchmarks.locate far --mnist FOLDER --fashion FOLDER      # how often inputs are called far
    python -m benchmarks.locate stroke                                   # needs Chromium

The folders hold IDX files.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.activations import read_idx, write_activations
from benchmarks.demo_view import demo_view

K, ROWS, NEW = 15, 9000, 1000
STROKES = 20

PROBE = """marker => {
    window.times = [];
    let lifted = 0, number = marker.dataset.number;
    addEventListener("pointerup", (event) => { lifted = event.timeStamp }, true);
    new MutationObserver(() => {
        if (number === marker.dataset.number) return;
        number = marker.dataset.number;
        times.push(performance.now() - lifted);
    }).observe(marker, { attributes: true });
}"""


def neighbor_recall(points: NDArray, new: NDArray, layout: NDArray, places: NDArray) -> float:
    """Of each new row's K nearest rows in the layer, the share that are among its K nearest in the picture."""
    from sklearn.neighbors import NearestNeighbors

    true, drawn = (
        NearestNeighbors(n_neighbors=K).fit(rows).kneighbors(asked, return_distance=False)
        for rows, asked in ((points, new), (layout, places))
    )
    return float(np.mean([len(set(a) & set(b)) for a, b in zip(true, drawn, strict=True)]) / K)


def recall(folders: list[Path]) -> None:
    import umap

    from explorer.projection import Settings, Space, placing

    print("| Data | Map | Placed by | Recall | Seconds |\n|---|---|---|---|---|")
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            write_activations(folder, ROWS + NEW, 512, Path(scratch, "rows.npy"))
            rows = np.random.default_rng(0).permutation(np.load(Path(scratch, "rows.npy")))
        points, new = rows[:ROWS], rows[ROWS:]
        space, theirs, every = Space(points), umap.UMAP(random_state=0).fit(points), np.arange(ROWS)

        def on_theirs(new: NDArray, points: NDArray = points, layout: NDArray = theirs.embedding_) -> NDArray:
            near, distances = placing.nearest_rows(points, every, new, K, "euclidean", lambda *_: None)  # noqa: B023
            return placing.among_neighbors(layout[near], distances, placing.neighborhood_radius(layout, every))  # noqa: B023

        ways = [("umap-learn", "its transform", theirs.embedding_, theirs.transform)]
        ways.append(("umap-learn", "explorer", theirs.embedding_, on_theirs))
        for settings in map(Settings.parse, ("umap", "tsne")):
            place = lambda new, space=space, settings=settings: space.place(new, settings).coordinates  # noqa: E731
            ways.append((settings.method, "explorer", space.layout(settings).coordinates, place))
        for name, placer, layout, place in ways:
            place(new[:10])
            started = time.perf_counter()
            places, seconds = place(new), time.perf_counter() - started
            score = neighbor_recall(points, new, layout, places)
            print(f"| {folder.name} | {name} | {placer} | {score:.3f} | {seconds:.2f} |", flush=True)


def far(mnist: Path, fashion: Path) -> None:
    """The demo's network, trained for three epochs on 8,000 MNIST digits, which are also the map."""
    import torch

    import explorer
    from explorer.demo import build_model

    images, labels = torch.tensor(read_idx(mnist, "images")[:, None]) / 255, torch.tensor(read_idx(mnist, "labels"))
    torch.manual_seed(0)
    known, held_out = torch.randperm(10_000).split(8000)
    model = build_model()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for batch in known.repeat(3).split(96):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images[batch]), labels[batch].long()).backward()
        optimizer.step()
    digits = images[held_out[:500]]
    inputs = {
        "held-out digits": digits,
        "inverted digits": 1 - digits[:200],
        "uniform noise": torch.rand(200, 1, 28, 28),
        "Fashion-MNIST": torch.tensor(read_idx(fashion, "images")[:200, None]) / 255,
    }
    layers = ["layer1", "layer3", "global_pool"]
    with explorer.Session(model, (images[known], labels[known]), layers=layers) as session:
        print(f"| Inputs | {' | '.join(layers)} |\n|---|{'---|' * len(layers)}")
        for name, batch in inputs.items():
            shares = (session.locate(batch, layer, "pca")["far"].mean() for layer in layers)
            print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def stroke() -> None:
    """From the mouse button's release to the frame that has the marker, in JupyterLab."""
    from tests.view.strokes import DIGITS, draw

    with demo_view() as (page, screen):
        screen.press("Try a new input")
        screen.root.get_by_test_id("marker").evaluate(PROBE)
        for turn in range(STROKES + 1):
            screen.press("Clear")
            draw(screen, DIGITS[turn % 10][:1])
            page.wait_for_function(f"times.length > {turn}", polling=200)
            page.wait_for_timeout(300)
        first, *times = page.evaluate("times")
    print(f"Stroke to marker: median {np.median(times):.0f} ms, worst {max(times):.0f} ms, the first {first:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["recall", "far", "stroke"])
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--fashion", type=Path)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="umap")
    if arguments.what == "stroke":
        stroke()
    elif not (arguments.mnist and arguments.fashion):
        parser.error("give --mnist and --fashion")
    elif arguments.what == "far":
        far(arguments.mnist, arguments.fashion)
    else:
        recall([arguments.mnist, arguments.fashion])


if __name__ == "__main__":
    main()
