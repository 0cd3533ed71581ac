"""The four tabs on many rows with long class names: one scope, lists that go on, and the clicked row."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from playwright.sync_api import expect
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import NearestNeighbors

import explorer
from tests.data.photos import write_photos

ROWS = 600
NAMES = [f"{label + 1:03}.Red_winged_Blackbird" for label in range(30)]
ALONE = np.flatnonzero(np.arange(ROWS) % 7 > 1)


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    """Two in five labels are wrong. Each picture's red level is its row, up to 199."""
    random = np.random.default_rng(0)
    truth = np.arange(ROWS) % len(NAMES)
    labels = np.where(random.random(ROWS) < 0.4, (truth + random.integers(1, 3, ROWS)) % len(NAMES), truth)
    scores = torch.tensor(np.eye(len(NAMES))[truth] * 8 + random.normal(0, 0.4, (ROWS, len(NAMES)))).float()
    paths = write_photos(tmp_path_factory.mktemp("birds"), [f"{row}.png" for row in range(200)], first=0) * 3
    model = torch.nn.Sequential(torch.nn.Identity())
    with explorer.Session(model, (scores, labels), class_names=NAMES, layers=["0"], images=paths) as session:
        yield session


@pytest.fixture(scope="module")
def file(birds, tmp_path_factory):
    """Opens on some rows that are projected alone."""
    view = birds.view("0", "pca")
    view._subset = {"name": "some", "rows": ALONE.tolist()}
    path = birds.export_html(tmp_path_factory.mktemp("tabs") / "view.html", methods="pca", units=[4], picture_size=6)
    view.close()
    return path


def all_pages(screen):
    rows, forward = screen.gallery(), screen.panel.get_by_role("button", name="Next page")
    while forward.count() and forward.get_attribute("aria-disabled") == "false":
        forward.dispatch_event("click")
        rows += screen.gallery()
    return rows


def test_confusion_can_be_had_by_name(birds):
    samples, table = birds.samples, birds._study.confusion(names=True)
    assert table.index.tolist() == table.columns.tolist() == NAMES
    assert np.array_equal(table, confusion_matrix(samples.label_name, samples.prediction_name, labels=NAMES))


@pytest.mark.browser
def test_every_list_and_count_obeys_the_filter_and_project_alone(birds, file, open_file):
    screen = open_file(file)
    screen.press(f"Select the {len(ALONE)} rows shown")
    assert screen.selected() == ALONE.tolist()
    screen.control("Filter").fill("row<500")
    scope = ALONE[ALONE < 500]
    expect(screen.panel).to_contain_text(f"Left out here: {len(ALONE) - len(scope)} selected rows")
    assert screen.selected() == scope.tolist()

    suspects = birds.suspects("0").loc[lambda table: table.index.isin(scope)]
    doubted = suspects.query("score > 0.5")
    screen.tab("Findings")
    expect(screen.panel).to_contain_text(f"{len(doubted)} of {len(scope)} labels may be wrong")
    screen.tab("Suspects")
    suggestion = screen.panel.locator("[data-row] small").nth(1)
    expect(suggestion).to_have_text(f"→ {doubted.suggested_name.iloc[0]}")
    assert suggestion.evaluate("line => line.scrollHeight <= line.clientHeight && line.scrollWidth <= line.clientWidth")
    assert all_pages(screen) == suspects.index.tolist()
    table = pd.read_csv(screen.download("CSV"), index_col="row")
    suggestions = ["suggested_label", "suggested_name"]
    assert table[suggestions].to_dict("split") == doubted[suggestions].to_dict("split")
    np.testing.assert_allclose(table.suspect_score, doubted.score, atol=1e-4)

    screen.tab("Outliers")
    assert screen.gallery() == [row for row in birds.outliers("0").index if row in scope][:48]
    screen.tab("Duplicates")
    pairs = birds.duplicates("0").duplicate_of.reset_index()[["duplicate_of", "row"]]
    inside = pairs.isin(scope).sum(axis=1)
    assert screen.gallery() == pairs[inside == 2].head(12).to_numpy().ravel().tolist()
    expect(screen.panel).to_contain_text(f"Left out: {(inside == 1).sum()} pairs")

    screen.tab("Units")
    screen.press("Color by unit 4")
    screen.press("All rows")
    assert screen.gallery() == scope[np.argsort(-birds.activations("0")[scope, 4])][:48].tolist()

    screen.tab("Confusion")
    mistakes = birds.samples.loc[scope].query("label != prediction").groupby(["label_name", "prediction_name"])
    (label, said), rows = max(mistakes, key=lambda each: len(each[1]))
    screen.press(f"{label} → {said} ({len(rows)} rows)")
    assert screen.gallery() == rows.index.tolist()
    expect(screen.panel).to_contain_text(f"Most confused1–3 of {mistakes.ngroups}")
    expect(screen.panel.locator(".ytick")).to_have_text([re.compile(r"^\d{3}\.Red_winged_Blackbird\s+[A-T]$")] * 20)


@pytest.mark.browser
def test_the_item_tab_shows_the_rows_picture_values_and_neighbors_in_the_scope(birds, file, open_file):
    screen = open_file(file)
    screen.control("Filter").fill("row:138")
    screen.press("Select the 1 row shown")
    screen.panel.locator("[data-row]").click()
    screen.control("Filter").fill("")
    expect(screen.panel).to_contain_text("138.png")
    expect(screen.panel).to_contain_text("8×8, from its file, reduced to 6×6")
    expect(screen.panel).to_contain_text(f"label {birds.samples.label_name[138]}")
    assert np.abs(screen.pixels(screen.panel.get_by_test_id("large-picture")) - np.array([138, 0, 0])).max() < 4

    nearest = NearestNeighbors(n_neighbors=10).fit(birds.activations("0")).kneighbors()[1][138]
    inside = np.isin(nearest, ALONE)
    assert screen.gallery() == nearest[inside].tolist()
    expect(screen.panel).to_contain_text(f"Of the 10 nearest, {(~inside).sum()} are not in the picture")
