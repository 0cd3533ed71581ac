"""Table files beyond the plain CSV: other formats, literal quotes, and values that could be read two ways."""

import datetime
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explorer import ExplorerError
from explorer.data.metadata import read_metadata

pytestmark = pytest.mark.filterwarnings("error")
LONG = 123456789012345678


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.csv", size=3, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return columns(read_metadata(tmp_path / name, size))

    return read


def columns(table):
    return {name: [None if pd.isna(value) else value for value in column] for name, column in table.items()}


def workbook(path, merged=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merged:
            sheet.merge_cells(merged)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,b\n0.750,"4,7"\n1.500,9\n2.125,"4,20"\n', {"a": [0.75, 1.5, 2.125], "b": ["4,7", "9", "4,20"]}),
        ("a\tb\n1.750\t4,7\n1.500\t9\n2.125\t4,20\n", {"a": [1.75, 1.5, 2.125], "b": ["4,7", "9", "4,20"]}),
        ("a\tb\n1.750\tx\n1.500\ty\n2.125\tz\n", {"a": [1.75, 1.5, 2.125], "b": ["x", "y", "z"]}),
        ("a;b\n1.750;4,7\n1.500;9\n2.125;4,25\n", {"a": [1750, 1500, 2125], "b": [4.7, 9, 4.25]}),
        ('a,b\n"-1,5","4,7"\n"2,05",9\n3,"4,25"\n', {"a": [-1.5, 2.05, 3], "b": [4.7, 9, 4.25]}),
        ('a,b\n"1,200",1e+3\n5,+2\n"1,234,567",−3\n', {"a": [1200, 5, 1234567], "b": [1000, 2, -3]}),
        (f"a,b\n{LONG},true\n,\n{LONG + 1},FALSE\n", {"a": [LONG, None, LONG + 1], "b": [True, None, False]}),
        (f"a,b\n{LONG}00,null\n1,nan\n2,x\n", {"a": [f"{LONG}00", "1", "2"], "b": ["null", "nan", "x"]}),
        ('a, b\n1, "x, y"\n# a comment\n2, z\na, b\n3\n', {"a": [1, 2, 3], "b": ["x, y", "z", None]}),
    ],
)
def test_values_come_back_as_they_were_meant(read, text, expected):
    assert read(text) == expected


def test_a_column_is_typed_by_all_its_values_and_not_the_first_ones(read):
    found = read("a,b,c\n" + "1,1,true\n" * 2000 + "x,1.5,maybe\n", size=2001)
    assert [found[name][0] for name in "abc"] == ["1", 1.0, "true"]
    assert [found[name][-1] for name in "abc"] == ["x", 1.5, "maybe"]


def test_what_may_be_decimals_or_lists_stays_text_with_a_warning(read):
    with pytest.warns(UserWarning, match="column 'tags': '1,2' could be a number or a list"):
        assert read('n,tags\n1,"1,2"\n2,5\n3,"3,4"\n')["tags"] == ["1,2", "5", "3,4"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\n1.750\t4,7\n1.500\t9\n2.125\t4,5\n", "'1.750' could be"),
        ('a,b\n1,"open\n2,x\n3,y\n', "quotes"),
        ('a,b\n1,"two\nlines"\n2,x,y\n3,z\n', "line 4: 3 cells"),
        ("a,b\n1,x\n\n3,z\n", "2 rows"),
        ("\x01\x02\x03" * 50, "not text"),
        ('{"a": 1}\n{"a": 2,}\n{"a": 3}\n', "line 2 is not JSON"),
        ('{"a": 1}\n[1, 2]\n{"a": 3}\n', "line 2 holds"),
    ],
)
def test_an_unclear_file_is_refused(read, text, message):
    with pytest.raises(ExplorerError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1250", ["Plzeň", "České Budějovice", "Ústí"]),
        ("cp1252", ["Besançon", "Orléans", "Nîmes"]),
        ("cp932", ["東京", "大阪", "名古屋"]),
    ],
)
def test_a_code_page_is_detected_and_named(read, encoding, cities):
    text = "n,city\n" + "".join(f"{at},{city}\n" for at, city in enumerate(cities))
    with pytest.warns(UserWarning, match=f"was read as .* {cities[0]!r}"):
        assert read(text, encoding=encoding)["city"] == cities


def test_a_header_longer_than_the_csv_module_takes_in_one_cell(read):
    names = [f"{at}{'x' * 1000}" for at in range(200)]
    assert read(",".join(names) + ("\n" + ",".join(["1"] * 200)) * 3) == {name: [1, 1, 1] for name in names}


def test_a_long_file_whose_first_accent_comes_late(read):
    assert read(f"n,text\n1,{'w' * 300_000}\n2,b\n3,é\n")["text"] == ["w" * 300_000, "b", "é"]


@pytest.mark.parametrize(
    "texts",
    [['"', "a", '"'], ['"Up" is short', "b", "c"], ['"Up"', "b", "c"], ['a 5" disk', '"b', "c"], ["a, b", "c, d", "e"]],
)
def test_quotes_are_text_in_a_tsv_that_was_written_without_quoting(read, texts):
    assert read("text\tn\n" + "".join(f"{text}\t1\n" for text in texts), "t.tsv")["text"] == texts
    assert read("n\ttext\n" + "".join(f"1\t{text}\n" for text in texts), "t.tsv")["text"] == texts
    assert read("text\n" + "".join(f"{text}\n" for text in texts), "t.tsv")["text"] == texts


def test_json_lines_keep_their_types(read):
    records = [{"id": LONG, "code": "12", "day": "2024-01-02"}, {"tags": [1, 2]}, {"id": LONG + 1, "code": "a\u2028b"}]
    expected = {
        "id": [LONG, None, LONG + 1],
        "code": ["12", None, "a\u2028b"],
        "day": ["2024-01-02", None, None],
        "tags": [None, "[1, 2]", None],
    }
    assert read("\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records), "t.jsonl") == expected
    assert read(json.dumps(records, indent=2), "t.json", encoding="utf-16") == expected


def test_a_workbook_with_a_title_a_margin_and_merged_cells(tmp_path):
    day = datetime.datetime(2024, 1, 2)
    rows = [["Survey"], [], ["site", "code", "size", "day"], ["A", "007", 1.25, day], [None, "8", "#N/A"], []]
    rows += [["B", "9", "3", day]]
    path = workbook(tmp_path / "t.xlsx", "B4:B5", data=[[None, *row] for row in rows])
    expected = {"site": ["A", "A", "B"], "code": ["007", "8", "9"], "size": [1.25, None, 3], "day": [day, None, day]}
    assert columns(read_metadata(path, 3)) == expected


def test_of_several_sheets_only_one_may_fit(tmp_path, capsys):
    three = [["n"], [1], [2], [3]]
    assert columns(read_metadata(workbook(tmp_path / "t.xlsx", about=[["Hello"]], data=three), 3)) == {"n": [1, 2, 3]}
    assert "sheet 'data'" in capsys.readouterr().out
    with pytest.raises(ExplorerError, match=r"'train', 'val'.*sheet_name"):
        read_metadata(workbook(tmp_path / "t.xlsx", train=three, val=three), 3)


def test_formulas_without_results_and_other_archives_are_refused(tmp_path):
    with pytest.raises(ExplorerError, match="cell B3: the formula"):
        read_metadata(workbook(tmp_path / "t.xlsx", data=[["a", "b"], [1, 2], [3, "=A3*2"]]), 2)
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", "a\n1\n")
    with pytest.raises(ExplorerError, match="another kind of archive"):
        read_metadata(tmp_path / "t.zip", 1)


WRITERS = {
    "t.csv": lambda table, path: table.to_csv(path, index=False),
    "t.tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "quoted.tsv": lambda table, path: table.to_csv(path, index=False, sep="\t", quoting=1, encoding="utf-16"),
    "t.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "t.xlsx": lambda table, path: table.to_excel(path, index=False),
}
TEXTS = st.text('a1.,;"\t\n #Ł東', max_size=5).flatmap(lambda t: st.sampled_from([f"x{t}x", f'"{t}"', f'"{t}x']))


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(TEXTS, st.integers(-(10**6), 10**6), st.booleans()), min_size=1, max_size=5),
    st.permutations(["text", "whole", "fraction", "truth"]),
    st.sampled_from(list(WRITERS)),
)
def test_what_pandas_writes_in_any_format_reads_back(tmp_path_factory, rows, order, name):
    table = pd.DataFrame(rows, columns=["text", "whole", "truth"])
    table = table.assign(fraction=np.mod(table["whole"], 900) + 0.125)[order]
    WRITERS[name](table, path := tmp_path_factory.getbasetemp() / name)
    pd.testing.assert_frame_equal(read_metadata(path, len(rows)), table)
