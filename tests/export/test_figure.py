import numpy as np
import plotly.graph_objects as go
import pytest

import explorer
from explorer.base.errors import ExplorerError

LABELS = np.array(["<b>cat</b>", "dog", "$owl$"])[np.arange(60) % 3]
WEIGHT = np.where(np.arange(60) == 4, np.nan, np.arange(60) / 7)


@pytest.fixture(scope="module")
def session():
    points = np.random.default_rng(0).normal(size=(60, 5))
    metadata = {"weight": WEIGHT, "name": [f"n{row}" for row in range(60)]}
    return explorer.Session.from_arrays({"<i>a</i>": points}, labels=LABELS, metadata=metadata)


@pytest.mark.parametrize("color", ["label", "weight", "name", "trust", "unit:1", "none"])
@pytest.mark.parametrize("dimensions", [2, 3])
def test_each_row_is_drawn_once_at_its_projection(session, color, dimensions):
    figure = session.figure("<i>a</i>", "pca", color=color, n_components=dimensions)
    assert type(figure) is go.Figure
    rows = np.concatenate([trace.customdata for trace in figure.data])
    drawn = np.concatenate([np.column_stack([trace[axis] for axis in "xyz"[:dimensions]]) for trace in figure.data])
    assert sorted(rows) == list(range(60))
    assert np.array_equal(drawn, session.project("<i>a</i>", "pca", n_components=dimensions)[rows])


def test_a_class_is_a_trace_and_names_stay_text(session):
    figure = session.figure("<i>a</i>", "pca")
    assert {trace.name: set(LABELS[trace.customdata]) for trace in figure.data} == {
        "&lt;b&gt;cat&lt;/b&gt;": {"<b>cat</b>"},
        "dog": {"dog"},
        "&#36;owl&#36;": {"$owl$"},
    }
    assert figure.layout.title.text == "PCA of &lt;i&gt;a&lt;/i&gt;"
    assert not any("<b>" in text for trace in figure.data for text in trace.text)


def test_numbers_get_a_color_bar_and_missing_ones_a_trace_of_their_own(session):
    known, missing = session.figure("<i>a</i>", "pca", color="weight").data
    assert np.array_equal(known.marker.color, WEIGHT[known.customdata])
    assert known.marker.colorbar.title.text == "weight"
    assert (missing.name, list(missing.customdata)) == ("missing", [4])


def test_a_color_that_does_not_apply_is_explained(session):
    with pytest.raises(ExplorerError, match="needs the model's predictions"):
        session.figure("<i>a</i>", "pca", color="prediction_depth")


def test_excluded_rows_are_a_trace_of_their_own_and_new_labels_count(tmp_path):
    points = np.random.default_rng(0).normal(size=(12, 3))
    session = explorer.Session.from_arrays({"a": points}, labels=np.arange(12) % 2, edits=tmp_path / "edits.csv")
    session.relabel([0, 2], 1)
    session.exclude([1, 4])
    rows = {trace.name: list(trace.customdata) for trace in session.figure("a", "pca").data}
    assert rows == {"0": [6, 8, 10], "1": [0, 2, 3, 5, 7, 9, 11], "excluded": [1, 4]}
