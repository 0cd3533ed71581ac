"""A run as evidence, against plain passes at each checkpoint and scikit-learn's neighbors."""

from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors
from torch import nn

from explorer import ExplorerError, Session
from explorer.scores.training_run import spread

STEPS = [3, 10, 30, 100, 400]
NAMES = [f"step={step}" for step in STEPS]
WRONG = np.arange(0, 400, 13)
X = torch.tensor(load_digits().data[:400] / 16).float() + torch.rand(400, 64, generator=torch.Generator()) / 100
Y = torch.tensor(load_digits().target[:400])
Y[WRONG] = (Y[WRONG] + 1 + torch.tensor(WRONG) % 9) % 10


def network():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32), nn.ReLU(), nn.Linear(32, 10))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder, and by checkpoint each row's neighbors' labels in layers 1 and 3, and its probabilities."""
    folder, plain = tmp_path_factory.mktemp("run"), []
    torch.manual_seed(0)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(1, STEPS[-1] + 1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X), Y).backward()
        optimizer.step()
        if step in STEPS:
            torch.save(model.state_dict(), folder / f"step={step}.pt")
            with torch.no_grad():
                near = [NearestNeighbors(n_neighbors=10).fit(model[:end](X).double()).kneighbors()[1] for end in (2, 4)]
                plain.append((Y.numpy()[near], model(X).softmax(1).numpy()))
    return folder, np.array([ballots for ballots, _ in plain]), np.array([chances for _, chances in plain])


@pytest.fixture(scope="module", params=["live", "saved"])
def session(request, run, tmp_path_factory):
    names = [f"<{digit}>" for digit in range(10)]
    live = Session(network(), (X, Y), checkpoint=run[0], layers=["1", "3"], class_names=names)
    return live if request.param == "live" else Session.open(live.save(tmp_path_factory.mktemp("saved")))


@pytest.mark.parametrize("row", [13, 26, 69])
def test_a_history_is_the_neighbors_vote_in_each_layer_at_each_checkpoint(session, run, row):
    _, ballots, chances = run
    history = session.history(row)
    assert (history.index.tolist(), history.columns.tolist()) == (["1", "3"], NAMES)
    # Among equals, Counter keeps the first, which is the nearest.
    assert history.T.to_numpy().tolist() == [[Counter(b[row]).most_common(1)[0][0] for b in at] for at in ballots]
    assert history.attrs["prediction"] == dict(zip(NAMES, chances[:, row].argmax(1), strict=True))
    assert history.loc["3"].tolist() == session.history(row, layers="3").iloc[0].tolist()
    assert f"&lt;{chances[-1, row].argmax()}&gt;</td></tr></table>" in history._repr_html_()
    assert "prediction" in repr(history)
    assert np.array_equal(session._study.votes(["1", "3"], None)[:, [row]], session._study.votes(["1", "3"], row))


def test_the_run_finds_the_labels_that_the_model_has_learned_by_heart(session, run):
    _, ballots, chances = run
    assert (chances[-1].argmax(1) == Y.numpy()).all()
    last, whole = session.suspects("3"), session.suspects("3", checkpoints=True)
    doubted = [(table["score"][WRONG] > 0.5).mean() for table in (last, whole)]
    assert doubted[0] < 0.3 < 0.8 < doubted[1]
    assert np.isin(whole.index[: len(WRONG)], WRONG).mean() > 0.85

    whole, labels = whole.sort_index(), Y.numpy()
    agreement = (ballots[:, 1] == labels[:, None]).mean((0, 2))
    support = (agreement + chances[:2, np.arange(400), labels].mean(0)) / 2
    doubted = (whole["suggested_label"] != labels).to_numpy()
    np.testing.assert_allclose(whole["neighbor_agreement"], agreement, atol=0.021)
    np.testing.assert_allclose(whole["score"][doubted], 1 - support[doubted], atol=0.011)
    assert np.array_equal(whole["score"] > 0.5, doubted)
    assert (whole["suggested_label"][WRONG] == load_digits().target[WRONG]).mean() > 0.8


def test_learned_at_and_times_forgotten(session, run):
    marks = ["".join(map(str, row)) for row in (run[2].argmax(2) == Y.numpy()).T.astype(int)]
    learned, forgotten = [len(each.rstrip("1")) for each in marks], [each.count("10") for each in marks]
    assert max(forgotten) > 0
    table = session.suspects(checkpoints=True).sort_index()
    assert table["learned_at"].tolist() == [NAMES[place] for place in learned]
    assert table["times_forgotten"].tolist() == forgotten
    for color, expected in ("learned_at", learned), ("times_forgotten", forgotten):
        drawn = session.figure("3", "pca", color=color).data[0]
        assert drawn.marker.color.tolist() == np.array(expected)[drawn.customdata].tolist()
    early = session.suspects(checkpoints=NAMES[1::-1]).sort_index()
    assert early["learned_at"].isna().tolist() == [each[1] == "0" for each in marks]
    assert "2 of the 5 checkpoints" in early.attrs["note"]


def test_a_checkpoint_that_diverged_is_left_out_and_named(run, tmp_path):
    weights = torch.load(run[0] / "step=30.pt")
    torch.save(weights, tmp_path / "step=1.pt")
    torch.save({name: torch.zeros_like(value) for name, value in weights.items()}, tmp_path / "step=0.pt")
    session = Session(network(), (X, Y), checkpoint=tmp_path, layers=["3"])
    table = session.suspects(checkpoints=True)
    assert "constant or not finite there: step=0." in table.attrs["note"]
    assert (
        table["neighbor_agreement"].sort_index().round(5).equals(session.suspects()["neighbor_agreement"].sort_index())
    )


def test_what_is_missing_is_named(session):
    arrays = Session.from_arrays({"a": X.numpy()}, labels=Y)
    assert arrays.history(1).shape == (1, 1)
    for call, message in [
        (lambda: arrays.suspects(checkpoints=True), "at least two checkpoints"),
        (lambda: arrays.view(color="learned_at"), "at least two checkpoints"),
        (lambda: Session.from_arrays({"a": X.numpy()}).history(1), "needs labels"),
        (lambda: session.suspects(checkpoints=["step=4"]), "no checkpoint 'step=4'"),
        (lambda: session.suspects(checkpoints=[]), "is empty"),
        (lambda: session.history([1, 2]), "one row"),
    ]:
        with pytest.raises(ExplorerError, match=message):
            call()


@pytest.mark.parametrize("count", [0, 1, 12, 13, 1000])
def test_a_long_run_is_sampled_evenly_from_end_to_end(count):
    kept = spread(range(count))
    assert len(set(kept)) == min(count, 12)
    assert kept[:1] + kept[-1:] == [0, count - 1][: 2 * count]
    assert count < 2 or np.ptp(np.diff(kept)) <= 1
