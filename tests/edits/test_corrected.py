"""`session.corrected` gives the user's own items, in their own form, with the edits applied."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from explorer import ExplorerError
from tests.edits.cases import IMAGES, NAMES, TRUTH, WRONG, X, Y, explore
from tests.models import Lazy

KEPT = [item for item in range(120) if item not in (0, 17, 50)]


def hugging_face():
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"image": X.numpy(), "label": Y.numpy()})
    return data.cast_column("label", datasets.ClassLabel(names=NAMES)).with_format("torch")


KINDS = {
    "pair": lambda: (X, Y),
    # A copy, since handing X to a spawned worker moves it to shared memory, and frees what a view of it points at.
    "arrays": lambda: (X.numpy().copy(), Y.numpy().astype(np.uint8)),
    "columns": lambda: {"image": X, "label": Y},
    "TensorDataset": lambda: TensorDataset(X, Y),
    "Subset": lambda: Subset(TensorDataset(X.flip(0), Y.flip(0)), range(119, -1, -1)),
    "dict items": lambda: [{"image": image, "label": int(label)} for image, label in zip(X, Y, strict=True)],
    "loader": lambda: DataLoader(TensorDataset(X, Y), 32, shuffle=True),
    "Hugging Face": hugging_face,
}


def corrected(data, **options):
    session = explore(data, **options)
    session.relabel(WRONG, TRUTH[WRONG])
    session.exclude([0, 17, 50])
    return session.corrected(data)


def assert_corrected(batch):
    images, labels = (batch["image"], batch["label"]) if isinstance(batch, dict) else batch
    assert torch.equal(images, X[KEPT])
    assert labels.tolist() == TRUTH[KEPT].tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", KINDS)
def test_forked_workers_give_the_corrected_items_and_the_data_is_left_as_it_was(kind):
    data, labels = KINDS[kind](), Y.tolist()
    fixed = corrected(data)
    (batch,) = DataLoader(fixed, 120, num_workers=1, multiprocessing_context="fork")
    assert_corrected(batch)
    assert fixed.indices == KEPT
    assert_corrected(next(iter(DataLoader(pickle.loads(pickle.dumps(fixed)), 120))))
    assert explore(data).samples["label"].tolist() == labels


@pytest.mark.process
def test_a_spawned_worker_gives_them_too():
    kinds = [kind for kind in KINDS if kind != "Hugging Face"]  # Its import would double the time.
    together = torch.utils.data.ConcatDataset([corrected(KINDS[kind]()) for kind in kinds])
    batches = list(DataLoader(together, len(KEPT), num_workers=1, multiprocessing_context="spawn"))
    assert len(batches) == len(kinds)
    for batch in batches:
        assert_corrected(batch)


def test_an_image_folder_may_have_other_transforms_for_training(tmp_path):
    for item in range(24):
        (folder := tmp_path / "photos" / NAMES[Y[item]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray((X[item, 0] * 255).byte().numpy()).save(folder / f"{item:02d}.png")
    plain = transforms.Compose([transforms.Grayscale(), transforms.ToTensor()])
    session = explore(ImageFolder(tmp_path / "photos", plain))
    session.relabel([1], "zero")
    session.exclude([0])
    training = ImageFolder(tmp_path / "photos", transforms.Compose([transforms.RandomCrop(6), plain]))
    fixed = session.corrected(training)
    ((images, labels),) = DataLoader(fixed, 24, num_workers=1)
    assert (images.shape, fixed.classes) == ((23, 1, 6, 6), sorted(NAMES))
    assert labels.tolist() == [training.class_to_idx["zero"], *training.targets[2:]]
    next((tmp_path / "photos" / "one").iterdir()).rename(tmp_path / "photos" / "one" / "new.png")
    with pytest.raises(ExplorerError, match="is the file"):
        session.corrected(ImageFolder(tmp_path / "photos", plain))


def test_a_new_label_takes_the_form_of_the_old():
    session = explore(class_names=NAMES)
    session.relabel([1], 3)
    smooth = torch.nn.functional.one_hot(Y) * 0.8 + 0.05
    torch.testing.assert_close(session.corrected((X, smooth))[1][1], torch.tensor([0.05, 0.05, 0.05, 0.85]))
    column = session.corrected((X, Y[:, None].float()))[1][1]
    assert (column.tolist(), column.dtype) == ([3.0], torch.float32)
    named = Lazy(120, lambda item: {"index": item, "about": {"label": int(Y[item]), "name": NAMES[Y[item]]}})
    assert session.corrected(named)[1] == {"index": 1, "about": {"label": 3, "name": "three"}}


def test_each_split_gets_its_own_edits_and_later_ones_do_not_change_it():
    splits = {"train": (X[:60], Y[:60]), "val": (X[60:], Y[60:])}
    session = explore(splits)
    session.relabel(WRONG, TRUTH[WRONG])
    session.exclude([119])
    train, val = session.corrected(splits["train"]), session.corrected(splits, split="val")
    session.exclude([0])
    assert [label for _, label in train] == TRUTH[:60].tolist()
    assert [label for _, label in val] == TRUTH[60:119].tolist()
    for data, split, message in (
        (splits["train"], "val", "not the data"),
        (splits["val"], "valid", "Did you mean 'val'"),
        (splits, None, "holds several"),
    ):
        with pytest.raises(ExplorerError, match=message):
            session.corrected(data, split=split)


@pytest.mark.parametrize("batches", ["batch_size", "batch_sampler"])
def test_a_loader_with_a_subset_sampler_gives_no_held_out_items(batches):
    train = [item for item in range(120) if item % 4]
    sampler = SubsetRandomSampler(train)
    options = {"batch_sampler": torch.utils.data.BatchSampler(sampler, 16, False)}
    loader = DataLoader(TensorDataset(X, Y), **options if batches in options else {batches: 16, "sampler": sampler})
    session = explore(loader)
    session.exclude([0])
    session.relabel([2], TRUTH[3])
    fixed = session.corrected(loader)
    assert fixed.indices == train[1:]
    assert torch.equal(fixed[1][0], X[3])
    assert fixed[1][1] == TRUTH[3]
    assert len(session.corrected(loader.dataset)) == 119


def test_splits_that_look_alike_must_be_named():
    session = explore({"train": (X, Y), "val": (IMAGES[120:], Y)})
    session.exclude([0])
    with pytest.raises(ExplorerError, match="Pass split="):
        session.corrected((X, Y))
    assert [len(session.corrected((X, Y), split=split)) for split in ("train", "val")] == [119, 120]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X[:100], Y[:100]), "100 items, not 120"),
        ((X.flip(0), Y.flip(0)), "has the label"),
        (X, "no part of its items holds"),
        (iter([(X, Y)]), "stream"),
    ],
)
def test_other_data_is_refused(data, message):
    session = explore()
    session.relabel([1], 3)
    with pytest.raises(ExplorerError, match=message):
        session.corrected(data)
