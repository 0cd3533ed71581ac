import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from explorer.base.errors import ProjectionError
from explorer.base.progress import silent
from explorer.projection import Settings, Space, faiss_index, neighbors, space
from explorer.projection.neighbors import gpu
from tests.projection.reference import overlap, true_distances, true_neighbors, with_spectrum


def assert_exact(points, k, metric="euclidean", atol=0.0):
    graph, true = Space(points).graph(k, metric), true_distances(points, metric)
    nearest = np.sort(true, axis=1)[:, :k]
    assert_allclose(graph.distances, nearest, rtol=1e-4, atol=atol)
    assert_allclose(np.take_along_axis(true, graph.indices, axis=1), nearest, rtol=1e-4, atol=atol)
    assert (np.diff(np.sort(graph.indices), axis=1) > 0).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("rows", "features", "decay"), [(1500, 128, 2), (1100, 300, 1), (1025, 128, 0), (1500, 3, 0), (129, 900, 0)]
)
def test_neighbors_are_exact_for_steep_and_flat_spectra(rows, features, decay, metric):
    assert_exact(with_spectrum(rows, features, decay), 20, metric, atol=1e-8)


@pytest.mark.parametrize(
    "change",
    [
        lambda points: points * 1e30,
        lambda points: points * 1e-30,
        lambda points: points + 1e4,
        lambda points: points + 1e4 * (np.arange(len(points)) % 3)[:, None],
        lambda points: np.vstack([points, np.full(points.shape[1], 1e25)]),
        lambda points: np.vstack([points, np.full(points.shape[1], -1e37)]),
        lambda points: np.vstack([points[:400] * 1e-30, points[400:]]),
        lambda points: np.vstack([points[:200] * 1e-30, points[200:]]),
        lambda points: np.vstack([points, points + 1e-6]),
        np.asfortranarray,
    ],
    ids=[
        "huge",
        "tiny",
        "far from zero",
        "far clusters",
        "one huge row",
        "one vast row",
        "most tiny",
        "some tiny",
        "near copies",
        "column-major",
    ],
)
def test_neighbors_are_exact_where_matrix_products_round_badly(change):
    assert_exact(change(with_spectrum(600, 80, 1.5)).astype(np.float32), 10)


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    arrays(
        np.float32,
        st.tuples(st.integers(1, 40), st.integers(1, 3)),
        elements=st.sampled_from([-0.0, 0, 1, 2, 3, 5, -1, np.nan, np.inf]),
    ),
    st.integers(1, 50),
)
def test_copies_ties_and_bad_rows_in_any_mixture(points, k):
    graph, finite = Space(points).graph(k), np.isfinite(points).all(axis=1)
    true = true_distances(points)
    true[~finite] = true[:, ~finite] = np.inf
    nearest = np.pad(np.sort(true, axis=1), [(0, 0), (0, k)], constant_values=np.inf)[:, :k]
    assert_allclose(graph.distances, nearest, rtol=1e-6)
    assert_array_equal(graph.indices < 0, np.isinf(nearest))
    for row, listed in enumerate(graph.indices):
        found = listed[listed >= 0]
        assert len(set(found)) == len(found)
        assert_allclose(true[row, found], nearest[row, : len(found)])


def test_a_row_of_zeros_is_at_cosine_distance_one_from_every_direction():
    graph = Space(np.array([[1, 0], [0, 0], [5, 5], [0, 0], [-1, 0]])).graph(4, "cosine")
    assert_allclose(graph.distances[[0, 1]], [[1 - 0.5**0.5, 1, 1, 2], [0, 1, 1, 1]], atol=1e-6)
    assert graph.indices[1, 0] == 3


def test_a_narrow_graph_is_the_start_of_a_wide_one_even_among_ties(digits):
    points = np.round(digits[0] / 8)
    assert_array_equal(Space(points).graph(7).indices, Space(points).graph(80).indices[:, :7])


@pytest.mark.parametrize(
    ("k", "metric", "message"),
    [(0, "cosine", "k must be"), (5, "cos", "Did you mean 'cosine'"), (10**9, "cosine", "too much memory")],
)
def test_bad_requests_are_refused(k, metric, message):
    with pytest.raises(ProjectionError, match=message):
        Space(np.eye(3)).graph(k, metric)


class TestShortcuts:
    """Layers of a few thousand rows, priced as if exact search were dear."""

    @pytest.fixture(autouse=True)
    def priced_as_large(self, monkeypatch):
        monkeypatch.setattr(space, "EXACT_ROWS", 0)
        monkeypatch.setattr(neighbors.ExactSearch, "cost_per_row", lambda *_: 1e10)
        monkeypatch.setattr(gpu, "find_device", lambda: None)

    @pytest.fixture
    def proposals(self, monkeypatch):
        """Every graph from the GPU or the index that was accepted."""
        made = []

        def spy(search):
            def record(*args):
                found = search(*args)
                made.extend([found] if found else [])
                return found

            return record

        monkeypatch.setattr(neighbors, "_approximate", spy(neighbors._approximate))
        return made

    def recall(self, points, graph):
        rows = np.arange(0, len(points), 5)
        return overlap(graph.indices[rows], true_neighbors(points, 15, rows))

    def test_the_index_finds_99_percent_and_the_same_on_one_thread(self, proposals, monkeypatch):
        points = with_spectrum(5000, 33, 1.5)
        graph = Space(points).graph(15)
        assert_array_equal(graph.indices, proposals[0].indices)
        assert self.recall(points, graph) >= 0.99
        assert_allclose(graph.distances, np.linalg.norm(points[graph.indices] - points[:, None], axis=2), rtol=1e-5)
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        assert_array_equal(Space(points).graph(15).indices, graph.indices)

    def test_a_layout_takes_a_rougher_graph_whatever_the_scores_have_cached(self, proposals):
        points, settings = with_spectrum(3000, 33, 1), Settings.parse("umap")
        first, second = Space(points), Space(points)
        picture = first.layout(settings).coordinates
        assert 0.92 < self.recall(points, proposals[0]) < 0.995
        assert self.recall(points, second.graph(15)) >= 0.99
        assert_array_equal(second.layout(settings).coordinates, picture)

    def test_a_flat_spectrum_that_defeats_the_index_still_gets_99_percent(self):
        points = with_spectrum(3000, 100, 0)
        assert self.recall(points, Space(points).graph(15)) >= 0.99

    def test_a_graph_that_fails_the_sample_is_thrown_away(self, monkeypatch):
        points = with_spectrum(1500, 8, 0)
        flawed = np.argsort(true_distances(points), axis=1)[:, [*range(12), 15, 16, 17]]
        monkeypatch.setattr(faiss_index, "propose", lambda *_: flawed)
        assert self.recall(points, Space(points).graph(15)) == 1

    def test_the_gpu_code_is_right_on_the_cpu_device(self, proposals, monkeypatch):
        monkeypatch.setattr(gpu, "find_device", lambda: "cpu")
        monkeypatch.setattr(gpu, "_PAIRS_AT_ONCE", 10**6)
        points = with_spectrum(1500, 40, 0) + 100
        graph = Space(points).graph(15)
        assert_array_equal(graph.indices, proposals[0].indices)
        assert self.recall(points, graph) == 1


@pytest.mark.long
@pytest.mark.parametrize(("rows", "features", "decay", "indexed"), [(60_000, 256, 1.5, False), (40_000, 384, 0, True)])
def test_at_real_sizes_only_a_flat_layer_is_laid_out_from_the_index(rows, features, decay, indexed, monkeypatch):
    """The flat one has 500 topics, as sentence embeddings have."""
    random, proposed, propose = np.random.default_rng(0), [], faiss_index.propose
    points = with_spectrum(rows, features, decay)
    if indexed:
        points = points + 0.6 * points[random.integers(500, size=rows)]
    monkeypatch.setattr(gpu, "find_device", lambda: None)
    monkeypatch.setattr(faiss_index, "propose", lambda *args: proposed.append(propose(*args)) or proposed[-1])
    graph = Space(points)._distinct_graph(15, "euclidean", silent, for_layout=True)
    assert [nearest is not None for nearest in proposed] == [True] * indexed
    some = np.arange(0, rows, 100)
    assert overlap(graph.indices[some], true_neighbors(points, 15, some)) >= (0.92 if indexed else 1)


def test_faiss_multiplies_with_the_kernels_that_numpy_chose():
    script = """
import json, threadpoolctl
from explorer.projection.faiss_index import load_faiss
kernels = lambda: [each["architecture"] for each in threadpoolctl.threadpool_info() if each.get("architecture")]
before = kernels()
load_faiss()
print(json.dumps([before, kernels()]))
"""
    numpys, both = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    if numpys not in (["Haswell"], ["SkylakeX"]) or len(both) < 2:
        pytest.skip("needs an x86 processor, and an OpenBLAS each in NumPy and faiss")
    assert both == numpys * 2
