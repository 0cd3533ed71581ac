"""Reading a view from Python, coloring it by an array, and what closes or redraws it."""

import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from playwright.sync_api import expect
from scipy.spatial import procrustes
from sklearn.decomposition import PCA

import explorer
from tests.demo.pages import page_data
from tests.view import digits
from tests.view.results import coordinates, sent


@pytest.fixture
def view(session):
    view = session.view("second", "pca")
    yield view
    view.close()


def test_selected_has_the_predictions_of_the_views_checkpoint(view, session, run):
    model = digits.Net()
    model.load_state_dict(torch.load(run / "step=10.pt"))
    view.checkpoint, view.selection = "step=10", [250, 7, 100]
    expected = model(digits.digits()[0][[250, 7, 100]]).softmax(1).amax(1).detach()
    assert session.last_view is view
    assert view.selected.index.tolist() == [250, 7, 100]
    assert_allclose(view.selected["confidence"], expected, rtol=1e-5)


def test_visible_obeys_project_alone_and_a_filter_on_the_computed_color(view, session):
    view._subset, view.color, view.filter = {"name": "few", "rows": list(range(50))}, "unit:2", '"unit:2">0'
    assert view.visible.index.tolist() == np.flatnonzero(session.activations("second")[:50, 2] > 0).tolist()


def test_a_pandas_mask_follows_its_index(view, session):
    by_loss = session.samples.sort_values("loss")
    view.selection = by_loss["label"] == 3
    assert view.selection == [row for row in by_loss.index if digits.digits()[1][row] == 3]
    view.selection = pd.Series([True, None, True], [9, 4, 2], "boolean")
    assert view.selection == [9, 2]
    view.selection = by_loss.tail(3)
    assert view.selection == by_loss.index[-3:].tolist()


def test_reading_the_selection_of_a_new_view_points_to_the_one_on_screen(view, session):
    view.selection = [4]
    with pytest.warns(UserWarning, match="session.last_view"):
        unseen = session.view()
        assert unseen.selection == []
    assert session.last_view is view
    unseen.close()


def test_an_array_colors_the_view_the_figure_and_the_export_and_leaves_the_session_alone(session, tmp_path):
    values = torch.arange(300.0).sqrt()
    view = session.view("fc", "pca", color=values)
    view.checkpoint = "step=10"
    view.wait()
    assert_allclose(dict(sent(view, "samples")[0]["columns"])[view.color]["values"], values)
    page = page_data(session.export_html(tmp_path / "view.html", layers="fc", methods="pca"))
    assert page["state"]["color"] == "your values"
    assert "your values" not in session.samples
    view.close()
    some = pd.Series([0.5, 0.25], [200, 3], name="loss")
    trace = min(session.figure("fc", "pca", color=some).data, key=lambda trace: len(trace.customdata))
    assert dict(zip(trace.customdata, trace.marker.color, strict=True)) == {3: 0.25, 200: 0.5}


def test_refresh_redraws_an_open_view_and_keeps_the_selection_only_for_the_same_items():
    torch.manual_seed(0)
    model, data = torch.nn.Linear(64, 5), torch.rand(30, 64)
    session = explorer.Session(model, data)
    view = session.view("(output)", "pca")
    view.selection = [2]
    torch.nn.init.normal_(model.weight)
    session.refresh()
    view.wait()
    drawn = coordinates(sent(view, "layout", layer="(output)")[0])
    assert procrustes(drawn, PCA(2).fit_transform(model(data).detach()))[2] < 1e-6
    assert view.selection == [2]
    data[:] = data.flip(0)
    session.refresh()
    assert view.selection == []
    session.close()


def test_running_the_magic_again_closes_its_earlier_view_and_no_other(shell):
    shell.push({"model": torch.nn.Linear(4, 2), "data": torch.rand(12, 4)})
    shell.run_line_magic("load_ext", "explorer")
    views = []
    for cell in ("%explore model data --method pca", "session.view(method='pca');", "%explore model data --method pca"):
        shell.run_cell(cell, store_history=True).raise_error()
        views.append(shell.user_ns["session"].last_view)
    assert [view.comm is None for view in views] == [True, False, False]
    views[1].close()


def test_on_colab_the_output_names_the_widget_manager(view, monkeypatch):
    """Colab shows a third-party widget only if its output has this metadata."""
    output = SimpleNamespace(enable_custom_widget_manager=lambda: None, _widgets=SimpleNamespace(_installed_url="url"))
    monkeypatch.setitem(sys.modules, "google.colab.output", output)
    data, metadata = view._repr_mimebundle_()
    kind = "application/vnd.jupyter.widget-view+json"
    assert data[kind]["model_id"] == view.model_id
    assert metadata[kind] == {"colab": {"custom_widget_manager": {"url": "url"}}}


def test_the_export_button_names_the_checkpoints_that_it_left_out(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    with digits.open_session(folder) as session:
        (folder / "step=10.pt").write_bytes(b"")
        view = session.view("fc", "pca")
        view._export = 1
        view._worker.wait()
        assert "all those of checkpoint step=10" in sent(view, "export")[0]["note"]


def test_a_table_that_has_lost_its_row_numbers_is_refused_wherever_rows_are_taken(view, session):
    table = session.samples.loc[[40, 7]]
    view.selection = table.reset_index()
    for take in (session.describe, session.explain, lambda rows: setattr(view, "selection", rows)):
        with pytest.raises(explorer.ExplorerError, match="not indexed by this session's row numbers"):
            take(table.reset_index(drop=True))
    assert view.selection == [40, 7]


def test_an_exported_page_keeps_its_state_in_the_address(session, open_file, tmp_path):
    path = session.export_html(tmp_path / "view.html", methods="pca", view=None)
    screen = open_file(path)
    screen.pick("Layer", "fc")
    screen.pick("Color", "loss")
    screen.control("Checkpoint").fill("0")
    screen.control("Filter").fill('label:3, 5 "Ann Lee"')
    for key in ("Enter", "+"):
        screen.settle("fc").plot.press(key)
    screen.page.wait_for_function("location.hash.includes('zoom:1.5')")
    link, pixels = screen.page.url, screen.settle().pixels()

    other = open_file(path)
    other.page.goto(link)
    expect(other.control("Filter")).to_have_value('label:3, 5 "Ann Lee"')
    other.page.reload()
    table = session.samples
    assert (
        other.settle("fc").gallery()
        == table.index[table["label"].isin([3, 5]) & (table["writer"] == "Ann Lee")].tolist()
    )
    assert np.array_equal(other.pixels(), pixels)
    other.page.goto(f"{path.as_uri()}#layer=gone&selection=1-99999999999,x&camera=zoom:0&panel=<b>&compare=x")
    expect(other.panel).to_contain_text("299 selected")
    other.settle("second")


def test_a_link_entered_in_an_open_page_brings_its_zoom_and_back_undoes_it(session, open_file, tmp_path):
    screen = open_file(session.export_html(tmp_path / "view.html", methods="pca", layers="fc", view=None))
    spots, whole = screen.settle().spots(session.project("fc", "pca")), screen.pixels()
    box = screen.plot.bounding_box()
    middle = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
    screen.page.evaluate("location.hash = 'camera=zoom:0.5&filter=row>=0'")
    expect(screen.status).to_contain_text("300 pass the filter")
    row = np.linalg.norm(spots - middle, axis=1).argmax()
    assert screen.settle().hover(middle + (spots[row] - middle) / 2) == row
    screen.page.go_back()
    expect(screen.status).not_to_contain_text("pass the filter")
    assert np.array_equal(screen.settle().pixels(), whole)


def test_an_address_entered_just_before_the_page_writes_its_own_is_followed(session, open_file, tmp_path):
    screen = open_file(session.export_html(tmp_path / "view.html", methods="pca", layers="fc", view=None))
    # Hold the page's timers, and run them after the address has changed but before the page hears of it.
    screen.page.evaluate("window.held = []; window.usual = setTimeout; window.setTimeout = (run) => held.push(run); 0")
    screen.pick("Color", "loss")
    screen.page.wait_for_function("held.length > 0")
    screen.page.evaluate("window.setTimeout = usual; location.hash = 'selection=0-6'; held.forEach((run) => run())")
    expect(screen.panel).to_contain_text("7 selected")
    screen.pick("Color", "confidence")
    screen.page.wait_for_function("location.hash === '#color=confidence&selection=0-6'")
