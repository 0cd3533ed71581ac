import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset
from torchvision.datasets import ImageFolder
from torchvision.io import read_image
from torchvision.transforms import Compose, RandomHorizontalFlip, ToTensor

from explorer import Session, capture
from tests.data.photos import explore, red_of, reds_seen, write_photos

NAMES = [f"{'cat' if number % 2 else 'dog'}/{number}.png" for number in range(12)]


def load(path):
    return Compose([RandomHorizontalFlip(), ToTensor()])(Image.open(path))


class Own(Dataset):
    """`read(self, item)` gives an item's image."""

    def __init__(self, read, size=12, **attributes):
        vars(self).update(attributes, read=read, size=size)

    def __len__(self):
        return self.size

    def __getitem__(self, item):
        return self.read(self, item), item % 2


class Backward(ImageFolder):
    def __getitem__(self, item):
        return super().__getitem__(len(self) - 1 - item)


class WithIndex(ImageFolder):
    def __getitem__(self, item):
        return *super().__getitem__(item), item


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root / "masks", NAMES, first=100)
    write_photos(root / "images", NAMES)
    return root / "images"


def files(root):
    return [str(root / name) for name in NAMES]


def folder(root):
    return ImageFolder(root, ToTensor())


def hugging_face(root):
    import datasets

    data = datasets.Dataset.from_dict({"image": files(root)}).cast_column("image", datasets.Image())
    data = data.shuffle(seed=0).select(range(9))
    return data.with_transform(lambda batch: {"image": [ToTensor()(image) for image in batch["image"]]})


WITH_FILES = {
    "ImageFolder": folder,
    "wrappers": lambda root: DataLoader(
        Subset(ConcatDataset([Subset(folder(root), [7, 2]), folder(root)]), torch.tensor([13, 0, 5, 1])), 3, True
    ),
    "subclass": lambda root: WithIndex(root, ToTensor()),
    "list of paths": lambda root: Own(lambda self, at: load(self.paths[at]), paths=list(map(Path, files(root)))),
    "records, masks first": lambda root: Own(
        lambda self, at: load(self.records[at]["b"]),
        records=[{"a": root.parent / "masks" / name, "b": root / name} for name in NAMES],
    ),
    "table and two folders": lambda root: Own(
        lambda self, at: read_image(os.path.join(self.images, self.table.iloc[at, 1])) / 255,  # noqa: PTH118
        masks=str(root.parent / "masks"),
        images=str(root),
        table=pd.DataFrame({"n": range(12), "name": NAMES}, index=range(12, 0, -1)),
    ),
    "own wrapper": lambda root: Own(lambda self, at: self.inner[at][0], inner=folder(root)),
    "own subset": lambda root: Own(
        lambda self, at: self.inner[self.kept[at]][0], 3, inner=folder(root), kept=[9, 0, 4]
    ),
    "ids and indices": lambda root: Own(
        lambda self, at: load(f"{self.root}/{self.ids[self.kept[at]]}.png"),
        4,
        root=root,
        ids=[name[:-4] for name in NAMES],
        kept=np.array([9, 0, 4, 9]),
    ),
    "opened while collating": lambda root: DataLoader(
        files(root), 4, collate_fn=lambda paths: torch.stack(list(map(load, paths)))
    ),
    "in tuples": lambda root: [(load(path), 0, Path(path)) for path in files(root)],
    "in a stream's dicts": lambda root: iter(
        DataLoader([{"mask_path": "m.png", "image": load(path), "file": path} for path in files(root)], 5)
    ),
    "Hugging Face": hugging_face,
}
WITHOUT = {
    "tensors": lambda root: torch.rand(4, 3, 8, 8),
    "a subclass that reorders": lambda root: Backward(root, ToTensor()),
    "a list in another order": lambda root: Own(lambda self, at: load(self.paths[at * 5 % 12]), paths=files(root)),
    "a list that is not read": lambda root: Own(lambda self, at: load(root / NAMES[at]), paths=sorted(files(root))),
    "a wrapper that reorders": lambda root: Own(lambda self, at: self.inner[11 - at][0], inner=folder(root)),
    "two files an item": lambda root: [(load(path), path, path[:-4] + "b.png") for path in files(root)],
}


@pytest.mark.parametrize("kind", WITH_FILES)
def test_each_row_names_the_file_that_the_model_saw(root, kind):
    session = explore(WITH_FILES[kind](root), limit=8)
    assert [red_of(path) for path in session.samples["path"]] == reds_seen(session)


@pytest.mark.parametrize("kind", WITHOUT)
def test_paths_that_cannot_be_shown_to_be_right_are_left_out(root, kind):
    assert list(explore(WITHOUT[kind](root)).samples.filter(["item", "path"])) == ["item"]


def test_items_that_the_sample_misses_get_no_wrong_path(tmp_path):
    class Skipping(Own):
        def __getitem__(self, item):
            try:
                return load(self.paths[item]), 0
            except OSError:
                return self[item + 1]

    paths = write_photos(tmp_path, [f"{number}.png" for number in range(60)])
    order = [0, 2, 1, *range(3, 60)]
    session = explore(Own(lambda self, at: load(self.paths[self.order[at]]), 60, paths=paths, order=order))
    assert [red_of(path) for path in session.samples["path"]] == reds_seen(session)
    Path(paths[1]).write_bytes(b"damaged")
    assert "path" not in explore(Skipping(None, 60, paths=paths)).samples


def test_a_table_of_file_names_that_cannot_be_joined_gets_a_warning(root):
    with pytest.warns(UserWarning, match="file names in 'file'.* by position"):
        explore(WITHOUT["a list that is not read"](root), metadata={"file": NAMES})


def test_testing_a_list_leaves_the_data_sets_cache_right(root):
    def cached(self, at):
        return self.cache.setdefault(at, load(self.paths[at]))

    assert reds_seen(explore(Own(cached, paths=files(root), cache={}))) == list(range(1, 13))


def test_images_given_as_paths_are_the_files(root):
    pixels = torch.stack([load(path) for path in files(root)])
    samples = explore(pixels, images=files(root), limit=5).samples
    assert samples["path"].tolist() == [files(root)[item] for item in samples["item"]]
    numbered = explore((pixels, torch.arange(12)), images=lambda batch: [files(root)[at] for at in batch[1]])
    assert numbered.samples["path"].tolist() == files(root)
    assert Session.from_arrays({"e": np.eye(12)}, images=pd.Series(files(root))).samples["path"].tolist() == files(root)


def test_cached_rows_get_the_paths_that_the_files_have_now(tmp_path, capsys):
    paths = write_photos(tmp_path / "old", NAMES)
    items = [(load(path), path) for path in paths]
    explore(folder(tmp_path / "old")), explore(items)
    assert explore(items).samples["path"].tolist() == paths
    (tmp_path / "old").rename(tmp_path / "new")
    capsys.readouterr()
    data = folder(tmp_path / "new")
    assert explore(data).samples["path"].tolist() == [path for path, _ in data.samples]
    assert "Using cached rows" in capsys.readouterr().out
    items[7] = items[7][0], "renamed.png"
    assert explore(items).samples["path"][7] == "renamed.png"


@pytest.mark.parametrize("kind", ["ImageFolder", "in a stream's dicts"])
def test_paths_are_saved(root, kind, tmp_path):
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    table = {"name": [*NAMES[::-1], "other.png"], "red": range(12, -1, -1)}
    captured = capture(model, WITH_FILES[kind](root), tmp_path / "a", metadata=table, metadata_key="name")
    for saved in captured, explore(WITH_FILES[kind](root), metadata=table).save(tmp_path / "b"):
        opened = Session.open(saved)
        assert [red_of(path) for path in opened.samples["path"]] == reds_seen(opened) == opened.samples["red"].tolist()


def test_a_users_path_column_gives_way_only_to_real_files(root):
    metadata = {"path": list("abcdefghijkl")}
    assert explore(torch.rand(12, 3, 8, 8), metadata=metadata).samples["path"].tolist() == metadata["path"]
    assert explore(folder(root), metadata=metadata).samples["metadata_path"].tolist() == metadata["path"]


def test_score_tables_say_which_items_their_rows_are(root):
    data = folder(root)
    session = explore(data, limit=8)
    pairs = session.duplicates()
    for table in session.suspects(), session.outliers(), pairs:
        assert table["path"].tolist() == [data.samples[item][0] for item in table["item"]]
        assert [red_of(path) for path in table["path"]] == [reds_seen(session)[row] for row in table.index]
    assert pairs["other_path"].tolist() == [data.samples[item][0] for item in pairs["other_item"]]
    assert [red_of(path) for path in pairs["other_path"]] == [reds_seen(session)[row] for row in pairs["duplicate_of"]]
