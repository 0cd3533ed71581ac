"""Findings, what sets a selection apart, and the clusters' names, in an exported file."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import explorer
from tests.scores import planted
from tests.view.digits import HOSTILE

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    run = planted.troubled()
    session = planted.open_session(run.model, run.x, run.y)
    return session, session.export_html(tmp_path_factory.mktemp("found") / "view.html", methods="pca", heat_maps=0)


def test_it_opens_on_the_findings_and_a_click_goes_to_ones_layer_and_rows(open_file, troubled):
    screen, found = open_file(troubled[1]), troubled[0].findings()
    cards = screen.panel.locator("[data-finding]")
    expect(cards).to_contain_text(found["description"].tolist())
    weak = found.query("kind == 'slice'").iloc[0]
    assert cards.nth(int(weak.name)).locator("canvas").count() == 6
    cards.nth(int(weak.name)).click()
    assert screen.settle(weak.layer).selected() == weak.rows
    screen.tab("Findings")
    screen.control("Filter").fill("split:train")
    expect(screen.panel.locator("[data-finding=slice], [data-finding=leak]")).to_have_count(0)
    expect(screen.panel).to_contain_text("of its rows are in the filter")


def shown_traits(screen):
    if (more := screen.panel.locator(".xv-apart-title button")).count():
        more.click()
    script = "all => all.map(each => [each.dataset.trait, +each.lastChild.textContent])"
    return screen.panel.locator("[data-trait]").evaluate_all(script)


def test_the_page_describes_any_selection_as_python_does(open_file, troubled, tmp_path):
    random, order = np.random.default_rng(0), np.arange(400)
    words = np.array(["über", "naïve", "x_1", "2024", "日本", HOSTILE, "THE", "the"])
    metadata = {
        "text": [" ".join(words[(row // 70 + random.integers(3, size=2 + row // 90)) % 8]) for row in order],
        "site": np.array([HOSTILE, "b", None, "7"], object)[(order // 110 + (random.random(400) < 0.2)) % 4],
        "age": np.where(order % 9, order / 100 + random.normal(size=400), np.nan),
        "grade": order // 150,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(order + random.integers(99, size=400), "D"),
    }
    images = (random.random((400, 6, 6, 3)) * np.c_[order, 400 - order, order % 50][:, None, None] / 2).astype(np.uint8)
    arrays = {"a": random.normal(size=(400, 3))}
    mixed = explorer.Session.from_arrays(arrays, images=images, metadata=metadata, edits=tmp_path / "edits.csv")
    mixed.tag(range(90), "seen")
    mixed.exclude(range(50, 60))
    compared = 0
    for session, path in troubled, (mixed, mixed.export_html(tmp_path / "view.html", methods="pca")):
        screen, count = open_file(path), len(session.samples)
        for start, size in [(count * 11 // 18, 90), *random.integers([0, 2], [count - 150, 150], (8, 2)).tolist()]:
            screen.page.evaluate(f"location.hash = 'selection={start}-{start + size - 1}'")
            expect(screen.panel).to_contain_text(re.compile(f"^{size} selected"))
            expected = session.describe(range(start, start + size)).itertuples()
            assert shown_traits(screen) == [
                [f"{each.property}: {each.value}", pytest.approx(abs(each.effect), abs=0.051)] for each in expected
            ]
            compared += len(shown_traits(screen))
    assert compared > 60


def test_a_map_without_labels_has_its_clusters_names_and_finer_ones_when_zoomed(open_file, tmp_path):
    random, topics = np.random.default_rng(0), np.arange(600) % 2
    points = 30 * np.eye(4)[topics] + random.normal(size=(600, 4))
    parts = (points[:, 2] > 0).astype(int)
    points[:, 2] *= 4
    texts = [
        f"{['sport', 'space'][a]} {[['goal', 'serve'], ['comet', 'rocket']][a][b]}"
        for a, b in zip(topics, parts, strict=True)
    ]
    session = explorer.Session.from_arrays({"a": points}, metadata={"text": texts})
    screen = open_file(session.export_html(tmp_path / "view.html", methods="umap"))

    def written():
        return re.findall(r"<text[^>]*>([^<]*)</text>", screen.settle().download("Save as SVG").read_text())

    assert set(session.clusters()["name"]) <= set(written())
    spot = screen.spots(session.project("a", "umap"))[topics == 0].mean(axis=0)
    screen.page.mouse.move(*map(float, spot))
    screen.page.mouse.wheel(0, -500)
    screen.page.wait_for_function("/zoom:([2-9]|\\d\\d)/.test(location.hash)")
    assert {"goal", "serve"} & set(written())
