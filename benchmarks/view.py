"""How fast the view answers in JupyterLab, beside its peers, and how large its exports are.

    python -m benchmarks.view speed --fashion FOLDER     # needs Chromium, and `pip install jupyter-scatter`
    python -m benchmarks.view speed --fashion FOLDER --tools words patches --rows 1000000
    python -m benchmarks.view sizes --mnist FOLDER --fashion FOLDER

The folders hold IDX files. Every tool is timed in the page, from the mouse or the picker's event.
"""

import argparse
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.activations import read_idx
from tests.web.chromium import DESKTOP, NO_WEBGL, SOFTWARE_WEBGL, chromium, new_page
from tests.web.jupyterlab import Notebook, jupyterlab

PEERS = ("FigureWidget", "jupyter-scatter")
TOOLS = ("explorer", *PEERS)
HOVERS, SWITCHES, BUSY_SECONDS = 20, 4, 7

PROBE = """() => {
    window.probe = { asked: 0, shown: [], draws: [] };
    for (const type of ["pointerrawupdate", "change"]) {
        addEventListener(type, (event) => { probe = { asked: event.timeStamp, shown: [], draws: [] } }, true);
    }
    const isPicture = ({ attributeName: name, target, oldValue }) =>
        name === "data-row" ? target.dataset.row !== undefined
        : name === "src" || /url\\(.*\\)/.exec(target.style.backgroundImage)?.[0].length > 99
            && !oldValue?.includes(target.style.backgroundImage);
    new MutationObserver((changes) => changes.some(isPicture) && probe.shown.push(performance.now() - probe.asked))
        .observe(document.body, { subtree: true, attributeOldValue: true,
            attributeFilter: ["data-row", "src", "style"] });
    const drawers = [
        [CanvasRenderingContext2D, "putImageData"],
        [WebGLRenderingContext, "drawArrays"],
        [WebGLRenderingContext, "drawElements"],
    ];
    for (const [{ prototype }, name] of drawers) {
        const draw = prototype[name];
        prototype[name] = function (...args) {
            draw.apply(this, args);
            if (probe.frame !== document.timeline.currentTime) probe.draws.push(performance.now() - probe.asked);
            probe.frame = document.timeline.currentTime;
        };
    }
}"""


def show(tool: str, folder: str, rows: int) -> Any:
    """Run in the notebook: two layouts of `rows` pictures, with a picker between them and a picture on hover."""
    import ipywidgets

    pictures = read_idx(Path(folder), "images")
    which = np.arange(rows) % len(pictures)
    labels = read_idx(Path(folder), "labels")[which]
    random = np.random.default_rng(0)
    layouts = {name: random.uniform(-1, 1, (rows, 2)).astype(np.float32) * [1.3, 1] for name in ("first", "second")}
    if tool in ("words", "patches"):
        return _tokens(tool, layouts, pictures)
    if tool == "explorer":
        import explorer

        view = explorer.Session.from_arrays(layouts, labels=labels, images=pictures[which]).view("first", "pca")
        view.wait()
        return view
    picker = ipywidgets.Dropdown(options=list(layouts), description="Layer")
    plot, move = (_figure_widget if tool == "FigureWidget" else _jupyter_scatter)(layouts["first"], labels, pictures)
    picker.observe(lambda change: move(layouts[change.new]), "value")
    return ipywidgets.VBox([picker, plot])


def _tokens(kind: str, layouts: dict[str, Any], pictures: Any) -> Any:
    """The rows are 49 patches of each picture, or 50 words of each text."""
    import torch

    import explorer

    if kind == "patches":
        count = len(layouts["first"]) // 49 + 1
        arrays = {name: np.resize(points, (count, 49, 2)) for name, points in layouts.items()}
        session = explorer.Session.from_arrays(arrays, images=pictures[:count])
        tokens = session.tokens(limit=len(layouts["first"]), grid=(7, 7))
    else:
        words = torch.nn.Embedding.from_pretrained(torch.from_numpy(layouts["first"][:50_000]))
        ids = torch.randint(len(words.weight), (len(layouts["first"]) // 50, 50))
        texts = [" ".join(f"w{word}" for word in line) for line in ids.tolist()]
        tokens = explorer.Session(torch.nn.Sequential(words), ids, images=texts).tokens(limit=None)
    view = tokens.view(method="pca", color="position" if kind == "words" else "grid_y")
    view.wait()
    return view


def _png(picture: Any) -> bytes:
    import io

    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(picture).save(file, "png")
    return file.getvalue()


def _figure_widget(points: Any, labels: Any, pictures: Any) -> tuple[Any, Any]:
    """A trace a class, which is plotly's fastest way, and a callback that fetches the picture from Python."""
    import ipywidgets
    import plotly.graph_objects as go

    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    traces = [go.Scattergl(x=points[rows, 0], y=points[rows, 1], mode="markers", marker_size=3) for rows in classes]
    figure, image = go.FigureWidget(traces, {"width": 700, "height": 500}), ipywidgets.Image(value=_png(pictures[0]))

    def hover(_: Any, found: Any, __: Any) -> None:
        if found.point_inds:
            image.value = _png(pictures[classes[found.trace_index][found.point_inds[0]] % len(pictures)])

    def move(to: Any) -> None:
        with figure.batch_update():
            for trace, rows in zip(figure.data, classes, strict=True):
                trace.x, trace.y = to[rows].T

    for trace in figure.data:
        trace.on_hover(hover)
    return ipywidgets.HBox([figure, image]), move


def _jupyter_scatter(points: Any, labels: Any, pictures: Any) -> tuple[Any, Any]:
    import base64

    import jscatter
    import pandas as pd

    urls = np.array(
        [f"data:image/png;base64,{base64.b64encode(_png(each)).decode()}" for each in pictures[:10_000]], object
    )
    table = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "label": pd.Categorical(labels)})
    table["picture"] = urls[np.arange(len(table)) % len(urls)]
    scatter = jscatter.Scatter(data=table, x="x", y="y", color_by="label", height=500)
    scatter.tooltip(True, preview="picture", preview_type="image")
    return scatter.show(), lambda to: scatter.xy(to[:, 0], to[:, 1])


@contextlib.contextmanager
def _opened(browser: Any, lab: Any, tool: str, folder: Path, rows: int) -> Iterator[Notebook]:
    with new_page(browser, height=1000) as page:
        cell = f"from benchmarks.view import show\nshow({tool!r}, {str(folder.absolute())!r}, {rows})"
        notebook = Notebook(page, lab, [cell])
        page.evaluate(PROBE)
        notebook.run_all()
        page.wait_for_selector(".jp-OutputArea canvas", timeout=300_000)
        page.wait_for_function("!document.querySelector('.xv-doing')?.textContent", timeout=300_000, polling=500)
        page.wait_for_timeout(2000 + rows / 100 * (tool in PEERS))
        yield notebook
        notebook.shut_down()


def _answer(page: Any, what: str, seconds: float) -> list[float]:
    page.evaluate(f"""async () => {{
        while (!probe.{what}.length && performance.now() - probe.asked < {seconds * 1000})
            await new Promise((done) => setTimeout(done, 25));
    }}""")
    return page.evaluate(f"probe.{what}")


def hovers(notebook: Notebook, *, busy: bool) -> str:
    page, random, times = notebook.page, np.random.default_rng(int(busy)), []
    box = page.locator(".jp-OutputArea canvas").first.bounding_box()
    for _ in range(HOVERS):
        x, y = random.uniform(0.3, 0.7, 2)
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if shown := _answer(page, "shown", 2):
            times.append(shown[0])
        elif busy:
            return "blocked"
        page.wait_for_timeout(120)
        if len(times) >= 5 and min(times) > 100:
            break
    return f"{np.median(times):.1f} ms (worst {max(times):.0f})" if times else "no answer in 2 s"


def _switches(notebook: Notebook, *, busy: bool) -> str:
    page, starts, rates = notebook.page, [], []
    picker = page.get_by_label("Layer", exact=True)
    for _ in range(SWITCHES):
        picker.select_option("second" if picker.input_value() == "first" else "first")
        if not _answer(page, "draws", 3):
            return "blocked" if busy else "no answer in 3 s"
        page.wait_for_timeout(1000)
        draws = page.evaluate("probe.draws")
        starts.append(draws[0])
        rates.append((len(draws) - 1) / (draws[-1] - draws[0]) * 1000 if len(draws) > 2 else np.nan)
    morph = "no morph" if np.isnan(rates).all() else f"{np.nanmedian(rates):.0f} frames/s"
    return f"{np.median(starts):.0f} ms (worst {max(starts):.0f}), {morph}"


def speed(folder: Path, tools: list[str], sizes: list[int]) -> None:
    print("| Work | Rows | Tool | Idle kernel | Busy kernel |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home, jupyterlab(Path(home)) as lab:
        for rows in sizes:
            work, measure = ("Switch", _switches) if rows == 70_000 else ("Hover", hovers)
            for tool in tools:
                # Without a GPU, WebGL is emulated, and that slows the whole page. Only the peers need it.
                graphics = SOFTWARE_WEBGL if tool in PEERS else NO_WEBGL
                with chromium(graphics, DESKTOP) as browser, _opened(browser, lab, tool, folder, rows) as notebook:
                    idle = measure(notebook, busy=False)
                    notebook.start(f"import time\nend = time.time() + {BUSY_SECONDS}\nwhile time.time() < end: pass")
                    busy = measure(notebook, busy=True)
                    notebook.finish()
                print(f"| {work} | {rows:,} | {tool} | {idle} | {busy} |", flush=True)


def export_size(folder: Path) -> None:
    """Export 8 layers of a small trained network in all 3 methods, with every other choice at its default."""
    import torch
    from torch import nn

    import explorer

    images = torch.tensor(read_idx(folder, "images"))[:, None] / 255
    labels = torch.tensor(read_idx(folder, "labels")).long()
    torch.manual_seed(0)
    hidden = [part for size in ((784, 64), (64, 64), (64, 32), (32, 32)) for part in (nn.Linear(*size), nn.ReLU())]
    model = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for batch in torch.randint(len(images), (600, 128)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    layers = [str(place) for place in range(2, 10)]
    with tempfile.TemporaryDirectory() as out, explorer.Session(model, (images, labels), layers=layers) as session:
        size = session.export_html(Path(out, "view.html"), layers=layers).stat().st_size
    print(f"{folder.name}: {len(images):,} rows, {len(layers)} layers, 3 methods: {size / 1e6:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["speed", "sizes"])
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--fashion", type=Path)
    parser.add_argument("--tools", nargs="+", choices=[*TOOLS, "words", "patches"], default=TOOLS)
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 1_000_000, 70_000], help="70000 times switches")
    arguments = parser.parse_args()
    folders = [folder for folder in (arguments.mnist, arguments.fashion) if folder]
    if not folders:
        parser.error("give --mnist or --fashion")
    if arguments.what == "speed":
        speed(folders[-1], arguments.tools, arguments.rows)
    else:
        for folder in folders:
            export_size(folder)


if __name__ == "__main__":
    main()
