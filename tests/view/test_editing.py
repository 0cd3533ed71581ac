"""What a view sends after edits, without a browser."""

import threading

import pytest

from explorer.scores import Study
from tests.view import reviewed
from tests.view.results import sent


@pytest.fixture
def edited(run, tmp_path):
    with reviewed.open_session(run, tmp_path / "edits.csv") as session:
        yield session


def open_view(session, panel, **options):
    view = session.view("second", "pca", **options)
    view._panel = panel
    view.wait()
    return view


def step(view, name, action, rows=(), **more):
    view._channel._handle_custom_msg({"id": name, "action": action, "rows": list(rows), **more}, [])
    return sent(view, "edits")[0]


def test_scores_follow_new_labels_and_exclusions_but_tags_cost_nothing(edited):
    view = open_view(edited, "findings", color=list(range(300)))

    def widgets():
        return {entry["address"]["kind"]: entry["widget"] for entry in view._channel.results}

    before = widgets()
    edited.tag([1], "odd")
    view.wait()
    assert [kind for kind, widget in widgets().items() if widget != before[kind]] == ["edits"]
    edited.relabel([10], 5)
    edited.exclude([299])
    view.wait()
    assert all(widgets()[kind] == before[kind] for kind in ("samples", "layout", "thumbnails"))
    assert sent(view, "suspects")[0]["rows"].tolist() == edited.suspects("second").index.tolist()
    assert 299 not in [*sent(view, "leaks")[0]["rows"], *sent(view, "outliers")[0]["rows"]]
    view.filter = "original_label:zero label:five"
    assert view.visible.index.tolist() == [10]


def test_a_score_that_was_begun_before_an_edit_is_never_sent(edited, monkeypatch):
    view, begun, edit_made, suspects = (
        open_view(edited, "selection"),
        threading.Event(),
        threading.Event(),
        Study.suspects,
    )

    def slow(*args):
        table = suspects(*args)
        begun.set()
        edit_made.wait(60)
        return table

    monkeypatch.setattr(Study, "suspects", slow)
    view._panel = "suspects"
    assert begun.wait(60)
    edited.exclude(reviewed.WRONG)
    edit_made.set()
    view.wait()
    assert not set(sent(view, "suspects")[0]["rows"]) & set(reviewed.WRONG)


def test_undoing_a_step_never_takes_back_another_one(edited, tmp_path):
    view, path = open_view(edited, "selection"), tmp_path / "edits.csv"
    step(view, "a", "exclude", [1])
    path.chmod(0o444)
    assert [each["id"] for each in step(view, "b", "exclude", [2])["refused"]] == ["b"]
    path.chmod(0o644)
    assert step(view, "c", "undo", of="b")["refused"] == []
    edited.exclude([3])
    assert "another edit has come since" in step(view, "d", "undo", of="a")["refused"][0]["reason"]
    assert reviewed.decisions(path) == [(1, "exclude", ""), (3, "exclude", "")]


def test_a_view_follows_edits_after_a_refresh(edited):
    view = open_view(edited, "selection")
    edited.tag([1], "odd")
    view.color = "tag_odd"
    edited.refresh()
    step(view, "a", "tag", [2], value="odd")
    assert (view.color, edited.edits.row.tolist()) == ("tag_odd", [1, 2])
    edited.untag([1, 2], "odd")
    assert (view.color, sent(view, "edits")[0]["actions"]) == ("label", [])
