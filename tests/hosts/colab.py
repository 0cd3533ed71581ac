"""The package beside Colab's versions of the notebook packages. Only `make test-colab`, which has them, runs this."""

from importlib.metadata import version

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.hosts.test_pins import colab_pins
from tests.view import digits
from tests.view.screen import Screen, most_isolated
from tests.web.chromium import chromium, new_page
from tests.web.jupyterlab import Notebook, jupyterlab

EXPLORE = """
import sys
sys.path = [entry for entry in sys.path if not entry.endswith("extensions")]  # IPython 7 has a `tests` there.
%load_ext explorer
from tests.view import digits
%explore digits.Net() digits.digits() --checkpoint {run} --layer second --method pca
"""
MONITOR = """
import explorer
from tests.monitor import loops
model = loops.mlp()
with explorer.Monitor(model, every=1) as monitor:
    loops.train(model, monitor, loops.batches(3))
monitor
"""


def test_installing_changed_none_of_colabs_versions():
    pins = colab_pins()
    assert {name: version(name) for name in pins} == pins


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return digits.train(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def notebook(tmp_path_factory, run):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as lab, chromium() as browser:  # noqa: SIM117
        with new_page(browser, height=2400, reduced_motion="reduce") as page:
            notebook = Notebook(page, lab, [EXPLORE.format(run=run), MONITOR])
            assert notebook.run("import IPython; print(IPython.__version__)") == version("ipython")
            notebook.run_all()
            yield notebook
            # The frontend of ipywidgets 7 looks for MathJax 2's queue, which JupyterLab 4 lacks.
            assert [error for error in page.errors if "reading 'Queue'" not in error] == page.outside == []
            notebook.shut_down()


def test_hover_a_lasso_and_a_pick_reach_python(notebook, run):
    screen = Screen(notebook.page).settle("second", "pca")
    with digits.open_session(run) as session:
        spots = screen.spots(session.project("second", "pca"))
        row = most_isolated(spots)[0]
        assert screen.hover(spots[row]) == row
        assert np.array_equal(screen.thumbnail(), session.thumbnail(row).convert("RGB"))

    (left, top), (right, bottom) = np.round(np.median(spots, axis=0)), spots.max(axis=0) + 9
    screen.drag((left, top), (right, top), (right, bottom), (left, bottom), holding="Shift")
    # A layer that is not captured yet, so that the kernel must run the model for the view's worker.
    screen.pick("Layer", "first.0")
    screen.pick("Projection", "UMAP")
    screen.settle("first.0", "umap")
    inside = np.flatnonzero((spots > (left, top)).all(axis=1)).tolist()
    assert notebook.run("view = session.last_view; print(view.layer, view.selection)") == f"first.0 {inside}"
    notebook.run("view.layer = 'fc'")
    expect(screen.settle("fc").control("Layer")).to_have_value("fc")


def test_the_view_has_a_still_picture_and_comes_back_after_a_reload(notebook):
    shown = [output.get("data", {}) for output in notebook.outputs()]
    assert any("image/png" in data or "<img" in str(data.get("text/html")) for data in shown)
    notebook.reload()
    assert Screen(notebook.page).settle().hover_any()[0] is not None


def test_the_monitors_dashboard_draws(notebook):
    cell = notebook.page.locator(".jp-OutputArea").nth(1)
    expect(cell).to_contain_text("3 iterations")
    expect(cell.locator(".js-plotly-plot").first).to_be_visible()
