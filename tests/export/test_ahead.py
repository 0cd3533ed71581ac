import threading

import numpy as np

from explorer import Session
from explorer.export import ahead
from explorer.projection import Space, neighbors
from explorer.view.backend import Backend


def test_the_second_thread_shares_the_layouts_and_each_layer_is_searched_once(tmp_path, monkeypatch):
    arrays = {name: np.random.default_rng(ord(name)).normal(size=(120, 6)) for name in "abcd"}
    searches, find, layout, helped = [], neighbors.find_neighbors, Space.layout, threading.Event()

    def in_turn(space, settings, *rest):
        if threading.current_thread() is not threading.main_thread():
            helped.set()
        assert helped.wait(60)
        return layout(space, settings, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(ahead, "thread_count", lambda: 2)
        patch.setattr(Space, "layout", in_turn)
        patch.setattr(neighbors, "find_neighbors", lambda rows, *rest: searches.append(rows.shape) or find(rows, *rest))
        session = Session.from_arrays(arrays, cache=tmp_path / "two")
        session.export_html(tmp_path / "two.html")
    assert searches.count((120, 6)) == 4
    assert "explorer-export" not in [thread.name for thread in threading.enumerate()]
    alone = Session.from_arrays(arrays, cache=tmp_path / "one")
    for method in ("umap", "tsne"):
        assert np.array_equal(session.project("a", method), alone.project("a", method))


def test_the_file_is_the_same_when_the_second_thread_makes_the_scores(tmp_path, monkeypatch):
    arrays = {name: np.random.default_rng(ord(name)).normal(size=(120, 6)) for name in "abc"}
    ahead_of_time, compute, helped = set(), Backend.compute, threading.Event()

    def in_turn(backend, request, *rest):
        if threading.current_thread() is threading.main_thread():
            assert request.kind != "layout" or helped.wait(60)
            return compute(backend, request, *rest)
        result = compute(backend, request, *rest)
        ahead_of_time.add(request.kind)
        if ahead_of_time == {"trust", "profile", "similarity"}:
            helped.set()
        return result

    def export(name, threads):
        monkeypatch.setattr(ahead, "thread_count", lambda: threads)
        session = Session.from_arrays(arrays, labels=np.arange(120) % 3, cache=tmp_path / name)
        return session.export_html(tmp_path / f"{name}.html", methods=["pca", "umap"]).read_bytes()

    alone = export("one", 1)
    monkeypatch.setattr(Backend, "compute", in_turn)
    assert export("two", 2) == alone
