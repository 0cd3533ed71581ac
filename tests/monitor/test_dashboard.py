"""The dashboard in a real browser: exported, and live in JupyterLab while a cell trains."""

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from explorer import Monitor
from tests.monitor.loops import Apply, batches, mlp, train
from tests.web.chromium import chromium, new_page
from tests.web.jupyterlab import Notebook, jupyterlab

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)><b>$x$"
READY = "[data-explorer-monitor][data-state=ready]"

LIVE = """
import pathlib, time, torch, explorer
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
with explorer.Monitor(model, every=1) as monitor:
    display(monitor)
    while not pathlib.Path("stop").exists():
        model.zero_grad()
        loss = model(torch.randn(16, 4)).square().mean()
        loss.backward()
        monitor.step(loss)
        time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def drawn(page, chart):
    return page.get_by_test_id(chart).evaluate(
        "c => c.data.map(({ name, x, y, customdata }) => ({ name, x, y, customdata }))"
    )


def test_the_export_shows_the_table_s_numbers_offline(browser, tmp_path):
    model, data = mlp(**{MARKUP: Apply(torch.tanh)}), batches(8)
    data[7][0, 0] = torch.nan
    with pytest.raises(FloatingPointError), Monitor(model, layers=["fc*", Apply], every=2, log=tmp_path) as monitor:
        train(model, monitor, data)
    table = monitor.table()
    with new_page(browser) as page:
        page.goto(Monitor.open(tmp_path).export_html(tmp_path / "run.html").as_uri())
        page.wait_for_selector(READY)
        expect(page.get_by_test_id("totals")).to_contain_text("157 parameters276 FLOPs")
        expect(page.get_by_test_id("flags")).to_contain_text("non-finite loss in fc1, step 7")
        assert page.locator("[data-testid=heat-map] .ytick text").all_text_contents() == ["fc1", MARKUP, "fc2", "fc3"]

        page.get_by_label("Tensor").select_option("weight_grad")
        page.get_by_label("Statistic").select_option("max")
        (heat,) = drawn(page, "heat-map")
        expected = table.query("tensor == 'weight_grad'").pivot(index="layer", columns="step", values="max")
        assert heat["x"] == [0, 2, 4, 6]
        np.testing.assert_allclose(heat["customdata"], expected, rtol=1e-6)

        box = page.locator("[data-testid=heat-map] .nsewdrag").bounding_box()
        page.mouse.click(box["x"] + 30, box["y"] + box["height"] * 0.9, delay=60)
        expect(page.get_by_label("Layer")).to_have_value("fc3", timeout=60_000)
        curves = {curve["name"]: curve["y"] for curve in drawn(page, "curves")}
        assert curves.pop("loss") == monitor.losses().tolist()
        for tensor, rows in table.query("layer == 'fc3'").groupby("tensor"):
            assert curves.pop(tensor) == pytest.approx(rows["max"].tolist())
        assert not curves
        page.locator(".alarm").get_by_role("button", name="fc1").click()
        expect(page.get_by_label("Layer")).to_have_value("fc1")
        assert page.locator("img").count() == 0
        assert page.errors == page.outside == []


def test_an_alarm_does_not_link_to_a_layer_that_has_no_curves(browser, tmp_path):
    model, data = mlp(), batches(2)
    data[1][0, 0] = torch.nan
    with pytest.raises(FloatingPointError), Monitor(model, layers=["fc2"]) as monitor:
        train(model, monitor, data)
    with new_page(browser) as page:
        page.goto(monitor.export_html(tmp_path / "run.html").as_uri())
        alarm = page.locator(f"{READY} .alarm")
        assert "non-finite loss in fc1, step 1" in alarm.text_content()
        assert alarm.get_by_role("button").count() == 0


def test_the_dashboard_shows_the_first_step_at_once_and_counts_those_that_are_not_recorded(monkeypatch):
    model = mlp()
    with Monitor(model) as monitor:
        dashboard = monitor.dashboard()
        train(model, monitor, batches(1))
        assert b'"iterations":1,' in dashboard._data
        monkeypatch.setattr(dashboard, "_due", 0.0)
        train(model, monitor, batches(1))
        assert b'"iterations":2,' in dashboard._data


def test_a_monitor_with_no_steps_says_so(browser, tmp_path):
    with new_page(browser) as page:
        page.goto(Monitor(mlp()).export_html(tmp_path / "empty.html").as_uri())
        assert "No step has been recorded yet" in page.locator(READY).inner_text()
        assert page.errors == []


def test_the_live_dashboard_grows_and_answers_while_the_cell_runs(browser, tmp_path):
    with jupyterlab(tmp_path) as lab, new_page(browser) as page:
        notebook = Notebook(page, lab, [LIVE])
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        steps = "Number(document.querySelector('[data-explorer-monitor]')?.dataset.steps)"
        page.wait_for_function(f"{steps} > 0", timeout=180_000)
        page.wait_for_function(f"{steps} > {page.evaluate(steps)}")
        page.get_by_label("Layer", exact=True).select_option("2")
        page.get_by_label("Statistic").select_option("count")
        assert {curve["name"]: curve["y"][0] for curve in drawn(page, "curves")}["output"] == 16 * 2
        (lab.root / "stop").touch()
        page.wait_for_function(f"{steps} === {notebook.run('print(len(monitor.losses()))')}")
        expect(page.get_by_label("Layer", exact=True)).to_have_value("2")
        assert [output["output_type"] for output in notebook.outputs()] == ["display_data"]
        assert page.errors == page.outside == []
