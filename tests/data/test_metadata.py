import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explorer import ExplorerError, Session
from explorer.data.metadata import read_metadata

TABLE = pd.DataFrame({"name": ["Zoë", "a, b", "NA"], "size": [1.5, 1234.25, np.nan], "code": ["007", "010", "3"]})
CLEAN = 'name,size,code\nZoë,1.5,007\n"a, b",1234.25,010\nNA,,3\n'
EUROPEAN = "name;size;code\nZoë;1,5;007\na, b;1.234,25;010\nNA;;3\n"
FILES = {
    "clean": CLEAN.encode(),
    "semicolons and decimal commas": EUROPEAN.encode(),
    "tabs in UTF-16": EUROPEAN.replace(";", "\t").encode("utf-16"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows code page": CLEAN.encode("cp1252"),
    "sep line": f"sep=;\n{EUROPEAN}".encode(),
    "title and blank rows": ("Survey, spring\n\n" + EUROPEAN.replace("\nNA", "\n;;\n\nNA") + ";;\n").encode(),
    "padded title": f"Survey,,\n,,\n{CLEAN}".encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "spreadsheet error": CLEAN.replace("NA,,", "NA,#DIV/0!,").encode(),
    "Parquet": TABLE.to_parquet(),
}


@pytest.mark.parametrize("variant", FILES)
def test_a_file_reads_like_a_clean_one(variant, tmp_path):
    (path := tmp_path / "meta.csv").write_bytes(FILES[variant])
    pd.testing.assert_frame_equal(read_metadata(path, 3), TABLE)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("size\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ("size\n1\n\n3\n", [1, None, 3]),
        ("Sizes\n\nsize\n1\n2\n3\n", [1, 2, 3]),
        (",size\n0,1\n1,2\n2,3\n", [1, 2, 3]),
        ("size\nbig, red\nsmall\ntiny\n", ["big, red", "small", "tiny"]),
    ],
)
def test_files_of_one_column(content, expected, tmp_path):
    (path := tmp_path / "meta.csv").write_text(content)
    assert [None if pd.isna(value) else value for value in read_metadata(path, 3)["size"]] == expected


def test_another_script_in_its_own_code_page(tmp_path):
    names = ["Москва столица России", "Новосибирск большой город", "Владивосток у моря"]
    (path := tmp_path / "meta.csv").write_bytes("\n".join(["город", *names]).encode("cp1251"))
    assert read_metadata(path, 3)["город"].tolist() == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", "has 1 rows, but the data set has 3"),
        (b"a,b\ncm,kg\n1,2\n1,2\n1,2\n", "4 rows.*units"),
        (b"1,2\n3,4\n5,6\n", "header line"),
        (b"a,b\n1,2\n1,2,3\n1,2\n", "line 3"),
        (b"a;b\n1.234;x\n5.678;y\n9;z\n", "'1.234' could be"),
        (b"PK\x03\x04...", "workbook"),
        (b"PAR1...", "cannot read"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(content, message, tmp_path):
    (path := tmp_path / "meta.csv").write_bytes(content)
    with pytest.raises(ExplorerError, match=message):
        read_metadata(path, 3)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.text('ab,;"\n|é', max_size=6), st.integers(-9999, 9999)), min_size=2, max_size=6),
    st.sampled_from([",.", ";,", "\t."]),
)
def test_what_pandas_writes_reads_back(tmp_path_factory, rows, style):
    table = pd.DataFrame({"text": [f"x{text}x" for text, _ in rows], "value": [n + 0.25 for _, n in rows]})
    table.to_csv(path := tmp_path_factory.getbasetemp() / "written.csv", sep=style[0], decimal=style[1], index=False)
    pd.testing.assert_frame_equal(read_metadata(path, len(rows)), table)


def test_metadata_goes_by_position_and_never_replaces_our_columns():
    metadata = pd.DataFrame({"label": ["x", "y", "z"], 5: [1, "two", None]}, index=[2, 0, 1])
    samples = Session.from_arrays({"e": np.eye(3)}, labels=[7, 8, 9], metadata=metadata).samples
    assert samples[["label", "metadata_label"]].values.tolist() == [[7, "x"], [8, "y"], [9, "z"]]
    assert samples["5"].tolist()[:2] == ["1", "two"]


@pytest.mark.parametrize("metadata", [{"a": [1, 2]}, TABLE[:2], {"a": "abc"}, 5, "no such file.csv"])
def test_metadata_that_does_not_fit_is_refused(metadata):
    with pytest.raises(ExplorerError, match="metadata"):
        Session.from_arrays({"e": np.eye(3)}, metadata=metadata)


def test_a_column_of_lists_may_have_any_name():
    assert read_metadata({"self": [[1], [2, 3]]}, 2)["self"].tolist() == ["[1]", "[2, 3]"]
