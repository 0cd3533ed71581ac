"""The scores in an exported file, and files made from unusual rows."""

import re

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

import explorer
from tests.data.photos import write_photos
from tests.view.digits import HOSTILE, NAMES
from tests.view.screen import most_isolated

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def file(session, tmp_path_factory):
    return session.export_html(tmp_path_factory.mktemp("panels") / "view.html", layer="second", methods=["pca", "umap"])


@pytest.fixture
def screen(open_file, file):
    return open_file(file)


@pytest.fixture
def export(open_file, tmp_path):
    def export(session, **options):
        return open_file(session.export_html(tmp_path / "view.html", methods="pca", **options))

    return export


def point_at_cell(screen, row, column, size):
    image = screen.panel.locator(".heatmaplayer image")
    image.wait_for()
    box = image.bounding_box()
    spot = box["x"] + box["width"] * (column + 0.5) / size, box["y"] + box["height"] * (row + 0.5) / size
    screen.page.mouse.move(*spot)
    return spot


def test_the_strip_shows_the_profile_and_a_click_goes_there(screen, session):
    bars, profile = screen.root.get_by_role("group", name="Profile").get_by_role("button"), session.profile()
    expect(bars).to_have_text([f"{value:.1%}{layer}" for layer, value in profile.knn_accuracy.items()])
    screen.pick("Score by depth", "Intrinsic dimension")
    expect(bars).to_have_text([f"{value:.1f}{layer}" for layer, value in profile.intrinsic_dimension.items()])
    bars.first.click()
    screen.settle("first")


def test_the_checkpoint_slider_brings_that_checkpoints_picture_scores_and_predictions(screen, session):
    early, before = session.at("step=10"), screen.pixels()
    screen.control("Checkpoint").fill("0")
    expect(screen.root).to_contain_text("UMAP of second at step=10")
    assert not np.array_equal(before, screen.settle().pixels())
    expect(screen.root.get_by_role("group", name="Profile")).to_contain_text(
        f"{early.profile().knn_accuracy['fc']:.1%}fc"
    )
    screen.pick("Color", "correct")
    wrong = [(each.samples.label != each.samples.prediction).sum() for each in (early, session)]
    assert wrong[0] != wrong[1]
    expect(screen.legend).to_contain_text(f"wrong {wrong[0]}")
    screen.pick("Projection", "PCA")
    expect(screen.root).to_contain_text("UMAP of second at step=10this file has no PCA here")
    screen.plot.press("Shift+ArrowRight")
    screen.settle("second", "pca")
    expect(screen.legend).to_contain_text(f"wrong {wrong[1]}")


def test_a_cell_of_the_confusion_matrix_selects_its_rows(screen, session):
    samples = session.samples
    (label, said), rows = max(
        samples.query("label != prediction").groupby(["label", "prediction"]), key=lambda each: len(each[1])
    )
    screen.tab("Confusion")
    spot = point_at_cell(screen, label, said, 10)
    expect(screen.panel).to_contain_text(f"{NAMES[label]} predicted as {NAMES[said]}: {len(rows)} row")
    screen.drag(spot)
    expect(screen.panel).to_contain_text(f"{len(rows)} selected")
    assert screen.gallery() == rows.index.tolist()


def test_a_cell_of_the_similarity_map_compares_its_layers(screen, session):
    screen.tab("Similarity")
    spot = point_at_cell(screen, 2, 0, 3)
    expect(screen.panel).to_contain_text(f"fc and first: {session.similarity().loc['fc', 'first']:.2f}")
    screen.drag(spot)
    screen.settle("fc").settle("first", plot=screen.root.get_by_test_id("second-plot"))


def test_suspects_outliers_and_duplicates_are_in_the_sessions_order(screen, session):
    screen.tab("Suspects")
    suspects = session.suspects("second")
    assert screen.gallery() == suspects.index[:48].tolist()
    expect(screen.panel).to_contain_text(f"{suspects.label_name.iloc[0]} → {suspects.suggested_name.iloc[0]}")
    screen.tab("Outliers")
    assert screen.gallery() == session.outliers("second").index[:48].tolist()
    screen.tab("Duplicates")
    pairs = session.duplicates("second").head(12)
    assert screen.gallery() == np.column_stack([pairs.duplicate_of, pairs.index]).ravel().tolist()
    screen.panel.locator("[data-row]").first.hover()
    expect(screen.card).to_have_attribute("data-row", str(pairs.duplicate_of.iloc[0]))


def test_the_file_says_what_it_holds(screen):
    screen.press("About this file")
    expect(screen.root.locator(".xv-about")).to_contain_text(
        re.compile(
            "Rows300.*first, second, fc.*PCA; UMAP .*n_neighbors 15.*step=10, step=25.*Neighborssecond.*8×8, exact"
        )
    )


def test_markup_in_titles_layers_classes_and_columns_stays_text(export):
    random, short = np.random.default_rng(0), "<b>&lt;$x$"
    layers = {HOSTILE: random.normal(size=(40, 4)), short: random.normal(size=(40, 4))}
    session = explorer.Session.from_arrays(layers, labels=[HOSTILE, short] * 20, metadata={HOSTILE: [HOSTILE] * 40})
    screen = export(session, title=HOSTILE, layer=HOSTILE)
    assert screen.page.title() == screen.root.get_by_role("heading", level=1).text_content() == HOSTILE
    screen.pick("Color", HOSTILE)
    screen.settle(HOSTILE).hover_any()
    expect(screen.card).to_contain_text(f"{HOSTILE} {HOSTILE}")
    screen.tab("Similarity")
    expect(screen.panel.locator(".ytick").last).to_have_text(short)
    assert screen.root.locator("img, script").count() == 0


def test_a_rows_file_shows_on_hover_and_can_be_filtered_without_the_folder_that_all_share(export, tmp_path):
    names = [f"{'cats' if row < 5 else 'dogs'}/{row}.png" for row in range(20)]
    points = np.random.default_rng(0).normal(size=(20, 4))
    screen = export(explorer.Session.from_arrays({"a": points}, images=write_photos(tmp_path / "private", names)))
    row, _ = screen.hover_any()
    expect(screen.card).to_contain_text(f"path {names[row]}")
    expect(screen.control("Color")).not_to_contain_text("path")
    screen.control("Filter").fill("cats/")
    expect(screen.status).to_contain_text("5 pass the filter")


def test_rows_of_text_without_labels_and_with_nan(export):
    points = np.random.default_rng(0).normal(size=(60, 5))
    points[7] = np.nan
    session = explorer.Session.from_arrays(
        {"words": points}, metadata={"text": [f"sentence {row}." for row in range(60)]}
    )
    screen = export(session)
    with pytest.warns(UserWarning, match="Row 7"):
        spots = screen.spots(session.project("words", "pca"))
    row = 8 + most_isolated(spots[8:])[0]
    assert screen.hover(spots[row]) == row
    expect(screen.card).to_contain_text(f"sentence {row}.")
    expect(screen.status).to_contain_text(re.compile("Row 7 holds NaN.*59 of 60 points"))
    expect(screen.root.get_by_role("tab")).to_have_text(["Findings", "Selection", "Item", "Model"])
    screen.control("Filter").fill('"sentence 42"')
    screen.press("Select the 1 row shown")
    expect(screen.panel.locator("[data-row='42']")).to_contain_text("sentence 42.")


def test_wide_color_thumbnails_past_the_first_page_are_their_rows(export):
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (700, 1, 1, 3), np.uint8) * np.ones((1, 20, 60, 1), np.uint8)
    session = explorer.Session.from_arrays({"a": random.normal(size=(700, 2))}, images=images)
    screen = export(session)
    spots = screen.spots(session.project("a", "pca"))
    rows = most_isolated(spots, 6)
    assert max(rows) > 400
    for row in rows:
        assert screen.hover(spots[row]) == row
        assert screen.thumbnail().shape == (20, 60, 3)
        assert np.abs(np.median(screen.thumbnail(), axis=(0, 1)) - images[row, 0, 0]).max() < 8


def test_a_thousand_classes_get_a_searchable_legend_and_a_usable_confusion_matrix(export):
    labels = torch.arange(2000) % 1000
    said = torch.where(torch.arange(2000) % 50 == 0, labels + 1, labels)
    model, inputs = torch.nn.Sequential(torch.nn.Identity()), torch.nn.functional.one_hot(said, 1000).float()
    names = [f"kind {label:03}" for label in range(1000)]
    screen = export(explorer.Session(model, (inputs, labels), class_names=names, layers=["0"]), neighbors=False)
    expect(screen.legend).to_contain_text("200 of 1,000")
    screen.control("Search the legend").fill("kind 987")
    screen.legend.get_by_role("button", name="kind 987").first.click()
    assert screen.gallery() == [987, 1987]
    screen.plot.press("Escape")
    screen.tab("Confusion")
    expect(screen.panel.locator(".ytick")).to_have_count(20)
    screen.pick("Classes", "all 1,000 (drag to zoom)")
    expect(screen.panel.locator(".ytick")).to_have_count(0)
    screen.press("kind 050 → kind 051 (2 rows)")
    assert screen.gallery() == [50, 1050]


@pytest.mark.parametrize(
    "points", [np.ones((1, 3)), np.ones((30, 3)), np.arange(30.0)[:, None]], ids=["one", "same", "line"]
)
def test_a_layout_without_area_is_still_drawn(export, points):
    screen = export(explorer.Session.from_arrays({"a": points}))
    assert screen.hover_any()[0] in range(len(points))


def test_the_page_says_what_each_checkpoint_left_unfilled(export, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.Linear(4, 3))
    torch.save(model.state_dict(), tmp_path / "step=1.pt")
    torch.save({name: model.state_dict()[name] for name in ("0.weight", "0.bias")}, tmp_path / "step=2.pt")
    checkpoints = explorer.Checkpoint(str(tmp_path / "step=*.pt"), strict=False)
    with pytest.warns(UserWarning, match="unfilled"):
        session = explorer.Session(model, torch.randn(40, 6), checkpoint=checkpoints)
    screen = export(session, checkpoints=session.checkpoints)
    status = screen.root.get_by_test_id("status")
    expect(status).to_contain_text("step=2 left 2 tensors of the model unfilled: 1.weight, 1.bias")
    screen.control("Checkpoint").fill("0")
    expect(status).not_to_contain_text("unfilled")
