"""The CSV file: where it is, who else writes it, and what spreadsheets do to it."""

import csv
import random
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

from explorer import ExplorerError
from tests.edits.cases import NAMES, Y, decisions, explore, from_arrays, lines_in, write_csv

IDS = [f"{row:05d}" for row in range(120)]
AWKWARD = ["=1+1", "+49", "-x", "@home", "007", "1e5", "3/4", "1-Mar", "TRUE", "NA", "'it", 'a "b"', "a,b;c", "café"]


def edited(**options):
    session = from_arrays(class_names=NAMES, metadata={"id": IDS}, edits="edits.csv", **options)
    session.relabel([3, 17], ["two", "zero"])
    session.exclude([5])
    session.keep([6])
    for row, tag in enumerate(AWKWARD):
        session.tag([row], tag)
    return session


def reopened(path="edits.csv"):
    return from_arrays(class_names=NAMES, metadata={"id": IDS}, edits=path)


def test_the_first_edit_makes_a_new_file_that_no_other_session_takes(tmp_path, capsys):
    first = explore(class_names=NAMES, metadata={"id": IDS})
    assert not list(tmp_path.glob("*.csv"))
    first.relabel([1], "three")
    assert str(tmp_path / "edits.csv") in capsys.readouterr().out
    (line,) = lines_in()
    shown = ("item", "id", "action", "value", "value_name", "original_label", "original_name")
    assert [line[name] for name in shown] == ["1", "'00001", "relabel", "3", "three", "1", "one"]

    second = explore(class_names=NAMES, metadata={"id": IDS})
    assert second.edits.empty
    assert second.samples["label"][1] == 1
    second.exclude([2])
    assert (second.edits.attrs["path"], lines_in()) == (tmp_path / "edits-2.csv", [line])


def test_the_file_stays_where_it_was_when_the_working_directory_changes(tmp_path, monkeypatch):
    session = from_arrays(edits="new folder/edits.csv")
    monkeypatch.chdir(tmp_path.parent)
    session.exclude([1])
    assert len(lines_in(tmp_path / "new folder" / "edits.csv")) == 1


def test_no_cell_is_one_that_a_spreadsheet_would_run_or_convert():
    session = edited()
    cells = [line["value"] for line in lines_in() if line["action"] == "tag"]
    assert cells == [*(f"'{tag}" for tag in AWKWARD[:11]), *AWKWARD[11:]]
    assert reopened().edits.query("action == 'tag'")["value"].tolist() == AWKWARD
    pd.testing.assert_frame_equal(reopened().samples, session.samples)


def test_any_tag_comes_back_as_it_was():
    rng, pieces = random.Random(0), [*"\"\"'',,;;| #=+-~{}\\%01é猫😀\u00a0\u2028", "sep=", "+AGE-", "item", "# "]
    for trial in range(25):
        tags = ["".join(rng.choices(pieces, k=rng.randint(1, 6))).strip() or "x" for _ in range(rng.randint(1, 4))]
        session = from_arrays(edits=f"{trial}.csv")
        for row, tag in enumerate(tags):
            session.tag([row], tag)
        assert from_arrays(edits=f"{trial}.csv").edits["value"].tolist() == tags


def as_numbers(lines):
    """A spreadsheet that takes the apostrophe for its own mark drops it, and later reads the ids as numbers."""
    numbers = ("item", "original_label", "split_size")
    return [line | {"id": int(line["id"][1:])} | {name: f"{line[name]}.0" for name in numbers} for line in lines]


SAVED_AGAIN = {
    "semicolons": lambda lines: write_csv(lines, delimiter=";", encoding="utf-8-sig"),
    "unicode text": lambda lines: write_csv(lines, delimiter="\t", encoding="utf-16"),
    "all quoted": lambda lines: write_csv(lines, quoting=csv.QUOTE_ALL, lineterminator="\r"),
    "sorted": lambda lines: write_csv(sorted(lines, key=lambda line: line["value"], reverse=True)),
    "columns moved": lambda lines: write_csv([dict(reversed(line.items())) for line in lines]),
    "capitals": lambda lines: write_csv([{name.title(): cell for name, cell in line.items()} for line in lines]),
    "empty rows": lambda lines: write_csv([each for line in lines for each in (line, dict.fromkeys(line, ""))]),
    "numbers": lambda lines: write_csv(as_numbers(lines)),
    "pandas": lambda lines: pd.read_csv("edits.csv").to_csv("edits.csv"),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_file_that_was_saved_again_reads_the_same(how):
    session = edited()
    expected, listed = session.samples, decisions(session)
    SAVED_AGAIN[how](lines_in())
    pd.testing.assert_frame_equal(reopened().samples, expected)
    session.exclude([100])
    session.undo()
    pd.testing.assert_frame_equal(reopened().samples, expected)
    edits = reopened().edits
    assert decisions(session) == listed
    assert edits["id"].tolist() == [IDS[item] for item in edits["item"]]
    assert edits["original_label"].tolist() == Y[edits["item"].tolist()].tolist()


def test_a_file_in_a_windows_code_page_is_read_with_a_warning():
    expected = decisions(edited())
    write_csv(lines_in(), encoding="cp1252")
    with pytest.warns(UserWarning, match="not in UTF-8"):
        assert decisions(reopened()) == expected


def test_lines_and_columns_written_by_hand_are_taken_up_and_kept():
    session = from_arrays(class_names=NAMES, metadata={"id": IDS}, edits="edits.csv")
    Path("edits.csv").write_text("item,id,action,value,why\n4,,Relabel,three,a loop\n,00009,exclude,,\n")
    session.tag([0], "mine")
    assert decisions(session) == {(4, "relabel", 3), (9, "exclude", None), (0, "tag", "mine")}
    assert [line["why"] for line in lines_in()] == ["a loop", "", ""]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,score\na,1\n", "not a file of edits"),
        ("item,action\n1,exclud\n", "line 2.*Did you mean 'exclude'"),
        ("item,action\n1,exclude\n120,exclude\n", "line 3: there is no item 120"),
        ("item,action\n1.5,exclude\n", "line 2: the item is '1.5'"),
        ("item,action,value\n1,relabel,9\n", "no class '9'"),
        ("item,action,value\n1,relabel,2\n1,relabel,3\n", "lines 2 and 3"),
        ("item,action,value,value_name\n1,relabel,2,three\n", "value_name is another class"),
        ("item,action,version\n1,exclude,2\n", "Upgrade"),
        ("PK\x03\x04", "not a CSV file"),
    ],
)
def test_a_bad_file_is_explained_and_never_written_over(content, message):
    session = reopened()
    Path("edits.csv").write_text(content)
    for attempt in (reopened, lambda: session.exclude([0])):
        with pytest.raises(ExplorerError, match=message):
            attempt()
    assert Path("edits.csv").read_text() == content


def test_undo_leaves_what_another_session_has_done():
    ours, theirs = reopened(), reopened()
    ours.relabel([0, 4], 1)
    theirs.relabel([4], 2)
    theirs.exclude([9])
    ours.undo()
    assert decisions(ours) == decisions(theirs) == {(4, "relabel", 2), (9, "exclude", None)}


def test_a_spreadsheet_that_saves_an_older_state_takes_no_edit_with_it():
    session = reopened()
    session.exclude([1])
    in_spreadsheet = lines_in()
    session.exclude([2, 3])
    write_csv(in_spreadsheet, delimiter=";")
    with pytest.warns(UserWarning, match=r"lost 2 edits.*edits-before\.csv"):
        session.exclude([4])
    assert session.edits["item"].tolist() == [1, 4]
    assert reopened("edits-before.csv").edits["item"].tolist() == [1, 2, 3]


def test_a_deleted_file_is_written_again_whole():
    session = from_arrays()
    session.exclude([1])
    Path("edits.csv").unlink()
    session.exclude([2])
    assert [line["item"] for line in lines_in()] == ["1", "2"]


def test_two_processes_on_one_file_lose_nothing(tmp_path):
    code = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); import explorer, numpy\n"
        "session = explorer.Session.from_arrays({'e': numpy.eye(40)}, labels=[0, 1] * 20, edits='edits.csv')\n"
        "print(flush=True), input()\n"
        "for row in range(40):\n"
        "    session.tag([row], sys.argv[1]), session.tag([row], 'slip ' + sys.argv[1]), session.undo()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    kernels = [subprocess.Popen([sys.executable, "-c", code, name], **pipes) for name in "ab"]
    for kernel in kernels:
        kernel.stdout.readline()
    for kernel in kernels:
        print(file=kernel.stdin, flush=True)
    for kernel in kernels:
        kernel.communicate(timeout=120)
    assert [kernel.returncode for kernel in kernels] == [0, 0]
    found = sorted((int(line["item"]), line["value"]) for line in lines_in())
    assert found == [(row, name) for row in range(40) for name in "ab"]


def test_a_file_that_cannot_be_written_refuses_the_edit_and_loses_none(tmp_path, monkeypatch):
    session, path = from_arrays(edits="edits.csv"), tmp_path / "edits.csv"
    session.exclude([1])
    content = path.read_bytes()

    def assert_refused(why):
        for attempt in (lambda: session.exclude([2]), session.undo):
            with pytest.raises(ExplorerError, match=f"nothing was changed.*{why}"):
                attempt()
        assert (path.read_bytes(), session.samples["excluded"].sum()) == (content, 1)

    def held_open(*paths):
        raise PermissionError(13, "The file is in use by another process")

    path.chmod(0o444)
    assert_refused("read-only")
    path.chmod(0o640)
    monkeypatch.setattr("explorer.edits.file._WAIT_SECONDS", 0.01)
    with FileLock(tmp_path / ".edits.csv.lock"):
        assert_refused("locked")
    with monkeypatch.context() as windows:
        windows.setattr(Path, "replace", held_open)
        assert_refused("in use.*Close it")
    assert session.undo() == "exclude 1 row"
    assert (lines_in(), path.stat().st_mode & 0o777) == ([], 0o640)


@pytest.mark.parametrize("given", [".", "edits.xlsx", True, ""])
def test_edits_takes_the_path_of_a_csv_file(given):
    with pytest.raises(ExplorerError, match=r"such as 'edits\.csv'"):
        from_arrays(edits=given)
