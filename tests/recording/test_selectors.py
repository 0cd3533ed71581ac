"""`layers=` takes patterns and types in a session as it does in the monitor."""

import re

import pytest
import torch
from torch import nn

import explorer
from explorer import ExplorerError, Monitor, Session


class Head(nn.Linear):
    pass


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 5))
        self.act, self.head = nn.GELU(), Head(5, 3)

    def forward(self, x):
        return self.head(self.act(self.act(self.body(x))))


X = torch.randn(24, 4, generator=torch.Generator().manual_seed(0))
CASES = [
    ("body.*", ["body.0", "body.1", "body.2"]),
    (re.compile(r"[02]$"), ["body.0", "body.2", "act#2"]),
    (nn.Linear, ["body.0", "body.2", "head"]),
    ("Linear", ["body.0", "body.2"]),
    ([nn.GELU, "head"], ["act", "act#2", "head"]),
]


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    live = Session(Net(), X, layers="*")
    return live, Session.open(live.save(tmp_path_factory.mktemp("saved") / "all"))


@pytest.mark.parametrize(("layers", "expected"), CASES, ids=["glob", "regex", "type", "type name", "mixed"])
def test_live_opened_and_captured_sessions_choose_alike(sessions, layers, expected, tmp_path):
    for session in sessions:
        assert list(session.similarity(layers).index) == expected
    assert list(Session(Net(), X, layers=layers).similarity().index) == expected
    assert Session.open(explorer.capture(Net(), X, tmp_path / "rows", layers=layers)).layers == expected


def test_the_monitor_chooses_the_same():
    model = Net()
    with Monitor(model, layers=["body.[01]", nn.GELU]) as monitor:
        model(X).sum().backward()
        monitor.step(0.0)
    assert set(monitor.table().layer) == {"body.0", "body.1", "act", "act#2"}


@pytest.mark.parametrize(
    ("layers", "complaint"),
    [("tail.*", "no layer 'tail"), (nn.Conv2d, "is a Conv2d"), (re.compile("z"), "matches 'z'")],
)
def test_a_selector_that_matches_nothing_is_refused(sessions, layers, complaint):
    for session in sessions:
        with pytest.raises(ExplorerError, match=complaint):
            session.similarity(layers)


def test_a_call_that_takes_one_layer_takes_no_pattern(sessions):
    with pytest.raises(ExplorerError, match="no layer"):
        sessions[0].activations("body.*")
