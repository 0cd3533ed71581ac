"""A color or panel that is only listed in the registry is offered, computed, exported and drawn."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from explorer.view import assets, columns, palette
from explorer.view.kinds import KINDS
from explorer.view.kinds.kind import RequestKind
from tests.view.results import sent
from tests.view.screen import most_isolated


@pytest.fixture
def lengths(session):
    """Registers the color "length", and gives the values that it must have in the layer `second`."""

    def compute(job):
        return {"values": np.linalg.norm(job.study.source.activations(job.layer, job.pool), axis=1)}

    KINDS.append(RequestKind("length", "Measuring the rows of {layer}", compute, shown_as="color"))
    yield np.sqrt(np.square(session.activations("second")).sum(axis=1))
    KINDS.pop()


def test_a_new_color_reaches_the_live_view_and_the_figure(session, lengths):
    view = session.view("second", "pca")
    view.children[3].value = "length"
    view.wait()
    np.testing.assert_allclose(sent(view, "length", layer="second")[0]["values"], lengths, rtol=1e-6)
    view.close()
    np.testing.assert_allclose(session.figure("second", "pca", color="length").data[0].marker.color, lengths, rtol=1e-6)


@pytest.mark.browser
def test_a_new_color_is_painted_in_an_exported_file(session, lengths, open_file, tmp_path):
    path = session.export_html(tmp_path / "view.html", layers="second", methods="pca", checkpoints="step=25")
    screen = open_file(path)
    screen.pick("Color", "length")
    expect(screen.legend).to_contain_text(f"{lengths.max():.4g}")
    spots = screen.settle().spots(session.project("second", "pca"))
    rows = most_isolated(spots, 20)
    # A dot covers 80% of the white page.
    painted = np.array([(screen.color_at(spots[row]) - 0.2 * 255) / 0.8 for row in rows])
    steps = np.linalg.norm(painted[:, None] - palette.RAMP, axis=2).argmin(axis=1)
    assert np.corrcoef(steps, lengths[rows])[0, 1] > 0.95
    assert screen.hover(spots[rows[0]]) == rows[0]
    expect(screen.card).to_contain_text(f"length {lengths[rows[0]]:.4g}")


@pytest.mark.browser
def test_a_new_color_can_be_classes(session, open_file, tmp_path):
    def compute(job):
        codes = (job.study.source.activations(job.layer, job.pool)[:, 0] > 0).astype(np.int32)
        return vars(columns.Categories(["off", "on"], codes, palette.category_colors(2)))

    on = (session.activations("second")[:, 0] > 0).sum()
    KINDS.append(RequestKind("sign", "Reading {layer}", compute, shown_as="color"))
    try:
        path = session.export_html(tmp_path / "view.html", layers="second", methods="pca", color="sign")
        assert len(session.figure("second", "pca", color="sign").data[-1].x) == on
    finally:
        KINDS.pop()
    expect(open_file(path).legend).to_contain_text(f"on {on}")


PANEL = """
import { div } from "../../../web/static/dom.js";
import { addressOf } from "../data/addresses.js";
import { addPanel } from "./tabs.js";

function build({ host }) {
  const element = div("");
  const update = (scene) => {
    element.textContent = host.results.get(addressOf(host.catalog, "peak", scene.panes[0].requested))?.peak.toFixed(3);
  };
  return { element, update };
}

addPanel({ tab: "Model", name: "peak", title: "Peak", position: 6, build });
"""


@pytest.mark.browser
def test_a_new_panel_is_one_script_and_one_entry(session, open_file, tmp_path, monkeypatch):
    for package in ("view", "web"):
        shutil.copytree(assets._STATIC.parents[1] / package / "static", tmp_path / package / "static")
    (tmp_path / "view/static/panels/peak.js").write_text(PANEL)
    monkeypatch.setattr(assets, "_STATIC", tmp_path / "view/static")

    def compute(job):
        return {"peak": job.study.source.activations(job.layer, job.pool).max()}

    KINDS.append(RequestKind("peak", "Reading {layer}", compute, shown_as="panel"))
    try:
        view = session.view("fc", "pca")
        view._panel = "peak"
        view.wait()
        assert sent(view, "peak", layer="fc") == [{"peak": session.activations("fc").max()}]
        view.close()
        path = session.export_html(tmp_path / "view.html", layers="fc", methods="pca")
    finally:
        KINDS.pop()
    screen = open_file(path)
    screen.tab("Peak")
    expect(screen.panel).to_have_text(f"{session.activations('fc').max():.3f}")
