"""Editing in an exported page. What it shows and downloads is held to a session that makes the same edits."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import explorer
from tests.view import reviewed
from tests.view.digits import FORMULA, HOSTILE, NAMES
from tests.view.screen import Screen, most_isolated

SMALL = {"layers": "second", "methods": "pca", "neighbors": False}


@pytest.fixture(scope="module")
def page_file(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with reviewed.open_session(run, folder / "edits.csv") as session:
        return session.export_html(folder / "view.html", **SMALL)


@pytest.fixture
def twin(run, tmp_path):
    with reviewed.open_session(run, tmp_path / "edits.csv") as session:
        yield session


def select(screen, rows):
    screen.page.evaluate("rows => { location.hash = `selection=${rows}` }", ",".join(map(str, rows)))
    expect(screen.panel.locator("h3")).to_contain_text(f"{len(rows)} selected")


def downloaded(screen):
    return screen.download("Download edits.csv")


def test_a_selection_is_edited_within_the_scope_and_all_follows(open_file, page_file, twin, run, tmp_path):
    screen, table = open_file(page_file), twin.samples
    threes = table.index[(table.label == 3) & (table.split == "val")]
    screen.legend.get_by_role("button", name=re.compile("^three")).click()
    screen.control("Filter").fill("split:val")
    screen.answer("Tag", HOSTILE)
    screen.answer("Relabel", "eig")
    screen.control("Filter").fill("")
    select(screen, [5, 6, 250])
    screen.press("Exclude")
    twin.tag(threes, HOSTILE)
    twin.relabel(threes, 8)
    twin.exclude([5, 6, 250])

    screen.page.reload()
    screen.settle()
    table = twin.samples
    counts = table[~table.excluded].label.value_counts().sort_index()
    assert screen.legend_counts() == {**{NAMES[label]: rows for label, rows in counts.items()}, "excluded": 3}
    expect(screen.panel).to_contain_text("3 selected, 3 excluded")
    expect(screen.status).to_contain_text("predate the edits")
    screen.tab("Confusion")
    expect(screen.panel).to_contain_text(f"eight → three ({twin.confusion().loc[8, 3]} rows)")
    expect(screen.panel).to_contain_text("Left out: 3 excluded rows")
    screen.tab("Accuracy")
    val = table[~table.excluded & (table.split == "val")]
    expect(screen.panel).to_contain_text(f"{(val.label == val.prediction).mean():.1%} of {len(val)}")
    screen.tab("Suspects")
    expect(screen.panel).to_contain_text(f"Computed before the edits to {len({*threes, 5, 6, 250})} rows")

    screen.pick("Color", f"tag_{HOSTILE}")
    assert screen.legend_counts()["True"] == len(set(threes) - {250})
    screen.legend.get_by_role("button", name="Show only True").click()
    expect(screen.status).to_contain_text(f"{len(threes)} pass the filter")
    spots = screen.spots(twin.project("second", "pca"))
    row = threes[most_isolated(spots[threes])[0]]
    assert screen.hover(spots[row]) == row
    for text in (f"val item {row - reviewed.TRAIN}", "label eight", "original label three", f"tags {HOSTILE}"):
        expect(screen.card).to_contain_text(text)

    screen.tab("Selection")
    screen.control("Filter").fill("")
    select(screen, [row, 5])
    rows = pd.read_csv(screen.download("CSV"), index_col="row")
    names = ["split", "item", "label", "label_name", "original_label", "excluded", f"tag_{HOSTILE}"]
    assert rows[names].to_dict() == table.loc[[row, 5], names].to_dict()

    file = downloaded(screen)
    assert file.read_bytes() == (tmp_path / "edits.csv").read_bytes()
    with reviewed.open_session(run, file) as again:
        pd.testing.assert_frame_equal(again.samples, table)


def test_each_edit_has_its_reverse(open_file, page_file):
    screen = open_file(page_file)
    before = screen.legend_counts(), screen.pixels()
    screen.page.evaluate("location.hash = 'focus=7&panel=neighbors'")
    screen.answer("Tag", FORMULA)
    screen.answer("Relabel", "2")
    screen.press("Exclude")
    for text in ("train item 7", "label two", "original label seven", "status excluded", f"tags {FORMULA}"):
        expect(screen.panel).to_contain_text(text)
    screen.pick("Color", "excluded")
    for name in ("Include", "Restore label", f"Untag {FORMULA}"):
        screen.press(name)
    assert reviewed.decisions(downloaded(screen)) == []
    expect(screen.control("Color")).to_have_value("label")
    screen.page.keyboard.press("Escape")
    assert screen.legend_counts() == before[0]
    assert np.array_equal(screen.settle().pixels(), before[1])
    screen.press("Undo")
    screen.press("Undo")
    assert reviewed.decisions(downloaded(screen)) == [(7, "tag", f"'{FORMULA}"), (7, "relabel", "2")]


def test_suspects_are_reviewed_from_the_keyboard(open_file, page_file, twin):
    screen, suspects = open_file(page_file), twin.suspects("second").query("score > 0.5")
    rows, suggested = suspects.index.tolist(), suspects.suggested_label.astype(str).tolist()
    other = next(code for code in range(10) if code not in (suspects.label.iloc[2], int(suggested[2])))
    screen.tab("Suspects")
    screen.press("Review")
    expect(screen.panel).to_contain_text(f"Suspect 1 of {len(rows)}")
    assert screen.panel.locator("canvas").bounding_box()["height"] > 200
    screen.page.keyboard.type(f"ako{NAMES[other]}\nea")
    for key in ("ArrowLeft", "ArrowRight"):
        screen.page.keyboard.press(key)
    for _ in range(3):
        screen.page.keyboard.down("k")
    screen.page.keyboard.up("k")
    screen.page.keyboard.type("\n a")
    screen.press("Undo")
    expect(screen.panel).to_have_attribute("data-row", str(rows[6]))
    assert reviewed.decisions(downloaded(screen)) == [
        (rows[0], "relabel", suggested[0]),
        (rows[1], "keep", ""),
        (rows[2], "relabel", str(other)),
        (rows[3], "exclude", ""),
        (rows[5], "keep", ""),
    ]
    screen.page.wait_for_function("location.hash.includes('panel=review')")
    screen.page.reload()
    expect(screen.panel).to_contain_text(f"Suspect 1 of {len(rows) - 5} · row {rows[4]}")


def test_tabs_share_their_edits_and_other_data_does_not(open_file, page_file, twin, tmp_path):
    first = open_file(page_file)

    def another_tab(path):
        page = first.page.context.new_page()
        page.goto(path.as_uri())
        return Screen(page).settle()

    second = another_tab(page_file)
    for screen, row in ((first, 1), (second, 2), (first, 3)):
        select(screen, [row])
        screen.press("Exclude")
    expect(second.status).to_contain_text("3 excluded")
    assert reviewed.decisions(downloaded(second)) == [(row, "exclude", "") for row in (1, 2, 3)]

    twin.tag([9], "later")
    newer = another_tab(twin.export_html(tmp_path / "newer.html", **SMALL))
    expect(newer.edits).to_contain_text("3 edits from another export of this data")
    newer.press("Make them here")
    expect(newer.edits).to_have_text("4 edits · Download edits.csvUndo")

    for seed in (0, 1):
        session = explorer.Session.from_arrays({"layer": np.random.default_rng(seed).normal(size=(30, 3))})
        screen = another_tab(session.export_html(tmp_path / f"{seed}.html", methods="pca"))
        expect(screen.edits).to_have_text("Edits stay in this browser.Undo")
        select(screen, [4])
        expect(screen.root.get_by_role("button", name="Relabel")).to_have_attribute(
            "title", re.compile("needs classes")
        )
        screen.press("Exclude")


def test_a_page_without_storage_says_so_and_still_downloads(open_file, page_file):
    screen = open_file(page_file)
    screen.page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new Error('no') } })")
    screen.page.reload()
    expect(screen.edits).to_contain_text("cannot keep edits over a reload")
    select(screen, [4])
    screen.press("Exclude")
    expect(screen.edits.get_by_role("alert")).to_contain_text("Download them before you leave")
    assert reviewed.decisions(downloaded(screen)) == [(4, "exclude", "")]


def test_an_export_has_the_scores_of_the_edits_before_it(open_file, twin, tmp_path):
    twin.suspects("second")
    twin.relabel(reviewed.WRONG[:4], (twin.samples.label[reviewed.WRONG[:4]] - 1) % 10)
    twin.exclude([299])
    screen = open_file(twin.export_html(tmp_path / "view.html", **SMALL))
    screen.tab("Suspects")
    assert screen.gallery() == twin.suspects("second").index[:48].tolist()
    expect(screen.root).not_to_contain_text(re.compile("predate|before the edits"))
    screen.tab("Selection")
    select(screen, reviewed.WRONG)
    rows = pd.read_csv(screen.download("CSV"), index_col="row")
    np.testing.assert_allclose(rows.loss, twin.samples.loss[reviewed.WRONG], rtol=1e-5)
