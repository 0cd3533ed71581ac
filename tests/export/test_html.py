"""What an export holds and what it refuses. tests/view/ works the file in a browser."""

import base64
import gzip
import re
import shutil

import numpy as np
import pytest
from scipy.spatial import procrustes

import explorer
from explorer.base.errors import ExplorerError, StoreError
from explorer.cli import main
from explorer.projection import Space
from tests.view import digits
from tests.view.results import coordinates, sent, unpack


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return digits.train(tmp_path_factory.mktemp("run"))


@pytest.fixture
def session(run):
    with digits.open_session(run) as session:
        yield session


@pytest.fixture(scope="module")
def shared_session(run):
    """For the tests that neither open a view nor capture a layer, which would change what is exported by default."""
    with digits.open_session(run) as session:
        yield session


def contents(path):
    return unpack(
        gzip.decompress(base64.b64decode(re.search('id="explorer-data">([^<]*)', path.read_text("utf-8"))[1]))
    )


def held(data, kind, *fields):
    entries = (entry for entry in data["results"] if entry["address"]["kind"] == kind)
    return {
        tuple(each["address"].get(name) for name in fields): each.get("result") or each["failure"] for each in entries
    }


def test_the_default_file_has_every_layer_method_and_checkpoint_and_one_layers_neighbors(session, tmp_path):
    data, layers = contents(session.export_html(tmp_path / "view.html")), ["first", "second", "fc"]
    layouts = held(data, "layout", "checkpoint", "layer", "method")
    latest = {("step=25", layer, method) for layer in layers for method in ("pca", "umap", "tsne")}
    assert set(layouts) == latest | {("step=10", layer, "umap") for layer in layers}
    for (checkpoint, layer, method), layout in layouts.items():
        assert procrustes(coordinates(layout), session.at(checkpoint).project(layer, method))[2] < 1e-7
    assert list(held(data, "neighbors", "layer")) == [(data["state"]["layer"],)]
    assert held(data, "unit") == {}
    assert not any(color.startswith("unit") for color in data["catalog"]["colors"])
    assert data["format"] == 1


def test_neighbors_and_units_can_be_added(session, tmp_path):
    data = contents(session.export_html(tmp_path / "view.html", methods="pca", neighbors=True, units=[12]))
    for (layer,), result in held(data, "neighbors", "layer").items():
        assert np.array_equal(result["rows"].reshape(-1, 10)[17], session.neighbors(layer, 17))
    units = held(data, "unit", "checkpoint", "layer")
    assert np.array_equal(units["step=25", "first"]["values"], session.activations("first")[:, 12])
    assert "no unit 12" in units["step=25", "fc"]


def test_the_file_opens_as_the_latest_view_stands(session, tmp_path):
    view = session.view("first", "pca")
    view.wait()
    view.layer, view.color, view.selection, view.filter, view.compare = "second.0", "unit:2", [4, 1], "wrong", "fc"
    view.wait()
    data = contents(session.export_html(tmp_path / "view.html", methods="pca"))
    expected = {
        "layer": "second.0",
        "color": "unit:2",
        "selection": [4, 1],
        "filter": "wrong",
        "compare": ["fc", "pca"],
    }
    assert expected.items() <= data["state"].items()
    in_file = coordinates(held(data, "layout", "checkpoint", "layer")["step=25", "second.0"])
    np.testing.assert_allclose(in_file, coordinates(sent(view, "layout", layer="second.0")[0]), atol=5)

    state = contents(session.export_html(tmp_path / "view.html", layers=["first"], methods="pca"))["state"]
    assert (state["layer"], state["compare"], state["selection"]) == ("first", None, [4, 1])


def test_too_large_an_export_is_refused_before_any_work_and_its_estimate_is_near(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    arrays = {name: random.normal(size=(4000, 3)) for name in "abcd"}
    session = explorer.Session.from_arrays(arrays, images=random.integers(0, 256, (4000, 16, 16), np.uint8))
    with monkeypatch.context() as patch:
        patch.setattr(Space, "layout", lambda *_: pytest.fail("the work began"))
        with pytest.raises(StoreError, match=r"limit of 3 MB.*fewer layers= \(now 4\).*limit=.*max_mb=") as refusal:
            session.export_html(tmp_path / "view.html", methods="pca", max_mb=3)
    assert list(tmp_path.iterdir()) == []
    estimate = float(re.search(r"about ([\d.]+) MB", str(refusal.value))[1])
    size = session.export_html(tmp_path / "view.html", methods="pca").stat().st_size
    assert estimate == pytest.approx(size / 1e6, rel=0.1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"layers": ["secnd"]}, "Did you mean 'second'"),
        ({"layers": []}, "layers= is empty"),
        ({"methods": ["umap", "lda"]}, "no method 'lda'"),
        ({"methods": []}, "methods= is empty"),
        ({"checkpoints": "step=1"}, "no checkpoint 'step=1'"),
        ({"layers": "fc", "neighbors": "first"}, "not exported"),
        ({"units": ["a"]}, "numbers of units"),
        ({"max_mb": "big"}, "number of megabytes"),
        ({"color": "lost"}, "Did you mean 'loss'"),
        ({"layres": "fc"}, "no parameter 'layres'"),
    ],
)
def test_a_bad_choice_is_named_and_the_old_file_stays(shared_session, tmp_path, options, complaint):
    (tmp_path / "view.html").write_text("old")
    with pytest.raises(ExplorerError, match=complaint):
        shared_session.export_html(tmp_path / "view.html", **options)
    assert (tmp_path / "view.html").read_text() == "old"


def test_a_damaged_checkpoint_is_named_and_the_others_are_exported(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    (folder / "step=17.pt").write_bytes((folder / "step=10.pt").read_bytes()[:999])
    with pytest.warns(UserWarning, match="step=17"):
        path = digits.open_session(folder).export_html(tmp_path / "view.html", layers="fc", methods="pca")
    layouts = held(contents(path), "layout", "checkpoint")
    assert "step=17" in layouts["step=17",]
    assert layouts["step=10",]["features"] == 10


def test_an_opening_layer_that_cannot_be_drawn_is_an_error(tmp_path):
    session = explorer.Session.from_arrays({"a": np.full((5, 2), np.nan)})
    with pytest.raises(ExplorerError, match="every row holds NaN"):
        session.export_html(tmp_path / "view.html")


def test_the_command_exports_a_saved_session(session, tmp_path):
    folder = session.save(tmp_path / "saved", layers="fc", checkpoints="step=25")
    assert not main(["export", str(folder), str(tmp_path / "view.html")])
    layout = held(contents(tmp_path / "view.html"), "layout", "method")["pca",]
    assert procrustes(coordinates(layout), session.project("fc", "pca"))[2] < 1e-7
