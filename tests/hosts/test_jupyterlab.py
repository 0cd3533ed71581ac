"""What a progress bar leaves in a notebook, in real JupyterLab."""

from playwright.sync_api import expect

from tests.web.chromium import chromium, new_page
from tests.web.jupyterlab import Notebook, jupyterlab

BARS = """
import contextlib, pathlib, time
from explorer.base.progress import shown
with shown("Finished", rows=10, at_once=True) as report:
    report("Finished", 1)
with shown("Too short to show") as report:
    report("", 1)
with contextlib.suppress(KeyboardInterrupt), shown("Late and interrupted") as report:
    while not pathlib.Path("released").exists():
        report("", 0.5)
        time.sleep(0.05)
    raise KeyboardInterrupt
import ipywidgets
display(ipywidgets.HTML("The view"))
"""


def test_progress_bars_show_while_they_run_and_leave_nothing_after_a_reload(tmp_path, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    with jupyterlab(tmp_path) as lab, chromium() as browser, new_page(browser) as page:
        notebook, shown = Notebook(page, lab, [BARS]), page.locator(".jp-OutputArea")
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        expect(shown).to_contain_text("Late and interrupted", timeout=60_000)
        (lab.root / "released").touch()
        expect(shown).to_have_text("The view", use_inner_text=True, timeout=60_000)
        notebook.reload()
        expect(shown).to_have_text("The view", use_inner_text=True, timeout=60_000)
        notebook.shut_down()
