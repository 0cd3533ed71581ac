import gzip
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import explorer
from explorer.scores.suspects import ModelScores, suspicion
from tests.scores.cases import blobs, exact_graph


def test_flipped_labels_come_first_with_the_true_one_suggested():
    points, truth = blobs(5, 40)
    labels, flipped = truth.copy(), [3, 77, 150]
    labels[flipped] = [4, 0, 1]
    found = suspicion(exact_graph(points, 10)[0], labels)
    assert_array_equal(np.flatnonzero(found.score > 0.5), flipped)
    assert_array_equal(found.suggested, truth)
    assert_array_equal(found.agreement[flipped], 0)


@pytest.mark.parametrize(
    ("prediction", "confidence", "probability", "score", "suggested"),
    [
        (1, 0.9, 0.05, (1 + (0.75 + 0.9) / 2 - (0.25 + 0.05) / 2) / 2, 1),
        (0, 1.0, 1.0, (1 + 0.75 / 2 - (0.25 + 1) / 2) / 2, 0),
        (2, 1.0, 0.0, (1 + 1 / 2 - 0.25 / 2) / 2, 2),
        (-1, np.nan, np.nan, (1 + 0.75 - 0.25) / 2, 1),
    ],
)
def test_the_model_and_the_neighbors_have_half_a_say_each(prediction, confidence, probability, score, suggested):
    labels = np.repeat([0, 1], 5)
    neighbors = np.tile([5, 1, 6, 7], (10, 1))
    found = suspicion(neighbors, labels, ModelScores(*(np.full(10, x) for x in (prediction, confidence, probability))))
    assert found.score[0] == pytest.approx(score)
    assert found.suggested[0] == suggested


def test_a_rare_class_is_not_suspect_for_being_rare():
    points, labels = blobs(4, 30)
    kept = np.r_[:60, 60:63, 90]
    found = suspicion(exact_graph(points[kept], 10)[0], labels[kept])
    assert found.score.max() <= 0.5
    assert_array_equal(found.suggested, labels[kept])


def test_suspects_keep_their_row_numbers_among_missing_labels_and_broken_rows(study_of):
    points, truth = blobs(3, 40)
    labels = np.array(["cat", "dog", "eel"], object)[truth]
    labels[[0, 41]], labels[[50, 100]], points[[2, 60]] = None, "cat", np.nan
    found = study_of(points, labels).suspects()
    assert sorted(found.index) == sorted(set(range(120)) - {0, 41, 2, 60})
    assert list(found) == ["score", "label", "suggested_label", "neighbor_agreement", "item"]
    top = found[:2].sort_index()
    assert top[["label", "suggested_label"]].T.to_dict("list") == {50: ["cat", "dog"], 100: ["cat", "eel"]}
    assert (found.score[2:] < 0.5).all() and found.score.is_monotonic_decreasing
    assert all(text in repr(found) for text in ("label: rows 0, 41", "'x': rows 2, 60", "only the neighbors"))


def test_of_two_rows_among_strangers_the_one_that_the_model_doubts_too_comes_first(study_of):
    points, truth = blobs(3, 40)
    labels, logits = truth.copy(), 8 * np.eye(3)[truth]
    labels[[5, 50]], logits[5] = 2, [0, 0, 1]
    found = study_of(points, labels, logits, class_names=["a", "b", "c"]).suspects("x")
    assert list(found.index[:2]) == [50, 5]
    assert found.loc[50, ["label_name", "suggested_name", "suggested_label", "prediction"]].tolist() == ["c", "b", 1, 1]
    assert_allclose(found.label_probability.sort_index(), softmax(logits, axis=1)[np.arange(120), labels], rtol=1e-5)


def test_a_constant_layer_accuses_nobody(study_of):
    with pytest.raises(explorer.ExplorerError, match="Choose another layer"):
        study_of(np.ones((40, 3)), np.arange(40) // 20).suspects()


def test_most_of_the_top_hundred_are_flipped_mnist_labels(shared):
    import torch

    def read(name, offset):
        return np.frombuffer(gzip.decompress((shared / "data/mnist" / name).read_bytes()), np.uint8, offset=offset)

    images = torch.tensor(read("t10k-images-idx3-ubyte.gz", 16)).view(-1, 1, 28, 28) / 255
    truth = read("t10k-labels-idx1-ubyte.gz", 8).astype(int)
    rng = np.random.default_rng(0)
    labels, flipped = truth.copy(), rng.choice(10_000, 100, replace=False)
    labels[flipped] = (truth[flipped] + rng.integers(1, 10, 100)) % 10
    model = runpy.run_path(str(shared / "checkpoints/tiny_model.py"))["TinyNet"]()
    session = explorer.Session(model, (images, labels), checkpoint=shared / "checkpoints/plain.pt")
    top = session.suspects()[:100]
    session.close()
    assert np.sum(top.index.isin(flipped) & (top.suggested_label == truth[top.index])) >= 80
