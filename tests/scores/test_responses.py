"""What units respond to, against plain passes, NumPy and scikit-learn."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch import nn

from explorer import ExplorerError, Session
from explorer.projection import rows as row_helpers
from explorer.scores import responses

X = torch.rand(40, 3, 14, 14, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 9, 1), nn.Conv2d(9, 4, 3, stride=4), nn.Flatten(), nn.Linear(36, 5)
    return nn.Sequential(*layers).requires_grad_(False)


@pytest.mark.parametrize("layer", [0, 1, 3], ids=["pooled to a grid", "flattened", "a vector"])
def test_a_unit_of_a_feature_map_is_a_channel(model, layer):
    values = model[: layer + 1](X)[:, 2].reshape(40, -1).mean(1)
    top = Session(model, (X, torch.arange(40) % 5)).top_rows(str(layer), 2)
    assert top.index.tolist() == values.argsort(descending=True)[:9].tolist()
    np.testing.assert_allclose(top["activation"], values[top.index.tolist()], atol=1e-6)
    assert top["label"].tolist() == (top.index % 5).tolist()


def test_the_same_channel_is_a_color_and_bad_units_are_refused(model, tmp_path):
    session = Session(model, X, layers=["0", "3"], edits=tmp_path / "edits.csv")
    without_means = Session.open(session.save(tmp_path / "before"))
    drawn = session.figure("0", "pca", color="channel:8").data[0]
    np.testing.assert_allclose(drawn.marker.color, model[0](X)[drawn.customdata, 8].mean((1, 2)), atol=1e-6)
    first, second = session.top_rows("0", 8, k=2).index
    session.exclude([first])
    assert session.top_rows("0", 8, k=100).index[0] == second
    for unit, k, message in (9, 1, "from 0 to 8"), (-1, 1, "no unit -1"), (1.5, 1, "no unit"), (0, 0, "1 or more"):
        with pytest.raises(ExplorerError, match=message):
            session.top_rows("0", unit, k)
    saved = Session.open(session.save(tmp_path / "saved"))
    assert saved.top_rows("0", 1).equals(session.top_rows("0", 1))
    assert without_means.top_rows("3", 1).index[0] == model(X)[:, 1].argmax()
    with pytest.raises(ExplorerError, match="only by position"):
        without_means.top_rows("0", 8)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(6, 50), st.integers(1, 8))
def test_the_browsers_figures_are_the_textbook_ones(seed, count, k):
    random = np.random.default_rng(seed)
    values = random.integers(-2, 3, (count + 3, 5)).astype(np.float32) + 1000
    values[:, 4] = 7
    rows, classes = np.arange(3, count + 3), (np.arange(count + 3) % 3 * 2).astype(np.int32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(responses, "row_blocks", lambda length, _: row_helpers.spans(length, 7))
        strongest = responses.strongest(values, rows, k)
    assert strongest.tolist() == rows[np.argsort(-values[rows], axis=0, kind="stable")[:k]].T.tolist()

    preferred, correlations = responses.preferences(values, rows, classes, 2)
    for unit in np.flatnonzero(np.ptp(values[rows], axis=0)):
        by_class = {code: np.corrcoef(values[rows, unit], classes[rows] == code)[0, 1] for code in (0, 2, 4)}
        np.testing.assert_allclose(correlations[unit], sorted(by_class.values())[:0:-1], atol=1e-5)
        np.testing.assert_allclose(correlations[unit], [by_class[code] for code in preferred[unit]], atol=1e-5)
    assert not correlations[4].any()

    areas = responses.separation(values, rows[:2], rows[2:])
    np.testing.assert_allclose(areas, [roc_auc_score(rows < 5, column) for column in values[rows].T], atol=1e-6)
