"""A color that is only listed in the registry is offered, computed, exported and painted."""

import numpy as np
import pytest
from playwright.sync_api import expect

from explorer.view import palette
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
