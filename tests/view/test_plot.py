"""Pointing, selecting and moving, in an exported file."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from sklearn.manifold import trustworthiness

from explorer.view import palette
from tests.view.digits import FORMULA, HOSTILE, NAMES, ROWS
from tests.view.screen import most_isolated

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def file(session, tmp_path_factory):
    return session.export_html(
        tmp_path_factory.mktemp("plot") / "view.html", layer="second", methods=["pca", "umap"], method="pca"
    )


@pytest.fixture
def screen(open_file, file):
    return open_file(file)


@pytest.fixture
def spots(screen, session):
    return screen.spots(session.project("second", "pca"))


def test_hover_shows_that_rows_picture_answers_and_metadata(screen, session, spots):
    for row in most_isolated(spots, 5):
        assert screen.hover(spots[row]) == row
        assert np.array_equal(screen.thumbnail(), session.thumbnail(row).convert("RGB"))
        sample, text = session.samples.loc[row], screen.card.text_content()
        assert f"label {sample.label_name} prediction {sample.prediction_name}" in text
        assert f"confidence {sample.confidence:.1%}" in text
        assert f"writer {'missing' if pd.isna(sample.writer) else sample.writer}" in text
        assert f"day {sample.day:%Y-%m-%d}" in text
    assert screen.hover(spots.min(axis=0) - 20) is None
    expect(screen.card).to_be_hidden()


def test_the_card_is_whole_at_every_edge_of_a_narrow_window(open_file, file, session):
    screen = open_file(file, width=380, height=640)
    spots = screen.spots(session.project("second", "pca"))
    for row in (*spots.argmin(axis=0), *spots.argmax(axis=0)):
        assert screen.hover(spots[row]) is not None
        box = screen.card.bounding_box()
        assert 0 <= box["x"] <= 380 - box["width"]
        assert 0 <= box["y"] <= 640 - box["height"]
    assert screen.page.evaluate("document.documentElement.scrollWidth") <= 380


def test_lasso_box_and_shift_select_the_rows_inside(screen, spots):
    low, high = np.floor(spots.min(axis=0)) - 9, np.ceil(spots.max(axis=0)) + 9
    across, down = ((spots - low) / (high - low)).T
    screen.drag(low, (high[0], low[1]), (low[0], high[1]))
    lassoed, unsure = across + down < 1, np.abs(across + down - 1) < 1e-4
    assert set(screen.selected()) ^ set(np.flatnonzero(lassoed)) <= set(np.flatnonzero(unsure))

    screen.press("Box")
    corner = np.round((low + high) / 2)
    boxed = (spots > corner).all(axis=1)
    screen.drag(corner, high, holding="Shift")
    assert screen.selected() == np.flatnonzero(lassoed | boxed).tolist()
    screen.drag(high, corner)
    assert screen.selected() == np.flatnonzero(boxed).tolist()
    screen.page.keyboard.press("Escape")
    expect(screen.panel).not_to_contain_text("selected")


def test_a_click_shows_the_true_neighbors_and_shift_click_adds(screen, session, spots):
    row, other = most_isolated(spots, 2)
    screen.drag(spots[row])
    points = session.activations("second").astype(float)
    nearest = np.argsort(np.linalg.norm(points - points[row], axis=1))[1:11]
    assert screen.gallery() == nearest.tolist()
    screen.settle()
    assert screen.color_at(spots[row] + [6.5, 0]).max() < 120, "no ring marks the clicked point"

    screen.drag(spots[other], holding="Shift")
    assert screen.selected() == sorted([row, other])
    screen.drag(spots[row], holding="Shift")
    assert screen.selected() == [other]

    screen.drag(spots[row])
    screen.pick("Layer", "fc")
    screen.press("Go to second")
    screen.settle("second")
    assert screen.gallery() == nearest.tolist()


def test_the_legend_selects_and_the_gallery_pages_counts_and_downloads(screen, session):
    screen.legend.get_by_role("button", name="three").first.click()
    screen.legend.get_by_role("button", name="eight").first.click(modifiers=["Shift"])
    chosen = session.samples.query("label in (3, 8)")
    right = (chosen.label == chosen.prediction).mean()
    expect(screen.panel).to_contain_text(f"{len(chosen)} selected, {right:.0%} right")
    expect(screen.panel).to_contain_text(f"three ×{(chosen.label == 3).sum()}")
    first = screen.gallery()
    screen.press("Next page")
    assert 0 < len(first) < len(chosen)
    assert first + screen.gallery() == chosen.index.tolist()

    table = pd.read_csv(screen.download("CSV"), index_col="row", parse_dates=["day"])
    for name in ("item", "label", "label_name", "prediction", "prediction_name", "day"):
        assert table[name].tolist() == chosen[name].tolist()
    for name in ("confidence", "loss", "ink"):
        np.testing.assert_allclose(table[name], chosen[name], rtol=1e-6)
    assert set(table.writer.dropna()) == {"Ann Lee", HOSTILE, f"'{FORMULA}"}


def test_each_color_paints_a_point_by_its_own_value(screen, session, spots):
    samples, rows = session.samples, most_isolated(spots, 12)

    def nearest(colors, row):
        # A dot is four fifths opaque, on white.
        return np.abs(colors * 0.8 + 51 - screen.color_at(spots[row])).sum(axis=1).argmin()

    for color, colors, expected in [
        ("label", palette.CLASSES, samples.label),
        ("prediction", palette.CLASSES, samples.prediction),
        ("correct", palette.RIGHT_AND_WRONG, samples.label != samples.prediction),
    ]:
        screen.pick("Color", color)
        screen.settle()
        assert np.mean([nearest(colors, row) == expected[row] for row in rows]) > 0.8, color

    trust = pd.Series(session.trust("second", "pca"))
    depth = pd.Series(session.prediction_depth())
    for color, values, low, high in [
        ("confidence", samples.confidence, samples.confidence.min(), samples.confidence.max()),
        ("ink", samples.ink, 0.01, 2.99),
        ("trust", trust, 0, 1),
        ("prediction_depth", depth, 0, 3),
    ]:
        screen.pick("Color", color)
        screen.settle()
        steps = (values - low) / (high - low) * 8
        known = [row for row in rows if not np.isnan(steps[row])]
        assert np.mean([abs(nearest(palette.RAMP, row) - steps[row]) <= 1 for row in known]) > 0.8, color
    standard = trustworthiness(session.activations("second"), session.project("second", "pca"), n_neighbors=15)
    expect(screen.status).to_contain_text(f"trustworthiness {standard:.2f} · neighbors kept {trust.mean():.0%}")
    screen.pick("Color", "trust")
    expect(screen.legend.get_by_role("heading")).to_have_text("neighbors kept")
    assert screen.hover(spots[rows[0]]) == rows[0]
    expect(screen.card).to_contain_text(f"neighbors kept {trust[rows[0]]:.0%}")
    screen.control("Filter").fill("label:8")
    expect(screen.status).to_contain_text(f"(all rows) · neighbors kept {trust[samples.label == 8].mean():.0%}")


def test_filters_keep_what_pandas_keeps(screen, session):
    samples = session.samples.assign(row=np.arange(ROWS))
    for text, query in {
        "label:3,five": "label in (3, 5)",
        "-label:3 confidence<0.6": "label != 3 and confidence < 0.6",
        "loss:0.5..1.5": "0.5 <= loss <= 1.5",
        "label>=7 ink > 1": "label >= 7 and ink > 1",
        "ink:missing": "ink != ink",
        "wrong": "label != prediction",
        "seven": "label == 7",
        '"ann lee" row<100': "writer == 'Ann Lee' and row < 100",
        "writer:missing": "writer != writer",
        "day>=2024-10-01": "day >= '2024-10-01'",
        "prediction!=one": "prediction != 1",
    }.items():
        screen.control("Filter").fill(text)
        expect(screen.status).to_contain_text(f"· {len(samples.query(query))} pass the filter")
    screen.control("Filter").fill("lable:3")
    expect(screen.status).to_contain_text("There is no column “lable”")


def test_the_legend_filters_and_filtered_rows_cannot_be_hit(screen, session, spots):
    samples, row = session.samples, most_isolated(spots)[0]
    other = NAMES[(samples.label[row] + 5) % 10]
    screen.press(f"Show only {other}")
    screen.settle()
    assert screen.hover(spots[row]) is None
    screen.plot.press("Enter")
    assert screen.selected() == samples.index[samples.label_name == other].tolist()
    screen.press(f"Show only {other}")

    screen.pick("Color", "writer")
    screen.press(f"Show only {HOSTILE}")
    expect(screen.status).to_contain_text(f"· {ROWS // 4} pass")
    screen.control("Filter").fill("")
    screen.pick("Color", "ink")
    expect(screen.legend).to_contain_text(f"missing {ROWS // 10}")
    screen.control("At least").fill("50")
    expect(screen.control("Filter")).to_have_value("ink:1.5..")
    expect(screen.status).to_contain_text(f"· {(samples.ink >= 1.5).sum()} pass")


def listed(screen):
    pairs = "all => all.map(each => [each.dataset.name, +each.querySelector('small').textContent])"
    return dict(screen.legend.get_by_role("listitem").evaluate_all(pairs))


def test_the_legend_counts_the_rows_in_scope_and_keeps_what_its_funnel_hides(screen, session):
    rows = session.samples.query("ink < 1 and label != 0")
    counts = rows.label_name.value_counts().to_dict()
    screen.control("Filter").fill("ink<1 -label:zero")
    assert listed(screen) == counts
    screen.press("Show only two")
    assert listed(screen) == dict.fromkeys(counts, 0) | {"two": counts["two"]}
    expect(screen.control("Show only two")).to_be_focused()
    screen.press("Show only six")
    assert listed(screen) == dict.fromkeys(counts, 0) | {"two": counts["two"], "six": counts["six"]}

    screen.control("Filter").fill("row<95")
    screen.pick("Color", "ink")
    ink = session.samples.ink[:95]
    bars = screen.legend.locator(".xv-histogram i").evaluate_all("all => all.map(each => parseInt(each.title))")
    assert bars == np.histogram(ink.dropna(), 20, (0.01, 2.99))[0].tolist()
    assert listed(screen) == {"missing": ink.isna().sum()}


def test_rows_projected_alone_are_all_that_the_legend_and_the_status_line_count(open_file, session, tmp_path):
    rows = session.samples.query("label in (3, 5, 8) and item < 200")
    view = session.view("fc", "pca")
    view._subset = {"name": "some", "rows": rows.index.tolist()}
    screen = open_file(session.export_html(tmp_path / "alone.html", layers="fc", methods="pca", checkpoints="step=25"))
    view.close()
    counts = rows.label_name.value_counts().to_dict()
    assert listed(screen) == counts
    expect(screen.status).not_to_contain_text("pass the filter")
    screen.press("Show only five")
    assert listed(screen) == {"three": 0, "five": counts["five"], "eight": 0}
    expect(screen.status).to_contain_text(f"{len(rows)} of {ROWS} points · {counts['five']} pass the filter")


def test_zoom_and_pan_move_the_points_with_the_pointer_and_show_thumbnails(screen, spots):
    row = most_isolated(spots)[0]
    screen.page.mouse.move(*spots[row])
    screen.page.mouse.wheel(0, -600)
    expect(screen.plot).not_to_have_attribute("data-tiles", "0")
    assert screen.settle().hover(spots[row]) == row
    middle = spots.mean(axis=0)
    screen.drag(spots[row], middle, holding="Alt")
    assert screen.settle().hover(middle + 12) == row, "the whole tile answers to the pointer"
    screen.press("Reset the zoom")
    expect(screen.plot).to_have_attribute("data-tiles", "0")
    assert screen.hover(spots[row]) == row


def test_layers_morph_and_the_selection_color_and_filter_carry_over(open_file, file, session):
    screen = open_file(file, reduced_motion="no-preference")
    screen.pick("Color", "prediction")
    screen.control("Filter").fill("label:1")
    screen.plot.press("Enter")
    screen.settle()
    # With the page's clock in hand, a slow machine cannot skip the frames between.
    screen.page.clock.install()
    screen.page.clock.pause_at(2**32)
    frames = [screen.pixels()]
    screen.plot.press("ArrowLeft")
    for milliseconds in (150, 150, 600, 100):
        screen.page.clock.run_for(milliseconds)
        frames.append(screen.pixels())
    assert [np.array_equal(*frames[at : at + 2]) for at in range(4)] == [False, False, False, True]
    screen.page.clock.resume()
    screen.settle("first")
    assert screen.selected() == np.flatnonzero(session.samples.label == 1).tolist()
    expect(screen.control("Layer")).to_have_value("first")
    expect(screen.control("Color")).to_have_value("prediction")
    expect(screen.control("Filter")).to_have_value("label:1")


def test_the_finder_slider_and_play_go_through_the_layers(screen):
    screen.press("Find")
    screen.control("Search the network").fill("linear 10")
    expect(screen.root.locator(".xv-found button")).to_have_text(["fc 10 · Linear"])
    screen.page.keyboard.press("Enter")
    screen.settle("fc")
    screen.control("Depth").fill("1")
    screen.settle("second")
    screen.control("Depth").fill("2")
    screen.press("Play")
    for layer in ("first", "second", "fc"):
        screen.settle(layer)
    expect(screen.control("Play")).to_have_attribute("aria-pressed", "false")


def test_two_panes_are_linked(screen):
    screen.press("Compare")
    screen.pick("Compare with", "second")
    second = screen.root.get_by_test_id("second-plot")
    screen.settle("second", "pca", second).settle()
    screen.hover_any()
    left, right = (plot.locator(".xv-ring").bounding_box() for plot in (screen.plot, second))
    assert right["y"] == pytest.approx(left["y"], abs=1)
    assert right["x"] - left["x"] == pytest.approx(
        second.bounding_box()["x"] - screen.plot.bounding_box()["x"], abs=1.5
    )
    screen.page.mouse.wheel(0, -900)
    expect(second).not_to_have_attribute("data-tiles", "0")
    screen.pick("Compare by", "UMAP")
    screen.settle("second", "umap", second)
    screen.press("Close the second pane")
    expect(second).to_have_count(0)


def test_three_dimensions_orbit_and_keep_the_hover(open_file, session, tmp_path):
    path = session.export_html(tmp_path / "3d.html", layers="fc", methods="pca", checkpoints="step=25", n_components=3)
    screen = open_file(path)
    before, (_, spot) = screen.pixels(), screen.hover_any()
    screen.drag(spot, np.add(spot, [150, 40]))
    screen.settle()
    assert not np.array_equal(before, screen.pixels())
    expect(screen.panel).not_to_contain_text("selected")
    row, _ = screen.hover_any()
    assert np.array_equal(screen.thumbnail(), session.thumbnail(row).convert("RGB"))


def test_both_themes_and_the_saved_png(open_file, file):
    screen = open_file(file, dark=True, device_scale_factor=2)
    dark = screen.pixels()
    screen.press("Switch between light and dark")
    light = screen.settle().pixels()
    assert np.median(dark) < 40 < 250 < np.median(light)
    saved = np.asarray(Image.open(screen.download("Save as PNG")).convert("RGB"))
    assert light.shape[1] == pytest.approx(2 * screen.plot.bounding_box()["width"], abs=1)
    assert np.abs(saved[-len(light) :, : light.shape[1]].astype(int) - light).mean() < 1
    assert (saved[:, light.shape[1] :] == palette.CLASSES[9]).all(axis=2).any(), "the legend is missing"


def test_a_saved_picture_has_no_rings_and_the_screen_keeps_them(screen, spots):
    row = most_isolated(spots)[0]
    screen.drag(spots[row])
    x, y = (spots[row] + [6.5, 0] - [screen.plot.bounding_box()[axis] for axis in "xy"]).astype(int)
    height = len(screen.settle().pixels())
    assert np.asarray(Image.open(screen.download("Save as PNG")).convert("RGB"))[y - height, x].max() > 200
    drawing = screen.download("Save as SVG").read_text(encoding="utf-8")
    assert drawing.count("<circle") == ROWS
    assert "stroke" not in drawing
    assert screen.settle().color_at(spots[row] + [6.5, 0]).max() < 120


def test_every_control_has_a_name(screen):
    screen.press("Compare")
    screen.plot.press("Enter")
    unnamed = screen.root.locator("button, input, select").evaluate_all(
        "all => all.filter(each => !each.ariaLabel && !each.labels.length)"
        ".filter(each => !(each.matches('button') && each.textContent)).map(each => each.outerHTML)"
    )
    assert unnamed == []
