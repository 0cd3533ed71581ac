"""umap-learn is the reference. It runs uncompiled on few rows, since compiling it takes minutes."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import procrustes
from scipy.stats import spearmanr
from sklearn.datasets import make_s_curve, make_swiss_roll
from sklearn.decomposition import PCA

from explorer.base.errors import ProjectionError
from explorer.base.progress import Cancelled, silent
from explorer.base.threads import thread_pool
from explorer.projection import Settings, Space
from explorer.projection.umap import descent
from explorer.projection.umap.fuzzy import fit_curve, fuzzy_graph
from tests.projection.reference import helix, project, recall, vote_accuracy, with_spectrum
from tests.projection.umap_learn_scores import CASES, RECORD, jittered_digits, mean_scores

CURVES = [(1, 0), (1, 0.1), (1, 0.5), (1, 1), (3, 1.5), (0.5, 0.1)]
QUICK = {"n_components": 3, "metric": "manhattan", "n_epochs": 5, "n_neighbors": 5}

REFERENCE = f"""
import numpy as np, umap
points = np.load("points.npy")
results = {{}}
for metric in "euclidean", "cosine":
    results[metric] = umap.UMAP(metric=metric, transform_mode="graph").fit_transform(points).toarray()
results["curves"] = [umap.umap_.find_ab_params(*curve) for curve in {CURVES}]
results["quick"] = umap.UMAP(random_state=7, init=points[:40, 20:23].copy(), **{QUICK}).fit_transform(points[:40])
np.savez("results.npz", **results)
"""


@pytest.fixture(scope="module")
def points():
    return jittered_digits()


@pytest.fixture(scope="module")
def reference(points, tmp_path_factory):
    folder = tmp_path_factory.mktemp("umap-learn")
    np.save(folder / "points.npy", points)
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", REFERENCE], cwd=folder, env=environment, check=True, timeout=300)
    return dict(np.load(folder / "results.npz"))


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_fuzzy_graph_is_that_of_umap_learn(points, reference, metric):
    graph = Space(points).graph(14, metric)
    with thread_pool(silent) as pool:
        ours = fuzzy_graph(graph.indices, graph.distances, pool).toarray()
    assert_array_equal(ours > 0, reference[metric] > 0)
    # umap-learn's cosine now and then rounds a row's distance to itself above zero, which skews that row's weights.
    assert np.isclose(ours, reference[metric], atol=1e-3)[ours > 0].mean() >= {"euclidean": 1, "cosine": 0.98}[metric]


def test_the_curve_is_that_of_umap_learn(reference):
    for (spread, min_dist), expected in zip(CURVES, reference["curves"], strict=True):
        a, b = fit_curve(min_dist / spread)
        assert_allclose([a / spread ** (2 * b), b], expected, rtol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_the_picture_is_as_faithful_and_as_tightly_packed_as_that_of_umap_learn(points, case):
    ours = mean_scores(points, [project(points, "umap", seed=seed, **CASES[case]).coordinates for seed in range(12)])
    theirs = json.loads(RECORD.read_text())[case]
    assert ours["recall"] > theirs["recall"] - 0.02
    assert ours["gap"] == pytest.approx(theirs["gap"], rel=0.2)


@pytest.mark.parametrize("exponent", [0.79, 0.9, 1.93])
def test_the_fast_power_is_within_two_percent(exponent):
    bases = np.geomspace(1e-12, 1e8, 2000, dtype=np.float32)
    power = descent.kernel(lambda base, exponent: descent._power(base, exponent))
    assert_allclose([power(base, np.float32(exponent)) for base in bases], bases.astype(float) ** exponent, rtol=0.02)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_digits_fall_into_their_classes(digits, dimensions):
    coordinates = project(digits[0], "umap", n_components=dimensions).coordinates
    assert vote_accuracy(coordinates, digits[1]) > 0.97
    assert np.linalg.svd(coordinates - coordinates.mean(axis=0), compute_uv=False)[dimensions - 1] > 20


def order_along_longest_axis(coordinates, along):
    return abs(spearmanr(along, PCA(1).fit_transform(coordinates)[:, 0]).statistic)


@pytest.mark.parametrize("seed", range(5))
def test_a_swiss_roll_is_unrolled(seed):
    points, along = make_swiss_roll(1000, random_state=0)
    assert order_along_longest_axis(project(points, "umap", seed=seed).coordinates, along) > 0.95


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize(
    ("points", "along", "least"),
    [(*make_swiss_roll(4000, random_state=0), 0.95), (*make_s_curve(1500, random_state=0), 0.95), (*helix(1500), 0.9)],
    ids=["large roll", "S-curve", "helix"],
)
def test_a_long_manifold_is_laid_out_from_end_to_end(points, along, least, dimensions):
    assert order_along_longest_axis(project(points, "umap", n_components=dimensions).coordinates, along) > least


def test_a_circle_stays_round():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 1000)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) + 0.03 * with_spectrum(1000, 2, 0)
    assert procrustes(points, project(points, "umap").coordinates)[2] < 0.1


def test_disconnected_rolls_stay_apart_and_keep_their_insides():
    labels = np.arange(3000) % 3
    points = make_swiss_roll(3000, random_state=0)[0] + 100 * np.eye(3)[labels]
    coordinates = project(points, "umap").coordinates
    assert vote_accuracy(coordinates, labels) > 0.99
    assert recall(points, coordinates) > 0.7


def test_cosine_ignores_the_length_of_each_row():
    points = with_spectrum(200, 10, 0)
    stretched = points * 2.0 ** np.random.default_rng(0).integers(-60, 60, (200, 1))
    pictures = [project(rows, "umap", metric="cosine").coordinates for rows in (points, stretched)]
    assert_array_equal(*pictures)


@pytest.mark.usefixtures("uncompiled")
class TestUmapLearnEngine:
    def test_it_gives_the_picture_of_the_library_and_leaves_bad_rows_out(self, points, reference):
        rows = np.insert(points[:40], 5, np.nan, axis=0)
        layout = project(rows, "umap", engine="umap-learn", seed=7, init=points[:40, 20:23], **QUICK)
        assert_array_equal(layout.coordinates, np.insert(reference["quick"], 5, np.nan, axis=0))

    def test_tiny_values_do_not_all_look_alike_to_it(self):
        labels = np.arange(40) % 2
        points = 1e-30 * (with_spectrum(40, 3, 0) + 50 * labels[:, None])
        layout = project(points, "umap", engine="umap-learn", n_neighbors=5, n_epochs=50)
        assert vote_accuracy(layout.coordinates, labels) == 1

    def test_the_complaint_of_the_library_is_passed_on(self, points):
        with pytest.raises(ProjectionError, match=r"umap-learn failed: .*'n_epoch'.* Check the parameters"):
            project(points, "umap", engine="umap-learn", n_epoch=5)

    def test_rows_it_cannot_lay_out_get_a_plain_answer(self, points):
        with pytest.raises(ProjectionError, match="at least 4 rows"):
            project(points[:3], "umap", engine="umap-learn")
        assert "All 9 rows are identical" in project(np.ones((9, 3)), "umap", engine="umap-learn").note

    def test_cancelling_ends_its_process(self, points):
        psutil = pytest.importorskip("psutil")
        before, started = set(psutil.Process().children()), set()

        def cancel_once_started(stage, done):
            started.update(set(psutil.Process().children()) - before)
            if started:
                raise Cancelled

        with pytest.raises(Cancelled):
            Space(points).layout(Settings.parse("umap", engine="umap-learn"), cancel_once_started)
        assert not any(child.is_running() for child in started)
