"""UMAP, t-SNE and PCA against their peers, on real activations.

    pip install rinnd manifolds-rs
    python -m benchmarks.projections --mnist FOLDER --fashion FOLDER [--only umap-10k ...]

Each contender runs in a fresh process. All of it takes about half an hour on two cores.
"""

import argparse
import json
import os
import resource
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.activations import write_activations, write_sentence_embeddings

Points = NDArray[np.float32]
K, QUERIES = 15, 1000


def ours(method: str, points: Points, seed: int) -> Points:
    from explorer.projection import Settings, Space

    return Space(points).layout(Settings.parse(method, seed=seed)).coordinates


def umap_learn(points: Points, seed: int, **params: Any) -> Points:
    import umap

    # Its default has no seed, and a seed would hold it to one thread.
    return umap.UMAP(**params).fit_transform(points)


def opentsne(points: Points, seed: int) -> Points:
    import openTSNE

    return np.asarray(openTSNE.TSNE().fit(points))


def manifolds(method: str, points: Points, seed: int, **params: Any) -> Points:
    import manifolds_rs

    return getattr(manifolds_rs, method)(seed=seed, **params).fit_transform(points)


@dataclass(frozen=True)
class Contender:
    name: str
    project: Callable[[Points, int], Points]
    needs: str = "explorer"
    warm_rows: int = 5000
    """Enough that the warm-up takes the path that the timed runs do. umap-learn changes path at 4,096."""


@dataclass(frozen=True)
class Work:
    name: str
    data: tuple[str, ...]
    shape: tuple[int, int]
    contenders: tuple[Contender, ...]
    cold: bool = False
    """Whether importing and compiling are timed too."""


UMAP = Contender("explorer UMAP", partial(ours, "umap"))
UMAP_LEARN = Contender("umap-learn, default", umap_learn, "umap")
UMAP_PEERS = (
    Contender(
        "umap-learn, new layout, rinnd",
        partial(umap_learn, compatibility_layout=False, nearest_neighbor_backend="rinnd"),
        "rinnd",
    ),
    Contender("manifolds-rs UMAP", partial(manifolds, "UMAP", min_dist=0.1, n_epochs=200, init="pca"), "manifolds_rs"),
)
TSNES = (
    Contender("explorer t-SNE", partial(ours, "tsne"), warm_rows=200),
    Contender("openTSNE, default", opentsne, "openTSNE", warm_rows=200),
    Contender("manifolds-rs t-SNE", partial(manifolds, "TSNE", approx="fft_3k"), "manifolds_rs", warm_rows=200),
)
WORKS = (
    Work("umap-10k", ("mnist", "fashion"), (10_000, 512), (UMAP, UMAP_LEARN, *UMAP_PEERS)),
    Work("umap-70k", ("fashion",), (70_000, 512), (UMAP, UMAP_LEARN)),
    Work("umap-text", ("wordnet",), (40_000, 384), (UMAP, UMAP_LEARN)),
    Work("umap-first", ("fashion",), (10_000, 512), (UMAP, UMAP_LEARN), cold=True),
    Work("tsne-10k", ("mnist", "fashion"), (10_000, 512), TSNES),
    Work("million", ("fashion",), (1_000_000, 64), (UMAP, Contender("explorer PCA", partial(ours, "pca")))),
)


def quality(points: Points, picture: Points) -> dict[str, float]:
    """Recall and trustworthiness (Venna and Kaski) at K neighbors, for a sample of rows against all rows."""
    from scipy.spatial import KDTree

    count = len(points)
    rows = np.random.default_rng(0).permutation(count)[:QUERIES]
    shown = KDTree(picture).query(picture[rows], K + 1)[1]
    centered = points - points.mean(axis=0, dtype=np.float64).astype(np.float32)
    lengths = np.einsum("ij,ij->i", centered, centered)
    ranks = []
    for block in np.array_split(np.arange(len(rows)), 20):
        for row, near, squares in zip(rows[block], shown[block], -2 * centered[rows[block]] @ centered.T, strict=True):
            squares += lengths
            squares[row] = np.inf
            theirs = squares[near[near != row][:K]]
            ranks.append(1 + np.searchsorted(np.sort(squares[squares <= theirs.max()]), theirs))
    excess = np.maximum(np.array(ranks) - K, 0)
    return {"recall": (excess == 0).mean(), "trust": 1 - 2 * excess.mean() / (2 * count - 3 * K - 1)}


def measure(contender: Contender, data: Path, seeds: range, cold: bool) -> list[dict[str, float]]:
    """One run a seed. This is the whole life of a process, so that its peak memory is the contender's."""
    warnings.simplefilter("ignore")
    points, runs = np.load(data), []
    with tempfile.TemporaryDirectory() as empty:
        if cold:
            os.environ["NUMBA_CACHE_DIR"] = empty
        else:
            contender.project(points[: contender.warm_rows], 0)
        for seed in seeds:
            began = time.perf_counter()
            picture = contender.project(points, seed)
            runs.append((time.perf_counter() - began, picture))
    peak = sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    gigabytes = peak / 1e9 * (1 if sys.platform == "darwin" else 1024)
    return [{"seconds": seconds, "gigabytes": gigabytes, **quality(points, picture)} for seconds, picture in runs]


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def runs_of(work: Work, contender: Contender, data: Path, repeats: int, resume: bool) -> list[dict[str, float]]:
    """The contender's runs, which are saved whenever one of its processes ends."""
    log = data.with_name(f"{work.name} {data.stem} {contender.name}.json")
    runs = json.loads(log.read_text()) if resume and log.exists() else []
    while len(runs) < repeats:
        seeds = range(len(runs), len(runs) + 1 if work.cold else repeats)
        runs += in_fresh_process(measure, contender, data, seeds, work.cold)
        log.write_text(json.dumps(runs))
    return runs[:repeats]


def report(work: Work, name: str, data: Path, repeats: int, resume: bool) -> None:
    first = None
    for contender in work.contenders:
        start = f"| {work.name} | {name} | {contender.name}"
        if not find_spec(contender.needs):
            print(f"{start} | needs {contender.needs} | | | | |")
            continue
        runs = runs_of(work, contender, data, repeats, resume)
        median = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        first = first or median["seconds"]
        ratio = "" if contender.needs == "explorer" else f"{median['seconds'] / first:.1f}"
        cells = "{seconds:.2f} | {ratio} | {recall:.3f} | {trust:.4f} | {gigabytes:.2f}".format(ratio=ratio, **median)
        print(f"{start} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mnist", type=Path, required=True, help="a folder of MNIST's IDX files")
    parser.add_argument("--fashion", type=Path, required=True, help="a folder of all of Fashion-MNIST's IDX files")
    parser.add_argument(
        "--wordnet", type=Path, default=Path("/usr/share/wordnet"), help="as from Debian's wordnet-base"
    )
    parser.add_argument("--only", nargs="+", choices=[work.name for work in WORKS])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("build/projections"), help="keeps activations and runs")
    parser.add_argument("--resume", action="store_true", help="count the runs that are already in the folder")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    print("| Work | Data | Contender | Seconds | Times ours | Recall | Trustworthiness | Peak GB |")
    print("|---" * 8 + "|")
    for work in WORKS:
        for name in work.data if work.name in (args.only or [work.name]) else ():
            data = args.folder / "{}-{}x{}.npy".format(name, *work.shape)
            if not data.exists():
                write = write_sentence_embeddings if name == "wordnet" else write_activations
                in_fresh_process(write, getattr(args, name), *work.shape, data)
            report(work, name, data, args.repeats, args.resume)


if __name__ == "__main__":
    main()
