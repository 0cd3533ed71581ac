"""Heat maps, histories and units in an exported file."""

import numpy as np
import pytest
from playwright.sync_api import expect

from explorer import ExplorerError
from tests.export.test_html import contents, held
from tests.view import digits

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def page_file(session, tmp_path_factory):
    return session.export_html(tmp_path_factory.mktemp("explained") / "view.html", methods="pca", heat_maps=12)


def open_row(screen, row, panel="neighbors"):
    screen.page.evaluate(f"location.hash = 'focus={row}&panel={panel}'")
    expect(screen.panel).to_contain_text(f"Row {row}")


def test_it_holds_the_maps_of_the_worst_mistakes_and_says_what_it_lacks(open_file, page_file, session):
    (maps,) = held(contents(page_file), "heat_maps").values()
    worst = session.samples.query("label != prediction")["loss"].nlargest(3).index.tolist()
    assert len(maps["rows"]) == 12
    assert {*worst, session.outliers().index[0]} <= set(maps["rows"])
    screen = open_file(page_file)
    open_row(screen, worst[0])
    assert np.array_equal(screen.heat_map(), session.explain(worst[0]).overlay())
    expect(screen.panel).to_contain_text(f"Integrated gradients for class {session.samples.prediction_name[worst[0]]}")
    screen.control("Checkpoint").fill("0")
    expect(screen.panel.get_by_test_id("heat-map")).to_have_count(0)
    screen.press("step=25")
    expect(screen.panel.get_by_test_id("heat-map")).to_be_visible()
    open_row(screen, next(row for row in range(digits.ROWS) if row not in maps["rows"]))
    expect(screen.panel).to_contain_text("heat maps for only 12 rows")


def test_maps_can_be_left_out_and_keep_to_their_size(session, tmp_path, monkeypatch):
    def export(**options):
        small = {"methods": "pca", "layers": "fc", "checkpoints": "step=25"}
        return held(contents(session.export_html(tmp_path / "view.html", **small, **options)), "heat_maps")

    assert export(heat_maps=0) == {}
    with pytest.raises(ExplorerError, match="heat_maps= takes a number"):
        export(heat_maps=-1)
    monkeypatch.setattr("explorer.export.explained_rows._BYTES_A_ROW", 100)
    (maps,) = export(heat_maps=12).values()
    assert 0 < sum(len(each["overlay"]) for each in maps["maps"]) < 1200
    assert len(maps["rows"]) == len(maps["maps"]) < 12


def test_a_cell_of_the_history_leads_there_and_leaves_a_path(open_file, page_file, session):
    row = session.samples["loss"].idxmax()
    screen, history = open_file(page_file), session.history(row)
    open_row(screen, row, "history")
    lines = [*history.iterrows(), ("The model", history.attrs["prediction"])]
    expected = [f"{layer} at {at}: {digits.NAMES[votes[at]]}" for layer, votes in lines for at in session.checkpoints]
    assert screen.panel.get_by_role("button").evaluate_all("all => all.map(each => each.title)") == expected
    for stops, layer in enumerate(["first", "second"], 1):
        screen.panel.get_by_title(f"{layer} at step=10").click()
        expect(screen.root.locator(".xv-caption")).to_contain_text(f"{layer} at step=10")
        expect(screen.plot).to_have_attribute("data-stops", str(stops))
    screen.page.mouse.click(*map(float, screen.hover_any()[1]))
    expect(screen.panel).to_have_attribute("aria-label", "History")


def test_the_run_gives_suspects_and_colors(open_file, page_file, session):
    screen = open_file(page_file)
    screen.tab("Suspects")
    screen.control("Judge by the whole run").check()
    assert screen.gallery() == session.suspects(checkpoints=True).index[:48].tolist()
    screen.pick("Color", "learned_at")
    expect(screen.legend).to_contain_text("step=10never")


def test_units_come_by_selectivity_with_their_strongest_rows(open_file, page_file, session):
    screen, values, labels = open_file(page_file), session.activations("second"), session.samples["label"]
    screen.pick("Layer", "second")
    screen.tab("Units")
    by_class = np.corrcoef(values.T, np.eye(10)[labels].T)[:16, 16:]
    best = int(by_class.max(axis=1).argmax())
    first = screen.panel.locator("[data-unit]").first
    expect(first).to_contain_text(f"Unit {best}{digits.NAMES[by_class[best].argmax()]} {by_class.max():.2f}")
    assert screen.rows_in(first) == session.top_rows("second", best, 6).index.tolist()
    screen.press("Next units")
    expect(screen.panel).to_contain_text("5–8 of 16")


def test_a_selection_shows_its_mean_picture_against_the_rest(open_file, page_file):
    screen, images = open_file(page_file), digits.digits()[0][:, 0].numpy() * 255
    screen.page.evaluate("location.hash = 'selection=0-19&filter=item<100'")
    means = screen.panel.get_by_test_id("mean-picture")
    expect(means).to_have_count(2)
    for place, rows in enumerate((slice(20), slice(20, 100))):
        assert np.abs(screen.pixels(means.nth(place))[..., 0] - images[rows].mean(axis=0)).max() < 1
