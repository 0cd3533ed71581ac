import numpy as np
import pytest

from explorer.base.errors import ProjectionError
from explorer.projection import Settings


def test_spelling_out_the_defaults_gives_the_same_settings():
    spelled = Settings.parse("UMAP", seed=np.int64(0), n_neighbors=np.int32(15), spread=1, metric="euclidean")
    assert {spelled, Settings.parse("umap")} == {spelled}
    assert Settings.parse("t-SNE", perplexity=30).key == Settings.parse("tsne").key
    assert Settings.parse("pca", seed=4).key == Settings.parse("pca").key


def test_everything_that_changes_a_picture_changes_the_key():
    changes = [{}, {"seed": 1}, {"n_components": 3}, {"metric": "cosine"}, {"n_neighbors": 16}, {"min_dist": 0.2}]
    changes += [{"spread": 2}, {"engine": "umap-learn"}, {"engine": "umap-learn", "n_epochs": 11}]
    changes += [{"engine": "umap-learn", "init": start} for start in (np.zeros((2000, 2)), np.eye(2000, 2, -1000))]
    keys = [Settings.parse("umap", **change).key for change in changes]
    keys += [Settings.parse("tsne").key, Settings.parse("tsne", perplexity=5).key, Settings.parse("pca").key]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("method", "params", "message"),
    [
        ("umpa", {}, "Did you mean 'umap'"),
        (None, {}, "no method None"),
        ("umap", {"n_neighbours": 5}, "Did you mean 'n_neighbors'"),
        ("umap", {"densmap": True}, 'engine="umap-learn" takes'),
        ("umap", {"engine": "cuml"}, "Choose from 'fast', 'umap-learn'"),
        ("umap", {"metric": "manhattan"}, "Choose from 'euclidean', 'cosine'"),
        ("umap", {"n_neighbors": 1}, "n_neighbors must be a whole number of at least 2"),
        ("umap", {"n_neighbors": 7.5}, "n_neighbors must be a whole number"),
        ("umap", {"min_dist": 2}, "cannot exceed spread"),
        ("umap", {"min_dist": float("nan")}, "min_dist must be a number"),
        ("umap", {"spread": 0, "min_dist": 0}, "spread must be a number"),
        ("umap", {"random_state": 1}, "Pass seed="),
        ("umap", {"engine": "umap-learn", "metric": len}, "cannot be a parameter"),
        ("tsne", {"perplexity": 0}, "perplexity must be a number of at least 1"),
        ("tsne", {"perplexity": float("inf")}, "perplexity must be a number"),
        ("tsne", {"perplexity": "30"}, "perplexity must be a number"),
        ("pca", {"perplexity": 5}, "pca has no parameter 'perplexity'"),
        ("pca", {"n_components": 4}, "n_components must be a whole number from 2 to 3"),
        ("tsne", {"seed": None}, "seed must be a whole number"),
        ("tsne", {"seed": -1}, "seed must be a whole number"),
    ],
)
def test_bad_settings_are_refused_by_name(method, params, message):
    with pytest.raises(ProjectionError, match=message):
        Settings.parse(method, **params)
