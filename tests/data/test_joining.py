import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from explorer import ExplorerError, Session
from explorer.data.joining import ItemFiles
from explorer.data.metadata import read_metadata
from tests.data.photos import explore, reds_seen, write_photos

NAMES = ["dog/b2.png", "cat/é.png", "dog/a10.png", "cat/c.png"]
REDS = [1, 2, 3, 4]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_photos(root := tmp_path_factory.mktemp("photos") / "val", NAMES)
    return ImageFolder(root, ToTensor())


def join(paths, table, key=None):
    files = ItemFiles(pd.Series(paths), np.arange(len(paths)))
    return read_metadata(table, len(paths), files, key)["n"].tolist()


SPELLINGS = {
    "full": lambda root, name: root / name,
    "relative": lambda root, name: f"./val/{name}",
    "bare": lambda root, name: name[4:],
    "backslashes": lambda root, name: name.replace("/", "\\"),
    "another machine": lambda root, name: f"C:\\Users\\ann\\val\\{name}",
    "macOS accents": lambda root, name: unicodedata.normalize("NFD", name),
    "no extension": lambda root, name: name[4:-4],
    "another extension": lambda root, name: name[:-4] + ".JPG",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_column_of_file_names_is_joined_on(data, spelling, capsys):
    session = explore(data, metadata={"red": REDS, "photo": [SPELLINGS[spelling](data.root, name) for name in NAMES]})
    assert session.samples["red"].tolist() == reds_seen(session) != REDS
    assert "by the file names in 'photo'" in capsys.readouterr().out


def test_an_index_of_file_names_is_joined_on(data, tmp_path):
    table = pd.DataFrame({"red": REDS}, NAMES)
    table.to_csv(tmp_path / "t.csv")
    table.to_excel(tmp_path / "t.xlsx")
    for metadata in (
        table,
        table.rename(lambda name: name[4:-4]),
        table["red"],
        {"red": table["red"]},
        tmp_path / "t.csv",
        tmp_path / "t.xlsx",
    ):
        session = explore(data, metadata=metadata, limit=3)
        assert session.samples["red"].tolist() == reds_seen(session)


def test_a_dict_of_series_is_joined_on_names_without_extensions(data):
    reds = pd.Series(REDS, [name[4:-4] for name in NAMES])
    session = explore(data, metadata={"red": reds, "again": reds[::-1]})
    assert session.samples["red"].tolist() == session.samples["again"].tolist() == reds_seen(session)


def test_a_dict_in_which_only_some_columns_have_file_names_is_refused(data):
    table = {"red": pd.Series(REDS, NAMES), "n": range(4)}
    with pytest.raises(ExplorerError, match=r"'red'.*'n'.*metadata_key=False"):
        explore(data, metadata=table)
    assert explore(data, metadata=table, metadata_key=False).samples["red"].tolist() == REDS


def test_names_that_pandas_holds_in_arrow_are_joined_on(data):
    table = pd.DataFrame({"red": REDS, "file": pd.Series(NAMES, dtype=pd.ArrowDtype(pa.string()))})
    indexed = table.set_index("file").rename_axis(None)
    for metadata in (table, indexed, {"red": indexed["red"]}):
        session = explore(data, metadata=metadata)
        assert session.samples["red"].tolist() == reds_seen(session)


def test_a_table_of_all_splits(data, tmp_path):
    names = [f"{split}/{name}" for split in ("train", "val") for name in NAMES]
    pd.DataFrame({"file": names, "red": [0] * 4 + REDS}).to_csv(tmp_path / "t.csv", index=False)
    session = explore(data, metadata=tmp_path / "t.csv")
    assert session.samples["red"].tolist() == reds_seen(session)


def test_the_magic_takes_the_key(data, shell):
    table = {"twin": NAMES[::-1], "file": NAMES, "red": REDS}
    with pytest.raises(ExplorerError, match=r"'twin', 'file'.*metadata_key="):
        explore(data, metadata=table)
    shell.user_ns.update(data=data, table=table)
    shell.run_cell("from torch import nn\n%load_ext explorer")
    line = "nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()) data --method pca --metadata table --metadata-key "
    assert (session := shell.run_line_magic("explore", line + "file")).samples["red"].tolist() == reds_seen(session)
    assert shell.run_line_magic("explore", line + "False").samples["red"].tolist() == REDS


@pytest.mark.parametrize(
    ("paths", "names", "message"),
    [
        (["x/a.png", "x/b.png"], ["b.png"], "no row for 1 item: x/a.png"),
        (["x/a.png", "x/b.png"], ["b.png", "c.png"], "no row for 1 item: x/a.png"),
        (["x/a.png", "x/b.png"], ["a.png", "b.png", "a.png"], "repeated.*'a.png'"),
        (["x/a.png", "y/a.png", "y/b.png"], ["b.png", "a.png"], "several files: 'a.png'"),
        (["/d/val/x/a.png", "/d/val/x/b.png"], ["train/x/b.png", "train/x/a.png"], "no row for 2 items"),
        (["/d/val/a.png", "/d/val/b.png"], ["val/b.png", "old/a.png"], "no row for 1 item: /d/val/a.png"),
        (["/d/held/a.png", "/d/held/b.png"], ["/e/train/b.png", "/e/train/a.png"], "no row for 2 items"),
        (["x/a.png", "x/b.png", "x/c.png"], ["c", "d", "b"], "no row for 1 item: x/a.png"),
        (["x/1.png", "x/10.png", "x/2.png"], [1, 2, 10], "Pass metadata_key='file'"),
    ],
)
def test_missing_repeated_and_doubtful_names_are_named(paths, names, message):
    with pytest.raises(ExplorerError, match=message):
        join(paths, {"file": names, "n": range(len(names))})


def test_another_folder_with_the_same_names_is_not_taken_for_a_move(tmp_path):
    day, night = (write_photos(tmp_path / name, ["a.png", "b.png"]) for name in ("day", "night"))
    with pytest.raises(ExplorerError, match="no row for 2 items"):
        join(day, {"file": night[::-1], "n": [0, 1]})


def test_a_row_of_units_is_pointed_out():
    with pytest.warns(UserWarning, match="first row of metadata has no file name"):
        assert join(["x/a.png", "x/b.png"], {"file": [None, "b.png", "a.png"], "n": ["cm", "1", "2"]}) == ["2", "1"]


def test_numbers_are_joined_on_when_the_key_names_them():
    assert join(["x/001.png", "x/010.png", "x/002.png"], {"id": [1, 2, 10], "n": [1, 2, 10]}, "id") == [1, 10, 2]


def test_tables_in_the_data_sets_order_still_go_by_position():
    paths = ["x/a.png", "x/a.png", "y/b.png"]
    assert join(paths, {"file": paths, "n": range(3)}) == [0, 1, 2]
    assert join(paths, {"copy_of": [None, "a.png", None], "n": range(3)}) == [0, 1, 2]
    with pytest.warns(UserWarning, match="by position, since column 'mask' holds none"):
        assert join(paths, {"mask": ["m1.png", "m2.png", "m3.png"], "n": range(3)}) == [0, 1, 2]
    with pytest.warns(UserWarning, match="by position, since column 'file' repeats 'a.png'"):
        assert join(["x/a.png", "y/a.png"], {"file": ["a.png", "a.png"], "n": range(2)}) == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metadata_key": "file"}, "metadata=, which is not given"),
        ({"metadata": {"file": NAMES}, "metadata_key": "file"}, "needs the items' file names"),
        ({"metadata": {"file": NAMES}, "metadata_key": "files", "images": [f"{n}.txt" for n in REDS]}, "mean 'file'"),
        ({"metadata": {"file": NAMES}, "metadata_key": 0}, "not a column's name"),
    ],
)
def test_a_key_that_cannot_work_is_refused(options, message):
    with pytest.raises(ExplorerError, match=message):
        Session.from_arrays({"e": np.eye(4)}, **options)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.permutations(range(12)), st.lists(st.integers(0, 11), min_size=1, max_size=8), st.integers(0, 2))
def test_any_order_of_any_superset_joins_like_a_dict(order, items, dropped):
    paths = [f"/data/all/class{number % 3}/{number // 3}.jpg" for number in range(12)]
    table = {"file": [paths[number].split("/", dropped + 1)[-1] for number in order], "n": order}
    assert join([paths[item] for item in items], table) == items
