"""A file applies to the items that it was made for, however they are transformed, and to no others."""

import shutil
import warnings

import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder

import explorer
from explorer import ExplorerError, Session
from tests.edits.cases import IMAGES, X, Y, classifier, decisions, explore, from_arrays, lines_in, write_csv
from tests.models import Lazy, mlp, vectors

OTHER = IMAGES[120:]
EDITS = {(5, "exclude", None), (9, "exclude", None)}
SENTENCES = [
    f"{who} {did} the {what}"
    for who in ("Cats", "Owls", "We")
    for did in ("ate", "sold")
    for what in ("fish", "old map", "bread")
]


@pytest.fixture
def made():
    explore(edits="edits.csv").exclude([5, 9])


def swapped(*rows):
    order = torch.arange(120)
    order[list(rows)] = order[list(rows[::-1])]
    return order


@pytest.mark.parametrize(
    ("data", "why"),
    [
        ((X[:100], Y[:100]), "120 items, and this has 100"),
        ((X.flip(0), Y.flip(0)), "label"),
        ((OTHER, Y), "other pictures"),
        (Lazy(120, lambda item: (OTHER[item], Y[item])), "other pictures"),
        (OTHER, "other pictures"),
        ((X[swapped(5, 6)], Y), "another picture"),
    ],
    ids=["fewer", "reversed", "same labels", "data set", "no labels", "one item"],
)
def test_other_data_is_refused(made, data, why):
    before = lines_in()
    with pytest.raises(ExplorerError, match=f"made for other data.*{why}"):
        explore(data, edits="edits.csv")
    assert lines_in() == before


def test_other_vectors_with_the_same_labels_are_refused():
    inputs, labels = vectors()
    Session(mlp(), (inputs, labels), edits="edits.csv").exclude([5, 9])
    assert decisions(Session(mlp(seed=1), (inputs, labels), edits="edits.csv")) == EDITS
    with pytest.raises(ExplorerError, match="other data"):
        Session(mlp(), (inputs.flip(0), labels), edits="edits.csv")


def test_a_captured_folder_refuses_other_data_too(made):
    for name, images in (("same", X), ("other", OTHER)):
        explorer.capture(classifier(), {"val": (images, Y)}, name)
    assert decisions(Session.open("same", edits="edits.csv")) == EDITS
    with pytest.raises(ExplorerError, match="other pictures"):
        Session.open("other", edits="edits.csv")


@pytest.mark.filterwarnings("error::UserWarning")
def test_another_model_size_and_normalization_is_the_same_data(made):
    larger = (nn.functional.interpolate(X, 24, mode="bilinear").expand(-1, 3, -1, -1) - 0.4) / 0.3
    assert decisions(Session(nn.Conv2d(3, 2, 3), (larger, Y), edits="edits.csv", limit=50)) == EDITS
    assert decisions(from_arrays(images=None, edits="edits.csv")) == EDITS


@pytest.mark.parametrize("made_under_it", [False, True])
@pytest.mark.parametrize(
    "augment",
    [transforms.RandomHorizontalFlip(0.3), transforms.RandomAffine(180, (0.3, 0.3))],
    ids=["flip", "affine"],
)
def test_random_augmentation_is_the_same_data(augment, made_under_it):
    random = Lazy(120, lambda item: (augment(X[item]), Y[item]))
    explore(random if made_under_it else (X, Y), edits="edits.csv").exclude([5, 9])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Make sure that")
        session = explore(random, batch_size=7, edits="edits.csv")
        assert decisions(session) == decisions(Session.open(session.save("saved"), edits="edits.csv")) == EDITS
    with pytest.raises(ExplorerError, match="other data"):
        explore(Lazy(120, lambda item: random[119 - item]), edits="edits.csv")


def test_without_the_line_that_held_the_check_other_pictures_still_get_a_warning(made):
    write_csv(lines_in()[1:])
    with pytest.warns(UserWarning, match="pictures differ"):
        explore((OTHER, Y), edits="edits.csv")


def test_with_nothing_to_compare_but_the_size_there_is_a_warning():
    from_arrays(labels=None, images=None, edits="edits.csv").exclude([5, 9])
    with pytest.warns(UserWarning, match="only the number of items"):
        assert decisions(from_arrays(labels=None, images=None, edits="edits.csv")) == EDITS


def test_texts_are_told_by_their_letters():
    def open_with(texts):
        return Session.from_arrays({"e": torch.eye(18)}, labels=[0, 1] * 9, images=texts, edits="edits.csv")

    open_with(SENTENCES).exclude([5, 9])
    assert decisions(open_with([f"[CLS] {text.lower()} [SEP]" for text in SENTENCES])) == EDITS
    with pytest.raises(ExplorerError, match="other texts"):
        open_with(SENTENCES[::-1])


def test_ids_tell_rows_apart_that_nothing_else_does():
    from_arrays(images=None, metadata={"image_id": range(120)}, edits="edits.csv").exclude([5, 9])
    with pytest.raises(ExplorerError, match="the id '5', and here it has '1005'"):
        from_arrays(images=None, metadata={"image_id": range(1000, 1120)}, edits="edits.csv")


def test_a_folder_of_pictures_may_move_but_its_files_may_not_change_places(tmp_path):
    def open_folder(name):
        steps = transforms.Compose([transforms.Grayscale(), transforms.ToTensor()])
        return explore(ImageFolder(tmp_path / name, steps), edits="edits.csv")

    for item in range(24):
        (folder := tmp_path / "here" / str(int(Y[item]))).mkdir(parents=True, exist_ok=True)
        Image.fromarray((X[item, 0] * 255).byte().numpy()).save(folder / f"{item:02d}.png")
    open_folder("here").exclude([0])
    assert lines_in()[0]["path"] == "0/00.png"
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert decisions(open_folder("there")) == {(0, "exclude", None)}
    (tmp_path / "there/0/00.png").rename(tmp_path / "there/0/99.png")
    with pytest.raises(ExplorerError, match=r"the file '0/00\.png'"):
        open_folder("there")
