import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.neighbors import KNeighborsClassifier

from explorer.scores import spaces
from tests.scores.cases import blobs, noise, textbook_cka

ACCURACIES = ["knn_accuracy", "probe_accuracy"]


def test_it_shows_where_classes_come_apart(study_of):
    points, labels = blobs(4, 150, width=3)
    late = np.hstack([points, np.zeros((600, 1), np.float32)])
    found = study_of({"early": noise(600, 6, 9), "late": late}, labels).profile(["early", "late"])
    assert list(found.index) == ["early", "late"]
    assert_allclose(found.loc["early", ACCURACIES], 0.25, atol=0.1)
    assert_allclose(found.loc["late", ACCURACIES], 1, atol=0.01)
    assert_allclose(found.intrinsic_dimension, [6, 3], rtol=0.15)
    assert found[["dead_units", "features", "rows"]].to_numpy().tolist() == [[0, 6, 600], [0.25, 4, 600]]
    assert found.attrs == {"note": "", "sampled": False, "rows": 600, "total_rows": 600}


def test_rows_without_a_label_neither_vote_nor_count(study_of):
    points, labels = blobs(2, 1000, apart=0.6)
    labels[np.arange(2000) % 10 > 0] = -1
    known = labels >= 0
    found = study_of(points, labels).profile(["x"])
    # Ten voters of two classes, the nearest breaking a tie, decide as these weights do.
    weights = [1.5] + [1] * 9
    judge = KNeighborsClassifier(10, weights=lambda distances: np.tile(weights, (len(distances), 1)))
    assert found.knn_accuracy["x"] == pytest.approx(judge.fit(points[known], labels[known]).score(None, labels[known]))
    assert "over 200 rows that have a label" in found.attrs["note"]


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        (None, "needs labels"),
        (np.full(40, -1), "needs labels"),
        (np.zeros(40, int), "same class"),
        (np.arange(40), "no two rows share"),
        (np.linspace(0, 1, 40), "continuous"),
        (noise(40, 3) > 0, "multi-label"),
    ],
)
def test_accuracies_that_do_not_apply_are_explained_and_the_rest_is_there(study_of, labels, reason):
    study = study_of(noise(40, 4), labels)
    found = study.profile(["x"])
    assert found[ACCURACIES].isna().all(axis=None) and found.drop(columns=ACCURACIES).notna().all(axis=None)
    assert reason in study.why_not("knn_accuracy") and reason in repr(found)


def test_broken_and_constant_layers_are_named_and_spoil_no_other(study_of):
    points, labels = blobs(4, 25)
    holed = points.copy()
    holed[[3, 50], 0] = np.nan, np.inf
    layers = {"holed": holed, "nan": points * np.nan, "flat": np.ones_like(points), "huge": points * np.float32(1e37)}
    study = study_of(layers | {"plain": points}, labels)
    found = study.profile([*layers, "plain"])
    assert found.rows.tolist() == [98, 0, 100, 100, 100]
    assert_allclose(found[ACCURACIES].T, [[1, np.nan, 0.25, 1, 1]] * 2)
    assert_allclose(found.loc["huge"], found.loc["plain"], rtol=1e-3)
    assert found.loc["flat", ["intrinsic_dimension", "dead_units"]].tolist() == [0, 1]
    assert "'holed', 'nan', rows with NaN" in repr(found) and "'flat', every row is the same" in repr(found)

    alike = study.similarity([*layers, "plain"])
    assert_allclose(alike["plain"], [1, np.nan, np.nan, 1, 1], atol=1e-5)
    assert "'nan', 'flat', no two rows differ" in repr(alike)


@pytest.mark.parametrize(("copies", "rounding"), [(2, 0), (25, 0), (3, 1e-7)])
def test_copies_do_not_change_the_dimension(study_of, copies, rounding):
    points = noise(150, 4)
    copied = np.tile(points, (copies, 1)) * (1 + rounding * noise(150 * copies, 4, 1))
    expected = study_of(points).profile(["x"]).intrinsic_dimension
    assert_allclose(study_of(copied).profile(["x"]).intrinsic_dimension, expected, rtol=1e-3)


@pytest.mark.parametrize("labels", [[0], [0, 1], [0, 0, 1], [0, 0, 1, 1]])
def test_a_few_rows_give_numbers_or_reasons(study_of, labels):
    study = study_of(50 * np.array(labels)[:, None] + noise(len(labels), 3), labels)
    found = study.profile(["x"])
    assert_allclose(found[ACCURACIES], 1 if len(labels) > 2 else np.nan)
    assert found.notna().all(axis=None) or found.attrs["note"]
    assert_allclose(study.similarity(["x"]), 1 if len(labels) > 1 else np.nan)
    assert len(study.outliers()) == (len(labels) if len(labels) > 1 else 0)
    assert len(study.duplicates()) == len(labels) - 1


def test_past_ten_thousand_rows_a_sample_of_the_whole_set_is_used_and_announced(study_of):
    points, labels = blobs(2, 10_000, width=3, apart=0.01)
    points[:, 0] += 2 * labels
    study = study_of({"x": points, "y": np.abs(points)}, labels)
    found, alike = study.profile(["x"]), study.similarity(["x", "y"])
    # Two unit Gaussians two apart: no rule beats the normal distribution's 0.841.
    assert found.probe_accuracy["x"] == pytest.approx(0.841, abs=0.025)
    assert alike.loc["x", "y"] == pytest.approx(textbook_cka(points[::20], np.abs(points[::20])), abs=0.05)
    for table in (found, alike, found.round(2)):
        assert (table.attrs["sampled"], table.attrs["rows"], table.attrs["total_rows"]) == (True, 10_000, 20_000)
        assert "sample of 10,000 of the 20,000 rows" in repr(table) and "10,000 of the" in table._repr_html_()


def test_a_sample_too_large_for_memory_gives_the_same_scores_from_disk(study_of, monkeypatch, tmp_path):
    monkeypatch.setattr(spaces, "SAMPLE_ROWS", 100)
    points, labels = blobs(3, 100, apart=0.5)
    expected = study_of(points, labels).profile(["x"])
    monkeypatch.setattr(spaces, "_IN_MEMORY_BYTES", 0)
    # Doubled, so that the first result is not simply recalled.
    assert_frame_equal(study_of(2 * points, labels).profile(["x"]), expected)
