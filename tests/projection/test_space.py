import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import explorer
from explorer.base.progress import Cancelled
from explorer.projection import METHODS, Settings, Space, space
from tests.projection.reference import DictMemo, Stages, project, with_spectrum

UMAP, TSNE = Settings.parse("umap"), Settings.parse("tsne")
every_method = pytest.mark.parametrize("method", METHODS)
SMALL = with_spectrum(200, 20, 1)

ANOTHER_KERNEL = """
import sys
import numpy as np
from explorer.projection import METHODS, Settings, Space
space = Space(np.load("points.npy", mmap_mode="r"))
np.savez("layouts.npz", **{method: space.layout(Settings.parse(method)).coordinates for method in METHODS[::-1]})
assert not {"umap", "pynndescent", "torch", "faiss"} & set(sys.modules)
"""


def test_a_seed_gives_one_picture_in_any_process_on_any_number_of_threads(tmp_path, monkeypatch):
    points = with_spectrum(2500, 400, 1)
    np.save(tmp_path / "points.npy", points)
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(explorer.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", ANOTHER_KERNEL], cwd=tmp_path, env=environment, check=True, timeout=300)
    monkeypatch.setattr("explorer.base.threads.thread_count", lambda: 3)
    monkeypatch.setattr("explorer.projection.umap.descent._LEAST_SHARE", 1)
    for method, expected in np.load(tmp_path / "layouts.npz").items():
        assert_array_equal(project(points, method).coordinates, expected)


@pytest.mark.parametrize("exact_rows", [0, 1000], ids=["large", "small"])
def test_a_picture_does_not_depend_on_what_was_viewed_before(exact_rows, monkeypatch):
    monkeypatch.setattr(space, "EXACT_ROWS", exact_rows)
    points, memo = np.round(3 * SMALL), DictMemo()
    used = Space(points, memo)
    used.graph(100)
    used.layout(TSNE)
    for later in Space(points, memo), used:
        assert_array_equal(later.layout(UMAP).coordinates, project(points, "umap").coordinates)
    assert_array_equal(used.layout(TSNE).coordinates, project(points, "tsne").coordinates)


@pytest.mark.parametrize("method", ["umap", "tsne"])
def test_another_seed_gives_another_picture(method):
    assert not np.allclose(project(SMALL, method).coordinates, project(SMALL, method, seed=1).coordinates)


def test_one_search_serves_both_layouts_and_narrower_graphs_in_a_later_session():
    memo, stages = DictMemo(), Stages()
    Space(SMALL, memo).graph(45, progress=stages)
    assert stages == ["Finding neighbors"]
    later, stages = Space(SMALL, memo), Stages()
    later.graph(10, progress=stages)
    later.layout(UMAP, stages)
    later.layout(TSNE, stages)
    assert stages == ["Preparing", "UMAP", "t-SNE"]


@every_method
def test_a_finished_layout_comes_from_the_memo_whole(method):
    points, memo, settings, stages = SMALL[:12].copy(), DictMemo(), Settings.parse(method), Stages()
    points[3] = np.nan
    assert not Space(points, memo).has_layout(settings)
    first = Space(points, memo).layout(settings)
    assert Space(points, memo).has_layout(settings)
    np.testing.assert_equal(vars(Space(points, memo).layout(settings, stages)), vars(first))
    assert not stages


def test_changing_a_result_does_not_change_the_cache():
    shared = Space(SMALL)
    shared.layout(UMAP).coordinates[:] = 0
    assert shared.layout(UMAP).coordinates.any()
    with pytest.raises(ValueError, match="read-only"):
        shared.graph(5).indices[:] = 0


@pytest.mark.parametrize("settings", [UMAP, TSNE], ids=["umap", "tsne"])
def test_previews_have_every_row_and_lead_to_the_layout(settings):
    points, previews = np.vstack([SMALL, SMALL[:1], SMALL[:1] * np.nan]), []
    final = Space(points).layout(settings, preview=previews.append).coordinates
    assert_array_equal(final, Space(points).layout(settings).coordinates)
    assert len(previews) >= 10
    assert all(np.isnan(preview[-1]).all() for preview in previews)
    errors = [np.linalg.norm((preview - final)[:-1]) for preview in previews]
    assert errors[-1] < errors[0] / 10


@every_method
def test_cancelling_at_any_point_leaves_nothing_behind(method):
    settings, calls = Settings.parse(method), []
    expected = Space(SMALL).layout(settings, lambda *_: calls.append(threading.get_ident())).coordinates
    assert set(calls) == {threading.get_ident()}
    limits, shared = threadpool_info(), Space(SMALL)
    for stop in 0, len(calls) // 60, len(calls) // 2:
        left = iter(range(stop))

        def progress(stage, done, left=left):
            if next(left, None) is None:
                raise Cancelled

        with pytest.raises(Cancelled):
            shared.layout(settings, progress)
        assert not shared.has_layout(settings)
    assert threadpool_info() == limits
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("explorer-projection")]
    assert_array_equal(shared.layout(settings).coordinates, expected)


def test_threads_that_project_at_once_get_the_same_pictures_and_share_the_work():
    points, stages = with_spectrum(600, 20, 1), [Stages() for _ in range(6)]
    shared, jobs = Space(points), [Settings.parse(method) for method in METHODS * 2]
    with ThreadPoolExecutor(6) as pool:
        layouts = list(pool.map(shared.layout, jobs, stages))
    for job, layout in zip(jobs, layouts, strict=True):
        assert_array_equal(layout.coordinates, Space(points).layout(job).coordinates)
    assert sum("UMAP" in seen for seen in stages) == 1


def test_a_waiting_thread_can_be_cancelled_or_take_over_from_a_cancelled_one():
    shared, working, waited = Space(SMALL), threading.Event(), threading.Event()

    def give_up(stage, done):
        raise Cancelled

    def give_up_once_awaited(stage, done):
        working.set()
        assert waited.wait(60)
        raise Cancelled

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(shared.layout, UMAP, give_up_once_awaited)
        assert working.wait(60)
        with pytest.raises(Cancelled):
            shared.layout(UMAP, give_up)
        layout = shared.layout(UMAP, lambda *_: waited.set())
    assert isinstance(worker.exception(), Cancelled)
    assert_array_equal(layout.coordinates, project(SMALL, "umap").coordinates)


@every_method
def test_global_random_state_is_left_alone(method):
    before = np.random.get_state(), random.getstate()
    project(SMALL, method)
    np.testing.assert_equal((np.random.get_state(), random.getstate()), before)
