"""The view's Python side, with no kernel and no browser."""

import base64
import gc
import io
import shutil
import threading
import time
import weakref

import ipywidgets
import numpy as np
import pandas as pd
import pytest
from ipywidgets.widgets.widget import _instances
from PIL import Image
from scipy.spatial import procrustes

import explorer
from explorer.base.errors import ExplorerError
from explorer.projection import Space
from explorer.view import palette, worker
from explorer.view.state import rows_from_wire, rows_to_wire
from tests.view import digits
from tests.view.results import coordinates, sent


@pytest.fixture
def view(session):
    view = session.view("second", "pca")
    yield view
    view.close()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def working():
    return any(thread.name == "explorer-view" for thread in threading.enumerate())


def test_what_is_sent_is_the_projection_aligned_with_the_last_one(view, session):
    view.wait()
    view.layer = "fc"
    view.wait()
    before, after = (coordinates(sent(view, "layout", layer=layer)[0]) for layer in ("second", "fc"))
    assert procrustes(after, session.project("fc", "pca"))[2] < 1e-7
    before, after = ((each - each.mean(axis=0)) / np.linalg.norm(each - each.mean(axis=0)) for each in (before, after))
    assert 1 - np.sum(before * after) ** 2 == pytest.approx(procrustes(before, after)[2], abs=1e-4)


def test_the_pickers_are_ipywidgets_that_follow_and_lead(view):
    pickers = {child.description: child for child in view.children if isinstance(child, ipywidgets.Dropdown)}
    assert [name for _, name in pickers["Layer"].options][:3] == ["first", "second", "fc"]
    pickers["Layer"].value, pickers["Color"].value = "fc", "loss"
    assert (view.layer, view.color) == ("fc", "loss")
    view.layer, view.color = "fc:input", "unit:3"
    assert (pickers["Layer"].value, pickers["Color"].label) == ("fc:input", "one unit")


def test_a_snapshot_stays_as_the_view_stood(view):
    view.color, view.selection = "loss", [4, 1]
    snapshot = view.snapshot()
    view.layer, view.color, view.selection = "fc", "label", []
    assert (snapshot.state.layer, snapshot.state.color, snapshot.state.selection) == ("second", "loss", [4, 1])


def test_a_unit_is_that_column_of_the_layer(view, session):
    view.color = "unit:5"
    view.wait()
    assert np.array_equal(sent(view, "unit")[0]["values"], session.activations("second")[:, 5])
    view.color = "unit:16"
    with pytest.raises(ExplorerError, match=r"no unit 16\. Choose one from 0 to 15"):
        view.wait()


@pytest.mark.parametrize(
    ("trait", "value", "complaint"),
    [
        ("layer", "secnd", "Did you mean 'second'"),
        ("layer", None, "given by its name"),
        ("method", "isomap", "no method 'isomap'"),
        ("color", "writter", "Did you mean 'writer'"),
        ("color", np.zeros(299), "299 values"),
        ("color", np.zeros((300, 3)), "flat list"),
        ("selection", pd.Series([True], ["a.png"]), "follows its index"),
        ("checkpoint", "step=3", "no checkpoint 'step=3'"),
        ("compare", ("fc", "lda"), "no method 'lda'"),
        ("compare", 3, "compare takes"),
        ("filter", 3, "a filter is text"),
        ("selection", [300], "no row 300"),
        ("selection", [-1], "no row -1"),
        ("selection", [0.5], "float64"),
        ("selection", [True, False], "a mask with an entry for each row"),
        ("selection", "all", "cannot be made"),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(view, trait, value, complaint):
    before = getattr(view, trait)
    with pytest.raises(ExplorerError, match=complaint):
        setattr(view, trait, value)
    assert getattr(view, trait) == before


@pytest.mark.parametrize(
    "options", [{"layer": "x"}, {"method": "x"}, {"color": "x"}, {"pool": "x"}, {"pool": 3}, {"perplexity": 5}]
)
def test_bad_arguments_leave_no_widget_behind(session, options):
    before = set(_instances)
    with pytest.raises(ExplorerError):
        session.view(**options)
    assert set(_instances) == before


def test_a_selection_is_a_list_of_rows_however_it_was_given(view, session):
    seen, threes = [], session.samples.label == 3
    view.observe(lambda change: seen.append(change.new), "selection")
    for given in (np.array([5, 2, 5]), threes, range(2), {7}, 9, None):
        view.selection = given
    assert seen == [[5, 2], np.flatnonzero(threes).tolist(), [0, 1], [7], [9], []]


def test_a_long_selection_travels_small_and_whole():
    rows = np.flatnonzero(np.random.default_rng(0).random(1_000_000) < 0.5).tolist()
    assert len(rows_to_wire(rows)) < 200_000
    assert rows_from_wire(rows_to_wire(rows)) == rows
    assert rows_from_wire(rows_to_wire(rows[::-1])) == rows[::-1]


@pytest.fixture
def endless_umap(monkeypatch):
    """The seeds of the UMAP layouts that have begun, and of those that were cancelled. None ever finishes."""
    begun, cancelled, layout = [], [], Space.layout

    def endless(self, settings, progress=lambda *_: None, preview=None):
        if settings.method != "umap":
            return layout(self, settings, progress)
        begun.append(settings.seed)
        try:
            while True:
                progress("Laying out", 0.5)
                if preview:
                    preview(np.random.default_rng(0).random((digits.ROWS, 2), np.float32))
                time.sleep(0.005)
        finally:
            cancelled.append(settings.seed)

    monkeypatch.setattr(Space, "layout", endless)
    return begun, cancelled


def test_pca_stands_in_a_layout_is_previewed_and_a_newer_pick_cancels_it(session, endless_umap):
    begun, cancelled = endless_umap
    view = session.view("second", "umap", seed=7)
    view._repr_mimebundle_()
    assert not view.wait(0.05)
    until(lambda: any(entry["address"].get("method") == "umap" for entry in view._channel.results))
    assert sent(view, "layout", method="pca")[0]["forming"] is False
    assert view._channel.status["task"] == "UMAP of second"
    view.color = "loss"
    assert cancelled == [], "a pick that needs no other layout must not restart this one"
    view.method = "pca"
    until(lambda: cancelled and not any(entry["address"].get("method") == "umap" for entry in view._channel.results))
    view.close()
    assert set(begun) == set(cancelled) == {7}


def test_idle_time_goes_to_the_adjacent_layers_once_the_view_is_shown(session):
    view = session.view("first", "umap")
    until(lambda: not working())
    assert sent(view, "layout", layer="second") == []
    view._repr_mimebundle_()
    until(lambda: not working())
    assert [len(sent(view, "layout", layer=layer, method="umap")) for layer in ("first", "fc")] == [1, 0]
    assert len(sent(view, "layout", method="umap")) == 2
    assert sent(view, "profile", layer="fc")[0]["scores"]["knn_accuracy"] == session.profile().knn_accuracy["fc"]
    view.close()


def test_closing_frees_the_thread_the_widgets_and_the_memory(session, endless_umap):
    session.view("second", "pca").close()
    before = set(_instances)
    view = session.view("second", "umap")
    until(lambda: endless_umap[0])
    held = [weakref.ref(each) for each in (view._backend, view._worker)]
    view.close()
    view.close()
    gc.collect()
    assert not working()
    assert set(_instances) == before
    assert [each() for each in held] == [None, None]
    with pytest.raises(ExplorerError, match="closed"):
        view.layer = "fc"


def test_the_model_runs_on_the_main_thread_alone(tmp_path):
    model, threads = digits.Net(), set()
    model.first.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
    with explorer.Session(model, digits.digits(), layers=["fc"], cache=tmp_path) as session:
        view = session.view("fc", "pca")
        view.layer = "first.0"
        assert "first.0" in session._source.captured(), "set from the main thread, it is captured at once"
        setter = threading.Thread(target=setattr, args=(view, "layer", "second.0"))
        setter.start()
        setter.join()
        until(lambda: "Waiting for the running cell" in (view._channel.status or {}).get("stage", ""))
        assert "second.0" not in session._source.captured()
        assert view.wait()
        assert len(sent(view, "layout", layer="second.0")) == 1
    assert threads == {threading.main_thread()}


def test_a_model_that_fails_is_run_once_and_can_be_tried_again(tmp_path):
    model, calls = digits.Net(), []

    def fail(*_):
        calls.append(1)
        raise RuntimeError("broken on purpose")

    with explorer.Session(model, digits.digits(), layers=["fc"], cache=tmp_path) as session:
        view = session.view("fc", "umap")
        hook = model.first.register_forward_pre_hook(fail)
        view.layer = "second"
        with pytest.raises(ExplorerError, match="broken on purpose"):
            view.wait()
        assert len(calls) == 1
        hook.remove()
        view.layer, view.method = "fc", "pca"
        view.layer = "second"
        assert view.wait()


def test_a_damaged_checkpoint_leaves_the_others_usable(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    (folder / "step=17.pt").write_bytes((folder / "step=10.pt").read_bytes()[:999])
    with digits.open_session(folder) as session:
        view = session.view("fc", "pca")
        view.checkpoint = "step=17"
        with pytest.raises(ExplorerError, match="step=17"):
            view.wait()
        view.checkpoint = "step=10"
        view.wait()
        shown = coordinates(sent(view, "layout", checkpoint="step=10")[0])
        assert procrustes(shown, session.at("step=10").project("fc", "pca"))[2] < 1e-7


def test_a_bug_in_the_worker_is_a_message_and_the_worker_goes_on(view, monkeypatch):
    view.wait()
    with monkeypatch.context() as patch:
        patch.setattr(worker.Backend, "compute", lambda *_: 1 / 0)
        view.layer = "fc"
        with pytest.raises(ExplorerError, match="ZeroDivisionError"):
            view.wait()
    view.layer = "first"
    assert view.wait()


@pytest.mark.parametrize("color", ["label", "ink", "day", "writer", "none", "trust"])
def test_the_output_has_a_static_image_and_a_note_for_pages_without_widgets(view, color):
    view.color = color
    bundle = view._repr_mimebundle_()
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(bundle["image/png"]))))[:, :580]
    expected = {"ink": palette.RAMP, "day": palette.RAMP, "writer": palette.CLASSES[:3], "none": palette.CLASSES[:1]}
    for each in expected.get(color, palette.CLASSES):
        assert (picture == each).all(axis=2).any()
    assert "pip install anywidget" in bundle["text/html"]
    assert bundle["application/vnd.jupyter.widget-view+json"]["model_id"] == view.model_id
