"""The kernel's part, in real JupyterLab. The tests share one notebook, and each gets a new view in it."""

import os
import re
import signal

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.view import reviewed
from tests.view.screen import Screen, most_isolated
from tests.web.chromium import new_page
from tests.web.jupyterlab import Notebook, jupyterlab

pytestmark = pytest.mark.browser

OPEN = """
import pathlib, time, ipywidgets
from tests.view import digits
session = digits.open_session({run!r})
output = ipywidgets.Output()
def show(*views):
    output.clear_output()
    with output:
        display(*views)
output
"""
HOLD = "while not pathlib.Path('released').exists(): time.sleep(0.05)\npathlib.Path('released').unlink()"
SLOW_EXPORT = f"""
def slow(*args, export=view._exporter, **options):
    exec({HOLD!r})
    return export(*args, **options)
view._exporter = slow
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def notebook(browser, lab, run):
    with new_page(browser, height=1100, reduced_motion="reduce") as page:
        notebook = Notebook(page, lab, [OPEN.format(run=str(run))])
        notebook.run_all()
        yield notebook
        assert page.errors == page.outside == []
        notebook.shut_down()


def until_kernel_says(notebook, expression, expected):
    for _ in range(200):
        if (said := notebook.run(f"print({expression})")) == str(expected):
            return
        notebook.page.wait_for_timeout(50)
    assert said == str(expected)


def test_the_traits_go_both_ways(notebook, screen, session):
    notebook.run("seen = []; view.observe(lambda change: seen.append(change.new), 'selection')")
    spots = screen.spots(session.project("second", "pca"))
    corner = np.round(np.median(spots, axis=0))
    screen.press("Box")
    screen.drag(corner, spots.max(axis=0) + 9, holding="Shift")
    until_kernel_says(notebook, "seen", [np.flatnonzero((spots > corner).all(axis=1)).tolist()])
    screen.pick("Layer", "first.0")
    screen.pick("Projection", "UMAP")
    screen.pick("Color", "ink")
    screen.settle("first.0", "umap")
    until_kernel_says(notebook, "view.layer, view.method, view.color", "first.0 umap ink")

    notebook.run("view.layer, view.method, view.color, view.selection = 'fc:input', 'pca', 'unit:3', [9, 4]")
    screen.settle("fc:input", "pca")
    expect(screen.control("Layer")).to_have_value("fc:input")
    expect(screen.control("Unit")).to_have_value("3")
    assert screen.gallery() == [9, 4]
    row, _ = screen.hover_any()
    shown = re.search(r"unit:3 (\S+)", screen.card.text_content())[1]
    assert float(shown) == pytest.approx(session.activations("fc:input")[row, 3], rel=0.01)


def test_a_busy_kernel_delays_neither_hover_nor_a_layout_that_was_sent(notebook, screen, session, lab):
    expect(screen.root.get_by_role("group", name="Profile")).to_contain_text(re.compile(r"\d%fc"))
    spots = screen.spots(session.project("second", "pca"))
    notebook.start(HOLD)
    try:
        row = most_isolated(spots)[0]
        assert screen.hover(spots[row]) == row
        assert np.array_equal(screen.thumbnail(), session.thumbnail(row).convert("RGB"))
        screen.drag(spots[row])
        assert screen.gallery() == session.neighbors("second", row).tolist()
        screen.pick("Layer", "fc")
        screen.settle("fc")
        screen.pick("Layer", "second.0")
        expect(screen.status).to_contain_text("Waiting for the kernel")
        expect(screen.root).to_contain_text("PCA of fc at step=25the previous picture")
        screen.pick("Layer", "first")
    finally:
        (lab.root / "released").touch()
        notebook.finish()
    until_kernel_says(notebook, "view.layer, view.children[1].value", "first first")
    screen.settle("first")
    expect(screen.control("Layer")).to_have_value("first")


def test_a_capture_asked_for_by_another_thread_waits_for_the_cell_and_says_so(notebook, screen, lab):
    notebook.start(
        f"import threading; threading.Thread(target=setattr, args=(view, 'layer', 'second:input')).start()\n{HOLD}"
    )
    try:
        expect(screen.status).to_contain_text("Waiting for the running cell")
    finally:
        (lab.root / "released").touch()
        notebook.finish()
    screen.settle("second:input")


def test_settings_reach_the_projection_and_an_error_keeps_the_last_good_plot(notebook, screen):
    screen.pick("Projection", "UMAP")
    screen.press("Settings")
    for label, value in (("n_neighbors", "7"), ("Seed", "4")):
        screen.control(label).fill(value)
        screen.control(label).press("Enter")
    for label, option in (("Metric", "cosine"), ("Pooling", "max"), ("Dimensions", "3D")):
        screen.pick(label, option)
    expect(screen.root).to_contain_text("UMAP of second at step=25, pooled by max")
    expect(screen.control("Orbit")).to_be_visible()
    screen.settle("second", "umap")
    made = "session._study.space('second', 'max').has_layout"
    settings = "Settings.parse('umap', n_neighbors=7, seed=4, metric='cosine', n_components=3)"
    assert notebook.run(f"from explorer.projection import Settings; print({made}({settings}))") == "True"

    before = screen.pixels()
    screen.control("min_dist").fill("5")
    screen.control("min_dist").press("Enter")
    expect(screen.root.get_by_role("alert")).to_contain_text("min_dist (5) cannot exceed spread")
    assert np.array_equal(screen.settle().pixels(), before)
    screen.control("min_dist").fill("0.1")
    screen.control("min_dist").press("Enter")
    expect(screen.root.get_by_role("alert")).to_be_hidden()


def test_a_selection_is_projected_alone_and_the_export_button_gives_that_view(
    notebook, screen, session, open_file, tmp_path
):
    rows = np.flatnonzero(session.samples.label.isin([3, 8]))
    notebook.run(f"view.selection = {rows.tolist()}; view.color = 'prediction'")
    screen.press("Project alone")
    expect(screen.status).to_contain_text(f"{len(rows)} of 300 points")
    screen.settle().plot.press("+")
    until_kernel_says(notebook, "view._camera.get('zoom')", 1.5)
    row, _ = screen.settle().hover_any()
    assert row in rows

    exported = open_file(screen.download("Export").rename(tmp_path / "view.html"))
    expect(screen.status).to_contain_text("Exported Net.html")
    expect(exported.status).to_contain_text(f"{len(rows)} of 300 points")
    expect(exported.control("Color")).to_have_value("prediction")
    assert exported.hover_any()[0] in rows
    screen.press("Back to all rows")
    expect(screen.status).not_to_contain_text("of 300 points")


def test_scores_and_other_checkpoints_are_computed_when_asked_for(notebook, screen, session):
    screen.tab("Suspects")
    expect(screen.panel.locator("[data-row]").first).to_have_attribute(
        "data-row", str(session.suspects("second").index[0])
    )
    screen.tab("Similarity")
    expect(screen.panel).to_contain_text(f"{session.similarity().loc['first', 'fc']:.2f}")
    screen.pick("Color", "prediction_depth")
    expect(screen.legend).to_contain_text("never")
    screen.plot.press("Shift+ArrowLeft")
    early = session.at("step=10").profile().knn_accuracy["fc"]
    expect(screen.root.get_by_role("group", name="Profile")).to_contain_text(f"{early:.1%}fc")
    assert notebook.run("print(view.checkpoint)") == "step=10"


UNFILLED = """
import explorer, torch
model = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.Linear(4, 3))
torch.save({name: model.state_dict()[name] for name in ("0.weight", "0.bias")}, "step=1.pt")
torch.save(model.state_dict(), "step=2.pt")
torch.save({name: model.state_dict()[name] for name in ("0.weight", "0.bias", "1.bias")}, "step=3.pt")
unfilled = explorer.Session(model, torch.randn(40, 6), checkpoint=explorer.Checkpoint("step=*.pt", strict=False))
show(unfilled.view("0", "pca"))
"""


def test_the_view_warns_of_what_the_checkpoint_on_screen_left_unfilled(notebook):
    notebook.run(UNFILLED)
    screen = Screen(notebook.page).settle("0", "pca")
    warnings = screen.status.get_by_role("note", name="Warnings")
    expect(warnings).to_contain_text("step=3 left 1 tensor of the model unfilled: 1.weight")
    expect(warnings).to_be_in_viewport()
    screen.control("Checkpoint").fill("1")
    expect(screen.status).not_to_contain_text("unfilled")
    screen.control("Checkpoint").fill("0")
    expect(warnings).to_contain_text("step=1 left 2 tensors of the model unfilled: 1.weight, 1.bias")
    notebook.run("unfilled.close()")
    expect(notebook.page.locator("[data-explorer]")).to_have_count(0)


def test_keys_in_the_view_do_not_reach_the_notebook(notebook, screen):
    for key in "ddaaxb":
        screen.plot.press(key)
    screen.control("Step back (←)").press("Enter")
    expect(screen.plot).not_to_have_attribute("data-layer", "second")
    assert notebook.page.locator(".jp-Cell").count() == 1


def test_keys_stay_in_the_view_after_a_click_on_the_side_panel(notebook, screen):
    notebook.run("view.selection = [3, 5]")
    for clicked in (screen.panel.get_by_text("2 selected"), screen.status, screen.panel.locator("[data-row]").first):
        clicked.click()
        notebook.page.wait_for_function("document.activeElement.closest('[data-explorer]')")
        notebook.page.keyboard.type("dd")
    until_kernel_says(notebook, "round(view._camera.get('x', 0), 1)", 1.2)
    assert notebook.page.locator(".jp-Cell").count() == 1


def test_a_lasso_is_read_from_the_last_view_and_a_refresh_or_an_array_redraws_it(notebook, screen, session):
    spots = screen.spots(session.project("second", "pca"))
    corner = np.round(np.median(spots, axis=0))
    screen.press("Box")
    screen.drag(corner, spots.max(axis=0) + 9)
    rows = np.flatnonzero((spots > corner).all(axis=1)).tolist()
    until_kernel_says(notebook, "session.last_view.selected.index.tolist()", rows)
    notebook.run("view.color = session.samples['item'].rename('twice') * 2")
    expect(screen.legend).to_contain_text("598")
    notebook.run("session.refresh()")
    row, _ = screen.settle("second", "pca").hover_any()
    expect(screen.card).to_contain_text(f"twice {2 * row}")
    expect(screen.panel).to_contain_text(f"{len(rows)} selected")
    expect(screen.root.get_by_test_id("plot")).to_have_count(1)
    screen.plot.press("d")
    until_kernel_says(notebook, "view._camera.get('x')", 0.2)


def test_an_export_holds_the_view_as_it_stood_at_the_press_and_outlasts_a_reload(
    notebook, screen, open_file, lab, tmp_path
):
    notebook.run(SLOW_EXPORT)
    screen.pick("Color", "ink")
    screen.press("Export")
    screen.pick("Color", "loss")
    screen.pick("Layer", "fc")
    until_kernel_says(notebook, "view.color, view.layer", "loss fc")
    notebook.reload()
    expect(screen.root.get_by_role("button", name="Cancel")).to_be_visible()
    with notebook.page.expect_download() as download:
        (lab.root / "released").touch()
    download.value.save_as(tmp_path / "view.html")
    exported = open_file(tmp_path / "view.html")
    expect(exported.control("Color")).to_have_value("ink")
    expect(exported.control("Layer")).to_have_value("second")


def test_the_view_follows_the_theme_and_survives_a_reload(notebook, screen, session):
    notebook.run("view.layer, view.selection = 'fc', [3, 5]")
    notebook.set_theme(dark=True)
    expect(screen.root).to_have_attribute("data-theme", "dark")
    notebook.reload()
    screen.settle("fc", "pca")
    assert np.median(screen.pixels()) < 40
    assert screen.gallery() == [3, 5]
    notebook.run("view.selection = []")
    expect(screen.panel).not_to_contain_text("selected")
    row, _ = screen.settle().hover_any()
    assert np.array_equal(screen.thumbnail(), session.thumbnail(row).convert("RGB"))
    screen.pick("Layer", "second.1")
    screen.settle("second.1")


EDITED = """
from tests.view import reviewed
edited = reviewed.open_session({run!r}, {path!r})
show(edited.view("second", "pca"), edited.view("fc", "pca"))
"""


@pytest.fixture
def editing(notebook, run, tmp_path):
    """Two views of a session whose edits go to `tmp_path`."""
    notebook.run(EDITED.format(run=str(run), path=str(tmp_path / "fixes.csv")))
    yield Screen(notebook.page).settle("second"), Screen(notebook.page, 1).settle("fc")
    notebook.run("edited.close()")
    expect(notebook.page.locator("[data-explorer]")).to_have_count(0)


def until_gallery_is(notebook, screen, expression):
    rows = notebook.run(f"print({expression}.index[:48].tolist())")
    for _ in range(200):
        if str(screen.gallery()) != rows:
            notebook.page.wait_for_timeout(50)
    assert str(screen.gallery()) == rows


def test_edits_from_a_view_or_from_python_reach_the_file_and_every_view(notebook, editing, tmp_path):
    (screen, other), path = editing, tmp_path / "fixes.csv"
    other.tab("Suspects")
    until_gallery_is(notebook, other, "edited.suspects('fc')")
    expect(screen.edits).to_contain_text("Edits will go to fixes.csv")
    notebook.run("edited._views[0].selection = [3, 13, 203]")
    screen.control("Filter").fill("split:train")
    screen.answer("Relabel", "nine")
    screen.answer("Tag", "odd one")
    expect(screen.edits).to_contain_text("4 edits in fixes.csv")
    assert reviewed.decisions(path) == [
        (row, *edit) for edit in (("relabel", "9"), ("tag", "odd one")) for row in (3, 13)
    ]
    until_gallery_is(notebook, other, "edited.suspects('fc')")
    assert 13 in other.gallery()[:10]

    notebook.run("edited.exclude([13]); edited.add_column('twice', edited.samples.index * 2)")
    expect(other.legend).to_contain_text("excluded 1")
    until_gallery_is(notebook, other, "edited.suspects('fc')")
    other.pick("Color", "twice")
    expect(other.legend).to_contain_text("598")
    screen.pick("Color", "tag_odd one")
    until_kernel_says(notebook, "edited._views[0].color", "tag_odd one")
    assert screen.legend_counts() == {"False": reviewed.TRAIN - 2, "True": 1, "excluded": 1}
    screen.press("Undo")
    screen.press("Undo")
    expect(screen.control("Color")).to_have_value("label")
    assert reviewed.decisions(path) == [(3, "relabel", "9"), (13, "relabel", "9")]

    path.chmod(0o444)
    screen.press("Exclude")
    expect(screen.edits.get_by_role("alert")).to_contain_text(re.compile("Not stored: exclude 2 rows.*read-only"))
    expect(screen.panel).not_to_contain_text("excluded")
    path.chmod(0o644)
    screen.press("Try again")
    expect(screen.edits).to_have_text("4 edits in fixes.csvUndo")


def test_a_review_keeps_its_order_and_every_key_counts_while_the_kernel_is_busy(notebook, editing, lab, tmp_path):
    (screen, _), keyboard = editing, notebook.page.keyboard
    listed = notebook.run("print(*edited.suspects('second').head(6).suggested_label.reset_index().to_numpy().ravel())")
    rows, suggested = list(map(int, listed.split()[::2])), listed.split()[1::2]
    screen.tab("Suspects")
    screen.press("Review")
    keyboard.type("ae")
    expect(screen.edits).to_contain_text("2 edits in fixes.csv")
    notebook.run("edited._views[0].wait()")
    expect(screen.panel).to_have_attribute("data-row", str(rows[2]))

    notebook.start(HOLD)
    try:
        keyboard.type("kxak")
        keyboard.press("ArrowLeft")
        keyboard.type("ea")
        expect(screen.panel).to_contain_text("Suspect 7 of")
    finally:
        (lab.root / "released").touch()
    notebook.finish()
    expect(screen.edits).to_have_text("6 edits in fixes.csvUndo")
    actions = ["relabel", "exclude", "keep", "relabel", "exclude", "relabel"]
    values = [label if action == "relabel" else "" for action, label in zip(actions, suggested, strict=True)]
    assert reviewed.decisions(tmp_path / "fixes.csv") == list(zip(rows, actions, values, strict=True))
    assert notebook.page.locator(".jp-Cell").count() == 1


@pytest.mark.long
def test_twelve_views_all_draw(notebook):
    notebook.run("views = [session.view('fc', 'pca') for _ in range(12)]; show(*views)")
    expect(notebook.page.locator("[data-explorer][data-state=ready]")).to_have_count(12, timeout=120_000)
    for index in (11, 0):
        assert Screen(notebook.page, index).settle().hover_any()[0] is not None
    notebook.run("for each in views: each.close()")


SMALL = """
import explorer, numpy as np
views = globals().get("views", []) + [explorer.Session.from_arrays({"a": np.eye(9)}).view(method="pca")]
views[-1]
"""


def test_running_a_cell_again_closes_its_view_and_a_restart_says_what_to_do(browser, lab):
    with new_page(browser, height=1100) as page:
        notebook, screen = Notebook(page, lab, [SMALL]), Screen(page)
        for _ in range(2):
            notebook.run_all()
            screen.settle("a", "pca")
        assert notebook.run("print([view.comm is None for view in views])") == "[True, False]"
        still = page.get_by_role("img", name="PCA of a, 9 rows")
        expect(still).to_be_hidden()

        notebook.run("views[-1].selection = [2, 5]")
        expect(screen.panel).to_contain_text("2 selected")
        pid = int(notebook.run("import os; print(os.getpid())"))
        os.kill(pid, signal.SIGSTOP)
        screen.press("Exclude")
        expect(screen.edits).to_contain_text("Not stored yet: 1 edit")
        os.kill(pid, signal.SIGKILL)
        page.get_by_role("dialog").get_by_role("button", name="Ok").click()
        expect(screen.edits).to_contain_text(
            "1 edit may not have been stored. To be sure, run this:session.exclude([2, 5])"
        )
        expect(screen.root.get_by_role("button", name="Tag")).to_be_disabled()
        page.on("dialog", lambda leaving: leaving.accept())
        screen.pick("Projection", "UMAP")
        expect(screen.status).to_contain_text("Run the cell again")
        expect(screen.root).not_to_contain_text("computing")
        notebook.reload()
        expect(still).to_be_visible()
        notebook.shut_down()
