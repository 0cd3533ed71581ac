"""Two models, and two checkpoints of one, side by side in an exported page."""

import numpy as np
import torch
from playwright.sync_api import expect
from torch import nn

from explorer import Session
from tests.view import digits
from tests.view.screen import most_isolated


def test_two_architectures_share_a_card_a_selection_and_the_item_tab(open_file, session, tmp_path):
    x, y = digits.digits()
    torch.manual_seed(0)
    other = nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.Linear(12, 10))
    second = Session(other, (x, y))
    comparison = session.compare(second, names=("<i>old", "new"))
    screen = open_file(
        comparison.export_html(tmp_path / "two.html", layers="second", methods="pca", heat_maps=2), width=1700
    )
    right, said = screen.root.get_by_test_id("second-plot"), other(x).argmax(1).numpy()
    screen.settle("second").settle(plot=right)
    broken = np.flatnonzero((session.samples["prediction"] == y.numpy()) & (said != y.numpy()))
    assert screen.legend_counts()["broken"] == len(broken)

    spots = screen.spots(session.project("second", "pca"))
    (row,) = most_isolated(spots)
    assert screen.hover(spots[row]) == row
    name = session.samples["label_name"][y.numpy() == said[row]].iloc[0]
    expect(screen.card).to_contain_text(f"new {name}")
    expect(screen.card).to_contain_text("<i>old")

    listed = screen.panel.locator("[data-change=broken]")
    row = screen.rows_in(listed)[0]
    listed.get_by_role("button", name="Select").click()
    assert screen.selected() == broken.tolist()
    screen.tab("Findings")
    listed.locator(".xv-tile").first.click()
    expect(screen.panel.get_by_test_id("heat-map")).to_have_count(2)
    layer = right.get_attribute("data-layer")
    assert screen.gallery() == [*session.neighbors("second", row), *second.neighbors(layer, row)]

    screen.press("Morph")
    expect(right).to_have_count(0)
    screen.settle(layer)
    expect(screen.control("Layer")).to_have_value(layer)
    expect(screen.root.locator(".xv-caption")).to_contain_text("new: PCA")


def test_the_strip_shows_how_far_the_layers_moved(open_file, session, tmp_path):
    comparison = session.at(session.checkpoints[0]).compare(session)
    screen = open_file(comparison.export_html(tmp_path / "two.html", methods="pca", heat_maps=0))
    moved = comparison.drift()
    expect(screen.root).to_contain_text(f"first to differ: {moved.attrs['first_to_differ']}")
    expect(screen.root.locator(".xv-header")).to_contain_text(f"rows · {len(moved)} layers")
    screen.pick("Score by depth", "Weights moved")
    layer = moved["weights"].idxmax()
    expect(screen.root.locator(f".xv-bars [data-name='{layer}'] b")).to_have_text(
        f"{float(f'{100 * moved.weights[layer]:.2g}'):g}%"
    )
    screen.root.locator(f".xv-bars [data-name='{layer}']").click()
    screen.settle(layer, plot=screen.root.get_by_test_id("second-plot"))
