import pytest
import torch

from explorer import ExplorerError
from tests.models import assert_rows, mlp, vectors

X, Y = vectors()


@pytest.fixture
def shell(shell, tmp_path):
    (tmp_path / "my runs").mkdir()
    torch.save(mlp(seed=3).state_dict(), "my runs/it's epoch=1.pt")
    shell.user_ns.update(model=mlp(), X=X, Y=Y, folder="my runs", path="my runs/it's epoch=1.pt")
    shell.run_line_magic("load_ext", "explorer")
    return shell


@pytest.mark.parametrize(
    "flag",
    ['"my runs/it\'s epoch=1.pt"', "my runs/it's epoch=1.pt", "path", "$path", "{folder}/*.pt", "[path]  # the last"],
)
def test_a_checkpoint_is_a_path_with_spaces_or_an_expression(shell, flag):
    shell.run_line_magic("explore", f"model X --method=pca --checkpoint {flag}")
    assert_rows(shell.user_ns["session"].activations("2"), mlp(seed=3)(X))


def test_expressions_may_hold_spaces_and_options_reach_the_session_and_the_view(shell):
    line = "model[:2] {'x': X * 2, 'y': Y} --layer 0 --method pca --limit 2 + 3 --class-names ['a b', 'c', '--d']"
    session = shell.run_line_magic("explore", f"{line} --layers 0,1 --forward lambda m, b: m(b['x'] - 1)")
    assert session is shell.user_ns["session"]
    items = session.samples["item"].tolist()
    assert len(items) == 5
    assert_rows(session.activations("1"), mlp()[:2](X[items] * 2 - 1))
    assert session.samples["label_name"].tolist() == [["a b", "c", "--d"][item % 3] for item in items]
    assert [(view.layer, view.method) for view in session._views] == [("0", "pca")]


def test_one_view_is_shown_and_the_users_own_variable_is_kept(shell):
    shell.user_ns["session"] = "mine"
    shell.run_cell("%explore model X / 2 --method pca", store_history=True).raise_error()
    assert shell.user_ns["session"] == "mine"
    assert len(shell.user_ns["explorer_session"]._views) == 1
    shell.run_cell("kept = %explore model X --method pca --name other", store_history=True).raise_error()
    shell.run_cell("kept", store_history=True).raise_error()
    assert len(shell.user_ns["other"]._views) == 2


def test_help_lists_the_flags(shell, capsys):
    assert shell.run_line_magic("explore", "--help") is None
    assert "--checkpoint PATH" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model", "a model and its data"),
        ("model loader", "name 'loader' is not defined"),
        ("model X --checkpont a", "Did you mean --checkpoint"),
        ("model X --limit", "needs a value"),
        ("model X --method isomap", "isomap"),
        ("model X --layer output", r"Did you mean '\(output\)'"),
        ("model X --checkpoint runs/last.pt", r"last\.pt"),
    ],
)
def test_a_bad_line_names_its_cause(shell, line, message):
    with pytest.raises(ExplorerError, match=message):
        shell.run_line_magic("explore", line)
