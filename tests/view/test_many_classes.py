"""Two hundred classes, long names and long numbers, in an exported file and in the pictures that it saves."""

import io
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.view import birds
from tests.view.screen import most_isolated

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def session():
    with birds.open_session() as session:
        yield session


@pytest.fixture(scope="module")
def file(session, tmp_path_factory):
    return session.export_html(tmp_path_factory.mktemp("birds") / "view.html", layer="head", methods="pca")


@pytest.fixture
def screen(open_file, file):
    return open_file(file)


def saved_group(screen, name):
    root = ElementTree.parse(screen.download("Save as SVG")).getroot()
    return root.find(f".//{{*}}g[@class='{name}']")


def numbers(elements, *attributes):
    return np.array([[float(element.get(name)) for name in attributes] for element in elements])


def test_the_card_the_legend_and_the_strip_cut_no_name_and_round_no_number(screen, session):
    spots = screen.spots(session.project("head", "pca"))
    row = most_isolated(spots)[0]
    assert screen.hover(spots[row]) == row
    expect(screen.card).to_contain_text(
        f"label {birds.NAMES[row % birds.CLASSES]} price {10000.87 + row} "
        f"id {1_700_000_000_000_001 + row} long_id {2**60 + 1 + row}"
    )
    names = screen.legend.locator(".xv-entry > span")
    assert names.all_text_contents() == birds.NAMES
    cut = "all => all.filter(e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight + 2).length"
    assert names.evaluate_all(cut) == screen.card.locator("dd").evaluate_all(cut) == 0
    bars = screen.root.get_by_role("group", name="Profile").locator("small")
    assert bars.all_text_contents() == ["blocks.1.conv1", "…blocks.2.conv2", "dropout", "head"]

    screen.pick("Color", "long_id")
    expect(screen.legend).to_contain_text("200 of 2,000")
    screen.legend.get_by_role("button", name="Show more").click()
    assert names.all_text_contents() == [str(2**60 + 1 + row) for row in range(400)]


def test_names_point_at_their_own_clusters_and_zooming_in_names_more(screen, session):
    spots = screen.spots(session.project("head", "pca")) - [screen.plot.bounding_box()[axis] for axis in "xy"]
    middle = np.array([screen.plot.bounding_box()[side] for side in ("width", "height")]) / 2
    named = []
    for zoom in (1, 2):
        group = saved_group(screen.settle(), "names")
        texts = [text.text for text in group.findall("{*}text")]
        for text, line in zip(texts, group.findall("{*}path"), strict=True):
            tip = np.array(line.get("d")[1:].split("V")[0].split(), float)
            nearest = np.linalg.norm(middle + zoom * (spots - middle) - tip, axis=1).argmin()
            assert text == birds.NAMES[nearest % birds.CLASSES]
        for a, b in combinations(numbers(group.findall("{*}rect"), "x", "y", "width", "height"), 2):
            assert (a[:2] + a[2:] <= b[:2]).any() or (b[:2] + b[2:] <= a[:2]).any()
        named.append(len(texts))
        screen.press("Zoom in")
    assert 24 < named[0] < named[1]

    screen.press("Reset the zoom")
    screen.control("Filter").fill("label:Ovenbird")
    texts = [text.text for text in saved_group(screen.settle(), "names").findall("{*}text")]
    assert {text.split(".")[1] for text in texts} == {"Ovenbird"}

    screen.control("Filter").fill("")
    screen.pick("Layer", "blocks.1.conv1")
    assert len(saved_group(screen.settle("blocks.1.conv1"), "names")) == 0, "mixed classes are named"


def test_the_svg_holds_every_point_looks_like_the_screen_and_keeps_text_as_text(screen, session, tmp_path):
    screen.pick("Color", "note")
    pixels = screen.settle().pixels().astype(int)
    spots = screen.spots(session.project("head", "pca")) - [screen.plot.bounding_box()[axis] for axis in "xy"]
    circles = numbers(saved_group(screen, "points"), "cx", "cy")
    np.testing.assert_allclose(np.sort(circles, axis=0), np.sort(spots, axis=0), atol=0.1)

    path = tmp_path / "saved.svg"
    path.write_bytes(screen.download("Save as SVG").read_bytes())
    root = ElementTree.parse(path).getroot()
    assert {element.tag.split("}")[1] for element in root.iter()} <= {"svg", "g", "rect", "circle", "path", "text"}
    texts = {text.text for text in root.findall(".//{*}text")}
    assert {birds.NOTES[1], "bell\ufffd", "PCA of head"} <= texts
    screen.page.goto(path.as_uri())
    drawn = np.asarray(Image.open(io.BytesIO(screen.page.locator(":root").screenshot())).convert("RGB"))
    drawn = drawn[-len(pixels) :, : pixels.shape[1]]
    assert np.abs(drawn - pixels).mean() < 0.3 * np.abs(255 - pixels).mean()


def test_compare_passes_over_layers_that_give_the_same_picture(screen):
    screen.press("Compare")
    screen.settle("blocks.1.conv1", "pca", screen.root.get_by_test_id("second-plot"))
    screen.pick("Compare with", "dropout")
    screen.settle("dropout", "pca", screen.root.get_by_test_id("second-plot"))
