import threading

import numpy as np

from explorer import Session
from explorer.export import ahead
from explorer.projection import Space, neighbors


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
