"""The demo's model in a live view, for the benchmarks that time a gesture."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DEMO = """
from explorer.demo import build_model, load_digits, train
import explorer
digits = load_digits()
explorer.Session(build_model(), digits, checkpoint=train(digits, "run")).view("global_pool", "umap")
"""


@contextlib.contextmanager
def demo_view() -> Iterator[tuple[Any, Any]]:
    """The page and its `Screen`, in JupyterLab, once the view has nothing left to compute."""
    from tests.view.screen import Screen
    from tests.web.chromium import DESKTOP, chromium, new_page
    from tests.web.jupyterlab import Notebook, jupyterlab

    with (
        tempfile.TemporaryDirectory() as home,
        jupyterlab(Path(home)) as lab,
        chromium(names=DESKTOP) as browser,
        new_page(browser, height=1100) as page,
    ):
        Notebook(page, lab, [DEMO]).run_all()
        page.wait_for_selector("[data-testid=plot][data-method=umap][data-settled=true]", timeout=300_000)
        page.wait_for_function("!document.querySelector('.xv-doing').textContent", timeout=300_000, polling=500)
        yield page, Screen(page)
