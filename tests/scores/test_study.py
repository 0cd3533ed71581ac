import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from explorer import ExplorerError
from explorer.base.progress import Cancelled
from explorer.projection import Settings, neighbors
from explorer.scores import Study, memos, spaces
from tests.scores.cases import blobs, exact_graph, noise

PCA = Settings.parse("pca")


@pytest.fixture
def searches(monkeypatch):
    """The row count of each neighbor search that runs."""
    counts, search = [], neighbors.find_neighbors
    monkeypatch.setattr(
        neighbors, "find_neighbors", lambda rows, *rest: counts.append(len(rows)) or search(rows, *rest)
    )
    return counts


def ask_everything(study, progress):
    study.profile(["x"], progress)
    study.similarity(["x"], progress)
    study.trust("x", PCA, progress=progress)
    for ranking in (study.suspects, study.outliers, study.duplicates):
        ranking("x", progress)
    study.neighbors("x", 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 10, 60, 10**9])
def test_neighbors_are_scikit_learns(study_of, k, metric):
    points = noise(101, 6)
    points[0] = np.nan
    expected = exact_graph(points[1:], min(k, 99), metric)[0][41] + 1
    assert_array_equal(study_of(points).neighbors("x", np.int32(42), k, metric), expected)


def test_a_copy_is_a_neighbor_and_the_row_itself_is_not(study_of):
    study = study_of(np.ones((3, 2)))
    assert [sorted(study.neighbors("x", 1, k)) for k in (10, 100)] == [[0, 2], [0, 2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"row": 20}, "no row 20.* 0 to 19"),
        ({"row": -1}, "no row -1"),
        ({"row": 1.5}, "no row 1.5"),
        ({"row": [1, 2]}, "one whole number"),
        ({"row": 3}, "row 3 holds NaN"),
        ({"row": 0, "k": 0}, "k=0"),
        ({"row": 0, "k": "5"}, "k='5'"),
        ({"row": 0, "k": 99, "metric": "l1"}, "'l1'.*'cosine'"),
    ],
)
def test_bad_arguments_are_named(study_of, arguments, message):
    points = noise(20, 3)
    points[3] = np.inf
    with pytest.raises(ExplorerError, match=message):
        study_of(points).neighbors("x", **arguments)


def test_layer_lists_are_checked(study_of):
    study = study_of({"first": noise(20, 3)})
    assert list(study.profile("first").index) == list(study.similarity(["first", "first"])) == ["first"]
    for layers, message in (([], "no layers"), (["frist"], "Did you mean")):
        with pytest.raises(ExplorerError, match=message):
            study.profile(layers)


def test_trust_is_of_the_picture_that_is_shown(study_of):
    flat, deep = noise(300, 2) @ np.linalg.qr(noise(9, 2))[0].T, noise(300, 9)
    deep[0] = np.nan
    study = study_of({"flat": flat, "deep": deep})
    assert study.trust("flat", PCA).mean() > 0.999
    for settings in (PCA, Settings.parse("pca", n_components=3)):
        picture = study.space("deep").layout(settings).coordinates
        pairs = zip(exact_graph(deep[1:], 15)[0], exact_graph(picture[1:], 15)[0], strict=True)
        assert_allclose(study.trust("deep", settings), [np.nan] + [len({*a} & {*b}) / 15 for a, b in pairs], atol=1e-6)


@pytest.mark.parametrize("points", [noise(1, 3), noise(2, 3), np.ones((50, 3))], ids=["one", "two", "constant"])
def test_a_picture_with_nothing_to_get_wrong_is_trusted(study_of, points):
    assert_array_equal(study_of(points).trust("x", PCA), 1)


def test_every_score_shares_one_graph_and_a_new_study_computes_nothing_again(study_of, searches):
    study, reports = study_of(*blobs(3, 30)), []
    ask_everything(study, lambda *report: reports.append(report))
    assert searches == [90] and reports
    reports.clear()
    ask_everything(Study(study.source), lambda *report: reports.append(report))
    assert searches == [90] and reports == [("Profiling x", 0)]


def test_other_labels_predictions_or_layers_never_get_an_old_result(study_of):
    points, labels = blobs(3, 30)
    shuffled = np.random.default_rng(0).permutation(labels)
    right, wrong = 9 * np.eye(3)[labels], 9 * np.eye(3)[(labels + 1) % 3]
    first = study_of({"x": points, "y": 2 * points}, labels, right)
    assert first.profile(["x"]).knn_accuracy["x"] == 1 and first.suspects("x").score.max() < 0.01
    assert first.similarity(["x", "y"]).loc["x", "y"] > 0.99 and first.prediction_depth(["x"]).max() == 0

    second = study_of({"x": points, "y": noise(90, 8, 7)}, shuffled, right)
    assert second.source.memo("x").digest == first.source.memo("x").digest
    assert second.profile(["x"]).knn_accuracy["x"] < 0.6 and second.prediction_depth(["x"]).max() == 1
    assert second.similarity(["x", "y"]).loc["x", "y"] < 0.2
    assert study_of(points, labels, wrong).suspects("x").score.min() > 0.49


def test_a_new_version_of_the_scores_computes_again(study_of, monkeypatch):
    study, reports = study_of(noise(20, 3)), []
    study.similarity(["x"])
    monkeypatch.setattr(memos, "VERSION", memos.VERSION + 1)
    study.similarity(["x"], lambda *report: reports.append(report))
    assert reports


def test_changing_an_answer_does_not_change_the_next(study_of):
    study = study_of(*blobs(3, 30))
    labels = study.source.samples.table["label"].copy()
    for ask in (lambda: study.profile(["x"]), lambda: study.similarity(["x"]), study.suspects, study.outliers):
        answer = ask()
        before = answer.copy(deep=True)
        answer.iloc[:, :] = 0
        assert_frame_equal(ask(), before)
    study.trust("x", PCA)[:] = -1
    assert study.trust("x", PCA).min() >= 0 and study.source.samples.table["label"].equals(labels)


def test_progress_only_rises_and_a_cancelled_profile_leaves_nothing_half_done(study_of):
    points, labels = blobs(3, 30)
    study, shares = study_of({"a": points, "b": -points}, labels), []

    def stop_late(stage, done):
        shares.append(done)
        if done > 0.76:
            raise Cancelled

    with pytest.raises(Cancelled):
        study.profile(["a", "b"], stop_late)
    assert shares == sorted(shares) and len(shares) > 10
    assert study.profile(["a", "b"]).probe_accuracy.tolist() == [1, 1]


def test_threads_share_one_search(study_of, searches):
    study = study_of(*blobs(3, 300))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: study.suspects(), range(4)))
    assert searches == [900] and all(answer.equals(answers[0]) for answer in answers)


def test_only_the_latest_layers_stay_in_memory(study_of):
    layers = {f"layer{seed}": noise(20, 3, seed) for seed in range(10)}
    study = study_of(layers)
    held = [weakref.ref(study.space(name)) for name in layers]
    gc.collect()
    assert [space() is not None for space in held] == [False] * 6 + [True] * spaces.OPEN_SPACES
    study.close()
    assert not any(space() for space in held)
